"""Fetches the jar that Flink's SQL Client needs and PyFlink lacks: `python -m tests.flink.gateway`.

It is a step of its own because the tests have no network but loopback.
"""

import subprocess
from importlib.metadata import version
from pathlib import Path

CACHE = Path(__file__).parents[2] / ".cache/sql-gateway"


def jar():
    return CACHE / f"flink-sql-gateway-{version('apache-flink')}.jar"


if __name__ == "__main__" and not jar().exists():
    artifact = f"-Dartifact=org.apache.flink:flink-sql-gateway:{version('apache-flink')}"
    maven = ["mvn", "--quiet", "--batch-mode", "dependency:copy"]
    subprocess.run([*maven, artifact, f"-DoutputDirectory={CACHE}"], check=True)
