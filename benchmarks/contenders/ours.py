"""This project's library and loader. Settings are the fields of `SpannerWriterOptions`."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.contenders import Target, Write
from spanner_sink import Mutation, Operation, SpannerWriter, SpannerWriterOptions


def _writer(target: Target, options: dict[str, Any]) -> SpannerWriter:
    return SpannerWriter(
        target.database,
        options=SpannerWriterOptions(**options),
        emulator_endpoint=target.endpoint,
        on_failure=target.on_failure,
    )


@contextmanager
def write_arrow(
    target: Target, operation: str = "insert_or_update", **options: Any
) -> Iterator[Write]:
    def run(parts: Any) -> None:
        for name, table in parts:
            writer.write_arrow(name, table, operation=Operation(operation))
        writer.flush()

    with _writer(target, options) as writer:
        yield run


@contextmanager
def write_rows(target: Target, **options: Any) -> Iterator[Write]:
    def run(parts: Any) -> None:
        for name, columns, rows in parts:
            writer.write_rows(name, columns, rows)
        writer.flush()

    with _writer(target, options) as writer:
        yield run


@contextmanager
def write(target: Target, **options: Any) -> Iterator[Write]:
    def run(rows: Any) -> None:
        for name, row in rows:
            writer.write(Mutation.insert_or_update(name, row))
        writer.flush()

    with _writer(target, options) as writer:
        yield run


@contextmanager
def load(target: Target) -> Iterator[Write]:
    def run(paths: list[Path]) -> None:
        where = ["--database", target.database, "--emulator-endpoint", target.endpoint]
        progress = ["--progress-file", paths[0].with_name("progress")]
        command = [sys.executable, "-m", "spanner_sink", "load", *paths, *where, *progress]
        subprocess.run(command, check=True)

    yield run
