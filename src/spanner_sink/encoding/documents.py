"""JSON columns: text is checked, and a Python value is serialised.

Inside a document, what JSON has no type for is a string, as Spanner's TO_JSON makes it.
"""

import base64
import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding import arrays
from spanner_sink.encoding.checks import BadValue, Reject, each, matches, within
from spanner_sink.encoding.numbers import gives_back
from spanner_sink.encoding.printing import digits_text, duration_text, time_text

MAX_DEPTH = 80
TOO_DEEP = f"JSON nested more than {MAX_DEPTH} deep"
HAS_ZERO = "the character U+0000, which jsonb cannot hold"
# More digits than a double is sure to keep, or an exponent near the end of its range.
_LONG_NUMBER = r"[0-9.]{17}|[0-9]{16}[eE]|[0-9][eE][+-]?0*(?:[3-9][0-9]{2}|[1-9][0-9]{3,})"
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_scan = msgspec.json.Decoder(msgspec.Raw).decode  # Checks the syntax, and builds nothing.
_scan_list = msgspec.json.Decoder(list[msgspec.Raw]).decode


def _jsonable(value: Any) -> Any:
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' two ways to say None
        return None
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Decimal) and value.is_finite():
        text = digits_text(value)
        return json.loads(text) if keeps_number(text) else text
    if isinstance(value, datetime):
        nanoseconds = value.microsecond * 1000 + getattr(value, "nanosecond", 0) % 1000
        moment = value.astimezone(UTC) if value.tzinfo else value
        text = f"{datetime.isoformat(moment)[:19]}.{nanoseconds:09}".rstrip("0").rstrip(".")
        return text + "Z" * bool(value.tzinfo)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, time):
        return time_text(value)
    if isinstance(value, timedelta):
        return duration_text(value)
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biufUO":
        return value.tolist()
    raise TypeError


_dumps = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_jsonable
).encode


def json_text(value: Any) -> str:
    # Google's JsonObject is a dict even when it stands for an array, a scalar or null.
    if hasattr(value, "serialize"):
        value = json.loads(value.serialize() or "null")
    if isinstance(value, bytes):
        raise BadValue("bytes given for JSON: decode them, if they are JSON text")
    try:
        return _dumps(value)
    except (TypeError, ValueError, OverflowError, RecursionError):
        raise BadValue(
            "a document that JSON cannot hold (NaN, a cycle, or a type such as a set)"
        ) from None


def check(text: pa.Array, reject: Reject, *, jsonb: bool) -> None:
    """Refuse the JSON text that Spanner would refuse without naming the column, or would change."""
    data, ends = arrays.content(text).data, arrays.offsets(text) - arrays.offsets(text)[0]
    good = arrays.present(text).copy()

    def refuse(rows: arrays.Vector, reason: str) -> None:
        good[rows] = False
        reject(rows, reason)

    def inspect(suspect: arrays.Vector, test: Any) -> None:
        rows = (good & suspect).nonzero()[0]
        spans = zip(ends[rows].tolist(), ends[rows + 1].tolist(), strict=True)
        each([bytes(data[start:stop]) for start, stop in spans], test, within(refuse, rows))

    if len(text) < 64 or not _all_valid(text):
        inspect(good, _check_syntax)
    if jsonb:
        inspect(matches(text, r"\\u0000", anywhere=True), _check_no_zero)
    else:
        inspect(arrays.lengths(text) > 2 * MAX_DEPTH, _check_depth)
        inspect(matches(text, _LONG_NUMBER, anywhere=True), _check_numbers)


def _all_valid(text: pa.Array) -> bool:
    """One scan of the whole column as an array, whose elements must be just the values given."""
    present = text.drop_null() if text.null_count else text
    sizes = arrays.lengths(present)
    whole = pa.ListArray.from_arrays(
        arrays.from_numpy(np.array([0, len(sizes)], np.int32)), present
    )
    joined = arrays.content(pc.binary_join(whole, arrays.text(",")))
    try:
        elements = _scan_list(b"".join([b"[", joined.data, b"]"]))
    except (msgspec.DecodeError, RecursionError):
        return False
    return bool(list(map(len, elements)) == sizes.tolist())


def _check_syntax(document: bytes) -> None:
    try:
        _scan(document)
    except msgspec.DecodeError:
        raise BadValue("not valid JSON") from None
    except RecursionError:  # Too deep to scan here, so left to the rule on depth, or to Spanner.
        pass


def _check_no_zero(document: bytes) -> None:
    if b"\\u0000" in document.replace(b"\\\\", b""):
        raise BadValue(HAS_ZERO)


def _check_depth(document: bytes) -> None:
    if document.count(b"[") + document.count(b"{") > MAX_DEPTH:
        unescaped = document.replace(b"\\\\", b"").replace(b'\\"', b"")
        marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
        in_string = np.logical_xor.accumulate(marks == ord('"'))
        if (_STEPS[marks] * ~in_string).cumsum(dtype=np.int32).max() > MAX_DEPTH:
            raise BadValue(TOO_DEEP)


def keeps_number(number: str) -> bool:
    """GoogleSQL's JSON holds 64-bit integers and doubles, and rounds other numbers in silence."""
    if number.lstrip("-").isdigit():
        return len(number) <= 20 and -(2**63) <= int(number) < 2**64
    return gives_back(float(number), number)


def _check_number(number: str) -> None:
    if not keeps_number(number):
        raise BadValue("a number that JSON would round; give it as a string")


_numbers = json.JSONDecoder(parse_int=_check_number, parse_float=_check_number).decode


def _check_numbers(document: bytes) -> None:
    _numbers(document.decode())
