"""INT64, FLOAT and NUMERIC columns. A number that would have to be rounded is rejected."""

import math
import re
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding import arrays
from spanner_sink.encoding.checks import (
    BadValue,
    Reject,
    WrongType,
    each,
    matches,
    respell,
    within,
)

_NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,6})?"
NOT_FINITE = r"[+-]?(?:[iI][nN][fF](?:[iI][nN][iI][tT][yY])?|[nN][aA][nN])"
is_number = re.compile(_NUMBER).fullmatch
_NUMERIC = pa.decimal128(38, 9)
_WHOLE_IN_A_DOUBLE = 2**53


def number_text(values: pa.Array) -> pa.Array:
    """Numbers as decimal text; a float gives the shortest digits that read back as it."""
    kind = values.type
    if pa.types.is_string(kind):
        return values
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return arrays.as_text(values)
    raise WrongType


def _digits(text: str) -> tuple[str, str, int]:
    """Sign, significant digits and power of ten. Zero has no digits."""
    if not is_number(text):
        raise BadValue("not a number")
    mantissa, _, power = text.lower().partition("e")
    whole, _, fraction = mantissa.lstrip("+-").partition(".")
    digits = (whole + fraction).rstrip("0")
    exponent = int(power or 0) + len(whole) - len(digits)
    digits = digits.lstrip("0")
    return ("-" * text.startswith("-"), digits, exponent) if digits else ("", "", 0)


def _plain(text: str, kind: str, whole: int, scale: int) -> str:
    """The number without an exponent, if it fits so many digits before and after the point."""
    sign, digits, exponent = _digits(text)
    if -exponent > scale:
        raise BadValue(f"more than {scale} decimal places" if scale else "not a whole number")
    if len(digits) + exponent > whole:
        raise BadValue(f"out of range for {kind}")
    return format(Decimal(f"{sign}{digits or 0}e{exponent}"), "f")


def _int64_text(text: str) -> str:
    plain = _plain(text, "INT64", 19, 0)
    if not -(2**63) <= int(plain) < 2**63:
        raise BadValue("out of range for INT64")
    return plain


def to_int64(values: pa.Array, reject: Reject) -> pa.Array:
    if pa.types.is_integer(values.type) and values.type != pa.uint64():
        return values if values.type == pa.int64() else values.cast(pa.int64())
    if pa.types.is_floating(values.type):
        numbers = arrays.raw(values.cast(pa.float64()), np.float64)
        reject(arrays.where(values, numbers != np.floor(numbers)), "not a whole number")
        # Past this size a float stands for several integers: it has been rounded already.
        limit = _WHOLE_IN_A_DOUBLE if values.type == pa.float64() else 2**24
        reject(arrays.where(values, abs(numbers) >= limit), "a float too large to be exact")
        return values.cast(pa.int64(), safe=False)
    text = number_text(values)
    usual = arrays.true(pc.ascii_is_decimal(text)) & (arrays.lengths(text) <= 18)
    if len(arrays.where(text, ~usual)):
        usual = matches(text, "-?[0-9]{1,18}|-?[1-8][0-9]{18}")
    return respell(text, usual, _int64_text, reject).cast(pa.int64())


def to_numeric(values: pa.Array, reject: Reject) -> pa.Array:
    kind = values.type
    text = number_text(values)
    if pa.types.is_decimal(kind) and 0 <= kind.scale <= 9 and kind.precision - kind.scale <= 29:
        return text
    usual = matches(text, r"-?[0-9]{1,29}(?:\.[0-9]{1,9})?")
    return respell(text, usual, lambda one: _plain(one, "NUMERIC", 29, 9), reject)


def canonical_numeric(text: pa.Array) -> pa.Array:
    """One spelling for each value of `to_numeric`'s result, for comparing keys."""
    return text.cast(_NUMERIC).cast(pa.string())


def to_pg_numeric(values: pa.Array, reject: Reject) -> pa.Array:
    def spell(text: str) -> str:
        return "NaN" if text.lower() == "nan" else _plain(text, "numeric", 131_072, 16_383)

    text = number_text(values)
    return respell(text, matches(text, r"-?[0-9]{1,99}(?:\.[0-9]{1,99})?"), spell, reject)


def gives_back(stored: float, given: str) -> bool:
    """Whether the float, printed to as many digits as were given, is the number given."""
    if not math.isfinite(stored):
        return False
    if repr(stored) == given:  # As most programs print a float.
        return True
    _, digits, exponent = number = _digits(given)
    wanted = len(digits) + max(exponent, 0) * given.lstrip("+-").isdigit()
    return _digits(f"{stored:.{min(max(wanted - 1, 0), 800)}e}") == number or (
        _digits(repr(stored)) == number
    )


def _check_each(given: pa.Array, stored: pa.Array, rows: arrays.Vector, reject: Reject) -> None:
    def check(pair: tuple[float, str]) -> None:
        if not gives_back(*pair):
            raise BadValue(f"would be rounded in a {stored.type.bit_width}-bit float")

    if len(rows):
        floats, texts = arrays.take(stored, rows), number_text(arrays.take(given, rows))
        pairs = list(zip(floats.to_pylist(), texts.to_pylist(), strict=True))
        each(pairs, check, within(reject, rows))


def _not_a_number(text: str) -> str:
    raise BadValue("not a number")


def parse_floats(values: pa.Array, reject: Reject) -> tuple[pa.Array, pa.Array]:
    """The numbers as text, and the nearest doubles."""
    text = number_text(values)
    try:
        return text, text.cast(pa.float64())
    except pa.ArrowInvalid:
        text = respell(text, matches(text, f"{_NUMBER}|{NOT_FINITE}"), _not_a_number, reject)
        return text, text.cast(pa.float64())


def to_float64(values: pa.Array, reject: Reject) -> pa.Array:
    if pa.types.is_floating(values.type):
        return pc.cast(values, pa.float64(), memory_pool=arrays.POOL)
    if pa.types.is_integer(values.type):
        floats = values.cast(pa.float64(), safe=False)
        large = abs(arrays.raw(floats, np.float64)) >= _WHOLE_IN_A_DOUBLE
        _check_each(values, floats, arrays.where(values, large), reject)
        return floats
    text, floats = parse_floats(values, reject)
    # Fifteen digits always survive in a normal double; the rest get a closer look.
    size = abs(arrays.raw(floats, np.float64))
    length = arrays.lengths(text)
    normal = (size >= sys.float_info.min) & (size < math.inf)
    rows = arrays.where(text, (length > 15) | ~(normal | ((size == 0) & (length < 6))))
    if len(rows):
        doubtful = arrays.take(text, rows)
        shortest = arrays.true(pc.equal(doubtful, number_text(arrays.take(floats, rows))))
        rows = rows[~shortest]
        rows = rows[~matches(arrays.take(text, rows), NOT_FINITE)]
        _check_each(text, floats, rows, reject)
    return floats


def to_float32(values: pa.Array, reject: Reject) -> pa.Array:
    """Doubles that a 32-bit float holds exactly, which is how the wire carries them."""
    doubles = to_float64(values, reject)
    if values.type == pa.float32():
        return doubles
    singles = doubles.cast(pa.float32(), safe=False)
    stored = singles.cast(pa.float64())
    given = arrays.raw(doubles, np.float64)
    rows = arrays.where(doubles, (arrays.raw(stored, np.float64) != given) & ~np.isnan(given))
    if len(rows):
        # 0.1 is not a 32-bit float, but it is how one is printed, so nothing given is lost.
        printed = arrays.take(singles, rows).cast(pa.string()).cast(pa.float64())
        rows = rows[(arrays.raw(printed, np.float64) != given[rows]) | (abs(given[rows]) > 2**24)]
        _check_each(doubles, singles, rows, reject)
    return stored
