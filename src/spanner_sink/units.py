"""Durations and sizes, spelled as in Flink's configuration."""

import re
from datetime import timedelta

_MICROSECONDS = {
    spelling: microseconds
    for spellings, microseconds in [
        ("ns nano nanos nanosecond nanoseconds", 0.001),
        ("us µs micro micros microsecond microseconds", 1),
        ("ms milli millis millisecond milliseconds", 1e3),
        ("s sec secs second seconds", 1e6),
        ("m min minute minutes", 60e6),
        ("h hour hours", 3600e6),
        ("d day days", 86400e6),
    ]
    for spelling in spellings.split()
}
_BYTES = {
    spelling: 1024**power
    for power, spellings in enumerate(
        ["b bytes", "k kb kib kibibytes", "m mb mib mebibytes", "g gb gib gibibytes"]
    )
    for spelling in spellings.split()
}
_QUANTITY = re.compile(r"([0-9]{1,20}) *([a-zµ]{0,12})")
_ISO_DURATION = re.compile(r"pt(?=.)(?:([0-9]{1,9})h)?(?:([0-9]{1,9})m)?(?:([0-9.]{1,19})s)?")


def parse_duration(text: str) -> timedelta:
    """`500 ms`, `10s`, `PT1M`; a bare number is milliseconds."""
    text = text.strip().lower()
    if iso := _ISO_DURATION.fullmatch(text):
        hours, minutes, seconds = (float(part or 0) for part in iso.groups())
        return timedelta(hours=hours, minutes=minutes, seconds=seconds)
    match = _QUANTITY.fullmatch(text)
    if not match or (match[2] or "ms") not in _MICROSECONDS:
        raise ValueError("not a duration")
    return timedelta(microseconds=int(match[1]) * _MICROSECONDS[match[2] or "ms"])


def parse_size(text: str) -> int:
    """`1 mb`, `512k`; units are powers of 1,024, and a bare number is bytes."""
    match = _QUANTITY.fullmatch(text.strip().lower())
    if not match or (match[2] or "b") not in _BYTES:
        raise ValueError("not a size")
    return int(match[1]) * int(_BYTES[match[2] or "b"])
