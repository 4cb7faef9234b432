"""Values that Spanner has no type for, as text that keeps all of their meaning."""

import binascii
from datetime import time, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa

from spanner_sink.encoding import arrays
from spanner_sink.encoding.checks import Reject, WrongType, matches, respell
from spanner_sink.encoding.times import PER_SECOND

_UUID_DIGITS = np.delete(np.arange(36), [8, 13, 18, 23])
_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])


def to_text(values: pa.Array, reject: Reject) -> pa.Array:
    """UUIDs, decimals, and in ISO 8601 times of day and durations."""
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType):  # The only one among the plain layouts.
        return uuid_text(values.storage.cast(pa.binary()), reject)
    if pa.types.is_decimal(kind):
        text = arrays.as_text(values)
        usual = ~matches(text, "E", anywhere=True)
        return respell(text, usual, lambda one: digits_text(Decimal(one)), reject)
    if pa.types.is_time(kind):
        return _time_text(values, reject)
    if pa.types.is_duration(kind):
        scale = 10**9 // PER_SECOND[kind.unit]
        texts = [_period(0, 0, ticks * scale) for ticks in arrays.raw(values, np.int64).tolist()]
    elif pa.types.is_interval(kind):
        texts = [_period(*parts) for parts in arrays.raw(values, _INTERVAL).tolist()]
    else:
        raise WrongType
    return arrays.strings(texts, arrays.nulls(values))


def uuid_text(values: pa.Array, reject: Reject) -> pa.Array:
    """Of a binary array."""
    valid = (arrays.lengths(values) == 16) & arrays.present(values)
    reject(arrays.where(values, ~valid), "not the 16 bytes of a UUID")
    digits = binascii.hexlify(arrays.content(values.filter(arrays.from_numpy(valid))).data)
    matrix = np.full((len(values), 36), ord("-"), np.uint8)
    matrix[np.ix_(valid, _UUID_DIGITS)] = np.frombuffer(digits, np.uint8).reshape(-1, 32)
    return arrays.from_matrix(matrix, ~valid).view(pa.string())


def _time_text(values: pa.Array, reject: Reject) -> pa.Array:
    """The same text whatever the unit: no trailing zeros, and 24:00:00 as PostgreSQL has it."""
    per_second = PER_SECOND[values.type.unit]
    ticks = arrays.raw(values, f"i{values.type.byte_width}").astype(np.int64)
    outside = (ticks < 0) | (ticks > 86_400 * per_second)
    reject(arrays.where(values, outside), "not a time of day")
    seconds, fraction = np.divmod(np.where(outside, 0, ticks), per_second)
    nanoseconds = fraction * (10**9 // per_second)
    matrix = np.frombuffer(b"00:00:00.000000000", np.uint8)[None].repeat(len(ticks), 0)
    for at, part in ((0, seconds // 3600), (3, seconds // 60 % 60), (6, seconds % 60)):
        matrix[:, at] += (part // 10).astype(np.uint8)
        matrix[:, at + 1] += (part % 10).astype(np.uint8)
    sizes = np.full(len(ticks), 8)
    for place in range(9 if fraction.any() else 0):
        digit = (nanoseconds // 10 ** (8 - place) % 10).astype(np.uint8)
        matrix[:, 9 + place] += digit
        sizes[digit > 0] = 10 + place
    data = matrix[np.arange(18) < sizes[:, None]]
    ends = np.concatenate([[0], sizes.cumsum()])
    return arrays.from_bytes(ends, data, arrays.nulls(values)).view(pa.string())


def digits_text(number: Decimal) -> str:
    """With no exponent, unless that would take a page of zeros."""
    return format(number, "f") if abs(number.adjusted()) < 1000 else str(number)


def time_text(clock: time) -> str:
    text = clock.isoformat("microseconds")
    return text[:8] + text[8:15].rstrip("0").rstrip(".") + text[15:]


def duration_text(span: timedelta) -> str:
    """pandas keeps `nanoseconds` beside the fields of a timedelta."""
    microseconds = (span.days * 86_400 + span.seconds) * 10**6 + span.microseconds
    return _period(0, 0, microseconds * 1000 + getattr(span, "nanoseconds", 0))


def _period(months: int, days: int, nanoseconds: int) -> str:
    """Each part has its own sign, as in Spanner's and PostgreSQL's intervals."""
    sign = "-" * (nanoseconds < 0)
    seconds, fraction = divmod(abs(nanoseconds), 10**9)
    rest = f"{seconds % 60}.{fraction:09}".rstrip("0").rstrip(".")
    clock = ((str(seconds // 3600), "H"), (str(seconds // 60 % 60), "M"), (rest, "S"))
    hours = "".join(f"{sign}{count}{unit}" for count, unit in clock if count != "0")
    date = "".join(f"{count}{unit}" for count, unit in ((months, "M"), (days, "D")) if count)
    return f"P{date}T{hours}" if hours else f"P{date or 'T0S'}"
