"""spanner-adbc's bulk ingest. Run as a module, it is the peer of `spanner-sink load`."""

import json
import subprocess
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

import pyarrow as pa
import spanner_adbc.dbapi

from benchmarks.contenders import Target, Write


@contextmanager
def ingest(target: Target, threads: int = 1, batch_write: bool = False) -> Iterator[Write]:
    """The driver sends one request at a time, so its best needs a connection for each thread."""
    address = {"spanner.endpoint": f"http://{target.endpoint}", "spanner.emulator": "true"}

    def send(connection: Any, name: str, rows: Any) -> None:
        with connection.cursor() as cursor:
            # `adbc_ingest` has no parameter for this, but keeps options set on the statement.
            cursor.adbc_statement.set_options(**{"spanner.ingest.batch_write": batch_write})
            cursor.adbc_ingest(name, rows, mode="append")

    def run(parts: Any) -> None:
        for name, rows in parts:
            if threads == 1:
                send(first, name, rows)
            else:
                list(pool.map(send, connections, [name] * threads, _shares(rows, threads)))

    with ExitStack() as stack:
        uri = f"spanner:///{target.database}"
        first = stack.enter_context(spanner_adbc.dbapi.connect(uri, address, autocommit=True))
        connections = [first] + [
            stack.enter_context(first.adbc_clone()) for _ in range(threads - 1)
        ]
        for connection in connections:
            connection.adbc_connection.set_autocommit(True)
        pool = stack.enter_context(ThreadPoolExecutor(threads))
        yield run


def _shares(rows: pa.Table | pa.RecordBatchReader, count: int) -> Iterable[Any]:
    if isinstance(rows, pa.Table):
        size = -(-len(rows) // count)
        return [rows[start : start + size] for start in range(0, len(rows), size)]
    lock = Lock()

    def take() -> pa.RecordBatch:
        with lock:
            return rows.read_next_batch()

    return [pa.RecordBatchReader.from_batches(rows.schema, iter(take, None)) for _ in range(count)]


@contextmanager
def load(target: Target, **settings: Any) -> Iterator[Write]:
    def run(paths: list[Path]) -> None:
        arguments = [target.endpoint, target.database, json.dumps(settings), *paths]
        subprocess.run([sys.executable, "-m", __name__, *arguments], check=True)

    yield run


def _read(path: Path) -> pa.RecordBatchReader:
    """Stream a file, importing only the reader it needs, as the process is timed whole."""
    if path.suffix == ".csv":
        from pyarrow import csv

        # Left to guess, the reader would take this NUMERIC column for a float.
        exact = csv.ConvertOptions(column_types={"Total": pa.decimal128(38, 9)})
        return csv.open_csv(path, convert_options=exact)
    from pyarrow import parquet

    file = parquet.ParquetFile(path)
    return pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches(10_000))


def _main(endpoint: str, database: str, settings: str, *files: str) -> None:
    with ingest(Target(endpoint, database), **json.loads(settings)) as run:
        run((path.stem, _read(path)) for path in map(Path, files))


if __name__ == "__main__":
    _main(*sys.argv[1:])
