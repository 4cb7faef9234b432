"""google-cloud-spanner, which leaves batching and threads to its caller."""

import asyncio
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

from google.auth.credentials import AnonymousCredentials
from google.cloud import spanner, spanner_v1
from google.cloud.spanner_v1 import _helpers

from benchmarks.contenders import Target, Write
from benchmarks.contenders.tasks import from_tasks

# Unless it already knows its region, the client asks the metadata server, even with metrics off.
_helpers._cloud_region = "global"

_MAX_CELLS = 80_000
_MAX_BYTES = 4 << 20


def _batch(database: Any, *write: Any) -> None:
    with database.batch() as batch:
        batch.insert_or_update(*write)


def _transaction(database: Any, *write: Any) -> None:
    database.run_in_transaction(lambda transaction: transaction.insert_or_update(*write))


def _group(database: Any, *write: Any) -> None:
    with database.mutation_groups() as groups:
        groups.group().insert_or_update(*write)
        for _ in groups.batch_write():
            pass


_METHODS = {"batch": _batch, "transaction": _transaction, "group": _group}


def _database(target: Target, kind: Any = spanner.Client) -> Any:
    _, project, _, instance, _, name = target.database.split("/")
    client = kind(
        project,
        credentials=AnonymousCredentials(),
        client_options={"api_endpoint": target.endpoint},
        disable_builtin_metrics=True,
    )
    return client.instance(instance).database(name)


@contextmanager
def commits(
    target: Target, rows_per_commit: int = 500, threads: int = 1, method: str = "batch"
) -> Iterator[Write]:
    database = _database(target)

    def send(table: str, columns: list[str], rows: list[tuple[Any, ...]]) -> None:
        if any(isinstance(value, bytes) for value in rows[0]):
            # The client sends bytes as they are, and Spanner expects base64.
            rows = [[b64encode(v) if isinstance(v, bytes) else v for v in row] for row in rows]
        _METHODS[method](database, table, columns, rows)

    def run(parts: Any) -> None:
        for table, columns, rows in parts:
            text = sum(len(value) for value in rows[0] if isinstance(value, str | bytes))
            size = min(rows_per_commit, _MAX_CELLS // len(columns), _MAX_BYTES // max(text, 1))
            chunks = (rows[start : start + size] for start in range(0, len(rows), size))
            list((pool.map if threads > 1 else map)(partial(send, table, columns), chunks))

    with ThreadPoolExecutor(threads) as pool:
        yield run


def _add(batch: Any, rows: Any) -> None:
    """Dicts with the same keys share a mutation, which is the cheapest way to send them."""
    alike = defaultdict(list)
    for table, row in rows:
        alike[table, tuple(row)].append(tuple(row.values()))
    for (table, columns), values in alike.items():
        batch.insert_or_update(table, columns, values)


@contextmanager
def _in_chunks(send: Callable[[Any], None], size: int) -> Iterator[Write]:
    def run(items: Any) -> None:
        list(pool.map(send, (items[at : at + size] for at in range(0, len(items), size))))

    with ThreadPoolExecutor(4) as pool:
        yield run


def dicts(target: Target) -> Any:
    database = _database(target)

    def send(rows: Any) -> None:
        with database.batch() as batch:
            _add(batch, rows)

    return _in_chunks(send, 2_000)


def groups(target: Target) -> Any:
    database = _database(target)

    def send(some: Any) -> None:
        with database.mutation_groups() as request:
            for rows in some:
                _add(request.group(), rows)
            list(request.batch_write())

    return _in_chunks(send, 500)


@contextmanager
def commit_from_tasks(target: Target) -> Iterator[Write]:
    async def connect() -> Any:
        return await _database(target, spanner_v1.AsyncClient)

    async def commit(rows: Any) -> None:
        async with database.batch() as batch:
            _add(batch, rows)

    with asyncio.Runner() as loop:
        database = loop.run(connect())
        yield lambda groups: loop.run(from_tasks(commit, groups))
