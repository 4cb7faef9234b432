"""Rewrites dates and times as RFC 3339. Text that is not understood is left for the encoder."""

import re
from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.files.settings import DateOrder, EpochUnit, Settings

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3])
} | {"sept": 9}
_DIGITS = {EpochUnit.S: 0, EpochUnit.MS: 3, EpochUnit.US: 6, EpochUnit.NS: 9}

_TIME = (
    r"(?:,? {1,2}|T)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<fraction>[.,]\d+)?)?"
    r"\s?(?P<half>[ap]m)? ?(?P<zone>Z|[+-]\d\d(?::?\d\d)?)?"
)
_YEAR_FIRST, _YEAR_LAST, _DAY_THEN_NAME, _NAME_THEN_DAY = (
    re.compile(f"{date}(?:{_TIME})?", re.IGNORECASE)
    for date in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.](?P<year>\d{4})",
        r"(?P<day>\d\d?)[- ](?P<month>[a-z]{3,9})[- ](?P<year>\d{4})",
        r"(?P<month>[a-z]{3,9}) (?P<day>\d\d?),? (?P<year>\d{4})",
    )
)
_EPOCH = re.compile(r"(-?)([0-9]{1,21})(?:\.([0-9]{1,9}))?")

# Whole exports spell their zones in these ways, so they are mended without leaving Arrow.
_ZONES = [(r" (?:UTC|GMT)$", "Z"), (r" ([+-]\d\d:?\d\d)$", r"\1")]
_DATE = r"^\d{4}-\d\d-\d\d$"
_TIMESTAMP = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?$"


def standardise(text: pa.Array, settings: Settings, *, timestamp: bool) -> pa.Array:
    standard = _TIMESTAMP if timestamp else _DATE
    odd = pc.invert(pc.match_substring_regex(text, standard))
    for pattern, replacement in _ZONES if timestamp else ():
        if pc.any(odd).as_py():
            text = pc.replace_substring_regex(text, pattern, replacement)
            odd = pc.invert(pc.match_substring_regex(text, standard))
    if not pc.any(odd).as_py():
        return text
    distinct = text.filter(odd).dictionary_encode()
    rewritten = [_rewrite(each, settings, timestamp) for each in distinct.dictionary.to_pylist()]
    replacements = pa.array(rewritten, pa.string()).take(distinct.indices)
    return pc.replace_with_mask(text, odd.fill_null(False), replacements)


def _from_epoch(text: str, unit: EpochUnit) -> str:
    """A count of units since 1970 as a timestamp, or the text itself if it is no such thing."""
    count = _EPOCH.fullmatch(text)
    places = 9 - _DIGITS[unit]
    if not count or len(fraction := (count[3] or "").rstrip("0")) > places:
        return text
    seconds, nanoseconds = divmod(int(count[1] + count[2] + fraction.ljust(places, "0")), 10**9)
    try:
        moment = datetime(1970, 1, 1) + timedelta(seconds=seconds)
    except OverflowError:
        return text
    return f"{moment.isoformat()}.{nanoseconds:09}Z"


def _rewrite(text: str, settings: Settings, timestamp: bool) -> str:
    if settings.epoch_unit and _EPOCH.fullmatch(text):
        moment = _from_epoch(text, settings.epoch_unit)
        return moment if timestamp else moment.removesuffix("T00:00:00.000000000Z")
    for pattern in (_YEAR_FIRST, _YEAR_LAST, _DAY_THEN_NAME, _NAME_THEN_DAY):
        if parts := pattern.fullmatch(text):
            break
    else:
        return text
    month, day = _MONTH_NUMBERS.get(parts["month"].lower(), parts["month"]), parts["day"]
    if pattern is _YEAR_LAST:
        # Even 31/01 waits for the flag: a file is read by one rule, not cell by cell.
        if settings.date_order is None:
            return text
        if settings.date_order is DateOrder.MDY:
            month, day = day, month
    hour = int(parts["hour"] or 0)
    if not str(month).isdigit() or (parts["half"] and not 1 <= hour <= 12):
        return text
    if parts["half"]:
        hour = hour % 12 + (12 if parts["half"].lower() == "pm" else 0)
    date = f"{parts['year']}-{month:0>2}-{day:0>2}"
    fraction = (parts["fraction"] or "").replace(",", ".")
    time = f"{hour:02}:{parts['minute'] or '00'}:{parts['second'] or '00'}{fraction}"
    zone = (parts["zone"] or "").upper()
    if timestamp:
        return f"{date}T{time}{zone}"
    # Spreadsheets and pandas write a date as its midnight. Any other time would be lost.
    return date if not time.strip("0:.") and not zone.strip("Z+0:") else text
