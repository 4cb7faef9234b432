"""Names the rows that mutations are for, and takes fingerprints of them as they are stored."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.column import normal_form
from spanner_sink.encoding.identity import Key
from spanner_sink.failure_json import encode_value
from spanner_sink.mutation import KeyRange, Mutation, Operation
from spanner_sink.rpc.client import Client
from spanner_sink.schema import Column, ColumnType, Table

KeyValues = tuple[Any, ...]

BATCH = 500
"""How many rows are read at once."""


def _key_columns(table: Table) -> list[Column]:
    """Without those that are generated, which a delete gives but a write does not."""
    return [column for column in map(table.column, table.key) if not column.generated]


def key_of(table: Table, mutation: Mutation) -> KeyValues | None:
    """None for a mutation that names no one row, as when Spanner makes its key."""
    columns = _key_columns(table)
    if mutation.operation is Operation.DELETE_RANGE or not columns:
        return None
    names = (str(name).lower() for name in mutation.columns or table.key)
    row = dict(zip(names, mutation.values, strict=False))
    complete = all(column.name.lower() in row for column in columns)
    return tuple(row[column.name.lower()] for column in columns) if complete else None


def written(table: Table, values: Mapping[str, pa.Array], count: int) -> list[int]:
    """The hash of each key in columns that the writer has encoded."""
    columns = _key_columns(table)
    if not columns or any(column.name not in values for column in columns):
        return []
    hashes: list[int] = Key(columns, dict(values), count).hashes(table.name).tolist()
    return hashes


def hashes(table: Table, keys: Sequence[KeyValues | None]) -> list[int | None]:
    """Equal for every spelling of a key; None for one that no stored row can have."""
    columns = _key_columns(table)
    rows = [at for at, key in enumerate(keys) if key is not None]
    given = [key for key in keys if key is not None]
    bad: set[int] = set()

    def reject(indices: Vector, _: str) -> None:
        bad.update(indices.tolist())

    if not given:
        return [None] * len(keys)
    values = {
        column.name: normal_form(cells, column.type, reject)
        for column, cells in zip(columns, zip(*given, strict=True), strict=True)
    }
    if bad:  # What is left in the place of a rejected value may not even be comparable.
        dropped = {rows[index] for index in bad}
        return hashes(table, [None if at in dropped else key for at, key in enumerate(keys)])
    normal = Key(columns, values, len(given))
    found = zip(
        rows, normal.hashes(table.name).tolist(), normal.has_commit_timestamp(), strict=True
    )
    by_row = {at: hash for at, hash, still_to_come in found if not still_to_come}
    return [by_row.get(at) for at in range(len(keys))]


def fingerprints(
    client: Client, table: Table, keys: Mapping[int, KeyValues], *, postgres: bool
) -> dict[int, str | None]:
    """For each key's hash, a digest of the stored row, or None if there is none."""
    columns = [column.name for column in table.columns if not column.generated]
    places = [columns.index(column.name) for column in _key_columns(table)]
    digests: dict[int, str | None] = dict.fromkeys(keys)
    wanted = list(keys.values())
    for start in range(0, len(wanted), BATCH):
        rows = _read(client, table, columns, wanted[start : start + BATCH], postgres)
        found = hashes(table, [tuple(row[at] for at in places) for row in rows])
        for hash, row in zip(found, rows, strict=True):
            if hash in digests:
                # Without NULLs, so that adding a column does not make the row look changed.
                cells = sorted(
                    pair for pair in zip(columns, row, strict=True) if pair[1] is not None
                )
                digests[hash] = hashlib.sha256(json.dumps(encode_value(cells)).encode()).hexdigest()
    return digests


def holds_rows(client: Client, table: Table, span: KeyRange) -> bool:
    return bool(client.read(table, [table.columns[0].name], [span], limit=1))


def _read(
    client: Client, table: Table, columns: list[str], keys: list[KeyValues], postgres: bool
) -> list[tuple[Any, ...]]:
    """The rows with these keys, and perhaps others."""
    key = _key_columns(table)
    if len(key) == len(table.key):
        return client.read(table, columns, keys)

    def quoted(name: str) -> str:
        return ".".join(f'"{part}"' if postgres else f"`{part}`" for part in name.split("."))

    test = "{} = ANY(${})" if postgres else "{} IN UNNEST(@p{})"
    tests = (test.format(quoted(column.name), at) for at, column in enumerate(key, 1))
    parameters = {
        f"p{at}": (ColumnType(column.type.kind, array=True), list(cells))
        for at, (column, cells) in enumerate(zip(key, zip(*keys, strict=True), strict=True), 1)
    }
    # Without an alias, a column that is named as its table would stand for the whole row.
    selection = f"SELECT {', '.join(map(quoted, columns))} FROM {quoted(table.name)} AS _row"
    return client.query(f"{selection} WHERE {' AND '.join(tests)}", parameters)
