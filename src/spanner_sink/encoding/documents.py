"""JSON columns."""

import json
from contextlib import suppress
from typing import Any

import pyarrow as pa

from spanner_sink.encoding.checks import BadValue, Reject, each, matches, respell
from spanner_sink.encoding.numbers import gives_back

# More digits than a double is sure to keep, or an exponent near the end of its range.
_LONG_NUMBER = r"[0-9.]{17}|[0-9]{16}[eE]|[0-9][eE][+-]?[3-9][0-9][0-9]+\s*(?:[,\]}]|$)"
_dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def json_text(value: Any) -> str:
    # Google's JsonObject is a dict even when it stands for an array, a scalar or null.
    if hasattr(value, "serialize"):
        value = json.loads(value.serialize() or "null")
    try:
        return _dumps(value)
    except (TypeError, ValueError, RecursionError):
        raise BadValue(
            "a document that JSON cannot hold (NaN, a cycle, or a type such as a decimal or date)"
        ) from None


def to_json(values: pa.Array, reject: Reject, *, jsonb: bool) -> pa.Array:
    """Text is taken to be JSON already, and Spanner parses it; anything else is a document."""
    text = values
    if not pa.types.is_string(values.type):
        documents = [document(value, values.type) for value in values.to_pylist()]
        text = pa.array(each(documents, json_text, reject), pa.string())
    if jsonb:
        return text
    return respell(text, ~matches(text, _LONG_NUMBER, anywhere=True), _keeps_numbers, reject)


def _keeps_numbers(text: str) -> str:
    """GoogleSQL's JSON holds 64-bit integers and doubles, and rounds other numbers in silence."""

    def check(number: str) -> None:
        if number.lstrip("-").isdigit():
            kept = len(number) <= 20 and -(2**63) <= int(number) < 2**64
        else:
            kept = gives_back(float(number), number)
        if not kept:
            raise BadValue("a number that JSON would round; give it as a string")

    with suppress(ValueError, RecursionError):  # Whether it is JSON at all is for Spanner to say.
        json.loads(text, parse_int=check, parse_float=check)
    return text


def document(value: Any, kind: pa.DataType) -> Any:
    """The value with its maps, which Arrow gives as lists of pairs, made objects."""
    if value is None or not pa.types.is_nested(kind):
        return value
    if pa.types.is_map(kind):
        return {key: document(item, kind.item_type) for key, item in value}
    if pa.types.is_struct(kind):
        return {part.name: document(value[part.name], part.type) for part in kind}
    return [document(item, kind.value_type) for item in value] if kind.num_fields == 1 else value
