"""Values in one spelling, so that rows can be compared in Python: `7` and `"007"` are one INT64.

The spelling is also one that the writer takes, so a key can be read or deleted by it.
"""

import base64
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import pyarrow as pa

from spanner_sink.encoding import numbers
from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.column import Values, normal_form
from spanner_sink.schema import Column, Kind

Key: TypeAlias = tuple[Any, ...]

INVALID: Any = object()
"""Stands for a value that its column cannot hold."""
PYTHON_TYPES = {Kind.INT64: int, Kind.STRING: str, Kind.BYTES: bytes, Kind.BOOL: bool}
"""The usual keys, which are canonical as they are and need no trip through Arrow."""
_SURROGATE = re.compile("[\ud800-\udfff]")


def canonical(column: Column, values: Values) -> list[Any]:
    kind = column.type.kind
    if not isinstance(values, pa.Array) and _are_canonical(kind, values):
        return list(values)
    invalid: list[int] = []

    def reject(rows: Vector, reason: str) -> None:
        invalid.extend(rows.tolist())

    normal = normal_form(values, replace(column.type, length=None), reject)
    if kind is Kind.NUMERIC:
        normal = numbers.canonical_numeric(normal)
    spelled: list[Any] = normal.to_pylist()
    if kind is Kind.BYTES or (kind is Kind.NAMED and normal.type == pa.string()):
        spelled = [None if each is None else base64.b64decode(each) for each in spelled]
    elif normal.type == pa.float64():
        # Tuples compare their items by identity first, so one NaN object equals itself.
        spelled = [math.nan if each != each else each for each in spelled]
    for row in invalid:
        spelled[row] = INVALID
    return spelled


def canonical_rows(
    columns: Sequence[Column], rows: Sequence[Sequence[Any]], places: Sequence[int] | None = None
) -> list[Key]:
    """`places` says where in a row each column is, if they do not come first and in order."""
    if not rows or not columns:
        return [()] * len(rows)
    pairs = zip(columns, places or range(len(columns)), strict=True)
    parts = [canonical(column, [row[at] for row in rows]) for column, at in pairs]
    return list(zip(*parts, strict=True))


def is_storable(value: Any) -> bool:
    """For a value of one of `PYTHON_TYPES`: whether its Spanner type can hold it."""
    if type(value) is int:
        return -(1 << 63) <= value < 1 << 63
    return type(value) is not str or value.isascii() or not _SURROGATE.search(value)


def _are_canonical(kind: Kind, values: Sequence[Any]) -> bool:
    given = [each for each in values if each is not None]
    if not set(map(type, given)) <= {PYTHON_TYPES.get(kind)}:
        return False
    return all(
        map(is_storable, (min(given), max(given)) if given and kind is Kind.INT64 else given)
    )
