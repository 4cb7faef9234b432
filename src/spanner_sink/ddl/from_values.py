"""The types that hold typed values: Arrow's and Python's.

A value keeps the type that it has. Only where that type is wider than Spanner's nearest, as a
uint64 or a long decimal is, do the values decide; if none is seen, the wider choice stands.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from spanner_sink.ddl.types import (
    BOOL,
    BYTES,
    DATE,
    DOCUMENTS,
    FLOAT32,
    FLOAT64,
    INT64,
    NUMBERS,
    NUMERIC,
    PG_NUMERIC,
    STRING,
    TIMESTAMP,
    UUID_TEXT,
    Choices,
    arrays_of,
    common,
    holds,
)
from spanner_sink.encoding import layouts, objects, streams
from spanner_sink.schema import Kind

_types = pa.types
_BY_ARROW_TYPE = [
    (_types.is_boolean, [BOOL]),
    (_types.is_float32, [FLOAT32, FLOAT64]),
    (_types.is_float64, [FLOAT64]),
    (_types.is_binary, [BYTES]),
    (_types.is_date, [DATE, TIMESTAMP]),
    (_types.is_timestamp, [TIMESTAMP]),
    (_types.is_nested, DOCUMENTS),
]
_BY_PYTHON_KIND = {
    Kind.BOOL: [BOOL, *DOCUMENTS],
    Kind.FLOAT32: [FLOAT32, FLOAT64],
    Kind.FLOAT64: [FLOAT64, *DOCUMENTS],
    Kind.BYTES: [BYTES],
    Kind.DATE: [DATE, TIMESTAMP],
    Kind.TIMESTAMP: [TIMESTAMP],
    Kind.UUID: [UUID_TEXT, STRING],
    Kind.STRING: [STRING],
    Kind.JSON: DOCUMENTS,
}
_DECIMALS = [NUMERIC, PG_NUMERIC, INT64, STRING]


def from_arrow(field: pa.Field, values: pa.Array | None) -> Choices | None:
    """`values` are in a plain layout; without them, the answer holds for any of the field's."""
    if layouts.extension_name(field) == "arrow.json":
        return [*DOCUMENTS, STRING]
    return _from_plain(streams.plain_type(field), values)


def depends_on_values(field: pa.Field) -> bool:
    kind = streams.plain_type(field)
    kind = kind.value_type if _types.is_list(kind) else kind
    return bool(_types.is_integer(kind) or _types.is_decimal(kind))


def _from_plain(kind: pa.DataType, values: pa.Array | None) -> Choices | None:
    if _types.is_null(kind):
        return None
    if isinstance(kind, pa.BaseExtensionType):
        return [UUID_TEXT, STRING]
    if _types.is_list(kind):
        elements = _from_plain(kind.value_type, None if values is None else values.flatten())
        return [*arrays_of(elements), *DOCUMENTS]
    if _types.is_integer(kind):
        offered = NUMBERS
        certain = {INT64: kind != pa.uint64(), FLOAT64: kind.bit_width <= 32}
    elif _types.is_decimal(kind):
        offered = [each for each in _DECIMALS if each != INT64 or kind.scale <= 0]
        whole = kind.precision - kind.scale
        certain = {
            NUMERIC: kind.scale <= 9 and whole <= 29,
            INT64: whole <= 18,
        }
    else:
        return next((types for test, types in _BY_ARROW_TYPE if test(kind)), [STRING])
    return [
        each
        for each in offered
        if certain.get(each, True) or (values is not None and holds(each, values))
    ]


def from_python(values: Sequence[Any]) -> Choices | None:
    found = (_from_class(cls, some) for cls, _, some in objects.by_class(values))
    return reduce(common, found, None)


def _from_class(cls: type, values: Sequence[Any]) -> Choices | None:
    values = [value for value in values if value is not None]
    if not values or objects.is_missing(values[0]):
        return None
    if issubclass(cls, list | tuple | np.ndarray):
        if any(getattr(value, "ndim", 1) != 1 for value in values):
            return DOCUMENTS
        return [*arrays_of(from_python(list(chain.from_iterable(values)))), *DOCUMENTS]
    kind = objects.natural_kind(values[:1])
    if kind is Kind.INT64:
        return [*(each for each in NUMBERS if holds(each, values)), *DOCUMENTS]
    if kind is Kind.NUMERIC:
        return [each for each in _DECIMALS if holds(each, values)]
    if kind is Kind.STRING and not issubclass(cls, str) and not holds(STRING, values[:1]):
        return []  # A class that the writer does not know.
    return _BY_PYTHON_KIND[kind]
