"""Tells an insert that an interrupted run had already made from a true duplicate."""

import json
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import groupby, islice
from typing import Any

from spanner_sink.encoding.column import normal_form
from spanner_sink.mutation import COMMIT_TIMESTAMP, Mutation
from spanner_sink.rpc.client import Client
from spanner_sink.schema import ColumnType, Kind, Table


def are_stored(
    client: Client, table: Table, inserts: Sequence[Mutation], *, rounding: bool
) -> list[bool]:
    """For each insert, whether its row is in the table with every value that it gives."""
    found = []
    for names, group in groupby(inserts, lambda insert: insert.columns):
        rows = [insert.values for insert in group]
        columns = [table.column(name) for name in names]
        key = [columns.index(c) for c in map(table.column, table.key) if c in columns]
        if len(key) < len(table.key) or not key:
            found += [False] * len(rows)
            continue
        stored = client.read(table, names, [[row[at] for at in key] for row in rows])
        types = [column.type for column in columns]
        by_key = {tuple(row[at] for at in key): row for row in _comparable(stored, types, False)}
        for row, given in zip(rows, _comparable(rows, types, rounding), strict=True):
            there = by_key.get(tuple(given[at] for at in key))
            pairs = zip(row, given, there or given, strict=True)
            same = all(a == b or value == COMMIT_TIMESTAMP for value, a, b in pairs)
            found.append(there is not None and same)
    return found


def _comparable(
    rows: Sequence[Sequence[Any]], types: list[ColumnType], rounding: bool
) -> list[tuple[Any, ...]]:
    columns = zip(zip(*rows, strict=True), types, strict=False)
    return list(zip(*(_column(values, type, rounding) for values, type in columns), strict=True))


def _column(values: Sequence[Any], type: ColumnType, rounding: bool) -> list[Any]:
    """In a form that does not depend on how a value was written."""
    if type.array:
        flat = [element for each in values if each is not None for element in each]
        elements = iter(_column(flat, replace(type, array=False), rounding))
        return [None if each is None else tuple(islice(elements, len(each))) for each in values]
    if not values:
        return []
    normal = normal_form(list(values), type, lambda rows, reason: None, rounding)
    meaning = _MEANINGS.get(type.kind, repr)
    return [None if value is None else meaning(value) for value in normal.to_pylist()]


def _number(text: str) -> Any:
    return text if text == "NaN" else Decimal(text)


def _moment(text: str) -> tuple[str, str]:
    return text[:19], text[20:].rstrip("Z").rstrip("0")


_MEANINGS: dict[Kind, Any] = {
    Kind.NUMERIC: _number,
    Kind.PG_NUMERIC: _number,
    Kind.TIMESTAMP: _moment,
    Kind.JSON: lambda text: [json.loads(text)],
}
