"""JSON in which a number stays the text it was written as, so that no double ever rounds it."""

import json
import re
from typing import Any

MAX_NESTING = 100
MAX_VALUES = 2_000_000
"""Each becomes a Python object, so a line of nothing but small values would take gigabytes."""

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_TOO_DEEP = f"JSON nested more than {MAX_NESTING} deep"


class Number(str):
    __slots__ = ()


class JsonError(ValueError):
    """Its text is a reason for refusing a record, free of values."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise JsonError("a JSON object has the same key twice")
    return members


_decode = json.JSONDecoder(
    parse_float=Number, parse_int=Number, parse_constant=Number, object_pairs_hook=_object
).decode
_quote = json.JSONEncoder(ensure_ascii=False).encode


def parse(text: str) -> Any:
    if len(text) > MAX_VALUES and _STRING.sub("", text).count(",") >= MAX_VALUES:
        raise JsonError(f"more than {MAX_VALUES:,} values in one piece of JSON")
    try:
        value = _decode(text)
        if text.count("[") + text.count("{") > MAX_NESTING or "\\ud" in text or "\\uD" in text:
            serialise(value).encode()
    except json.JSONDecodeError:
        raise JsonError("not valid JSON") from None
    except RecursionError:
        raise JsonError(_TOO_DEEP) from None
    except UnicodeEncodeError:
        raise JsonError("a JSON string holds half of a surrogate pair") from None
    return value


def serialise(value: Any, depth: int = 1) -> str:
    if isinstance(value, Number):
        return value
    if isinstance(value, list | dict) and depth > MAX_NESTING:
        raise JsonError(_TOO_DEEP)
    if isinstance(value, list):
        return f"[{','.join(serialise(item, depth + 1) for item in value)}]"
    if isinstance(value, dict):
        members = (f"{_quote(key)}:{serialise(item, depth + 1)}" for key, item in value.items())
        return f"{{{','.join(members)}}}"
    return _quote(value)
