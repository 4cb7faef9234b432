"""Zero-copy moves between Arrow and numpy.

They go through buffers because `pa.array` and `to_numpy` import pandas where it is installed,
which costs a short load a quarter of its time.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

Vector: TypeAlias = npt.NDArray[Any]

_NO_BYTES = pa.py_buffer(b"")
# Older pyarrow defaults to jemalloc, which returns each large buffer to the system, so that the
# next one is faulted in page by page. That is a third of the cost of large rows.
POOL = pa.mimalloc_memory_pool() if "mimalloc" in pa.supported_memory_backends() else None
_TO_TEXT = pc.CastOptions(pa.string())


def empty(size: int) -> Vector:
    """Bytes from the pool, which reuses large buffers where numpy's allocator would not."""
    return np.frombuffer(pa.allocate_buffer(size, POOL), np.uint8)


def from_numpy(values: Vector, absent: Vector | None = None) -> pa.Array:
    kind = pa.from_numpy_dtype(values.dtype)
    data = _bitmap(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(kind, len(values), [validity(absent), data])


def from_bytes(ends: Vector, data: Any, absent: Vector | None = None) -> pa.Array:
    """The binary array whose value i is data[ends[i]:ends[i + 1]]."""
    buffers = [
        validity(absent),
        pa.py_buffer(np.ascontiguousarray(ends, np.int32)),
        pa.py_buffer(data),
    ]
    return pa.Array.from_buffers(pa.binary(), len(ends) - 1, buffers)


def from_matrix(matrix: Vector, absent: Vector | None = None) -> pa.Array:
    """The binary array with one value for each row of a matrix of bytes."""
    count, width = matrix.shape
    return from_bytes(
        np.arange(0, (count + 1) * width, width, np.int32), matrix.reshape(-1), absent
    )


def binary(values: Sequence[bytes]) -> pa.Array:
    return from_bytes(np.array([0, *accumulate(map(len, values))]), b"".join(values))


def strings(values: Sequence[str], absent: Vector | None = None) -> pa.Array:
    encoded = [value.encode() for value in values]
    ends = np.array([0, *accumulate(map(len, encoded))])
    return from_bytes(ends, b"".join(encoded), absent).view(pa.string())


def constant(value: bytes) -> pa.Scalar:
    return binary([value])[0]


def text(value: str) -> pa.Scalar:
    return strings([value])[0]


def raw(array: pa.Array, dtype: npt.DTypeLike) -> Vector:
    """The slots of a fixed-width array. Those of nulls hold anything."""
    start = array.offset * np.dtype(dtype).itemsize
    return np.frombuffer(array.buffers()[1] or _NO_BYTES, dtype, len(array), start)


def offsets(array: pa.Array) -> Vector:
    if not len(array):
        return np.zeros(1, np.int32)
    return np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, array.offset * 4)


def lengths(array: pa.Array) -> Vector:
    ends = offsets(array)
    sizes: Vector = ends[1:] - ends[:-1]
    return sizes


def content(array: pa.Array) -> Vector:
    """The bytes of all the values of a binary or string array, end to end."""
    ends = offsets(array)
    return np.frombuffer(array.buffers()[2] or _NO_BYTES, np.uint8)[ends[0] : ends[-1]]


def nulls(array: pa.Array) -> Vector | None:
    """Which values are null; None when none is."""
    return ~present(array) if array.null_count else None


def present(array: pa.Array) -> Vector:
    """Which values are not null."""
    if array.null_count in (0, len(array)):
        return np.full(len(array), not array.null_count)
    return _bits(array, 0)


def true(array: pa.Array) -> Vector:
    """Which values of a boolean array are true."""
    return _bits(array, 1) & _bits(array, 0) if array.null_count else _bits(array, 1)


def where(array: pa.Array, mask: Vector) -> Vector:
    """The indices that the mask selects and at which the array is not null."""
    return (mask & _bits(array, 0) if array.null_count else mask).nonzero()[0]


def take(array: pa.Array, indices: Vector) -> pa.Array:
    return pc.call_function("array_take", [array, from_numpy(indices)], None, POOL)


def as_text(array: pa.Array) -> pa.Array:
    return pc.call_function("cast", [array], _TO_TEXT, POOL)


def _bits(array: pa.Array, buffer: int) -> Vector:
    skip, offset = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer] or _NO_BYTES, np.uint8)[skip:]
    return np.unpackbits(packed, count=offset + len(array), bitorder="little")[offset:].view(bool)


def _bitmap(mask: Vector) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


def validity(absent: Vector | None) -> pa.Buffer | None:
    return None if absent is None else _bitmap(~absent)
