"""Turns a column of a file's text into what the encoder takes for the column's type.

What is not understood passes through, for the encoder to refuse. A fault is raised here only
where that would not happen: where the encoder would take the text in the wrong sense.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding import arrays
from spanner_sink.encoding.arrays import Vector
from spanner_sink.files.settings import Binary, Settings
from spanner_sink.files.text import json_text
from spanner_sink.files.text.json_text import Number
from spanner_sink.files.values import binary, dates, lists
from spanner_sink.files.values.base import Cells, blanked, faults_where
from spanner_sink.schema import NUMBERS, ColumnType, Kind

_BINARY = frozenset({Kind.BYTES, Kind.NAMED})
NULLS = ("", "NA", "N/A", "n/a", "NULL", "null", "None", "\\N")

# MySQL writes a BIT(1) as the byte itself.
_TRUE = ("true", "t", "yes", "y", "on", "1", "\x01")
_FALSE = ("false", "f", "no", "n", "off", "0", "\x00")
_DIGITS = b"0123456789"
_SEPARATORS = {" ": "[ \u00a0\u202f\u2009]", "'": "['\u2019]"}


def convert(
    text: pa.Array,
    type: ColumnType,
    settings: Settings,
    *,
    csv: bool,
    seen: binary.Evidence | None = None,
) -> Cells:
    """`csv` says that the file has no null of its own, so that even JSON and bytes need one.

    `seen` is what the earlier cells of the same column have shown.
    """
    kind, nulls, seen = type.kind, NULLS + settings.null, seen or binary.Evidence()
    if type.array:
        return _arrays(_without_nulls(text, nulls), type, settings, seen)
    if settings.null and not csv:  # The reader of a CSV file has done so, to unquoted text only.
        text = blanked(text, pc.is_in(text, pa.array(settings.null, pa.string())))
    if kind in NUMBERS:
        return _numbers(text, kind, settings)
    if kind in (Kind.DATE, Kind.TIMESTAMP):
        text = _without_nulls(text, nulls)
        return Cells(dates.standardise(text, settings, timestamp=kind is Kind.TIMESTAMP), {})
    if kind is Kind.BOOL:
        return Cells(_booleans(text, nulls), {})
    if kind in _BINARY:
        if settings.binary is not Binary.RAW:
            text = _without_nulls(text, ("", "NA", "N/A", "n/a", "\\N") if csv else ())
        return binary.decode(text, kind, settings.binary, seen)
    if kind is Kind.JSON and csv:
        return Cells(_without_nulls(text, tuple(each for each in NULLS if each != "null")), {})
    if kind is Kind.UUID:
        return Cells(_without_nulls(text, nulls), {})
    return Cells(pc.utf8_trim_whitespace(text) if settings.trim else text, {})


def from_json(
    values: list[Any], type: ColumnType, settings: Settings, seen: binary.Evidence | None = None
) -> tuple[pa.Array, Cells]:
    """Parsed JSON values as the text of cells, and that text converted."""
    kind = None if type.array else type.kind
    if kind is Kind.JSON and not settings.embedded_json:
        texts = [None if value is None else json_text.serialise(value) for value in values]
    else:
        if kind in NUMBERS and settings.decimal_mark == ",":
            values = [v.replace(".", ",") if isinstance(v, Number) else v for v in values]
        texts = [v if v is None or isinstance(v, str) else json_text.serialise(v) for v in values]
    text = pa.array(texts, pa.string())
    cells = convert(text, type, settings, csv=False, seen=seen)
    if kind in NUMBERS:  # JSON has one way to write a number, so none is ambiguous.
        for row in [row for row in cells.faults if isinstance(values[row], Number)]:
            del cells.faults[row]
    if type.array:  # An empty object would pass for an empty array of PostgreSQL's.
        objects = (row for row, value in enumerate(values) if isinstance(value, dict))
        cells.faults.update(dict.fromkeys(objects, "an object given for an array"))
    if kind is Kind.BYTES:  # Both 1234 and true would pass for base64.
        odd = (row for row, value in enumerate(values) if isinstance(value, Number | bool))
        cells.faults.update(dict.fromkeys(odd, "not base64"))
    return text, cells


def _without_nulls(text: pa.Array, nulls: tuple[str, ...]) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    return blanked(text, pc.is_in(text, pa.array(nulls, pa.string())))


def _numbers(text: pa.Array, kind: Kind, settings: Settings) -> Cells:
    others = bytes(arrays.content(text)).translate(None, _DIGITS + b"+-eE")
    if others.strip(b".") or settings.null:
        text = _without_nulls(text, NULLS + settings.null)
        if not others.isascii():
            text = pc.replace_substring(text, "\u2212", "-")
    else:
        text = blanked(text, pc.equal(pc.binary_length(text), 0))
    if not others:
        return Cells(text, {})

    faults: dict[int, str] = {}
    decimal = re.escape(settings.decimal_mark or ".")
    if mark := settings.thousands_mark:
        # Only between whole groups of digits, Indian ones included, so that 1,5 is never 15.
        separator = _SEPARATORS.get(mark, re.escape(mark))
        groups = rf"^[+-]?[1-9]\d?\d?({separator}\d\d\d?)*{separator}\d\d\d({decimal}\d*)?$"
        joined = pc.replace_substring_regex(text, separator, "")
        text = pc.if_else(pc.match_substring_regex(text, groups), joined, text)
    if settings.decimal_mark == ",":
        reason = "a point in a number whose decimal mark is a comma; see --thousands-mark"
        faults = faults_where(pc.match_substring(text, "."), reason)
        plain = pc.match_substring_regex(text, r"^[+-]?\d*,\d*([eE][+-]?\d+)?$")
        text = pc.if_else(plain, pc.replace_substring(text, ",", "."), text)
    elif kind is Kind.INT64 and b"." in others and not (settings.decimal_mark or mark):
        reason = (
            "ambiguous number, one or a thousand; pass --decimal-mark . "
            "or else --decimal-mark , --thousands-mark ."
        )
        faults = faults_where(pc.match_substring_regex(text, r"^[+-]?[1-9]\d?\d?\.000$"), reason)
    return Cells(text, faults)


def _booleans(text: pa.Array, nulls: tuple[str, ...]) -> pa.Array:
    spellings = pa.array(_TRUE + _FALSE, pa.string())
    found = pc.index_in(text, spellings)
    if found.null_count > text.null_count:
        text = _without_nulls(text, nulls)
        found = pc.index_in(pc.ascii_lower(text), spellings)
    values = pc.less(found, len(_TRUE))
    if found.null_count == text.null_count:
        return values
    return pc.coalesce(values.cast(pa.string()), text)


def _arrays(text: pa.Array, type: ColumnType, settings: Settings, seen: binary.Evidence) -> Cells:
    element = ColumnType(type.kind)
    parts = lists.split(text, type.kind)
    if isinstance(parts.elements, list):
        _, cells = from_json(parts.elements, element, settings, seen)
    else:  # A program wrote these, so the marks and NULLs of the rest of the file do not apply.
        plain = replace(settings, decimal_mark=".", thousands_mark=None, null=())
        cells = convert(parts.elements, element, plain, csv=False, seen=seen)
    return regroup(cells, parts.offsets, parts.missing, parts.faults)


def regroup(cells: Cells, offsets: Vector, missing: Vector, faults: dict[int, str]) -> Cells:
    """Converted elements as the arrays that they came from."""
    rows = np.searchsorted(offsets, list(cells.faults), side="right") - 1
    faults = faults | dict(zip(rows.tolist(), cells.faults.values(), strict=True))
    bounds, mask = arrays.from_numpy(offsets.astype(np.int32)), arrays.from_numpy(missing)
    return Cells(pa.ListArray.from_arrays(bounds, cells.values, mask=mask), faults)
