"""FLOAT and NUMERIC columns when rounding is asked for. A number out of range is still refused."""

from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding import arrays, numbers
from spanner_sink.encoding.checks import BadValue, Reject, matches, respell
from spanner_sink.schema import Kind

_NINE_PLACES = Decimal("1e-9")
_CONTEXT = Context(prec=40, rounding=ROUND_HALF_UP)


def _to_float64(values: pa.Array, reject: Reject) -> pa.Array:
    if pa.types.is_floating(values.type) or pa.types.is_integer(values.type):
        return values.cast(pa.float64(), safe=False)
    text, floats = numbers.parse_floats(values, reject)
    rows = arrays.where(floats, np.isinf(arrays.raw(floats, np.float64)))
    if len(rows):
        meant = matches(arrays.take(text, rows), numbers.NOT_FINITE)
        reject(rows[~meant], "out of range for FLOAT64")
    return floats


def _to_float32(values: pa.Array, reject: Reject) -> pa.Array:
    doubles = _to_float64(values, reject)
    stored = doubles.cast(pa.float32(), safe=False).cast(pa.float64())
    overflow = np.isinf(arrays.raw(stored, np.float64)) & ~np.isinf(arrays.raw(doubles, np.float64))
    reject(arrays.where(stored, overflow), "out of range for FLOAT32")
    return stored


def _to_numeric(values: pa.Array, reject: Reject) -> pa.Array:
    """Halves go away from zero, as in Spanner's CAST. A float is rounded as it is printed."""
    text = numbers.number_text(values)
    text = respell(text, matches(text, r"-?[0-9]{1,27}(?:\.[0-9]{1,99})?"), _round_one, reject)
    # The tenth place alone decides which way to go.
    cut = pc.replace_substring_regex(text, r"(\.[0-9]{10})[0-9]+", r"\1")
    exact = cut.cast(pa.decimal256(40, 10))
    rounded = pc.round(exact, 9, round_mode="half_towards_infinity")
    return arrays.as_text(rounded.cast(pa.decimal128(38, 9)))


def _round_one(text: str) -> str:
    if not numbers.is_number(text):
        raise BadValue("not a number")
    number = Decimal(text)
    if not number or number.adjusted() < 29:
        number = number.quantize(_NINE_PLACES, context=_CONTEXT)
    if number.adjusted() >= 29:
        raise BadValue("out of range for NUMERIC")
    return format(number, "f")


ROUNDING: dict[Kind, Callable[[pa.Array, Reject], pa.Array]] = {
    Kind.FLOAT32: _to_float32,
    Kind.FLOAT64: _to_float64,
    Kind.NUMERIC: _to_numeric,
}
