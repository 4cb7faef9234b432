"""The types that inference chooses among.

Whatever has been seen of a column comes down to its `Choices`: the types that hold all of it, the
best first. They are the same for both dialects until the end, when `in_dialect` drops some.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeAlias

from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.column import Values, normal_form
from spanner_sink.schema import ColumnType, Kind

Choices: TypeAlias = list[ColumnType]

BOOL = ColumnType(Kind.BOOL)
INT64 = ColumnType(Kind.INT64)
FLOAT32 = ColumnType(Kind.FLOAT32)
FLOAT64 = ColumnType(Kind.FLOAT64)
NUMERIC = ColumnType(Kind.NUMERIC)
PG_NUMERIC = ColumnType(Kind.PG_NUMERIC)
STRING = ColumnType(Kind.STRING)
BYTES = ColumnType(Kind.BYTES)
DATE = ColumnType(Kind.DATE)
TIMESTAMP = ColumnType(Kind.TIMESTAMP)
JSON = ColumnType(Kind.JSON)
JSONB = ColumnType(Kind.JSON, jsonb=True)
UUID_TEXT = ColumnType(Kind.STRING, length=36)
"""Not the UUID type, which older emulators and client libraries lack."""

PROBE = 16
DOCUMENTS = [JSON, JSONB]
NUMBERS = [INT64, NUMERIC, FLOAT64, PG_NUMERIC]
_SCALARS = [STRING, BOOL, *NUMBERS, FLOAT32, DATE, TIMESTAMP, BYTES, UUID_TEXT]


def arrays_of(elements: Choices | None) -> Choices:
    """`None` is for arrays in which no element has been seen, and which any array type holds."""
    scalars = _SCALARS if elements is None else elements
    return [replace(each, array=True) for each in scalars if each in _SCALARS]


def common(first: Choices | None, second: Choices | None) -> Choices | None:
    """The types among both, in the order of the shorter, which has more to go on."""
    if first is None or second is None:
        return second if first is None else first
    first, second = sorted((first, second), key=len)
    return [each for each in first if each in second]


class _Refused(Exception):
    pass


def holds(type: ColumnType, values: Values) -> bool:
    """Whether the writer would take every value for a column of this scalar type."""

    def reject(rows: Vector, reason: str) -> None:
        if len(rows):
            raise _Refused

    try:
        # A wrong type is slow to convert to, and usually shows in the first few values.
        for some in (values[:PROBE], values[PROBE:]):
            normal_form(some, type, reject)
    except _Refused:
        return False
    return True


def in_dialect(choices: Iterable[ColumnType], postgres: bool) -> Choices:
    if not postgres:
        return [each for each in choices if each.kind is not Kind.PG_NUMERIC and not each.jsonb]
    return [
        replace(
            each,
            kind=Kind.PG_NUMERIC if each.kind is Kind.NUMERIC else each.kind,
            jsonb=each.kind is Kind.JSON,
        )
        for each in choices
    ]
