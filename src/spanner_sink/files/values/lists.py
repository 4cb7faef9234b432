"""Splits the text of arrays, in JSON's notation or in PostgreSQL's, into elements."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding import arrays
from spanner_sink.encoding.arrays import Vector
from spanner_sink.files.text import json_text
from spanner_sink.files.text.json_text import MAX_VALUES, JsonError
from spanner_sink.files.values.base import blanked
from spanner_sink.schema import NUMBERS, Kind

_WORD = r'[^\s{}",\\]+'
_NUMBER = r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?"
_WORDS = rf"^\{{(?:{_WORD}(?:,{_WORD})*)?\}}$"
_NUMBERS = rf"^\[(?:{_NUMBER}(?:, ?{_NUMBER})*)?\]$"
_ELEMENT = re.compile(
    r'\s*+(?:"((?:[^"\\]++|\\.)*+)"\s*+|([^{}",\\]++))(?:,(?!\Z)|\Z)', re.DOTALL | re.ASCII
)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_NESTED = "an array's elements cannot be arrays or objects"


class Parts(NamedTuple):
    elements: "pa.Array | list[Any]"
    """Text, or parsed JSON values."""
    offsets: Vector
    missing: Vector
    faults: dict[int, str]


def split(text: pa.Array, kind: Kind) -> Parts:
    simple = f"{_WORDS}|{_NUMBERS}" if kind in NUMBERS else _WORDS
    short = arrays.lengths(text).max(initial=0) < MAX_VALUES
    if short and not pc.match_substring_regex(text, simple).false_count:
        return _split_simple(text)
    faults: dict[int, str] = {}
    elements: list[Any] = []
    offsets, missing = [0], []
    braces = pc.starts_with(text, "{").true_count > pc.starts_with(text, "[").true_count
    for row, cell in enumerate(text.to_pylist()):
        items = None
        try:
            if cell is not None:
                items = _postgres_items(cell) if braces else _json_items(cell, kind)
                elements += items
        except JsonError as error:
            faults[row] = str(error)
        offsets.append(len(elements))
        missing.append(items is None)
    found = pa.array(elements, pa.string()) if braces else elements
    return Parts(found, np.array(offsets), np.array(missing, bool), faults)


def _split_simple(text: pa.Array) -> Parts:
    """Arrays with no quotes or escapes, such as vectors, without leaving Arrow."""
    inner = pc.utf8_slice_codeunits(text, 1, -1)
    pieces = pc.split_pattern(blanked(inner, pc.equal(inner, "")), ",")
    elements = pc.ascii_ltrim(pieces.flatten(), " ")
    elements = blanked(elements, pc.equal(pc.ascii_upper(elements), "NULL"))
    counts = arrays.raw(pc.list_value_length(pieces).fill_null(0), np.int32)
    return Parts(elements, np.concatenate([[0], counts.cumsum()]), arrays.true(text.is_null()), {})


def _json_items(cell: str, kind: Kind) -> list[Any]:
    if not cell.startswith("["):
        raise JsonError('not an array such as ["a","b"] or {a,b}')
    items: list[Any] = json_text.parse(cell)
    if kind is not Kind.JSON and ("{" in cell or cell.count("[") > 1):  # noqa: SIM102
        if any(isinstance(item, list | dict) for item in items):
            raise JsonError(_NESTED)
    return items


def _postgres_items(cell: str) -> list[str | None]:
    if not (cell.startswith("{") and cell.endswith("}")):
        raise JsonError("not an array such as {a,b}")
    if cell.startswith("{{"):
        raise JsonError(_NESTED)
    items: list[str | None] = []
    body, at = cell[1:-1].strip(" "), 0
    while at < len(body):
        if not (found := _ELEMENT.match(body, at)):
            raise JsonError("not an array such as {a,b}")
        if len(items) == MAX_VALUES:
            raise JsonError(f"more than {MAX_VALUES:,} values in one array")
        quoted, bare = found.groups()
        if bare is None:
            items.append(_ESCAPE.sub(r"\1", quoted) if "\\" in quoted else quoted)
        else:
            items.append(None if (bare := bare.rstrip(" ")).upper() == "NULL" else bare)
        at = found.end()
    return items
