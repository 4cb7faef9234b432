"""Turns an event's values into those that the writer takes for their columns.

An event's schema says how a value is encoded, and the column's type says what is wanted of it.
Without a schema, only what has a single reading is decoded; the rest is a stop that names the
setting. A value that the column cannot hold passes through, for the writer to refuse.
"""

import base64
import hashlib
import re
import uuid
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any, TypeAlias

import msgspec

from spanner_sink.debezium import times
from spanner_sink.debezium.events import BadEvent, DebeziumError, Field, to_json
from spanner_sink.debezium.settings import Debezium
from spanner_sink.errors import ConfigurationError
from spanner_sink.schema import NUMBERS, ColumnType, Kind

Convert: TypeAlias = Callable[[Any], Any]
"""Is never given None."""

_TIMES: dict[str, tuple[Kind, Convert]] = {
    "Date": (Kind.DATE, times.date),
    "IsoDate": (Kind.DATE, lambda text: text.removesuffix("Z")),
    "StructuredDate": (Kind.DATE, times.structured),
    "Timestamp": (Kind.TIMESTAMP, partial(times.timestamp, 3)),
    "MicroTimestamp": (Kind.TIMESTAMP, partial(times.timestamp, 6)),
    "NanoTimestamp": (Kind.TIMESTAMP, partial(times.timestamp, 9)),
    "StructuredTimestamp": (Kind.TIMESTAMP, times.structured),
    "StructuredZonedTimestamp": (Kind.TIMESTAMP, times.structured),
    "Time": (Kind.STRING, partial(times.time, 3)),
    "MicroTime": (Kind.STRING, partial(times.time, 6)),
    "NanoTime": (Kind.STRING, partial(times.time, 9)),
    "StructuredTime": (Kind.STRING, times.structured),
    "StructuredZonedTime": (Kind.STRING, times.structured),
    "MicroDuration": (Kind.STRING, partial(times.duration, 6)),
    "NanoDuration": (Kind.STRING, partial(times.duration, 9)),
    "StructuredDuration": (Kind.STRING, times.structured_duration),
}
_SHAPES = ("Geometry", "Geography", "Point")
_TEXTS = ("Enum", "EnumSet", "Interval", "IsoTime", "Ltree", "Tsvector", "Uuid", "Xml", "ZonedTime")
_LOGICAL: dict[str, Kind | None] = {
    **{name: kind for name, (kind, _) in _TIMES.items()},
    **dict.fromkeys(("IsoTimestamp", "ZonedTimestamp"), Kind.TIMESTAMP),
    **dict.fromkeys(("Decimal", "VariableScaleDecimal"), Kind.NUMERIC),
    **dict.fromkeys(("Json", "Circle", "Line", "SparseDoubleVector", *_SHAPES), Kind.JSON),
    **dict.fromkeys(("Bits", *_TEXTS), Kind.STRING),
    **dict.fromkeys(("DoubleVector", "FloatVector", "Year", "Plain"), None),
}
"""Every logical type, with the kind of column that is added for it; None for its plain type's."""
_PLAIN = {
    **dict.fromkeys(("int8", "int16", "int32", "int64", int), Kind.INT64),
    **dict.fromkeys(("double", Decimal), Kind.FLOAT64),
    **dict.fromkeys(("boolean", bool), Kind.BOOL),
    **dict.fromkeys(("string", str), Kind.STRING),
    "float": Kind.FLOAT32,
    "bytes": Kind.BYTES,
}
_PACKAGE = re.compile(
    r"^(io\.debezium\.(time|data(\.geometry)?)|org\.apache\.kafka\.connect\.data)\."
)
_PLACES = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_NOT_FINITE = {"NAN": "NaN", "POSITIVE_INFINITY": "Infinity", "NEGATIVE_INFINITY": "-Infinity"}
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?").fullmatch
_HEX = re.compile(r"(?:[0-9a-f]{2})*").fullmatch
_UNBOUNDED_BITS = 2**31 - 1


def declared(spelled: str, field: Field) -> Field:
    """The schema that a setting such as `MicroTime` or `Decimal(2)` stands for."""
    parts = re.fullmatch(r"(\w+)(?:\((-?[0-9]{1,5})\))?", spelled or "")
    if not parts or parts[1] not in _LOGICAL or (parts[1] == "Decimal" and not parts[2]):
        raise ConfigurationError(
            f"Unknown type {spelled!r}; there are {', '.join(sorted(_LOGICAL))}. "
            "Decimal takes its scale, as in Decimal(2)"
        )
    scalar = {"name": parts[1], "parameters": {"scale": parts[2], "length": parts[2]}}
    return {"type": field.get("type"), "items": scalar} | scalar


def column_type(field: Field, value: Any, *, postgres: bool) -> ColumnType | None:
    """The type of a column to add for this field. None while nothing tells it."""
    if field.get("type") == "array":
        element = column_type(field["items"], None, postgres=postgres)
        plain = element is not None and not element.array
        return ColumnType(element.kind, array=True) if element and plain else ColumnType(Kind.JSON)
    if not field and value is None:
        return None
    kind = _LOGICAL.get(_name(field)) or _PLAIN.get(field.get("type") or type(value), Kind.JSON)
    if kind is Kind.NUMERIC and postgres:
        kind = Kind.PG_NUMERIC
    elif kind is Kind.NUMERIC:
        parameters = field.get("parameters") or {}
        scale = int(parameters.get("scale") or 0)
        # Debezium gives no precision for `money`, which has nineteen digits.
        whole = int(parameters.get("connect.decimal.precision") or 19) - scale
        if _name(field) != "Decimal" or scale > 9 or whole > 29:
            kind = Kind.STRING
    return ColumnType(kind)


def placeholders(text: str) -> list[Any]:
    """What stands in for an unchanged large value, in each type that can be so large."""
    data = bytes.fromhex(text[4:]) if text.startswith("hex:") else text.encode()
    text, encoded = data.decode(errors="replace"), base64.b64encode(data).decode()
    hstore = {text: text}
    identifier = str(uuid.UUID(bytes=hashlib.md5(data, usedforsecurity=False).digest(), version=3))
    signed = [byte - 256 * (byte > 127) for byte in data]
    return [
        text,
        encoded,
        to_json(hstore).decode(),
        hstore,
        [text],
        [encoded],
        [identifier],
        signed,
    ]


def converter(field: Field, type: ColumnType, settings: Debezium, where: str) -> Convert | None:
    """None where the value needs nothing done to it. `where` names the column in an error."""
    if not type.array:
        return _scalar(field, type.kind, settings, where)
    if _name(field) == "EnumSet":
        return lambda text: text.split(",") if text else []
    return _each(_scalar(field.get("items", {}), type.kind, settings, where))


def _name(field: Field) -> str:
    return _PACKAGE.sub("", field.get("name") or "")


def _each(convert: Convert | None) -> Convert | None:
    def each(items: Any) -> Any:
        if convert is None or type(items) is not list:
            return items
        return [item if item is None else convert(item) for item in items]

    return convert and each


def _then(first: Convert | None, second: Convert) -> Convert:
    return second if first is None else lambda value: second(first(value))


def _scalar(field: Field, kind: Kind, settings: Debezium, where: str) -> Convert | None:
    name = _name(field)
    if name and name not in _LOGICAL:
        problem = f"has the logical type {name!r:.100}, which this release cannot decode"
        return partial(_stop, where, problem, "say what it is in `types`")
    if name == "Bits":
        return partial(_bits, kind, int((field.get("parameters") or {}).get("length") or 0))
    if kind in (Kind.BYTES, Kind.NAMED):
        return _wkb if name in _SHAPES else _binary(field, settings, where)
    if kind in NUMBERS:
        if name in _TIMES:
            return None  # The count itself.
        doubtful = not field and not settings.decimal_strings
        return _meaning(field) or partial(_number, where if doubtful else None)
    if kind in (Kind.DATE, Kind.TIMESTAMP):
        moment = _meaning(field) or partial(_moment, kind, bool(field), settings.epoch_unit, where)
        return _then(moment, _day) if kind is Kind.DATE else moment
    if kind is Kind.STRING:
        if name == "Json" or (field.get("type") == "string" and name not in _TIMES):
            return None
        return _then(_meaning(field), _text)
    if kind is Kind.JSON:
        # Text of no other type is JSON already.
        return _then(_meaning(field), _text if name in ("", "Json", "Plain") else _document)
    return _boolean if kind is Kind.BOOL else _meaning(field)


def _meaning(field: Field) -> Convert | None:
    """Undoes the field's encoding, whatever the column is."""
    name = _name(field)
    if field.get("type") == "array":
        items = field["items"]
        return _each(_embedded if _name(items) == "Json" else _meaning(items))
    if name == "Decimal":
        return partial(_decimal, int(field["parameters"]["scale"]))
    if name == "VariableScaleDecimal":
        return _variable_decimal
    return _TIMES[name][1] if name in _TIMES else None


def _stop(where: str, problem: str, remedy: str, _: Any = None) -> Any:
    raise DebeziumError(f"{where} {problem}; {remedy}")


def _decimal(scale: int, value: Any) -> Any:
    if type(value) is not str:  # The converter's decimal.format is NUMERIC.
        return value
    if abs(scale) > 16_383 or len(value) > 100_000:
        raise BadEvent("a decimal larger than any column holds")
    unscaled = int.from_bytes(base64.b64decode(value, validate=True), signed=True)
    sign, digits, _ = Decimal(unscaled).as_tuple()
    return Decimal((sign, digits, -scale))


def _variable_decimal(value: dict[str, Any]) -> Any:
    return _decimal(int(value["scale"]), value["value"])


def _is_variable_decimal(value: Any) -> bool:
    return type(value) is dict and value.keys() == {"scale", "value"}


def _number(doubtful: str | None, value: Any) -> Any:
    if type(value) is not str:
        if type(value) is bool:  # MySQL's BIT(1).
            return int(value)
        return _variable_decimal(value) if _is_variable_decimal(value) else value
    if doubtful and len(value) % 4 == 0 and value != "Infinity" and value and _BASE64(value):
        _stop(
            doubtful,
            "holds a decimal that may be in base64, of unknown scale",
            "include schemas in the events, give its scale in `types`, or set decimal_strings "
            "(--decimal-strings) if decimal.handling.mode is string",
        )
    return _NOT_FINITE.get(value, value)


def _moment(kind: Kind, described: bool, unit: str | None, where: str, value: Any) -> Any:
    if type(value) is dict:
        return times.structured(value)
    if type(value) is not int:
        return value
    if kind is Kind.DATE and not described:
        return times.date(value)
    if unit is None:
        return _stop(
            where,
            "holds a time as a number, of unknown unit",
            "include schemas in the events, name its type in `types`, or set epoch_unit "
            "(--epoch-unit)",
        )
    return times.timestamp(_PLACES[unit], value)


def _day(value: Any) -> Any:
    """A midnight is its date. Any other time is left for the writer to refuse."""
    if type(value) is str and re.fullmatch(r"(T00:00:00(\.0+)?)?Z?", value[10:]):
        return value[:10]
    return value


def _boolean(value: Any) -> Any:
    return bool(value) if type(value) is int and value in (0, 1) else value  # MySQL's TINYINT(1).


def _text(value: Any) -> str:
    if type(value) is str:
        return value
    if _is_variable_decimal(value):
        value = _variable_decimal(value)
    plain = type(value) is Decimal and abs(value.adjusted()) < 200_000
    return format(value, "f") if plain else _document(value)


def _document(value: Any) -> str:
    return to_json(value).decode()


def _embedded(text: str) -> msgspec.Raw:
    return msgspec.json.decode(text, type=msgspec.Raw)


def _bits(kind: Kind, length: int, encoded: str) -> Any:
    data = base64.b64decode(encoded, validate=True)
    if kind is Kind.BYTES:
        return data
    number = int.from_bytes(data, "little")
    if kind in NUMBERS:
        return number
    digits = f"{number:b}".zfill(0 if length == _UNBOUNDED_BITS else min(length, 1 << 24))
    return _document(digits) if kind is Kind.JSON else digits


def _wkb(shape: dict[str, Any]) -> bytes:
    if shape.get("srid"):
        raise BadEvent("a shape with a reference system, which BYTES would drop; use JSON")
    return base64.b64decode(shape["wkb"], validate=True)


def _binary(field: Field, settings: Debezium, where: str) -> Convert:
    mode = "base64" if field.get("type") == "bytes" else settings.binary

    def decode(text: Any) -> Any:
        if type(text) is not str:
            return text
        if mode is None and text and (field or _HEX(text)):
            _stop(
                where,
                "holds text that may be hex or base64",
                "set binary (--binary) to the connector's binary.handling.mode",
            )
        if mode == "hex" and _HEX(text):
            return bytes.fromhex(text)
        alphabet = b"-_" if mode in (None, "base64-url-safe") else None
        try:
            if mode != "hex":
                return base64.b64decode(text, alphabet, validate=True)
        except ValueError:
            pass
        raise BadEvent(f"not {mode or 'base64'}")

    return decode
