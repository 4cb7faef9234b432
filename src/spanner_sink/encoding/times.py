"""DATE and TIMESTAMP columns: years 1 to 9999, to the nanosecond. No zone means UTC."""

import re
from datetime import UTC, date, datetime
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding import arrays
from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.checks import BadValue, Invalid, Reject, WrongType, bisect, each
from spanner_sink.mutation import COMMIT_TIMESTAMP

_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896
_DAY = 86_400
_CENTURY = 36_525
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_OUT_OF_RANGE = Invalid("outside the years 1 to 9999")
_NOT_A_TIMESTAMP = "not a timestamp of the form 2024-12-31T23:59:59Z"
_NOT_A_DATE = "not a date of the form 2024-12-31"

# Always nine decimals, so that equal instants are equal bytes.
_LAYOUT = np.dtype(
    {
        "names": ["date", "minute", "second", "milli", "micro", "nano"],
        "formats": ["V10", "u8", "u4", "u4", "u4", "u4"],
        "offsets": [0, 10, 16, 20, 23, 26],
    }
)
_MINUTES = np.array([b"T%02d:%02d" % divmod(each, 60) for each in range(1440)], "S8").view("u8")
_SECONDS = np.array([b":%02d." % each for each in range(60)]).view("u4")
_THOUSAND = np.array([b"%03dZ" % each for each in range(1000)]).view("u4")
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_TIMESTAMP = re.compile(
    rf"({_DATE})(?:[Tt ]([0-9]{{2}}(?::[0-9]{{2}}){{0,2}})(?:(?<=:..:..)\.([0-9]+))?"
    r"([Zz]|[+-][0-9]{2}(?::?[0-5][0-9])?)?)?"
)
_HAS_ZONE = re.compile(r".{13,}(Z|[+-][0-9:]+)").fullmatch
_SENTINEL = arrays.constant(COMMIT_TIMESTAMP.encode())


def _in_range(values: pa.Array, ticks: Vector, per_day: int, reject: Reject) -> Vector:
    """The ticks, with zero in place of nulls and of those out of range."""
    low, high = _FIRST_DAY * per_day, (_LAST_DAY + 1) * per_day - 1
    if len(ticks) and (int(ticks.min()) < low or int(ticks.max()) > high):
        outside = (ticks < low) | (ticks > high)
        reject(arrays.where(values, outside), _OUT_OF_RANGE)
        return np.where(outside, 0, ticks)
    return ticks


def to_date(values: pa.Array, reject: Reject) -> pa.Array:
    kind = values.type
    if pa.types.is_string(kind):
        return bisect(values, lambda text, r: to_date(text.cast(pa.date32()), r), _dates, reject)
    if pa.types.is_date32(kind):
        days = arrays.raw(values, np.int32)
    elif pa.types.is_date64(kind) or (pa.types.is_timestamp(kind) and kind.tz is None):
        per_day = _DAY * PER_SECOND[getattr(kind, "unit", "ms")]
        days, rest = np.divmod(arrays.raw(values, np.int64), per_day)
        reject(arrays.where(values, rest != 0), "has a time of day, which a DATE would drop")
    else:
        raise WrongType
    return _as_text(_print_days(_in_range(values, days, 1, reject)), values)


def _as_text(printed: Vector, like: pa.Array) -> pa.Array:
    matrix = printed.view(np.uint8).reshape(-1, printed.itemsize)
    return arrays.from_matrix(matrix, arrays.nulls(like)).view(pa.string())


def _dates(text: pa.Array, reject: Reject) -> pa.Array:
    def check(one: str) -> str:
        try:
            if re.fullmatch(_DATE, one):
                return date.fromisoformat(one).isoformat()
        except ValueError:
            pass
        raise BadValue(_NOT_A_DATE)

    return pa.array(each(text.to_pylist(), check, reject), pa.string())


def to_timestamp(values: pa.Array, reject: Reject) -> pa.Array:
    kind = values.type
    if pa.types.is_string(kind):
        placeholder = pc.equal(values.view(pa.binary()), _SENTINEL)
        if not placeholder.true_count:
            return bisect(values, _parse_all, _parse_each, reject)
        others = pc.if_else(placeholder, pa.nulls(len(values), kind), values)
        return pc.if_else(placeholder, values, to_timestamp(others, reject))
    if pa.types.is_date(kind):
        return to_timestamp(to_date(values, reject), reject)
    if not pa.types.is_timestamp(kind):
        raise WrongType
    ticks = arrays.raw(values, np.int64)
    if kind.unit != "ns":  # Nanoseconds in 64 bits span only the years 1677 to 2262.
        ticks = _in_range(values, ticks, _DAY * PER_SECOND[kind.unit], reject)
    return _as_text(_print(ticks, PER_SECOND[kind.unit]), values)


def _print(ticks: Vector, per_second: int) -> Vector:
    """The bytes of each instant, filled in from tables: three times as fast as Arrow's cast."""
    seconds = ticks // per_second
    nanoseconds = (ticks - seconds * per_second).astype(np.int32) * (10**9 // per_second)
    days = seconds // _DAY
    clock = (seconds - days * _DAY).astype(np.int32)
    minutes, thousands = clock // 60, nanoseconds // 1000
    milliseconds = thousands // 1000
    fields = np.empty(len(ticks), _LAYOUT)
    fields["date"] = _print_days(days)
    # In this order: a field is a whole word, whose spare bytes the next field overwrites.
    fields["minute"] = _MINUTES.take(minutes)
    fields["second"] = _SECONDS.take(clock - minutes * 60)
    fields["milli"] = _THOUSAND.take(milliseconds)
    fields["micro"] = _THOUSAND.take(thousands - milliseconds * 1000)
    fields["nano"] = _THOUSAND.take(nanoseconds - thousands * 1000)
    return fields


def _print_days(days: Vector) -> Vector:
    """Ten bytes for each. Those of a large column in the usual years come from a table."""
    if len(days) > 1000 and days.min() >= 0 and days.max() < _CENTURY:
        return _century().take(days)
    return _cast_days(days)


@cache
def _century() -> Vector:
    return _cast_days(np.arange(_CENTURY))


def _cast_days(days: Vector) -> Vector:
    dates = arrays.from_numpy(days.astype(np.int32)).view(pa.date32())
    return arrays.content(arrays.as_text(dates)).view("V10")


def _parse_all(text: pa.Array, reject: Reject) -> pa.Array:
    """Arrow's parser, which wants a zone on all values or on none."""
    present = text.drop_null() if text.null_count else text
    if not len(present):
        return text
    zone = "UTC" if _HAS_ZONE(present[0].as_py()[:64]) else None
    try:
        return to_timestamp(text.cast(pa.timestamp("us", zone)), reject)
    except pa.ArrowInvalid:
        # Outside these years the parser would wrap around and not say so.
        years = pc.min_max(text)
        if years["min"].as_py() < "1679" or years["max"].as_py() > "2261":
            raise
        return to_timestamp(text.cast(pa.timestamp("ns", zone)), reject)


def _parse_each(text: pa.Array, reject: Reject) -> pa.Array:
    return pa.array(each(text.to_pylist(), _parse_one, reject), pa.string())


def _parse_one(text: str) -> str:
    match = _TIMESTAMP.fullmatch(text)
    if not match:
        raise BadValue(_NOT_A_TIMESTAMP)
    day, clock, fraction, zone = match.groups("")
    if len(fraction.rstrip("0")) > 9:
        raise BadValue("finer than a nanosecond")
    try:
        moment = datetime.fromisoformat(f"{day}T{clock or '00'}{zone.upper() or 'Z'}")
        return f"{moment.astimezone(UTC).isoformat()[:19]}.{fraction[:9]:0<9}Z"
    except ValueError:
        raise BadValue(_NOT_A_TIMESTAMP) from None
    except OverflowError:
        raise BadValue(_OUT_OF_RANGE) from None


def nanosecond_text(moment: datetime, nanos: int) -> str:
    """RFC 3339 text for a moment whose fraction of a second is `nanos`."""
    text = datetime.isoformat(moment, timespec="seconds")
    return f"{text[:19]}.{nanos:09}{text[19:]}"


def to_python(scalar: pa.Scalar) -> date | str:
    """An Arrow date or timestamp as Python's own type, or as text where that cannot hold it."""
    kind = scalar.type
    unit = getattr(kind, "unit", "D" if pa.types.is_date32(kind) else "ms")
    moment = np.datetime64(scalar.value, unit)
    whole = unit == "ns" and scalar.value % 1000 == 0
    value = (moment.astype("datetime64[us]") if whole else moment).item()
    zoned = getattr(kind, "tz", None) is not None
    if isinstance(value, datetime) and zoned:
        return value.replace(tzinfo=UTC)
    return value if isinstance(value, date) else f"{moment}{'Z' * zoned}"
