"""Any Arrow stream, as slices of bounded size in the few layouts that the converters read."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import pyarrow as pa

from spanner_sink.errors import ConfigurationError

is_row_label = re.compile(r"__index_level_[0-9]+__").fullmatch
"""pandas exports the row labels of a filtered or sorted frame as a column of their own."""


def open_stream(data: Any) -> tuple[list[str], Iterator[pa.RecordBatch]]:
    """The column names, and the batches with just those columns."""
    if isinstance(data, pa.RecordBatch):
        schema, batches = data.schema, [data]
    elif isinstance(data, pa.Table):
        schema, batches = data.schema, data.to_batches()
    elif isinstance(data, pa.RecordBatchReader):
        schema, batches = data.schema, data
    elif hasattr(data, "__arrow_c_stream__"):
        return open_stream(_imported(data))
    else:
        raise ConfigurationError(f"write_arrow takes Arrow data, not {type(data).__name__}")
    keep = [at for at, name in enumerate(schema.names) if not is_row_label(name)]
    return [schema.names[at] for at in keep], (batch.select(keep) for batch in batches)


def known_length(data: Any) -> int | None:
    """Not `len`, which would run a DuckDB relation's query. Its columns pass for attributes."""
    length = getattr(data, "num_rows", getattr(data, "height", None))  # Polars says height.
    return length if isinstance(length, int) else None


def _imported(data: Any) -> pa.RecordBatchReader:
    kind = type(data)
    if kind.__module__.startswith("polars") and "Object" in map(str, getattr(data, "dtypes", ())):
        # Polars exports the objects' addresses, which would pass for bytes.
        raise ConfigurationError("A Polars column of type Object cannot be written: cast it")
    try:
        return pa.RecordBatchReader.from_stream(data)
    except pa.ArrowInvalid:
        raise ConfigurationError(
            f"This {kind.__name__} is not a table whose column types pyarrow knows"
        ) from None


def next_slice(batch: pa.RecordBatch, rows: int, size: int) -> tuple[list[pa.Array], int]:
    """The columns of as many leading rows as fit both limits, at least one, and their bytes."""
    while True:
        columns = [plain(column) for column in batch.slice(0, rows).columns]
        rows, actual = len(columns[0]), sum(column.nbytes for column in columns)
        if actual <= size or rows <= 1:
            break
        rows = max(1, min(rows * size // actual, rows * 7 // 8))
    for name, column in zip(batch.schema.names, columns, strict=True):
        try:
            # Parquet's reader does not check text, and Spanner could not parse the request.
            column.validate(full=_holds_text(column.type))
        except pa.ArrowInvalid:
            raise ConfigurationError(f"Column {name!r:.200} holds text that is not UTF-8") from None
    return columns, actual


@lru_cache(maxsize=256)
def _holds_text(kind: pa.DataType) -> bool:
    parts = (kind.field(at).type for at in range(kind.num_fields))
    return kind == pa.string() or any(map(_holds_text, parts))


def plain(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    if pa.types.is_dictionary(array.type):
        return plain(array.dictionary).take(array.indices)
    kind = _plain_type(array.type)
    if kind == array.type:
        # Numbers may be a view of a numpy array that the caller is about to fill again.
        borrowed = pa.types.is_primitive(kind) or pa.types.is_nested(kind)
        return pa.concat_arrays([array]) if borrowed else array
    try:
        return pa.concat_arrays([array]).cast(kind)
    except pa.ArrowNotImplementedError:  # pyarrow before 18 has no casts from the view layouts.
        return pa.array(array.to_pylist(), kind)


def _plain_type(kind: pa.DataType) -> pa.DataType:
    types = pa.types
    if isinstance(kind, pa.BaseExtensionType):
        return _plain_type(kind.storage_type)
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return _plain_type(kind.value_type)
    if types.is_large_string(kind) or types.is_string_view(kind):
        return pa.string()
    if kind in (pa.large_binary(), pa.binary_view()) or types.is_fixed_size_binary(kind):
        return pa.binary()
    if types.is_float16(kind):
        return pa.float32()
    if types.is_union(kind):
        raise ConfigurationError("A column of a union type cannot be written: cast it")
    if types.is_struct(kind):
        return pa.struct([part.with_type(_plain_type(part.type)) for part in kind])
    if types.is_map(kind):
        return pa.map_(_plain_type(kind.key_type), _plain_type(kind.item_type))
    if hasattr(kind, "value_type"):
        return pa.list_(_plain_type(kind.value_type))
    return kind
