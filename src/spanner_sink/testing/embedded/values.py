"""Column types, and values between the wire and SQLite.

A stored value is canonical, so that two spellings of one key are equal. NaN is stored as text,
because SQLite would turn it into NULL. An array is stored as the JSON of its wire form.
"""

import base64
import datetime
import decimal
import json
import math
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from spanner_sink.testing.embedded.status import Refusal, invalid, precondition
from spanner_sink.testing.protos import TypeCode, pb

COMMIT_TIMESTAMP = "spanner.commit_timestamp()"
MAX_CELL_BYTES = 10 << 20
MAX_LENGTH = {"STRING": 2_621_440, "BYTES": MAX_CELL_BYTES}
EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)

_FLOAT32_MAX = 3.4028234663852886e38
_DECIMAL = re.compile(r"\s*+[+-]?(\d++\.?+\d*+|\.\d++)([eE][+-]?\d{1,9})?\s*+", re.ASCII)
_DAY = r"(-?\d{1,9})-(\d\d?)-(\d\d?)"
_DATE = re.compile(_DAY, re.ASCII)
_TIMESTAMP = re.compile(_DAY + r"T((?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d)(?:\.(\d+))?Z", re.ASCII)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True)
class Type:
    kind: str
    """A TypeCode's name, PG_NUMERIC or PG_JSONB: of the value, or of an array's elements."""
    array: bool = False
    length: int | None = None
    vector_length: int | None = None
    proto_name: str = ""

    @property
    def scalar_kind(self) -> str:
        return "ARRAY" if self.array else self.kind

    def proto(self) -> Any:
        code = TypeCode[{"PG_NUMERIC": "NUMERIC", "PG_JSONB": "JSON"}.get(self.kind, self.kind)]
        annotation = self.kind if self.kind.startswith("PG_") else None
        scalar = pb.Type(code=code, type_annotation=annotation, proto_type_fqn=self.proto_name)
        return pb.Type(code=TypeCode.ARRAY, array_element_type=scalar) if self.array else scalar


def _integer(text: str) -> int:
    number = int(text)
    if not -(2**63) <= number < 2**63 or "_" in text or not text.isascii():
        raise ValueError
    return number


def _special_float(text: str) -> float | str:
    if text not in ("NaN", "Infinity", "-Infinity"):
        raise ValueError
    return text if text == "NaN" else float(text)


def _decimal(text: str, digits: int, scale: int, trim: bool) -> str:
    if not _DECIMAL.fullmatch(text):
        raise ValueError
    number = decimal.Decimal(text)
    number = number.normalize(EXACT) if trim else number
    if (number and number.adjusted() >= digits) or int(number.as_tuple().exponent) < -scale:
        raise ValueError
    return f"{number if number else number.copy_abs():f}"


def _day(match: re.Match[str] | None) -> str:
    if match is None:
        raise ValueError
    if not 1 <= (year := int(match[1])) <= 9999:
        raise invalid(f"Invalid date value: {match[0]}. The year must be in the range [1, 9999].")
    return datetime.date(year, int(match[2]), int(match[3])).isoformat()


def _timestamp(text: str) -> str:
    if not (match := _TIMESTAMP.fullmatch(text)):
        raise ValueError
    return f"{_day(match)}T{match[4]}.{match[5] or '':0<9.9}Z"


def _uuid(text: str) -> str:
    if not _UUID.fullmatch(text := text.lower()):
        raise ValueError
    return text


def _bytes(text: str) -> bytes:
    return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)


def _refuse(_: str) -> None:
    raise ValueError


def _json(text: str) -> str:
    document = json.loads(
        text,
        object_pairs_hook=lambda pairs: dict(reversed(pairs)),
        parse_int=lambda digits: n if -(2**63) <= (n := int(digits)) < 2**64 else float(digits),
    )
    normal = json.dumps(
        document, ensure_ascii=False, allow_nan=False, sort_keys=True, separators=(",", ":")
    )
    return normal.encode().decode()  # Refuses half a surrogate pair.


def _jsonb(text: str) -> str:
    def dump(node: Any) -> str:
        if isinstance(node, dict):
            names = sorted(node, key=lambda name: (len(name.encode()), name))
            return "{" + ", ".join(f"{dump(name)}: {dump(node[name])}" for name in names) + "}"
        if isinstance(node, list):
            return "[" + ", ".join(map(dump, node)) + "]"
        if isinstance(node, decimal.Decimal):
            return _decimal(str(node), 4932, 16_383, trim=False)
        if isinstance(node, str) and b"\0" in node.encode():
            raise ValueError
        return json.dumps(node, ensure_ascii=False)

    exact = decimal.Decimal
    return dump(json.loads(text, parse_float=exact, parse_int=exact, parse_constant=_refuse))


_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "BOOL": _refuse,
    "INT64": _integer,
    "ENUM": _integer,
    "FLOAT32": _special_float,
    "FLOAT64": _special_float,
    "NUMERIC": lambda text: _decimal(text, 29, 9, trim=True),
    "PG_NUMERIC": lambda text: (
        "NaN" if text.lower() == "nan" else _decimal(text, 131_072, 16_383, trim=False)
    ),
    "STRING": str,
    "BYTES": _bytes,
    "PROTO": _bytes,
    "DATE": lambda text: _day(_DATE.fullmatch(text)),
    "TIMESTAMP": lambda text: text if text == COMMIT_TIMESTAMP else _timestamp(text),
    "JSON": _json,
    "PG_JSONB": _jsonb,
    "UUID": _uuid,
}
_TO_WIRE: dict[str, Callable[[Any], Any]] = {
    "BOOL": bool,
    "INT64": str,
    "ENUM": str,
    "FLOAT32": lambda value: {math.inf: "Infinity", -math.inf: "-Infinity"}.get(value, value),
    "BYTES": lambda value: base64.b64encode(value).decode(),
    "TIMESTAMP": lambda value: value[:-1].rstrip("0").rstrip(".") + "Z",
    "ARRAY": json.loads,
}
_TO_WIRE |= {"FLOAT64": _TO_WIRE["FLOAT32"], "PROTO": _TO_WIRE["BYTES"]}


def _unparsable(value: Any, kind: str) -> Refusal:
    name = "an integer" if kind == "INT64" else f"a {kind}"
    return precondition(f"Could not parse {value.string_value or str(value).strip()} as {name}")


def parser(type_: Type, column: str) -> Callable[[Any], Any]:
    """The function from a protobuf Value to what is stored. It checks type and size."""
    kind = type_.kind
    from_text = _FROM_TEXT[kind]
    limit = type_.length or MAX_LENGTH.get(kind, MAX_CELL_BYTES)
    sized = kind in ("STRING", "BYTES", "PROTO", "JSON", "PG_JSONB")

    def too_long(size: int, limit: int) -> Refusal:
        return precondition(
            "New value exceeds the maximum size limit for this column: "
            f"{column}, size: {size}, limit: {limit}."
        )

    def scalar(value: Any) -> Any:
        if (text := value.string_value) or (field := value.WhichOneof("kind")) == "string_value":
            try:
                stored = from_text(text)
            except (ValueError, ArithmeticError, RecursionError):
                raise _unparsable(value, kind) from None
            if sized and len(stored) > limit:
                raise too_long(len(stored), limit)
            return stored
        if field == "null_value":
            return None
        if field == "bool_value" and kind == "BOOL":
            return int(value.bool_value)
        if field == "number_value" and kind in ("FLOAT32", "FLOAT64"):
            number = value.number_value
            if number != number:
                return "NaN"
            if kind == "FLOAT64" or math.isinf(number):
                return number
            if abs(number) <= _FLOAT32_MAX:
                return struct.unpack("f", struct.pack("f", number))[0]
        raise _unparsable(value, kind)

    def array(value: Any) -> str | None:
        if value.HasField("null_value"):
            return None
        if not value.HasField("list_value"):
            raise _unparsable(value, f"ARRAY<{kind}>")
        elements = [scalar(element) for element in value.list_value.values]
        if kind == "TIMESTAMP" and COMMIT_TIMESTAMP in elements:
            raise _unparsable(value, f"ARRAY<{kind}>")
        if type_.vector_length and (len(elements) != type_.vector_length or None in elements):
            raise invalid(
                f"Array column {column} has {len(elements)} elements; its `vector_length` "
                f"asks for {type_.vector_length}, none of them NULL."
            )
        if (size := sum(size_of(kind, element) for element in elements)) > MAX_CELL_BYTES:
            raise too_long(size, MAX_CELL_BYTES)
        return json.dumps([to_wire(kind, element) for element in elements], ensure_ascii=False)

    return array if type_.array else scalar


def to_wire(kind: str, stored: Any) -> Any:
    """The None, bool, float, str or list that stands for a stored value in a protobuf Value."""
    return _TO_WIRE[kind](stored) if stored is not None and kind in _TO_WIRE else stored


def size_of(kind: str, stored: Any) -> int:
    if stored is None:
        return 2
    if fixed := {"BOOL": 1, "FLOAT32": 4, "DATE": 4, "TIMESTAMP": 12, "NUMERIC": 25}.get(kind):
        return fixed
    if isinstance(stored, str):
        return len(stored.encode())
    return len(stored) if isinstance(stored, bytes) else 8


def timestamp_text(micros: int) -> str:
    moment = datetime.datetime(1970, 1, 1) + datetime.timedelta(microseconds=micros)
    return moment.isoformat(timespec="microseconds") + "000Z"


def timestamp_literal(text: str) -> str:
    """The stored form of a timestamp as SQL may spell it. No zone means UTC."""
    if _TIMESTAMP.fullmatch(text):
        return _timestamp(text)
    moment = datetime.datetime.fromisoformat(text)
    moment = moment.astimezone(datetime.UTC) if moment.tzinfo else moment
    return moment.replace(tzinfo=None).isoformat(timespec="microseconds") + "000Z"


def computed_value(type_: Type, result: Any) -> Any:
    """What SQLite computed for a column of this type, as the Value that a client would send."""

    def plain(item: Any) -> Any:
        if item is None:
            return None
        if isinstance(item, bytes):
            return base64.b64encode(item).decode()
        if type_.kind == "BOOL" and item in (0, 1):
            return bool(item)
        if type_.kind.startswith("FLOAT"):
            return item
        if type_.kind == "TIMESTAMP" and item != COMMIT_TIMESTAMP:
            return timestamp_literal(str(item))
        if type_.kind.endswith("NUMERIC") and isinstance(item, float):
            return f"{round(item, 9):.15g}"
        return str(item)

    holder = pb.ListValue()
    try:
        listed = type_.array and result is not None
        holder.append([plain(item) for item in json.loads(result)] if listed else plain(result))
    except (ValueError, TypeError, OverflowError):
        raise precondition(f"Could not parse {result} as a {type_.scalar_kind}") from None
    return holder.values[0]
