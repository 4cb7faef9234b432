"""Turns a column of a file's text into what the encoder takes for the column's type.

What is not understood passes through, for the encoder to refuse. A fault is raised here only
where that would not happen: where the encoder would take the text in the wrong sense.
"""

import binascii
import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding import arrays
from spanner_sink.files import dates, json_text
from spanner_sink.files.json_text import JsonError, Number
from spanner_sink.files.settings import Settings
from spanner_sink.schema import NUMBERS, ColumnType, Kind

BINARY = frozenset({Kind.BYTES, Kind.NAMED})
NULLS = ("", "NA", "N/A", "n/a", "NULL", "null", "None", "\\N")
BASE64 = r"^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"

_TRUE, _FALSE = ("true", "t", "yes", "y", "on", "1"), ("false", "f", "no", "n", "off", "0")
_DIGITS = b"0123456789"
_SEPARATORS = {" ": "[ \u00a0\u202f\u2009]", "'": "['\u2019]"}


class Cells(NamedTuple):
    values: pa.Array
    faults: dict[int, str]
    """Why a cell cannot be written, by row."""


def convert(text: pa.Array, type: ColumnType, settings: Settings, *, csv: bool) -> Cells:
    """`csv` says that the file has no null of its own, so that even JSON and bytes need one."""
    kind, nulls = type.kind, NULLS + settings.null
    if type.array:
        return _arrays(_without_nulls(text, nulls), type, settings)
    if kind in NUMBERS:
        return _numbers(text, kind, settings)
    if kind in (Kind.DATE, Kind.TIMESTAMP):
        text = _without_nulls(text, nulls)
        return Cells(dates.standardise(text, settings, timestamp=kind is Kind.TIMESTAMP), {})
    if kind is Kind.BOOL:
        return Cells(_booleans(text, nulls), {})
    if kind in BINARY:
        nulls = tuple(each for each in NULLS if csv and (not each or not re.match(BASE64, each)))
        return _binary(_without_nulls(text, nulls), kind)
    if kind is Kind.JSON and csv:
        return Cells(_without_nulls(text, tuple(each for each in NULLS if each != "null")), {})
    if kind is Kind.UUID:
        return Cells(_without_nulls(text, nulls), {})
    return Cells(pc.utf8_trim_whitespace(text) if settings.trim else text, {})


def from_json(values: list[Any], type: ColumnType, settings: Settings) -> tuple[pa.Array, Cells]:
    """Parsed JSON values as the text of cells, and that text converted."""
    kind = None if type.array else type.kind
    if kind is Kind.JSON and not settings.embedded_json:
        texts = [None if value is None else json_text.serialise(value) for value in values]
    else:
        if kind in NUMBERS and settings.decimal_mark == ",":
            values = [v.replace(".", ",") if isinstance(v, Number) else v for v in values]
        texts = [v if v is None or isinstance(v, str) else json_text.serialise(v) for v in values]
    text = pa.array(texts, pa.string())
    cells = convert(text, type, settings, csv=False)
    if kind in NUMBERS:  # JSON has one way to write a number, so none is ambiguous.
        for row in [row for row in cells.faults if isinstance(values[row], Number)]:
            del cells.faults[row]
    if kind is Kind.BYTES:  # Both 1234 and true would pass for base64.
        odd = (row for row, value in enumerate(values) if isinstance(value, Number | bool))
        cells.faults.update(dict.fromkeys(odd, "not base64"))
    return text, cells


def _without_nulls(text: pa.Array, nulls: tuple[str, ...]) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    return _blanked(text, pc.is_in(text, pa.array(nulls, pa.string())))


def _blanked(text: pa.Array, mask: pa.Array) -> pa.Array:
    # Not a null scalar, with which pyarrow 16's if_else garbles a sliced array.
    return pc.if_else(mask, pa.nulls(len(text), text.type), text) if mask.true_count else text


def _faults(mask: pa.Array, reason: str) -> dict[int, str]:
    return dict.fromkeys(pc.indices_nonzero(mask).to_pylist(), reason)


def _numbers(text: pa.Array, kind: Kind, settings: Settings) -> Cells:
    others = bytes(arrays.content(text)).translate(None, _DIGITS + b"+-eE")
    if others.strip(b".") or settings.null:
        text = _without_nulls(text, NULLS + settings.null)
        if not others.isascii():
            text = pc.replace_substring(text, "\u2212", "-")
    else:
        text = _blanked(text, pc.equal(pc.binary_length(text), 0))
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
        faults = _faults(pc.match_substring(text, "."), reason)
        plain = pc.match_substring_regex(text, r"^[+-]?\d*,\d*([eE][+-]?\d+)?$")
        text = pc.if_else(plain, pc.replace_substring(text, ",", "."), text)
    elif kind is Kind.INT64 and b"." in others and not (settings.decimal_mark or mark):
        reason = (
            "ambiguous number, one or a thousand; pass --decimal-mark . "
            "or else --decimal-mark , --thousands-mark ."
        )
        faults = _faults(pc.match_substring_regex(text, r"^[+-]?[1-9]\d?\d?\.000$"), reason)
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


def _binary(text: pa.Array, kind: Kind) -> Cells:
    invalid = pc.invert(pc.match_substring_regex(text, BASE64))
    if kind is Kind.NAMED:
        # An enum's number or a proto's base64. Text that could be both is the same on the wire.
        integer = pc.match_substring_regex(text, r"^-?\d{1,10}$")
        if pc.any(pc.and_(integer, invalid)).as_py():
            other = pc.invert(integer)
            return Cells(_blanked(text, other).cast(pa.int64()), _faults(other, "not an integer"))
    text = _blanked(text, invalid)
    filled = text.fill_null("")
    # With its padding read as zeros the whole column is one base64 text, decoded in one call.
    encoded = bytes(arrays.content(filled))
    decoded = np.frombuffer(binascii.a2b_base64(encoded.replace(b"=", b"A")), np.uint8)
    padding = np.flatnonzero(np.frombuffer(encoded, np.uint8) == ord("="))
    data = np.delete(decoded, padding - padding // 4 - 1)
    ends = arrays.offsets(filled) - arrays.offsets(filled)[0]
    ends = ends // 4 * 3 - np.searchsorted(padding, ends)
    return Cells(arrays.from_bytes(ends, data, arrays.nulls(text)), _faults(invalid, "not base64"))


def _arrays(text: pa.Array, type: ColumnType, settings: Settings) -> Cells:
    faults: dict[int, str] = {}
    elements: list[Any] = []
    offsets, missing = [0], []
    for row, cell in enumerate(text.to_pylist()):
        items = None
        try:
            if cell is not None:
                items = _items(cell, type.kind)
                elements += items
        except JsonError as error:
            faults[row] = str(error)
        offsets.append(len(elements))
        missing.append(items is None)
    _, cells = from_json(elements, ColumnType(type.kind), settings)
    rows = np.searchsorted(offsets, list(cells.faults), side="right") - 1
    faults.update(zip(rows.tolist(), cells.faults.values(), strict=True))
    bounds, mask = pa.array(offsets, pa.int32()), pa.array(missing, pa.bool_())
    return Cells(pa.ListArray.from_arrays(bounds, cells.values, mask=mask), faults)


def _items(cell: str, kind: Kind) -> list[Any]:
    if not cell.startswith("["):
        raise JsonError("not a JSON array")
    items: list[Any] = json_text.parse(cell)
    if kind is not Kind.JSON and ("{" in cell or cell.count("[") > 1):  # noqa: SIM102
        if any(isinstance(item, list | dict) for item in items):
            raise JsonError("an array's elements cannot be arrays or objects")
    return items
