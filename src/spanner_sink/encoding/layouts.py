"""Arrow's many ways to lay out a column, reduced to the few that the converters read.

Those are the fixed-width types, `string`, `binary`, `UUID`, and `list`, `struct` and `map` of
them. A type keeps its meaning on the way, or is refused: an extension type's storage is never
taken for its value unless the two are known to be the same.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from spanner_sink.encoding import arrays
from spanner_sink.encoding.arrays import Vector

_types = pa.types
_EXTENSION_NAME = b"ARROW:extension:name"
_WELL_KNOWN_BINARY = ("geoarrow.wkb", "ogc.wkb")


class _Uuid(pa.ExtensionType):  # type: ignore[misc]
    """Arrow's own UUID type, for pyarrow before 18."""

    def __init__(self) -> None:
        super().__init__(pa.binary(16), "arrow.uuid")

    def __hash__(self) -> int:
        return hash(self.extension_name)

    def __arrow_ext_serialize__(self) -> bytes:
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage: pa.DataType, serialized: bytes) -> "_Uuid":
        return cls()


UUID = pa.uuid() if hasattr(pa, "uuid") else _Uuid()


class Unwritable(Exception):
    """Spanner has nothing for this Arrow type. The argument names the type."""


def extension_name(field: pa.Field) -> str | None:
    """An extension type that nobody has registered is its storage, and a note on the field."""
    if isinstance(field.type, pa.BaseExtensionType):
        return str(field.type.extension_name)
    noted = (field.metadata or {}).get(_EXTENSION_NAME)
    return noted.decode(errors="replace") if noted else None


def plain_type(field: pa.Field) -> pa.DataType:
    """The type in which `plain` gives this field's values. Raises `Unwritable`."""
    kind = field.type
    if name := extension_name(field):
        return _extension_type(name, kind)
    if _types.is_dictionary(kind) or _types.is_run_end_encoded(kind):
        return plain_type(pa.field("", kind.value_type))
    if _types.is_large_string(kind) or _types.is_string_view(kind):
        return pa.string()
    if kind in (pa.large_binary(), pa.binary_view()) or _types.is_fixed_size_binary(kind):
        return pa.binary()
    if _types.is_float16(kind):
        return pa.float32()
    if _types.is_decimal(kind) and kind.bit_width < 128:
        return pa.decimal128(kind.precision, kind.scale)
    if _types.is_union(kind):
        raise Unwritable("a union type")
    if str(kind) in ("month_interval", "day_time_interval"):  # pyarrow cannot open their arrays.
        raise Unwritable(f"the type {kind}")
    if _types.is_struct(kind):
        return pa.struct([(part.name, plain_type(part)) for part in kind])
    if _types.is_map(kind):
        return pa.map_(plain_type(kind.key_field), plain_type(kind.item_field))
    if hasattr(kind, "value_field"):
        return pa.list_(plain_type(kind.value_field))
    return kind


def _extension_type(name: str, kind: pa.DataType) -> pa.DataType:
    stored = getattr(kind, "storage_type", kind)
    if name == "arrow.uuid" and stored == pa.binary(16):
        return UUID
    if name == "arrow.bool8":
        return pa.bool_()
    storage = plain_type(pa.field("", stored))
    vector = name == "arrow.fixed_shape_tensor" and len(getattr(kind, "shape", ())) == 1
    # Text and dates say what they are. Numbers and bytes may be a code for anything.
    evident = storage == pa.string() or _types.is_timestamp(storage) or _types.is_date(storage)
    if vector or evident or name in _WELL_KNOWN_BINARY or _types.is_null(storage):
        return storage
    raise Unwritable(f"the extension type {getattr(kind, 'type_name', name)!r:.100}")


def plain(array: pa.Array, kind: pa.DataType | None = None) -> pa.Array:
    """The values as `kind`, their field's `plain_type`, in memory that the caller cannot change."""
    if kind is None:
        kind = plain_type(pa.field("", array.type))
    given = array.type
    if isinstance(given, pa.BaseExtensionType):
        return plain(array.storage, kind)
    if _types.is_dictionary(given):
        return _pick(array.dictionary, array.indices, kind)
    if _types.is_run_end_encoded(given):
        return _pick(array.values, arrays.from_numpy(_runs(array)), kind)
    if _types.is_struct(given):
        parts = [plain(part, to.type) for part, to in zip(array.flatten(), kind, strict=True)]
        return pa.Array.from_buffers(kind, len(array), [_validity(array)], children=parts)
    if _types.is_nested(kind):
        return _plain_list(array, kind)
    if isinstance(kind, pa.BaseExtensionType):
        return kind.wrap_array(_copy(array))
    if given == kind:
        # Numbers may be a view of a numpy array that the caller is about to fill again.
        return _copy(array) if _types.is_primitive(kind) else array
    try:
        # Joined first, since a cast keeps a slice's offsets, which may be past 32 bits.
        return (array if _is_view(given) else _copy(array)).cast(kind)
    except pa.ArrowNotImplementedError:  # pyarrow before 18 has no casts from the view layouts.
        return pa.array(array.to_pylist(), kind)


def _copy(array: pa.Array) -> pa.Array:
    return pa.concat_arrays([array], arrays.POOL)


def _pick(values: pa.Array, indices: pa.Array, kind: pa.DataType) -> pa.Array:
    try:
        return plain(values.take(indices), kind)
    except pa.ArrowNotImplementedError:  # Nothing can be taken from a view layout.
        return plain(values, kind).take(indices)


def _plain_list(array: pa.Array, kind: pa.DataType) -> pa.Array:
    values, starts, counts = _spans(array)
    ends = np.concatenate([[0], counts.cumsum()])
    inner = kind.field(0).type
    if len(values) == ends[-1] and (starts == ends[:-1])[counts > 0].all():
        elements = plain(values, inner)
    else:
        indices = np.repeat(starts - ends[:-1], counts) + np.arange(ends[-1])
        elements = _pick(values, arrays.from_numpy(indices), inner)
    buffers = [_validity(array), pa.py_buffer(ends.astype(np.int32))]
    return pa.Array.from_buffers(kind, len(array), buffers, children=[elements])


def _spans(array: pa.Array) -> tuple[pa.Array, Vector, Vector]:
    """Of any list layout: the stretch of elements in use, and each row's start and count in it."""
    kind, count = array.type, len(array)
    if not count:
        return array.values[:0], np.zeros(0, np.int64), np.zeros(0, np.int64)
    if _types.is_fixed_size_list(kind):
        starts = np.arange(array.offset, array.offset + count) * kind.list_size
        counts = np.full(count, kind.list_size)
    elif _types.is_list_view(kind) or _types.is_large_list_view(kind):
        width = np.int32 if _types.is_list_view(kind) else np.int64
        starts, counts = (_buffer(array, at, width, count) for at in (1, 2))
    else:
        ends = _buffer(array, 1, np.int64 if _types.is_large_list(kind) else np.int32, count + 1)
        starts, counts = ends[:-1], np.diff(ends)
    if (absent := arrays.nulls(array)) is not None:
        counts = counts * ~absent
    used = counts > 0
    first = int(starts[used].min()) if used.any() else 0
    last = int((starts + counts)[used].max(initial=first))
    return array.values[first:last], np.where(used, starts - first, 0), counts


def _buffer(array: pa.Array, index: int, dtype: Any, count: int) -> Vector:
    start = array.offset * np.dtype(dtype).itemsize
    return np.frombuffer(array.buffers()[index], dtype, count, start).astype(np.int64)


def _runs(array: pa.Array) -> Vector:
    """The run that each row of a run-end encoded array is in."""
    ends = arrays.raw(array.run_ends, f"i{array.run_ends.type.byte_width}")
    return ends.searchsorted(np.arange(array.offset, array.offset + len(array)), "right")


def _validity(array: pa.Array) -> pa.Buffer | None:
    return arrays.validity(arrays.nulls(array))


def _is_view(kind: pa.DataType) -> bool:
    return bool(_types.is_string_view(kind) or _types.is_binary_view(kind))


def plain_size(array: pa.Array) -> int:
    """About how many bytes `plain` would make of the array, found without making them."""
    return int(row_sizes(array).sum()) if _shares_values(array.type) else int(array.nbytes)


def _shares_values(kind: pa.DataType) -> bool:
    """Whether many rows can point at one value, so that the array's own size says little."""
    if isinstance(kind, pa.BaseExtensionType):
        return _shares_values(kind.storage_type)
    if _types.is_dictionary(kind) or _types.is_run_end_encoded(kind) or _is_view(kind):
        return True
    if _types.is_list_view(kind) or _types.is_large_list_view(kind):
        return True
    return any(_shares_values(kind.field(at).type) for at in range(kind.num_fields))


def row_sizes(array: pa.Array) -> Vector:
    """`plain_size`, row by row."""
    kind, count = array.type, len(array)
    sizes: Vector
    if not count or _types.is_null(kind):
        return np.zeros(count, np.int64)
    if isinstance(kind, pa.BaseExtensionType):
        return row_sizes(array.storage)
    if _types.is_dictionary(kind):
        indices = arrays.raw(array.indices, f"u{kind.index_type.byte_width}").astype(np.intp)
        sizes = np.append(row_sizes(array.dictionary), 0).take(indices, mode="clip")
    elif _types.is_run_end_encoded(kind):
        return row_sizes(array.values).take(_runs(array))
    elif _types.is_struct(kind):
        sizes = sum(map(row_sizes, map(array.field, range(len(kind)))), np.ones(count, np.int64))
    elif _types.is_nested(kind) or hasattr(kind, "value_field"):
        values, starts, counts = _spans(array)
        before = np.concatenate([[0], row_sizes(values).cumsum()])
        sizes = before[starts + counts] - before[starts] + 4
    elif _is_view(kind):
        sizes = _buffer(array, 1, np.dtype((np.int32, 4)), count)[:, 0] + 4
    elif kind in (pa.string(), pa.binary()):
        sizes = np.diff(_buffer(array, 1, np.int32, count + 1)) + 4
    elif kind in (pa.large_string(), pa.large_binary()):
        sizes = np.diff(_buffer(array, 1, np.int64, count + 1)) + 4
    else:
        sizes = np.full(count, max(1, kind.bit_width // 8))
    absent = arrays.nulls(array)
    return sizes if absent is None else np.where(absent, 4, sizes)
