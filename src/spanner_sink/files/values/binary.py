"""Bytes written as text: base64, hexadecimal, or the text itself.

Hexadecimal digits are all letters of base64 too, so one value often cannot tell which it is. A
column can: few values in base64 consist of those digits alone.
"""

import binascii
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding import arrays
from spanner_sink.files.settings import Binary
from spanner_sink.files.values.base import Cells, blanked, faults_where
from spanner_sink.schema import Kind

_BASE64 = r"^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"
_PAIRS = "(?:[0-9a-fA-F]{2})"
# As PostgreSQL, MySQL and Spark mark them.
_MARKED = rf"^(?:\\x{_PAIRS}*|0x{_PAIRS}*|\[(?:{_PAIRS}(?: {_PAIRS})*)?\])$"
_EITHER = "bytes that may be hexadecimal or base64; pass --binary hex or --binary base64"
_NEITHER = "not base64; see --binary"


@dataclass
class Evidence:
    base64: int = 0
    """Values that can only be base64."""
    hexadecimal: int = 0
    """Values that can be hexadecimal."""


def decode(text: pa.Array, kind: Kind, spelling: Binary | None, seen: Evidence) -> Cells:
    if spelling is Binary.RAW:
        return Cells(text.view(pa.binary()), {})
    if spelling is Binary.HEX:
        return _hexadecimal(text, pc.match_substring_regex(text, f"{_MARKED}|^{_PAIRS}*$"))
    joined = text
    if np.any(arrays.content(text) == ord("\n")):  # MIME, and the databases, wrap long values.
        joined = pc.replace_substring_regex(text, r"\r?\n", "")
    if spelling is Binary.BASE64_URL_SAFE:
        joined = pc.replace_substring(pc.replace_substring(joined, "-", "+"), "_", "/")
    valid = pc.match_substring_regex(joined, _BASE64)
    if kind is Kind.NAMED:
        # An enum's number or a proto's base64. Text that could be both is the same on the wire.
        integer = pc.match_substring_regex(text, r"^-?\d{1,10}$")
        if pc.and_not(integer, valid).true_count:
            other = pc.invert(integer)
            numbers = blanked(text, other).cast(pa.int64())
            return Cells(numbers, faults_where(other, "not an integer"))
        if integer.true_count == valid.true_count > 0:
            return _base64(joined, valid)
    if spelling is not None:
        return _base64(joined, valid)

    marked = pc.match_substring_regex(text, _MARKED)
    bare = pc.match_substring_regex(text, f"^{_PAIRS}+$")
    either = pc.or_(marked, bare)
    only = pc.and_(pc.and_not(valid, either), pc.cast(pc.binary_length(text), pa.bool_()))
    seen.base64 += only.true_count
    seen.hexadecimal += either.true_count
    if seen.base64 >= seen.hexadecimal:
        return _base64(joined, valid)
    values, faults = _hexadecimal(text, pc.or_(marked, pc.equal(pc.binary_length(text), 0)))
    return Cells(values, faults | faults_where(bare, _EITHER))


def _hexadecimal(text: pa.Array, valid: pa.Array) -> Cells:
    invalid = pc.invert(valid)
    text = pc.replace_substring_regex(blanked(text, invalid), r"^\\x|^0x|[\[\] ]", "")
    filled = text.fill_null("")
    offsets = arrays.offsets(filled)
    data = binascii.unhexlify(arrays.content(filled).data)
    values = arrays.from_bytes((offsets - offsets[0]) // 2, data, arrays.nulls(text))
    return Cells(values, faults_where(invalid, "not hexadecimal; see --binary"))


def _base64(text: pa.Array, valid: pa.Array) -> Cells:
    invalid = pc.invert(valid)
    text = blanked(text, invalid)
    filled = text.fill_null("")
    # With its padding read as zeros the whole column is one base64 text, decoded in one call.
    encoded = bytes(arrays.content(filled))
    decoded = np.frombuffer(binascii.a2b_base64(encoded.replace(b"=", b"A")), np.uint8)
    padding = np.flatnonzero(np.frombuffer(encoded, np.uint8) == ord("="))
    data = np.delete(decoded, padding - padding // 4 - 1)
    ends = arrays.offsets(filled) - arrays.offsets(filled)[0]
    ends = ends // 4 * 3 - np.searchsorted(padding, ends)
    return Cells(arrays.from_bytes(ends, data, arrays.nulls(text)), faults_where(invalid, _NEITHER))
