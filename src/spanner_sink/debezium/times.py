"""Debezium's dates, times and durations, as ISO 8601 text."""

from datetime import datetime, timedelta
from typing import Any

import numpy as np

_EPOCH = datetime(1970, 1, 1)
_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_402_300_799
# PostgreSQL's infinities. They come from its JDBC driver, and overflow on the way to a date.
_INFINITE_COUNT = 9_223_372_036_825_200_000
_INFINITE_DAYS = {-2_147_472_692: "infinity", -2_147_472_691: "-infinity"}
_SPECIAL = {"POSITIVE_INFINITY": "infinity", "NEGATIVE_INFINITY": "-infinity"}


def date(days: int) -> str:
    return _INFINITE_DAYS.get(days) or str(np.datetime64(days, "D"))


def timestamp(places: int, count: int) -> str:
    """`count` is in units of which a second has ten to the power of `places`."""
    if abs(count) >= _INFINITE_COUNT:
        return "infinity" if count > 0 else "-infinity"
    seconds, nanoseconds = divmod(count * 10 ** (9 - places), 10**9)
    if _FIRST_SECOND <= seconds <= _LAST_SECOND:
        return f"{(_EPOCH + timedelta(0, seconds)).isoformat()}.{nanoseconds:09}Z"
    return f"{np.datetime64(seconds, 's')}.{nanoseconds:09}Z"


def time(places: int, count: int) -> str:
    """MySQL's TIME can be negative, and longer than a day."""
    seconds, fraction = divmod(abs(count), 10**places)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return "-" * (count < 0) + clock + _fraction(fraction, places)


def duration(places: int, count: int) -> str:
    return f"PT{_seconds(places, count)}S"


def structured(parts: dict[str, Any]) -> str:
    """A date, a time or both, given part by part, with or without an offset."""
    if special := parts.get("specialValue"):
        return _SPECIAL[special]
    pieces = []
    if "year" in parts:
        pieces.append(f"{parts['year']:04}-{parts['month']:02}-{parts['day']:02}")
    if "hour" in parts:
        clock = f"{parts['hour']:02}:{parts['minute']:02}:{parts['second']:02}"
        clock += _fraction(parts.get("nanos") or 0, 9)
        if (offset := parts.get("offsetSeconds")) is not None:
            clock += "+" * (offset >= 0) + time(0, offset).removesuffix(":00")
        pieces.append(clock)
    return "T".join(pieces)


def structured_duration(parts: dict[str, Any]) -> str:
    names = ("years", "months", "days", "hours", "minutes", "seconds", "nanos")
    years, months, days, hours, minutes, seconds, nanos = (parts.get(name) or 0 for name in names)
    return f"P{years}Y{months}M{days}DT{hours}H{minutes}M{_seconds(9, seconds * 10**9 + nanos)}S"


def _seconds(places: int, count: int) -> str:
    seconds, fraction = divmod(abs(count), 10**places)
    return "-" * (count < 0) + str(seconds) + _fraction(fraction, places)


def _fraction(digits: int, places: int) -> str:
    return f".{digits:0{places}}".rstrip("0").rstrip(".")
