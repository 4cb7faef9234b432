"""Protobuf bytes for a whole column at once.

A row on the wire is a ListValue, and each cell a length-delimited Value inside it. Every part of
that is either the value's own bytes or a prefix that depends only on their length, so a column
is a few `Pieces`: prefixes taken from a table, and the values. One join makes all the rows.
"""

import math
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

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
_TABLE_SIZES = (512, 4096)  # Prefixes of longer values are made as needed: they are few.
_MANY_ROWS, _SHORT_PART = 400, 48  # Where a gather overtakes Arrow's join, as measured.
_NOTHING = arrays.binary([b""])
_EMPTY = _NOTHING[0]
_JOIN = pc.JoinOptions("replace", "")
_UNCHECKED = pc.TakeOptions(boundscheck=False)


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
_SPECIAL_CELLS = arrays.binary(list(map(_cell, [None, math.nan, math.inf, -math.inf])))


class _Lookup(NamedTuple):
    """A part whose bytes for row i are element picks[i] of the binary arrays, laid end to end."""

    tables: list[pa.Array]
    picks: Vector


_Part: TypeAlias = "pa.Array | _Lookup | bytes"


class Pieces(NamedTuple):
    """Row i's bytes are element i of each part in turn, a null being nothing.

    For a lone row a part may be plain bytes: Arrow's kernels would cost it far more than they save.
    """

    parts: list[_Part]
    sizes: Vector

    def join(self) -> pa.Array:
        count, width = len(self.sizes), len(self.parts)
        if count == 1:
            return arrays.binary([b"".join(map(_first, self.parts))])
        if width == 1:
            return _whole(self.parts[0])
        if count < _MANY_ROWS or self.sizes.sum() > count * width * _SHORT_PART:
            given = [*map(_whole, self.parts), _EMPTY]
            return pc.call_function("binary_join_element_wise", given, _JOIN, arrays.POOL)
        return _gather(self.parts, count)


def _gather(parts: Sequence[_Part], count: int) -> pa.Array:
    """One `take` from all the parts, which copies each byte twice but costs half as much a part."""
    rows = np.arange(count, dtype=np.int32)
    order = np.empty((count, len(parts)), np.int32)
    pool, start = [_NOTHING], 1
    for at, part in enumerate(parts):
        tables, index = part if isinstance(part, _Lookup) else ([part], rows)
        places = index.astype(np.int32, copy=False) + start
        if isinstance(part, pa.Array) and part.null_count:
            places *= arrays.present(part)
            tables = [_without_validity(part)]
        order[:, at] = places
        pool += tables
        start += sum(map(len, tables))
    given = [pa.concat_arrays(pool, arrays.POOL), arrays.from_numpy(order.ravel())]
    taken = pc.call_function("array_take", given, _UNCHECKED, arrays.POOL)
    return arrays.from_bytes(arrays.offsets(taken)[:: len(parts)], arrays.content(taken))


def _without_validity(part: pa.Array) -> pa.Array:
    """`take` is far faster where it knows that nothing is null."""
    return pa.Array.from_buffers(part.type, len(part), [None, *part.buffers()[1:]], 0, part.offset)


def _whole(part: _Part) -> pa.Array:
    if not isinstance(part, _Lookup):
        return part
    first, *others = part.tables
    return arrays.take(pa.concat_arrays(part.tables) if others else first, part.picks)


def _first(part: _Part) -> bytes:
    return part if isinstance(part, bytes) else _whole(part)[0].as_py() or b""


def chain(columns: Sequence[Pieces], count: int) -> Pieces:
    sizes = sum((column.sizes for column in columns), np.zeros(count, np.int64))
    return Pieces([part for column in columns for part in column.parts], sizes)


def optional(body: Pieces, present: Vector) -> Pieces:
    """The rows that the mask selects, and no bytes for the others."""
    if len(present) == 1:
        return body if present[0] else Pieces([b""], body.sizes * 0)
    return Pieces([_only(part, present) for part in body.parts], body.sizes * present)


def _only(part: _Part, present: Vector) -> _Part:
    if isinstance(part, _Lookup):
        return _Lookup([_NOTHING, *part.tables], (part.picks + 1) * present)
    values: pa.Array = part
    absent = ~(present & arrays.present(values))
    ends = arrays.offsets(values)
    return arrays.from_bytes(ends - ends[0], arrays.content(values), absent)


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
            index = index + 2 * (~arrays.present(values)).view(np.uint8)
        return Pieces([_Lookup([_BOOL_CELLS], index)], np.full(len(values), len(_NULL_CELL)))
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
    if absent is not None:
        lengths = lengths * ~absent
    index = lengths if absent is None else lengths - absent
    prefixes, sizes = _prefixes(_cell_prefix, number, index)
    return Pieces([prefixes, values], sizes + lengths)


_Prefix = Callable[[int, int], bytes]


def _prefixes(make: _Prefix, number: int, lengths: Vector) -> tuple[_Part, Vector]:
    """The prefix for each length, and its size. A length of -1 stands for NULL."""
    if len(lengths) == 1 and lengths[0] >= 0:
        return (lone := make(number, int(lengths[0]))), np.array([len(lone)])
    longest = lengths.max(initial=0)
    if size := next((size for size in _TABLE_SIZES if size > longest), None):
        (table, sizes), index = _full_table(make, number, size), lengths + 1
    else:
        distinct, index = np.unique(lengths, return_inverse=True)
        table, sizes = _table(make, number, distinct.tolist())
    return _Lookup([table], index), sizes.take(index)


def _table(make: _Prefix, number: int, lengths: Sequence[int]) -> tuple[pa.Array, Vector]:
    table = arrays.binary([_NULL_CELL if size < 0 else make(number, size) for size in lengths])
    return table, arrays.lengths(table)


@cache
def _full_table(make: _Prefix, number: int, size: int) -> tuple[pa.Array, Vector]:
    return _table(make, number, range(-1, size))


_NUMBER_CELL = np.dtype([("prefix", "S3"), ("value", "<f8")])


def _number_cells(values: pa.Array) -> Pieces:
    numbers = arrays.raw(values, np.float64)
    packed = np.frombuffer(bytearray(_cell(0.0)) * len(numbers), _NUMBER_CELL)
    packed["value"] = numbers
    matrix = packed.view(np.uint8).reshape(-1, _NUMBER_CELL.itemsize)
    absent = arrays.nulls(values)
    finite, sizes = np.isfinite(numbers), np.full(len(numbers), _NUMBER_CELL.itemsize, np.int32)
    odd = (~finite if absent is None else absent | ~finite).nonzero()[0]
    if not len(odd):
        return Pieces([arrays.from_matrix(matrix)], sizes)
    special = 1 + (numbers[odd] == math.inf) + 2 * (numbers[odd] == -math.inf)
    if absent is not None:
        special *= ~absent[odd]
    index = np.arange(len(numbers)) + len(_SPECIAL_CELLS)
    index[odd], sizes[odd] = special, arrays.lengths(_SPECIAL_CELLS)[special]
    return Pieces([_Lookup([_SPECIAL_CELLS, arrays.from_matrix(matrix)], index)], sizes)
