"""Protobuf bytes for a whole column at once.

A row on the wire is a ListValue, and each cell a length-delimited Value inside it. Every part of
that is either the value's own bytes or a prefix that depends only on their length, so a column
is a few `Pieces`: prefixes taken from a table, and the values. One join makes all the rows.
"""

import math
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding import arrays
from spanner_sink.encoding.arrays import Vector

# Field numbers of google.protobuf.Value.
_STRING, _LIST = 3, 6
_NULL_CELL = b"\x0a\x02\x08\x00"
_NUMBER_PREFIX = b"\x0a\x09\x11"
_BOOL_PREFIX = b"\x0a\x02\x20"
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}

_BYTES = [bytes([value]) for value in range(256)]
_TABLE_SIZE = 512  # Prefixes of longer values are made as needed; their bytes cost far more.
_EMPTY = arrays.constant(b"")
_JOIN = pc.JoinOptions("replace", "")


def varint(number: int) -> bytes:
    if number < 0x80:
        return _BYTES[number]
    return _BYTES[number & 0x7F | 0x80] + varint(number >> 7)


def prefix(number: int, length: int) -> bytes:
    """The tag and length that start a length-delimited field."""
    return varint(number << 3 | 2) + varint(length)


def field(number: int, payload: bytes) -> bytes:
    return prefix(number, len(payload)) + payload


def _cell_prefix(number: int, length: int) -> bytes:
    inner = prefix(number, length)
    return prefix(1, len(inner) + length) + inner


def _cell(value: bool | int | float | str | None) -> bytes:
    """One cell. Columns take from this the cells that do not vary, and a lone row all of its."""
    if value is None:
        return _NULL_CELL
    if isinstance(value, bool):
        return _BOOL_PREFIX + _BYTES[value]
    if isinstance(value, float):
        finite = math.isfinite(value)
        return (
            _NUMBER_PREFIX + struct.pack("<d", value) if finite else _cell(_NOT_FINITE[str(value)])
        )
    text = str(value).encode()
    return _cell_prefix(_STRING, len(text)) + text


def row(number: int, values: Sequence[bool | int | float | str | None]) -> bytes:
    """One row of values that are in normal form, as a field."""
    return field(number, b"".join(map(_cell, values)))


_BOOL_CELLS = arrays.binary([_cell(False), _cell(True), _cell(None)])
_SPECIAL_CELLS = arrays.binary([b"", *map(_cell, [None, math.nan, math.inf, -math.inf])])


class Pieces(NamedTuple):
    """Row i's bytes are element i of each part in turn, a null being nothing.

    For a lone row a part may be plain bytes: Arrow's kernels would cost it far more than they save.
    """

    parts: list[pa.Array | bytes]
    sizes: Vector

    def join(self) -> pa.Array:
        if len(self.sizes) == 1:
            parts = (p if isinstance(p, bytes) else p[0].as_py() or b"" for p in self.parts)
            return arrays.binary([b"".join(parts)])
        if len(self.parts) == 1:
            return self.parts[0]
        return pc.call_function(
            "binary_join_element_wise", [*self.parts, _EMPTY], _JOIN, arrays.POOL
        )


def chain(columns: Sequence[Pieces], count: int) -> Pieces:
    sizes = sum((column.sizes for column in columns), np.zeros(count, np.int64))
    return Pieces([part for column in columns for part in column.parts], sizes)


def wrap(number: int, body: Pieces) -> Pieces:
    """Each row of the body as a field of the message around it."""
    prefixes, sizes = _prefixes(prefix, number, body.sizes)
    return Pieces([prefixes, *body.parts], sizes + body.sizes)


def cells(values: pa.Array) -> Pieces:
    """The cells of a column in normal form: bool, int64, float64 or text."""
    if len(values) == 1:
        return Pieces([cell := _cell(values[0].as_py())], np.array([len(cell)]))
    if values.type == pa.float64():
        return _number_cells(values)
    if values.type == pa.bool_():
        index = arrays.true(values).view(np.uint8)
        if values.null_count:
            index = np.where(arrays.nulls(values), np.uint8(2), index)  # type: ignore[arg-type]
        return Pieces([arrays.take(_BOOL_CELLS, index)], np.full(len(values), len(_NULL_CELL)))
    text = arrays.as_text(values) if values.type == pa.int64() else values
    return _delimited_cells(_STRING, text.view(pa.binary()))


def list_cells(elements: Pieces, ends: Vector, absent: Vector | None) -> Pieces:
    """The cells of an array column whose row i holds elements ends[i] to ends[i + 1]."""
    joined = elements.join()
    byte_ends = arrays.offsets(joined)
    lists = arrays.from_bytes(byte_ends[ends] - byte_ends[0], arrays.content(joined), absent)
    return _delimited_cells(_LIST, lists)


def _delimited_cells(number: int, values: pa.Array) -> Pieces:
    lengths = arrays.lengths(values)
    absent = arrays.nulls(values)
    index = lengths if absent is None else np.where(absent, -1, lengths)
    prefixes, sizes = _prefixes(_cell_prefix, number, index)
    return Pieces([prefixes, values], sizes + (lengths if absent is None else lengths * ~absent))


_Prefix = Callable[[int, int], bytes]


def _prefixes(make: _Prefix, number: int, lengths: Vector) -> tuple[pa.Array | bytes, Vector]:
    """The prefix for each length, and its size. A length of -1 stands for NULL."""
    if len(lengths) == 1 and lengths[0] >= 0:
        return (lone := make(number, int(lengths[0]))), np.array([len(lone)])
    if lengths.max(initial=0) < _TABLE_SIZE:
        (table, sizes), index = _short_table(make, number), np.add(lengths, 1, dtype=np.intp)
    else:
        distinct, index = np.unique(lengths, return_inverse=True)
        table, sizes = _table(make, number, distinct.tolist())
    return arrays.take(table, index), sizes.take(index)


def _table(make: _Prefix, number: int, lengths: Sequence[int]) -> tuple[pa.Array, Vector]:
    table = arrays.binary([_NULL_CELL if size < 0 else make(number, size) for size in lengths])
    return table, arrays.lengths(table)


@cache
def _short_table(make: _Prefix, number: int) -> tuple[pa.Array, Vector]:
    return _table(make, number, range(-1, _TABLE_SIZE))


_NUMBER_CELL = np.dtype([("prefix", "S3"), ("value", "<f8")])


def _number_cells(values: pa.Array) -> Pieces:
    numbers = arrays.raw(values, np.float64)
    packed = np.empty(len(numbers), _NUMBER_CELL)
    packed["prefix"], packed["value"] = _NUMBER_PREFIX, numbers
    matrix = packed.view(np.uint8).reshape(-1, _NUMBER_CELL.itemsize)
    absent = arrays.nulls(values)
    if absent is None and np.isfinite(numbers).all():
        return Pieces([arrays.from_matrix(matrix)], np.full(len(numbers), _NUMBER_CELL.itemsize))
    cases = [absent, np.isnan(numbers), numbers == math.inf, numbers == -math.inf]
    special = np.select([False if case is None else case for case in cases], [1, 2, 3, 4])
    sizes = np.where(special, arrays.lengths(_SPECIAL_CELLS)[special], _NUMBER_CELL.itemsize)
    parts = [arrays.take(_SPECIAL_CELLS, special), arrays.from_matrix(matrix, special > 0)]
    return Pieces(parts, sizes)
