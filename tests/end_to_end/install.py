"""Installs what the end-to-end test runs: `python -m tests.end_to_end.install`.

It is a step of its own because the test has no network but loopback.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

CACHE = Path(__file__).parents[2] / ".cache/end-to-end"
KAFKA_JARS, FLINK_JARS = CACHE / "kafka", CACHE / "flink"
FLINK_CONNECTOR = "org.apache.flink:flink-sql-connector-kafka:5.0.0-2.2"


def postgres_programs():
    """The directory of PostgreSQL's server programs, which Debian keeps off the PATH."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    return next((Path(each).resolve().parent for each in found if each), None)


def main():
    wanted = {"postgresql": postgres_programs(), "maven": shutil.which("mvn")}
    if missing := [package for package, found in wanted.items() if not found]:
        if os.geteuid() != 0 or not shutil.which("apt-get"):
            sys.exit(f"Install {' and '.join(missing)} with your system's package manager")
        subprocess.run(["apt-get", "update", "--quiet"], check=True)
        subprocess.run(["apt-get", "install", "--yes", "--quiet", *missing], check=True)
    shutil.rmtree(CACHE, ignore_errors=True)  # Maven keeps its own copies, so this costs little.
    maven = ["mvn", "--quiet", "--batch-mode", "--file", Path(__file__).with_name("pom.xml")]
    for goal, directory in (
        (["dependency:copy-dependencies"], KAFKA_JARS),
        (["dependency:copy", f"-Dartifact={FLINK_CONNECTOR}"], FLINK_JARS),
    ):
        subprocess.run([*maven, *goal, f"-DoutputDirectory={directory}"], check=True)
    subprocess.run([sys.executable, "-m", "tests.flink.gateway"], check=True)


if __name__ == "__main__":
    main()
