"""Carrying Flink's columns to Python without loss.

PyFlink hands a vectorised function pandas Series, and pandas turns BIGINT beside a NULL into
floats, merges NULL with NaN, and cannot hold nanoseconds outside the years 1678 to 2261. So each
Flink type has a carrier: SQL that splits a column into Series that survive, and the code that puts
an Arrow array together from them. Text is the slow way, kept for the values that need it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import StrEnum
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.flink import padding


class Family(StrEnum):
    """Flink's types, grouped by how they travel and by the Spanner types they fit."""

    BOOLEAN = "BOOLEAN"
    INT = "INT"
    BIGINT = "BIGINT"
    FLOAT = "FLOAT"
    DOUBLE = "DOUBLE"
    DECIMAL = "DECIMAL"
    BIG_DECIMAL = "BigDecimal"
    STRING = "STRING"
    BYTES = "BYTES"
    DATE = "DATE"
    TIME = "TIME"
    TIMESTAMP = "TIMESTAMP"
    NANO_TIMESTAMP = "TIMESTAMP(9)"
    DOCUMENT = "ROW or MAP"
    NULL = "NULL"


@dataclass(frozen=True)
class Field:
    """One column of the sink's input."""

    name: str
    family: Family
    array: bool = False

    def __str__(self) -> str:
        return f"ARRAY<{self.family}>" if self.array else str(self.family)


@dataclass(frozen=True)
class Carrier:
    expressions: Sequence[str]
    """SQL over the column `{0}`; each gives one Series."""
    assemble: Callable[..., Any]
    """From those Series to one Arrow array."""
    bulk: padding.Bulk | None = None
    """Set if the expressions' values can be of any size."""


_AS_TEXTS = "CAST({0} AS ARRAY<STRING>)"


def _plain(arrow_type: Any, expression: str = "{0}", bulk: padding.Bulk | None = None) -> Carrier:
    return Carrier([expression], partial(pa.array, type=arrow_type, from_pandas=True), bulk)


def _masked(arrow_type: Any, expression: str = "{0}") -> Carrier:
    def assemble(values: Any, nulls: Any) -> Any:
        return pa.array(values.to_numpy(), mask=nulls.to_numpy()).cast(arrow_type)

    return Carrier([expression, "{0} IS NULL"], assemble)


def _split(condition: str, as_text: str) -> list[str]:
    return [
        f"CASE WHEN NOT ({condition}) THEN {{0}} END",
        f"CASE WHEN {condition} THEN {as_text} END",
    ]


def _number_array(element: Any, final: Any = None) -> Carrier:
    """Arrays with a NULL element travel as text, and the rest, vectors above all, as they are."""

    def assemble(whole: Any, with_nulls: Any) -> Any:
        values = pa.array(whole.to_numpy(), pa.list_(element), from_pandas=False)
        text = pa.array(with_nulls.to_numpy(), pa.list_(pa.string()))
        if text.null_count < len(text):
            values = pc.coalesce(values, text.cast(values.type))
        return values.cast(pa.list_(final)) if final else values

    return Carrier(_split("ARRAY_CONTAINS({0}, NULL)", _AS_TEXTS), assemble, padding.ARRAY)


def _outside(low: str, high: str, first_year: int = 1, last_year: int = 9999) -> str:
    start, end = f"{first_year:04}-01-01 00:00:00", f"{last_year}-12-31 23:59:59.999999999"
    return f"{low} < TIMESTAMP '{start}' OR {high} > TIMESTAMP '{end}'"


def _timestamp(unit: str, *years: int) -> Carrier:
    """Those outside the years, which pandas might not hold in this unit, travel as text."""

    def assemble(near: Any, far: Any) -> Any:
        values = pa.array(near, pa.timestamp(unit))
        text = pa.array(far, pa.string(), from_pandas=True)
        return (
            pc.coalesce(text, values.cast(pa.string())) if text.null_count < len(text) else values
        )

    # Flink prints only the last four digits of a year, which the writer would take.
    text = "CAST({0} AS STRING)"
    whole = f"'year ' || CAST(YEAR({{0}}) AS STRING) || ', ' || SUBSTRING({text} FROM 6)"
    as_text = f"CASE WHEN {_outside('{0}', '{0}')} THEN {whole} ELSE {text} END" if years else whole
    return Carrier(_split(_outside("{0}", "{0}", *years), as_text), assemble)


def _clock(milliseconds: Carrier) -> Carrier:
    """TIME as text. Flink's own cast drops the milliseconds in some versions."""

    def text(values: Any) -> Any:
        printed = values.cast(pa.time32("ms")).cast(pa.string())
        return pc.replace_substring(printed, ".000", "")

    def assemble(*series: Any) -> Any:
        times = milliseconds.assemble(*series)
        if not pa.types.is_list(times.type):
            return text(times)
        return pa.ListArray.from_arrays(times.offsets, text(times.values), mask=times.is_null())

    return replace(milliseconds, assemble=assemble)


def _big_decimal(raw: bytes | None) -> str | None:
    """From Flink's serialized form: a length, the unscaled integer, the scale."""
    if raw is None:
        return None
    unscaled, scale = (int.from_bytes(part, signed=True) for part in (raw[4:-4], raw[-4:]))
    return str(Decimal(f"{unscaled}E{-scale}"))


def _assemble_big_decimals(values: Any) -> Any:
    return pa.array(map(_big_decimal, values), pa.string())


_OR_ZERO = "CASE WHEN {0} IS NULL THEN 0 ELSE {0} END"
_TEXT = _plain(pa.string(), "CAST({0} AS STRING)")
_TEXT_ARRAY = _plain(pa.list_(pa.string()), _AS_TEXTS, padding.TEXTS)
_TIMESTAMP_ARRAY = _plain(
    pa.list_(pa.string()),
    f"CASE WHEN {_outside('ARRAY_MIN({0})', 'ARRAY_MAX({0})')} "
    f"THEN ARRAY_APPEND({_AS_TEXTS}, 'a year is outside 1 to 9999') ELSE {_AS_TEXTS} END",
    padding.TEXTS,
)

# DATE and TIME arrive as counts, and TIMESTAMP_LTZ as a TIMESTAMP in UTC: see java_types.py.
_SCALARS = {
    Family.BOOLEAN: _plain(pa.bool_()),
    Family.INT: _plain(pa.int64()),
    Family.BIGINT: _masked(pa.int64(), _OR_ZERO),
    Family.FLOAT: _masked(pa.float32()),
    Family.DOUBLE: _masked(pa.float64()),
    Family.DECIMAL: _TEXT,
    # Flink's own cast of such an object to text gives a placeholder.
    Family.BIG_DECIMAL: Carrier(["CAST({0} AS BYTES)"], _assemble_big_decimals),
    Family.STRING: _plain(pa.string(), bulk=padding.TEXT),
    Family.BYTES: _plain(pa.binary(), bulk=padding.BYTES),
    Family.DATE: _masked(pa.date32(), _OR_ZERO),
    Family.TIME: _clock(_plain(pa.int32())),
    Family.TIMESTAMP: _timestamp("us"),
    Family.NANO_TIMESTAMP: _timestamp("ns", 1678, 2261),
    Family.DOCUMENT: _plain(pa.string(), "JSON_STRING({0})", padding.TEXT),
    Family.NULL: Carrier(["{0} IS NULL"], lambda nulls: pa.nulls(len(nulls))),
}
_ARRAYS = {
    Family.BOOLEAN: _plain(pa.list_(pa.bool_()), bulk=padding.ARRAY),
    Family.INT: _plain(pa.list_(pa.int64()), bulk=padding.ARRAY),
    Family.BIGINT: _number_array(pa.int64()),
    Family.FLOAT: _number_array(pa.float32()),
    Family.DOUBLE: _number_array(pa.float64()),
    Family.STRING: _plain(pa.list_(pa.string()), bulk=padding.TEXTS),
    Family.BYTES: _plain(pa.list_(pa.binary()), bulk=padding.BLOBS),
    Family.DATE: _number_array(pa.int32(), pa.date32()),
    Family.TIME: _clock(_plain(pa.list_(pa.int32()), bulk=padding.ARRAY)),
    Family.TIMESTAMP: _TIMESTAMP_ARRAY,
    Family.NANO_TIMESTAMP: _TIMESTAMP_ARRAY,
}


def carrier(field: Field) -> Carrier:
    return _ARRAYS.get(field.family, _TEXT_ARRAY) if field.array else _SCALARS[field.family]


def assemble(fields: Sequence[Field], series: Sequence[Any]) -> Any:
    """The Arrow table that these Series, in the order of the carriers' expressions, stand for."""
    remaining = iter(series)
    arrays = [
        each.assemble(*(next(remaining) for _ in each.expressions)) for each in map(carrier, fields)
    ]
    return pa.table(arrays, names=[field.name for field in fields])
