"""This project's library and loader. Settings are the fields of `SpannerWriterOptions`."""

import asyncio
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from benchmarks.contenders import Target, Write
from benchmarks.contenders.tasks import from_tasks
from spanner_sink import Mutation, Operation, SpannerWriter, SpannerWriterOptions


def _writer(target: Target, settings: dict[str, Any], kind: Any = SpannerWriter) -> Any:
    options = dict(settings)
    if options.pop("replica", False):
        from spanner_sink.replication import ReplicaWriter as kind
    progress = {"exactly_once": "benchmark"} if options.pop("exactly_once", False) else {}
    return kind(
        target.database,
        options=SpannerWriterOptions(**options),
        emulator_endpoint=target.endpoint,
        on_failure=target.on_failure,
        **progress,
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


def _group(rows: Any) -> list[Mutation]:
    return [Mutation.insert_or_update(name, row) for name, row in rows]


@contextmanager
def submit(target: Target, **options: Any) -> Iterator[Write]:
    def run(groups: Any) -> None:
        futures = [writer.submit(*_group(rows)) for rows in groups]
        for future in futures:
            future.result()

    with _writer(target, options) as writer:
        yield run


@contextmanager
def submit_from_tasks(target: Target, **options: Any) -> Iterator[Write]:
    from spanner_sink.aio import AsyncSpannerWriter

    async def commit(rows: Any) -> None:
        await writer.submit(*_group(rows))

    with asyncio.Runner() as loop:
        writer = loop.run(_writer(target, options, AsyncSpannerWriter).__aenter__())
        yield lambda groups: loop.run(from_tasks(commit, groups))
        loop.run(writer.close())


@contextmanager
def writers(target: Target, count: int, **options: Any) -> Iterator[Write]:
    """Writers that know nothing of each other, each with an equal part of the rows."""

    def run(parts: Any) -> None:
        ((name, table),) = parts
        size = -(-len(table) // count)
        shares = [[(name, table[i * size : (i + 1) * size])] for i in range(count)]
        list(pool.map(lambda write, share: write(share), each, shares))

    with ExitStack() as stack, ThreadPoolExecutor(count) as pool:
        each = [stack.enter_context(write_arrow(target, **options)) for _ in range(count)]
        yield run


@contextmanager
def load(target: Target, exactly_once: bool = False) -> Iterator[Write]:
    def run(paths: list[Path]) -> None:
        where = ["--database", target.database, "--emulator-endpoint", target.endpoint]
        progress = ["--progress-file", paths[0].with_name("progress")]
        command = [sys.executable, "-m", "spanner_sink", "load", *paths, *where]
        subprocess.run([*command, *(["--exactly-once"] if exactly_once else progress)], check=True)

    yield run
