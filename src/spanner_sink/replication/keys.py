"""Values in one spelling, so that rows can be compared in Python: `7` and `"007"` are one INT64.

The spelling is also one that the writer takes, so a key can be read or deleted by it.
"""

import base64
import math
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
_PYTHON_TYPES = {Kind.INT64: int, Kind.STRING: str, Kind.BYTES: bytes, Kind.BOOL: bool}


def canonical(column: Column, values: Values) -> list[Any]:
    kind = column.type.kind
    if not isinstance(values, pa.Array) and _are_canonical(kind, values):
        return list(values)
    invalid: list[int] = []

    def reject(rows: Vector, reason: str) -> None:
        invalid.extend(rows.tolist())

    normal = normal_form(values, replace(column.type, array=False), reject)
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


def canonical_rows(columns: Sequence[Column], rows: Sequence[Sequence[Any]]) -> list[Key]:
    if not rows or not columns:
        return [()] * len(rows)
    parts = [canonical(column, [row[at] for row in rows]) for at, column in enumerate(columns)]
    return list(zip(*parts, strict=True))


def _are_canonical(kind: Kind, values: Sequence[Any]) -> bool:
    """The usual keys, which need no trip through Arrow."""
    given = [each for each in values if each is not None]
    if not set(map(type, given)) <= {_PYTHON_TYPES.get(kind)}:
        return False
    if given and kind is Kind.INT64:
        return bool(min(given) >= -(1 << 63) and max(given) < 1 << 63)
    return kind is not Kind.STRING or all(map(str.isascii, given))
