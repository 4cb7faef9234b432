"""The types that hold a file's text: the cells of a CSV file, or the values of a JSON one.

Text gets another type only if it is spelled as a program prints that type. Whatever else could be
read as one, such as `007`, `+49301234` or `1E5`, may be a code, and stays text.
"""

import json
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.ddl.types import (
    BOOL,
    BYTES,
    DATE,
    DOCUMENTS,
    FLOAT64,
    INT64,
    JSON,
    JSONB,
    NUMBERS,
    NUMERIC,
    PG_NUMERIC,
    PROBE,
    STRING,
    TIMESTAMP,
    Choices,
    arrays_of,
    common,
    holds,
)
from spanner_sink.encoding import arrays, documents, objects
from spanner_sink.encoding.checks import matches
from spanner_sink.schema import ColumnType

Read: TypeAlias = Callable[[pa.Array, ColumnType], pa.Array]
"""What a reader would give the writer for these cells and this type; null where it cannot."""

_WHOLE = "-?(?:0|[1-9][0-9]*)"
_INTEGER = "0|-?[1-9][0-9]*"
_DECIMAL = rf"{_WHOLE}(?:\.[0-9]+)?|-?\.[0-9]+"
_SCIENTIFIC = r"-?[0-9](?:\.[0-9]+[eE][+-]?|[eE][+-])[0-9]{1,3}"
_NOT_FINITE = "NaN|nan|-?(?:Infinity|inf|Inf)"
_NESTED = (dict, list)
_HINTS = [
    (r"[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{4}(?:[ T].*)?", "if it holds dates, pass --date-order"),
    (r"[^,]*", None),  # No comma, so no mark would help.
    (r"-?[0-9][0-9.,]*", "if it holds numbers, pass --decimal-mark or --thousands-mark"),
]


def as_it_is(text: pa.Array, type: ColumnType) -> pa.Array:
    return text


def _all(text: pa.Array, pattern: str) -> bool:
    return bool(matches(text[:PROBE], pattern).all() and matches(text, pattern).all())


def _read(text: pa.Array, type: ColumnType, read: Read) -> pa.Array | None:
    values = read(text, type)
    return None if values.null_count else values


def _holds(text: pa.Array, type: ColumnType, read: Read) -> bool:
    values = _read(text, type, read)
    return values is not None and holds(type, values)


def _booleans(text: pa.Array, read: Read, postgres: bool) -> Choices:
    spelled = _all(text, "true|false|True|False|TRUE|FALSE" + "|t|f" * postgres)
    return [BOOL] if spelled and _holds(text, BOOL, read) else []


def _numbers(text: pa.Array, read: Read, postgres: bool) -> Choices:
    plain = _read(text, NUMERIC, read)
    if plain is None:
        return []
    longest = arrays.lengths(plain).max()
    if _all(plain, _INTEGER):
        offered = NUMBERS
    elif _all(plain, _DECIMAL):
        offered = [NUMERIC, FLOAT64, PG_NUMERIC]
    elif _all(plain, f"{_DECIMAL}|{_SCIENTIFIC}|{_NOT_FINITE}"):
        return [each for each in (FLOAT64, PG_NUMERIC) if _number_holds(each, plain)]
    else:
        return []
    # The most characters with which a number so spelled is sure to fit.
    sure = {INT64: 18, NUMERIC: 29 if INT64 in offered else 10, FLOAT64: 15, PG_NUMERIC: 16_000}
    return [each for each in offered if longest <= sure[each] or _number_holds(each, plain)]


def _number_holds(type: ColumnType, text: pa.Array) -> bool:
    # A long number with no point is more likely an id than a double that happens to be whole.
    return holds(type, text) and not (type == FLOAT64 and matches(text, "-?[0-9]{18,}").any())


def _times(text: pa.Array, read: Read, postgres: bool) -> Choices:
    if not matches(text[:PROBE], r"[0-9][-/., ]|[-/ ][0-9]", anywhere=True).all():
        return []
    if not (arrays.content(text) == ord(":")).any() and _holds(text, DATE, read):
        return [DATE, TIMESTAMP]
    # The writer reads this text as the time of the commit.
    sentinel = (arrays.content(text) == ord("(")).any()
    return [TIMESTAMP] if not sentinel and _holds(text, TIMESTAMP, read) else []


def _documents(text: pa.Array, read: Read, postgres: bool) -> Choices:
    if not _all(text, r"(?s:\{.*\}|\[.*\])") or not holds(JSONB, text):
        return []
    try:
        for document in text.to_pylist():
            _parse(document)
    except (ValueError, RecursionError):
        return []
    return DOCUMENTS if holds(JSON, text) else [JSONB]


def _no_repeats(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise ValueError  # Spanner would keep one of them.


_parse = json.JSONDecoder(object_pairs_hook=_no_repeats).decode


def _bytes(text: pa.Array, read: Read, postgres: bool) -> Choices:
    spelled = postgres and _all(text, r"\\x(?:[0-9a-f][0-9a-f])*")
    return [BYTES] if spelled and _holds(text, BYTES, read) else []


def _arrays(text: pa.Array, read: Read, postgres: bool) -> Choices:
    if not postgres or not _all(text, r"(?s:\{.*\})"):
        return []
    lists = _read(text, arrays_of([STRING])[0], read)
    if lists is None or not pa.types.is_list(lists.type):
        return []
    elements = lists.flatten().drop_null()
    return arrays_of(from_text(elements, read, postgres, _SCALARS) if len(elements) else None)


_Family: TypeAlias = tuple[Callable[[pa.Array, Read, bool], Choices], Choices]
"""A test, and the types that it may find."""

_TIMES: list[_Family] = [(_times, [DATE, TIMESTAMP])]
_SCALARS: list[_Family] = [(_booleans, [BOOL]), (_numbers, NUMBERS), *_TIMES, (_bytes, [BYTES])]
_FAMILIES: list[_Family] = [*_SCALARS, (_documents, DOCUMENTS), (_arrays, arrays_of(None))]


def from_text(
    text: pa.Array,
    read: Read,
    postgres: bool,
    families: Sequence[_Family] = _FAMILIES,
    *,
    among: Choices | None = None,
) -> Choices:
    """`text` has values and no nulls. Types that are not `among` those still open go untested."""
    found: Choices = []
    for test, types in families:
        is_open = among is None or any(each in among for each in types)
        # Most families fail on the first few values, at almost no cost.
        if is_open and (among is not None or test(text[:PROBE], read, postgres)):
            found += test(text, read, postgres)
    return [*found, STRING]


def from_json(values: Sequence[Any], number: type[str], read: Read) -> Choices | None:
    """Of parsed JSON, in which each number is text of the class `number`."""
    each = partial(_from_json_class, number=number, read=read)
    return reduce(common, (each(cls, some) for cls, _, some in objects.by_class(values)), None)


def _from_json_class(
    cls: type, values: Sequence[Any], number: type[str], read: Read
) -> Choices | None:
    values = [value for value in values if value is not None]
    if not values:
        return None
    if cls is bool:
        return [BOOL, *DOCUMENTS]
    if cls is number:
        return _json_numbers(values)
    if cls is str:
        return [*from_text(pa.array(values, pa.string()), read, False, _TIMES), *DOCUMENTS]
    if cls is dict:
        return _as_documents(values, number)
    elements = from_json(list(chain.from_iterable(values)), number, read)
    # Lists that an array type holds are one level deep, so JSON keeps whatever it keeps of theirs.
    if flat := arrays_of(elements):
        return [*flat, *(each for each in DOCUMENTS if elements is None or each in elements)]
    return _as_documents(values, number)


def _json_numbers(values: Sequence[str]) -> Choices:
    text = pa.array(values, pa.string())
    found = _numbers(text, as_it_is, False)
    if not found and holds(FLOAT64, text):  # In JSON, 1E5 can only be a number.
        found = [FLOAT64]
    if np.isin(arrays.content(text), list(b"NI")).any():  # Python reads NaN and Infinity.
        return found
    kept = INT64 in found or FLOAT64 in found or holds(JSON, text)
    return [*found, *(DOCUMENTS if kept else [JSONB])]


def _as_documents(values: Sequence[Any], number: type[str]) -> Choices:
    """Goes down a level at a time, looking for what GoogleSQL's JSON would not keep."""
    choices, depth = DOCUMENTS, 0
    while values:
        if digits := [value for value in values if type(value) is number]:
            kept = _json_numbers(digits)
            choices = [each for each in choices if each in kept]
        containers = [v.values() if type(v) is dict else v for v in values if type(v) in _NESTED]
        if containers and (depth := depth + 1) > documents.MAX_DEPTH:
            choices = [each for each in choices if each != JSON]
        values = list(chain.from_iterable(containers))
    return choices


def hint(text: pa.Array) -> str | None:
    """The flag that may give another type to cells that have stayed text."""
    return next((advice for pattern, advice in _HINTS if _all(text[:PROBE], pattern)), None)


def without_blanks(text: pa.Array) -> pa.Array:
    text = text.drop_null() if text.null_count else text
    filled = arrays.lengths(text) > 0
    return text if filled.all() else pc.filter(text, arrays.from_numpy(filled))
