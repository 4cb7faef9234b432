"""Debezium's encodings of dates, times and decimals, as the JSON values a person would write.

An event's schema says how each value is encoded. Without one, only what has a single reading is
decoded, and the rest is refused.
"""

import base64
import re
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from spanner_sink.files.settings import EpochUnit, Settings
from spanner_sink.files.text.json_text import JsonError, Number
from spanner_sink.files.values import binary
from spanner_sink.files.values.dates import from_epoch
from spanner_sink.schema import NUMBERS, Kind

_CONNECT, _TIME = "org.apache.kafka.connect.data.", "io.debezium.time."
_DECIMAL = _CONNECT + "Decimal"
_DATES = (_CONNECT + "Date", _TIME + "Date")
_TIMESTAMPS = {
    _CONNECT + "Timestamp": EpochUnit.MS,
    _TIME + "Timestamp": EpochUnit.MS,
    _TIME + "MicroTimestamp": EpochUnit.US,
    _TIME + "NanoTimestamp": EpochUnit.NS,
}
_TIMES = {
    _CONNECT + "Time": 3,
    _TIME + "Time": 3,
    _TIME + "MicroTime": 6,
    _TIME + "NanoTime": 9,
}

# What stands in for a large value that the source did not log, in each type that can be so large.
_PLACEHOLDER = "__debezium_unavailable_value"
_IN_BASE64 = base64.b64encode(_PLACEHOLDER.encode()).decode()
_UNAVAILABLE_TEXT = {_PLACEHOLDER, _IN_BASE64, f'{{"{_PLACEHOLDER}":"{_PLACEHOLDER}"}}'}
_UNAVAILABLE_CONTAINERS = (
    [_PLACEHOLDER],
    [_IN_BASE64],
    [str(byte) for byte in _PLACEHOLDER.encode()],
    ["b68a35a7-17ad-35b3-af2a-ae46edb4545a"],  # The version 3 UUID of its bytes.
    {_PLACEHOLDER: _PLACEHOLDER},
)


def is_unavailable(value: Any) -> bool:
    if isinstance(value, str):
        return value in _UNAVAILABLE_TEXT
    return value in _UNAVAILABLE_CONTAINERS


def decode(value: Any, kind: Kind, schema: dict[str, Any], settings: Settings) -> Any:
    """`schema` is the field's own, or empty. Raises JsonError for what cannot be known."""
    if value is None or (kind is Kind.JSON and not schema.get("name")):
        return value
    if isinstance(value, list):
        return [decode(item, kind, schema.get("items", {}), settings) for item in value]
    name = schema.get("name")
    if isinstance(value, dict):
        variable = value.keys() == {"scale", "value"}
        return _decimal(value["value"], value["scale"]) if variable else value
    if isinstance(value, Number):
        if kind in NUMBERS:
            return value
        if name in _DATES or (kind is Kind.DATE and not schema):
            return (date(1970, 1, 1) + timedelta(int(value))).isoformat()
        if name in _TIMESTAMPS:
            return from_epoch(value, _TIMESTAMPS[name])
        if name in _TIMES:
            return _time(int(value), _TIMES[name])
    elif isinstance(value, str):
        if name == _DECIMAL:
            return _decimal(value, schema["parameters"]["scale"])
        unknown = kind in NUMBERS and not (schema or settings.decimal_strings)
        if unknown and value != "Infinity" and value and re.match(binary.BASE64, value):
            raise JsonError(
                "a decimal that may be in base64, of unknown scale; include schemas in the events, "
                "or pass --decimal-strings if decimal.handling.mode is string"
            )
    return value


def _decimal(encoded: str, scale: str) -> Number:
    unscaled = int.from_bytes(base64.b64decode(encoded, validate=True), signed=True)
    if abs(int(scale)) > 16_383 or len(encoded) > 100_000:
        raise ValueError
    sign, digits, _ = Decimal(unscaled).as_tuple()
    return Number(format(Decimal((sign, digits, -int(scale))), "f"))


def _time(count: int, places: int) -> str:
    seconds, fraction = divmod(abs(count), 10**places)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return "-" * (count < 0) + clock + f".{fraction:0{places}}".rstrip("0").rstrip(".")
