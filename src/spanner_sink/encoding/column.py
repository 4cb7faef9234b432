"""One column of input, Arrow or Python, to wire cells by the column's Spanner type."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding import (
    arrays,
    documents,
    layouts,
    nested,
    numbers,
    objects,
    texts,
    times,
    wire,
)
from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.checks import Invalid, Reject, WrongType, within
from spanner_sink.encoding.rounding import ROUNDING
from spanner_sink.schema import Column, ColumnType, Kind

Values: TypeAlias = "pa.Array | Sequence[Any]"

_CONVERTERS: dict[Kind, Callable[[pa.Array, Reject], pa.Array]] = {
    Kind.BOOL: texts.to_bool,
    Kind.INT64: numbers.to_int64,
    Kind.FLOAT32: numbers.to_float32,
    Kind.FLOAT64: numbers.to_float64,
    Kind.NUMERIC: numbers.to_numeric,
    Kind.PG_NUMERIC: numbers.to_pg_numeric,
    Kind.DATE: times.to_date,
    Kind.TIMESTAMP: times.to_timestamp,
    Kind.UUID: texts.to_uuid,
}
_NORMAL_FORMS = {
    Kind.BOOL: pa.bool_(),
    Kind.INT64: pa.int64(),
    Kind.FLOAT32: pa.float64(),
    Kind.FLOAT64: pa.float64(),
}
_NATURAL_KINDS = [
    (pa.types.is_boolean, Kind.BOOL),
    (pa.types.is_integer, Kind.INT64),
    (pa.types.is_floating, Kind.FLOAT64),
    (pa.types.is_decimal, Kind.NUMERIC),
    (pa.types.is_binary, Kind.BYTES),
    (pa.types.is_date, Kind.DATE),
    (pa.types.is_timestamp, Kind.TIMESTAMP),
    (pa.types.is_nested, Kind.JSON),
]
_MAX_REQUEST_BYTES = 100 << 20
_SEQUENCES = (list, tuple, np.ndarray)


class Encoded(NamedTuple):
    cells: wire.Pieces
    values: pa.Array | None
    """A scalar column in normal form: bool, int64, float64, or the text that the wire carries."""


def encode_column(
    values: Values, column: Column, reject: Reject, rounding: bool = False
) -> Encoded:
    """With `rounding`, a number too fine for a FLOAT or NUMERIC column becomes the nearest."""
    kind = column.type
    if kind.array or (kind.kind is Kind.UNKNOWN and _holds_lists(values)):
        elements, ends, absent = _flatten(values, kind, reject)
        counts = np.diff(ends)
        if kind.vector_length is not None:
            wrong = (counts != kind.vector_length) & (True if absent is None else ~absent)
            reject(wrong.nonzero()[0], Invalid(f"not a vector of {kind.vector_length} elements"))

        def reject_owner(indices: Vector, reason: str) -> None:
            reject(ends.searchsorted(indices, "right") - 1, reason)

        inner = normal_form(elements, replace(kind, array=False), reject_owner, rounding)
        encoded = Encoded(wire.list_cells(wire.cells(inner), ends, absent), None)
    else:
        normal = normal_form(values, kind, reject, rounding)
        encoded, absent = Encoded(wire.cells(normal), normal), arrays.nulls(normal)
    if absent is not None and not column.nullable:
        reject(absent.nonzero()[0], "NULL in a NOT NULL column")
    return encoded


def normal_form(
    values: Values, kind: ColumnType, reject: Reject, rounding: bool = False
) -> pa.Array:
    if kind.kind in (Kind.UNKNOWN, Kind.NAMED):
        kind = ColumnType(_natural_kind(values))
    if isinstance(values, pa.Array):
        return _convert(values, kind, reject, rounding)
    parts, order = [], []
    for cls, rows, some in objects.by_class(values):
        reject_some = reject if rows is None else within(reject, rows)
        try:
            typed = objects.to_arrow(cls, some, kind.kind, reject_some)
            part = _convert(typed, kind, reject_some, rounding, cls.__name__)
        except WrongType:
            present = np.array([value is not None for value in some])
            part = _reject_all(present, cls.__name__, kind, reject_some)
        if rows is None:
            return part
        parts.append(part)
        order.append(rows)
    return arrays.take(pa.concat_arrays(parts), np.concatenate(order).argsort())


def blank(kind: ColumnType, count: int) -> pa.Array:
    """NULLs in the type's normal form."""
    return pa.nulls(count, _NORMAL_FORMS.get(kind.kind, pa.string()))


def _convert(
    values: pa.Array, kind: ColumnType, reject: Reject, rounding: bool, given: str = ""
) -> pa.Array:
    if values.null_count == len(values):
        return blank(kind, len(values))
    try:
        if kind.kind is Kind.STRING:
            return texts.to_string(values, reject, kind.length)
        if kind.kind is Kind.BYTES:
            return texts.to_base64(values, reject, kind.length)
        if kind.kind is Kind.JSON:
            return _to_json(values, reject, jsonb=kind.jsonb)
        if rounding and kind.kind in ROUNDING:
            return ROUNDING[kind.kind](values, reject)
        return _CONVERTERS[kind.kind](values, reject)
    except WrongType:
        return _reject_all(arrays.present(values), given or str(values.type), kind, reject)


def _to_json(values: pa.Array, reject: Reject, *, jsonb: bool) -> pa.Array:
    """Text is taken to be JSON already; anything else is a document."""
    if values.get_total_buffer_size() > _MAX_REQUEST_BYTES:
        # Not the 10 MiB of a cell, which counts a document once Spanner has normalised it.
        huge = layouts.row_sizes(values) > _MAX_REQUEST_BYTES
        reject(huge.nonzero()[0], "a document of more than 100 MiB")
        values = values.take(arrays.from_numpy(np.arange(len(values)), huge))
    if pa.types.is_string(values.type):
        documents.check(values, reject, jsonb=jsonb)
        return values
    if pa.types.is_binary(values.type):  # It could be JSON text, or bytes to keep.
        raise WrongType
    return nested.serialise(values, reject, jsonb=jsonb)


def _reject_all(present: Vector, given: str, kind: ColumnType, reject: Reject) -> pa.Array:
    reject(present.nonzero()[0], f"{given} given for {kind}")
    return blank(kind, len(present))


def _natural_kind(values: Values) -> Kind:
    if not isinstance(values, pa.Array):
        return objects.natural_kind(values)
    return next((kind for test, kind in _NATURAL_KINDS if test(values.type)), Kind.STRING)


def _holds_lists(values: Values) -> bool:
    if isinstance(values, pa.Array):
        return bool(pa.types.is_list(values.type))
    return any(isinstance(value, _SEQUENCES) for value in values)


def _flatten(
    values: Values, kind: ColumnType, reject: Reject
) -> tuple[Values, Vector, Vector | None]:
    """All the elements, where each row's elements end, and which rows are NULL."""
    if not isinstance(values, pa.Array):
        lists = [v if type(v) is list or _is_sequence(v) else () for v in values]
        absent = np.array([kept is not value for kept, value in zip(lists, values, strict=True)])
        for row in absent.nonzero()[0]:
            if not objects.is_missing(values[row]):
                reject(np.array([row]), f"{type(values[row]).__name__} given for {kind}")
        return list(chain.from_iterable(lists)), np.cumsum([0, *map(len, lists)]), absent
    present = arrays.present(values)
    if not pa.types.is_list(values.type):
        _reject_all(present, str(values.type), kind, reject)
        return [], np.zeros(len(values) + 1, np.int64), np.ones(len(values), bool)
    counts = arrays.raw(pc.list_value_length(values), np.int32) * present
    return values.flatten(), np.concatenate([[0], counts.cumsum()]), arrays.nulls(values)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, _SEQUENCES) and getattr(value, "ndim", 1) == 1
