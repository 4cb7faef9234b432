"""The raw samples of a run, where they were taken, and their medians."""

import json
import os
import platform
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from importlib import metadata
from pathlib import Path
from statistics import median
from typing import Any, Self

import psutil

_PACKAGES = (
    "pyarrow",
    "grpcio",
    "protobuf",
    "google-cloud-spanner",
    "spanner-adbc",
    "apache-flink",
)


@dataclass(frozen=True)
class Record:
    case: str
    contender: str
    settings: dict[str, Any]
    rows: int
    """The part of the case that this contender wrote."""
    latency_ms: int
    samples: list[dict[str, float]]

    @property
    def key(self) -> tuple[str, str, int]:
        return self.case, self.contender, self.latency_ms

    def counter(self, name: str) -> float:
        return median(each[name] for each in self.samples)

    @property
    def seconds(self) -> float:
        return self.rows / self.rate

    @property
    def rate(self) -> float:
        return median(each["rows"] / each["seconds"] for each in self.samples)

    @property
    def cpu_rate(self) -> float:
        return median(each["rows"] / each["cpu_seconds"] for each in self.samples)

    @property
    def peak_mib(self) -> float:
        return self.counter("peak_bytes") / 2**20


@dataclass
class Results:
    machine: str
    records: list[Record] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> Self:
        saved = json.loads(path.read_text())
        return cls(saved["machine"], [Record(**record) for record in saved["records"]])

    def write(self, path: Path) -> None:
        """One record a line, so that a merged re-run shows plainly in a diff."""
        records = ",\n".join(json.dumps(asdict(record)) for record in self.records)
        path.write_text(f'{{"machine": {json.dumps(self.machine)}, "records": [\n{records}\n]}}\n')

    def merge(self, newer: Iterable[Record]) -> None:
        self.records = list({each.key: each for each in [*self.records, *newer]}.values())

    def best(self, case: str, pattern: str, latency_ms: int, metric: str) -> Record | None:
        """Of the contenders whose names match any of these space-separated globs, the best."""
        matching = [
            each
            for each in self.records
            if (each.case, each.latency_ms) == (case, latency_ms)
            and matches(each.contender, pattern.split())
        ]
        return max(matching, key=lambda each: getattr(each, metric), default=None)


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = [f"Python {platform.python_version()}"]
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    return (
        f"{len(os.sched_getaffinity(0))} cores ({', '.join([*models[:1], platform.machine()])}),"
        f" {psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()};"
        f" {', '.join(versions)}"
    )
