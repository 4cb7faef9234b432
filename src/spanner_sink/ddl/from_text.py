"""The types that hold a file's text: the cells of a CSV file, or the values of a JSON one.

Text gets another type only if it is spelled as a program prints that type. Whatever else could be
read as one, such as `007`, `+49301234` or `1E5`, may be a code, and stays text.
"""

import json
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import chain
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.ddl.types import (
    BOOL,
    BYTES,
    DATE,
    DOCUMENTS,
    FLOAT64,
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
from spanner_sink.encoding import arrays, documents, numbers, objects
from spanner_sink.encoding.checks import matches
from spanner_sink.schema import ColumnType

Read: TypeAlias = Callable[[pa.Array, ColumnType], pa.Array]
"""What a reader would give the writer for these cells and this type; null where it cannot."""

_WHOLE = "-?(?:0|[1-9][0-9]*)"
_SHORT_INTEGER = "0|-?[1-9][0-9]{0,14}"
_INTEGER = "0|-?[1-9][0-9]*"
_DECIMAL = rf"{_WHOLE}(?:\.[0-9]+)?|-?\.[0-9]+"
_SCIENTIFIC = r"-?[0-9](?:\.[0-9]+[eE][+-]?|[eE][+-])[0-9]{1,3}"
_NOT_FINITE = "NaN|nan|-?(?:Infinity|inf|Inf)"


def as_it_is(text: pa.Array, type: ColumnType) -> pa.Array:
    return text


def _all(text: pa.Array, pattern: str) -> bool:
    return bool(matches(text, pattern).all())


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
    if _all(plain, _SHORT_INTEGER):
        return NUMBERS
    if _all(plain, _INTEGER):
        offered = NUMBERS
    elif _all(plain, _DECIMAL):
        offered = [NUMERIC, FLOAT64, PG_NUMERIC]
    elif _all(plain, f"{_DECIMAL}|{_SCIENTIFIC}|{_NOT_FINITE}"):
        offered = [FLOAT64, PG_NUMERIC]
    else:
        return []
    if FLOAT64 in offered and matches(plain, "-?[0-9]{18,}").any():
        # A long number with no point is more likely an id than a double that happens to be whole.
        offered = [each for each in offered if each != FLOAT64]
    return [each for each in offered if holds(each, plain)]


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
        text = arrays.strings(values)
        found = _numbers(text, as_it_is, False)
        if not found and holds(FLOAT64, text):  # In JSON, 1E5 can only be a number.
            found = [FLOAT64]
        return [*found, *(each for each in DOCUMENTS if holds(each, text))]
    if cls is str:
        return [*from_text(arrays.strings(values), read, False, _TIMES), *DOCUMENTS]
    as_documents = _as_documents(values, number)
    if cls is dict:
        return as_documents
    return [*arrays_of(from_json(list(chain.from_iterable(values)), number, read)), *as_documents]


def _as_documents(values: Sequence[Any], number: type[str]) -> Choices:
    """Goes down a level at a time, looking for what GoogleSQL's JSON would not keep."""
    choices, depth = DOCUMENTS, 0
    while values:
        for value in values:
            if isinstance(value, number) and (len(value) > 15 or not value.isdigit()):
                if not numbers.is_number(value):
                    return []
                choices = choices if documents.keeps_number(value) else [JSONB]
        containers = [value for value in values if isinstance(value, dict | list)]
        if containers and (depth := depth + 1) > documents.MAX_DEPTH:
            choices = [JSONB]
        values = [v for c in containers for v in (c.values() if isinstance(c, dict) else c)]
    return choices


def without_blanks(text: pa.Array) -> pa.Array:
    text = text.drop_null() if text.null_count else text
    filled = arrays.lengths(text) > 0
    return text if filled.all() else pc.filter(text, arrays.from_numpy(filled))
