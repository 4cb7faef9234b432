"""A `FailedMutation` as one line of JSON, and back, with every value intact.

Values that JSON holds exactly are written as themselves. Any other is an object of one member
that names its type, such as {"decimal": "1.50"}; so is a dict, which leaves no doubt about which
objects are tags. Users keep these lines, so what a version means never changes.
"""

import base64
import json
import math
import re
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple, NoReturn
from uuid import UUID

from spanner_sink.errors import SpannerSinkError
from spanner_sink.mutation import FailedMutation, KeyRange, Mutation, Operation

VERSION = 2
"""Version 1 lacks `id` and `superseded`."""
MAX_DEPTH = 128
"""Deeper than any document that Spanner takes, and well within Python's recursion limit."""

# Tools such as jq read every number as a double, and would change a larger one while editing.
_EXACT_IN_A_DOUBLE = 2**53
_SURROGATE = re.compile("[\ud800-\udfff]")
_NANOSECONDS = re.compile(r"(.{19}\.[0-9]{6})([0-9]{3})([+-].*)?")


class DeadLetterError(SpannerSinkError):
    """A dead letter cannot be stored or read."""


class NotJsonError(DeadLetterError):
    """The line is not even JSON, as when it was cut short."""


@dataclass(frozen=True)
class Unsupported:
    """What is left of a value that no column could hold. It is refused again if replayed."""

    description: str


class Letter(NamedTuple):
    """A stored failure."""

    failed: FailedMutation
    id: str
    """What notes call it, in its file."""
    superseded: str | None = None
    """Why a replay has found that the row has moved on."""


def dumps(failed: FailedMutation, id: str | None = None, superseded: str | None = None) -> str:
    """One line, without its newline. No value makes this fail."""
    record: dict[str, Any] = {"version": VERSION}
    record |= {name: text for name, text in (("id", id), ("superseded", superseded)) if text}
    for name in _FIELDS:
        record[name] = encode_value(getattr(failed, name))
    if failed.mutation is not None:
        operation, table, columns, values = failed.mutation
        record["operation"] = str(operation)
        record["table"] = encode_value(table)
        record["columns"] = [encode_value(column) for column in columns]
        record["values"] = [encode_value(value) for value in values]
    if failed.input is not None:
        record["input"] = encode_value(failed.input)
    return json.dumps(record, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def loads(line: str | bytes) -> FailedMutation:
    """The inverse of `dumps`. Anything else raises `DeadLetterError`, which quotes no value."""
    return load_letter(line).failed


def load_letter(line: str | bytes) -> Letter:
    try:
        record = json.loads(line, parse_constant=_reject)
        version = _typed(record["version"], int)
        if version > VERSION:
            raise DeadLetterError(f"format version {version} needs a newer spanner-sink")
        if version < 1:
            raise ValueError
        fields = {
            name: _typed(decode_value(record[name]), *types)
            for name, types in _FIELDS.items()
            if name in record
        }
        mutation = _mutation(record) if "operation" in record else None
        failed = FailedMutation(
            mutation=mutation, input=decode_value(record.get("input")), **fields
        )
        # Without an id, a letter goes by what its owner will not change when editing its values.
        id = _typed(record.get("id", f"{failed.table} {failed.source} {failed.position}"), str)
        return Letter(failed, id, _typed(record.get("superseded"), str, _NONE))
    except json.JSONDecodeError as error:
        raise NotJsonError(f"not valid JSON at character {error.pos + 1}") from None
    except UnicodeDecodeError:
        raise NotJsonError("not UTF-8") from None
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise DeadLetterError("not a dead letter: a field is missing or malformed") from None


_NONE = type(None)
_FIELDS: dict[str, tuple[type, ...]] = {
    "source": (str, _NONE),
    "position": (int, _NONE),
    "status": (str,),
    "reason": (str,),
    "message": (str,),
    "column": (str, _NONE),
    "possible_replay": (bool,),
}


def _mutation(record: dict[str, Any]) -> Mutation:
    operation = Operation(record["operation"])
    columns, values = (
        tuple(decode_value(_typed(record[key], list))) for key in ("columns", "values")
    )
    hash(columns)  # Raises for a name that could not be a key of `FailedMutation.values`.
    if operation is Operation.DELETE_RANGE and len(values) == len(KeyRange._fields):
        values = KeyRange(*values)
    return Mutation(operation, decode_value(record["table"]), columns, values)


def _typed(value: Any, *types: type) -> Any:
    if type(value) not in types:
        raise TypeError
    return value


def _reject(constant: str) -> NoReturn:
    raise ValueError


def encode_value(value: Any, within: tuple[int, ...] = ()) -> Any:
    """As plain JSON. `within` identifies the containers around the value, so that a cycle ends."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        if _SURROGATE.search(value):
            return {"broken_text": _base64(value.encode("utf-8", "surrogatepass"))}
        return value
    if isinstance(value, int):
        # By way of Decimal, since str() refuses an int of some thousands of digits.
        return int(value) if abs(value) <= _EXACT_IN_A_DOUBLE else {"int": str(Decimal(value))}
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else {"float": str(float(value))}
    if id(value) not in within and len(within) < MAX_DEPTH:
        try:
            return _encode_object(value, (*within, id(value)))
        except Exception:  # The value's own methods may raise anything, and the row must be kept.
            pass
    return {"unsupported": _describe(value).encode("utf-8", "backslashreplace").decode()}


def _describe(value: Any) -> str:
    try:
        return value.description if isinstance(value, Unsupported) else _DESCRIBE.repr(value)
    except Exception:
        return type(value).__name__


def _encode_object(value: Any, within: tuple[int, ...]) -> Any:
    match value:
        case Decimal():
            return {"decimal": str(value)}
        case bytes() | bytearray() | memoryview():
            return {"bytes": _base64(bytes(value))}
        case UUID():
            return {"uuid": str(value)}
        case list():
            return [encode_value(item, within) for item in value]
        case tuple():
            return {"tuple": [encode_value(item, within) for item in value]}
        case Mapping() if all(type(key) is str and not _SURROGATE.search(key) for key in value):
            return {"dict": {key: encode_value(item, within) for key, item in value.items()}}
        case Mapping():
            return {"pairs": [encode_value(list(pair), within) for pair in value.items()]}
        case _ if type(value).__name__ in ("NaTType", "NAType"):  # pandas' spellings of NULL
            return None
        case datetime():
            return {"datetime": _datetime_text(value)}
        case date():
            return {"date": value.isoformat()}
        case time():
            return {"time": value.isoformat()}
        case timedelta():
            return {"timedelta": [value.days, value.seconds, value.microseconds]}
    library = type(value).__module__.partition(".")[0]
    if library == "numpy":
        if value.ndim:
            return [encode_value(item, within) for item in value]
        if value.dtype.kind == "M":
            return {"datetime64": str(value)}
        if value.dtype.kind != "m":  # A timedelta64 would come back as a bare count.
            return encode_value(value.item(), within)
    if library == "pyarrow":
        return encode_value(value.as_py(), within)
    raise TypeError


def _datetime_text(value: datetime) -> str:
    # pandas counts the nanoseconds past the microsecond, and Google's class those past the second.
    nanoseconds = getattr(value, "nanosecond", 0) % 1000
    if not nanoseconds:
        return datetime.isoformat(value)
    text = datetime.isoformat(value, timespec="microseconds")
    return f"{text[:26]}{nanoseconds:03}{text[26:]}"


def _datetime(text: str) -> datetime:
    fine = _NANOSECONDS.fullmatch(text)
    if not fine:
        return datetime.fromisoformat(text)
    from google.api_core.datetime_helpers import DatetimeWithNanoseconds

    coarse = datetime.fromisoformat(fine[1] + (fine[3] or ""))
    nanosecond = coarse.microsecond * 1000 + int(fine[2])
    result: datetime = DatetimeWithNanoseconds(
        *coarse.timetuple()[:6], nanosecond=nanosecond, tzinfo=coarse.tzinfo
    )
    return result


def _datetime64(text: str) -> Any:
    import numpy

    return numpy.datetime64(text)


def _integer(text: str) -> int | Unsupported:
    if not re.fullmatch("-?[0-9]+", text):
        raise ValueError
    # Parsing takes quadratic time, and no column holds more digits than PostgreSQL's numeric.
    return int(Decimal(text)) if len(text) <= 131_073 else Unsupported(text)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")


def _bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def decode_value(value: Any) -> Any:
    if isinstance(value, list):
        return [decode_value(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, body),) = value.items()
    body_type, build = _TAGS[tag]
    return build(_typed(body, body_type))


_TAGS: dict[str, tuple[type, Callable[[Any], Any]]] = {
    "broken_text": (str, lambda text: _bytes(text).decode("utf-8", "surrogatepass")),
    "bytes": (str, _bytes),
    "date": (str, date.fromisoformat),
    "datetime": (str, _datetime),
    "datetime64": (str, _datetime64),
    "decimal": (str, Decimal),
    "dict": (dict, lambda members: {key: decode_value(item) for key, item in members.items()}),
    "float": (str, float),
    "int": (str, _integer),
    "pairs": (list, lambda pairs: dict(decode_value(pairs))),
    "time": (str, time.fromisoformat),
    "timedelta": (list, lambda parts: timedelta(*parts)),
    "tuple": (list, lambda items: tuple(decode_value(items))),
    "unsupported": (str, Unsupported),
    "uuid": (str, UUID),
}

_DESCRIBE = reprlib.Repr()
_DESCRIBE.maxother = _DESCRIBE.maxstring = 10_000
_DESCRIBE.maxlevel = 3
