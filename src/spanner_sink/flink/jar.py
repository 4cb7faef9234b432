"""Building the connector's jar from the Java sources in this package.

The compiler is Janino, which Flink ships for its generated code, so the build needs a JRE and
Flink's own jars and nothing else. It takes about a second, and the result is cached.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from importlib.util import find_spec
from pathlib import Path

from spanner_sink.errors import ConfigurationError

SOURCES = Path(__file__).with_name("java")
_FACTORIES = "META-INF/services/org.apache.flink.table.factories.Factory"
_NEEDED = (
    "lib/flink-dist",
    "lib/flink-table-api-java",
    "lib/flink-table-runtime",
    "*/flink-python",
)


def java_command() -> str:
    home = os.environ.get("JAVA_HOME")
    return str(Path(home, "bin", "java")) if home else "java"


def flink_jars() -> list[Path]:
    """The jars to compile against: those of FLINK_HOME, or else PyFlink's."""
    homes = [os.environ["FLINK_HOME"]] if os.environ.get("FLINK_HOME") else []
    if pyflink := find_spec("pyflink"):
        homes += pyflink.submodule_search_locations or []
    for home in homes:
        found = [sorted(Path(home).glob(f"{name}*.jar")) for name in _NEEDED]
        if all(found):
            return [jar.resolve() for jars in found for jar in jars]
    raise ConfigurationError(
        "Building the connector needs Flink's jars: set FLINK_HOME to a Flink distribution, or "
        "in a clone of spanner-sink: pip install '.[flink]'"
    )


def connector_jar(identifier: str = "spanner") -> Path:
    """The path of the jar, which is built if the cache does not have it."""
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,62}", identifier):
        raise ConfigurationError(
            f"The identifier must be lower-case letters, digits and hyphens, not {identifier!r:.80}"
        )
    jars = flink_jars()
    sources = sorted(SOURCES.glob("[A-Z]*.java"))
    build = json.dumps({"identifier": identifier, "python": sys.executable})
    digest = hashlib.sha256(f"{build}{[jar.name for jar in jars]}".encode())
    for source in sources:
        digest.update(source.read_bytes())
    jar = _cache() / f"{identifier}-sink-{digest.hexdigest()[:16]}.jar"
    if not jar.exists():
        with tempfile.TemporaryDirectory(dir=jar.parent) as scratch:
            classes, built = Path(scratch, "classes"), Path(scratch, jar.name)
            _compile(sources, jars, classes)
            with zipfile.ZipFile(built, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr(_FACTORIES, "spannersink.SpannerFactory\n")
                archive.writestr("spannersink/build.json", build)
                for each in sorted(classes.rglob("*.class")):
                    archive.write(each, each.relative_to(classes))
            built.replace(jar)
    return jar


def _cache() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    directory = Path(base, "spanner-sink").absolute()
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigurationError(
            f"Cannot keep the connector's jar in {directory} ({error.strerror}): "
            "set XDG_CACHE_HOME to a directory that can be written"
        ) from None
    return directory


def _compile(sources: list[Path], jars: list[Path], classes: Path) -> None:
    classes.mkdir()
    path = os.pathsep.join(map(str, jars))
    command = [
        *(java_command(), "-XX:TieredStopAtLevel=1", "-cp", path),
        # Static methods of interfaces need version 8.
        "-Dorg.codehaus.janino.UnitCompiler.defaultTargetVersion=8",
        "org.codehaus.commons.compiler.samples.CompilerDemo",
        *("-classpath", path, "-d", str(classes), *map(str, sources)),
    ]
    try:
        done = subprocess.run(command, capture_output=True, text=True)
    except OSError as error:
        raise ConfigurationError(
            f"Building the connector needs Java 11 or later: {error}"
        ) from None
    if done.returncode:
        raise ConfigurationError(
            f"The connector does not compile against {jars[0].name}:\n{done.stdout}{done.stderr}"
        )
