"""Naming rows by typed value, so that two spellings of one key are one row."""

import zlib
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding import arrays, numbers, wire
from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.column import blank
from spanner_sink.mutation import COMMIT_TIMESTAMP
from spanner_sink.schema import Column, Kind

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SHIFT = np.uint64(32)
_NULL = np.uint64(0x5BD1E9955BD1E995)
_TAIL_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
_PLACEHOLDER = arrays.constant(COMMIT_TIMESTAMP.encode())


def label(*names: str) -> int:
    """A number that stands for these names. Like any hash here, a clash only adds a wait."""
    text = "\0".join(names).encode()
    return zlib.crc32(text) << 32 | zlib.crc32(text[::-1])


def mix(seed: Vector, words: Vector | np.uint64) -> Vector:
    mixed: Vector = (seed ^ words) * _MULTIPLIER
    mixed ^= mixed >> _SHIFT
    return mixed


class Key:
    """The values of some columns, row by row. A column that is not given is NULL."""

    def __init__(
        self, columns: Sequence[Column], values: Mapping[str, pa.Array], count: int
    ) -> None:
        self.columns, self._count = columns, count
        self.values = [
            _canonical(values[c.name], c) if c.name in values else blank(c.type, count)
            for c in columns
        ]

    def hashes(self, *names: str) -> Vector:
        """One hash a row, within the space that the names pick."""
        hashes = np.full(self._count, label(*names), np.uint64)
        for column in self.values:
            hashes = mix(hashes, _words(column))
        return hashes

    def encoded(self, only: Vector) -> pa.Array:
        """The rows a mask selects, as members of KeySet.keys. Equal keys have equal bytes."""
        rows = only.nonzero()[0]
        cells = [wire.cells(arrays.take(column, rows)) for column in self.values]
        return wire.wrap(1, wire.chain(cells, len(rows))).join()

    def has_null(self) -> Vector:
        return self._any([arrays.nulls(column) for column in self.values])

    def has_commit_timestamp(self) -> Vector:
        return self._any(
            [
                arrays.true(pc.equal(values.view(pa.binary()), _PLACEHOLDER))
                for column, values in zip(self.columns, self.values, strict=True)
                if column.allows_commit_timestamp
            ]
        )

    def _any(self, masks: Sequence[Vector | None]) -> Vector:
        found = np.zeros(self._count, bool)
        for mask in masks:
            if mask is not None:
                found |= mask
        return found


def _canonical(values: pa.Array, column: Column) -> pa.Array:
    if column.type.kind is Kind.NUMERIC:
        return numbers.canonical_numeric(values)
    if values.type == pa.float64():
        floats = arrays.raw(values, np.float64)
        folded = np.where(np.isnan(floats), np.nan, np.where(floats == 0, 0.0, floats))
        return arrays.from_numpy(folded, arrays.nulls(values))
    return values


def _words(values: pa.Array) -> Vector:
    if values.type == pa.string():
        words = _hash_text(values)
    elif values.type == pa.bool_():
        words = arrays.true(values).astype(np.uint64)
    else:
        words = arrays.raw(values, np.uint64)
    absent = arrays.nulls(values)
    return words if absent is None else np.where(absent, _NULL, words)


def _hash_text(values: pa.Array) -> Vector:
    """Eight bytes of every value at a step, read through a view that starts at each byte."""
    padded = np.concatenate([arrays.content(values), np.zeros(8, np.uint8)])
    words: Vector = np.ndarray((len(padded) - 7,), "<u8", padded, strides=(1,))
    ends = arrays.offsets(values)
    at, left = (ends[:-1] - ends[0]).astype(np.intp), arrays.lengths(values)
    hashes = mix(left.astype(np.uint64), _NULL)
    for _ in range(int(left.min()) // 8 if len(left) else 0):
        hashes = mix(hashes, words[at])
        at, left = at + 8, left - 8
    rows = left.nonzero()[0]
    at, left = at[rows], left[rows]
    while len(rows):
        hashes[rows] = mix(hashes[rows], words[at] & _TAIL_MASKS[np.minimum(left, 8)])
        more = left > 8
        rows, at, left = rows[more], at[more] + 8, left[more] - 8
    return hashes
