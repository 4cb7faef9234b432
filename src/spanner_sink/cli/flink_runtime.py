"""What the commands that run a Flink job need of this machine, and how they report a failure."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from spanner_sink.errors import ConfigurationError, SpannerSinkError
from spanner_sink.flink.jar import java_command

_INSTALL_JAVA = {
    "darwin": "brew install --cask temurin@17",
    "win32": "winget install EclipseAdoptium.Temurin.17.JRE",
}.get(sys.platform, "sudo apt-get install default-jre-headless")


def require_flink() -> None:
    """Raise, naming the command to run, unless PyFlink and Java are both installed."""
    if find_spec("pyflink") is None:
        raise ConfigurationError(
            "This command needs PyFlink, on Python 3.11 or 3.12. "
            "In a clone of spanner-sink: pip install '.[flink]'"
        )
    home = os.environ.get("JAVA_HOME")
    try:
        banner = subprocess.run([java_command(), "-version"], capture_output=True, text=True).stderr
    except OSError:
        banner = ""
    version = re.search(r'version "([0-9]+)', banner)
    if not version or int(version[1]) < 11:
        where = "in JAVA_HOME" if home else "on the PATH"
        raise ConfigurationError(
            f"This command needs Java 11 or later, and there is none {where}: {_INSTALL_JAVA}"
        )


@contextmanager
def local_flink() -> Iterator[None]:
    """Run Flink jobs in here, and a failure comes out as its cause and not a Java stack trace."""
    require_flink()
    from py4j.protocol import Py4JJavaError
    from pyflink.util.exceptions import JavaException

    # Left to itself, PyFlink runs its workers in this process, where they print on shutdown.
    os.environ.setdefault("_python_worker_execution_mode", "process")
    try:
        yield
    except (Py4JJavaError, JavaException) as error:
        brief = SpannerSinkError(cause_of(str(error)))
        for note in getattr(error, "__notes__", ()):
            brief.add_note(note)
        raise brief from error


def cause_of(trace: str) -> str:
    """What a Java stack trace has to say."""
    from spanner_sink.flink.jvm import worker_error

    if ours := worker_error(trace):
        return str(ours)
    causes = re.findall(
        r"^(?:Caused by: |: )?(?:\w+\.)+\w+(?:Exception|Error): (.*?)(?=\n\tat |\n\t\.\.\. |\Z)",
        trace,
        re.MULTILINE | re.DOTALL,
    )
    # The innermost is the reason; the one around it often says where.
    telling = list(dict.fromkeys(cause.split("\nWas expecting")[0].strip() for cause in causes))
    if len(telling) > 1 and telling[-1] in telling[-2]:
        telling.pop()
        return str(telling[-1])
    return "\n".join(telling[-2:]) or trace
