"""Any Arrow stream, as slices of bounded size in the few layouts that the converters read."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

from spanner_sink.encoding import arrays, layouts
from spanner_sink.errors import ConfigurationError

is_row_label = re.compile(r"__index_level_[0-9]+__").fullmatch
"""pandas exports the row labels of a filtered or sorted frame as a column of their own."""

_POLARS_ROWS = 1 << 16
# Exported with the wrong sign, with no zone, and as raw storage.
_LOSSY_IN_DUCKDB = re.compile(r"\b(UHUGEINT|TIME WITH TIME ZONE|BIT)(?=[\[,)]|$)").search


def open_stream(data: Any) -> tuple[list[str], Iterator[pa.RecordBatch]]:
    """The column names, and the batches with just those columns."""
    schema, batches = open_batches(data)
    return schema.names, batches


def open_batches(data: Any) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """As `open_stream`, with the whole schema. No batch is read until it is asked for."""
    batches: Iterable[pa.RecordBatch]
    if isinstance(data, pa.RecordBatch):
        schema, batches = data.schema, [data]
    elif isinstance(data, pa.Table):
        schema, batches = data.schema, data.to_batches()
    elif isinstance(data, pa.RecordBatchReader):
        schema, batches = data.schema, data
    elif type(data).__module__.startswith("polars") and hasattr(data, "lazy"):
        schema, batches = _polars_schema(data), chain.from_iterable(_polars_batches(data))
    elif hasattr(data, "__arrow_c_stream__"):
        return open_batches(_imported(data))
    else:
        raise ConfigurationError(
            f"write_arrow takes Arrow data, a frame or a list of dicts, not {type(data).__name__}"
        )
    keep = [at for at, name in enumerate(schema.names) if not is_row_label(name)]
    kept = pa.schema([schema.field(at) for at in keep])
    for field in kept:
        plain_type(field)
    return kept, (batch.select(keep) for batch in batches)


def plain_type(field: pa.Field) -> pa.DataType:
    try:
        return layouts.plain_type(field)
    except layouts.Unwritable as error:
        raise ConfigurationError(
            f"Column {field.name!r:.200} holds {error}, which cannot be written: cast it"
        ) from None


def known_length(data: Any) -> int | None:
    """Not `len`, which would run a DuckDB relation's query. Its columns pass for attributes."""
    length = getattr(data, "num_rows", getattr(data, "height", None))  # Polars says height.
    return length if isinstance(length, int) else None


def _polars_schema(frame: Any) -> pa.Schema:
    empty = frame.lazy().clear().collect()
    for name, kind in empty.schema.items():
        if str(kind) == "Object":  # Polars exports their addresses, which would pass for bytes.
            raise ConfigurationError(f"Column {name!r:.200} is of type Object: cast it")
        try:
            empty.select(empty[name]).to_arrow()
        except pa.ArrowInvalid:
            raise ConfigurationError(
                f"Column {name!r:.200} is of type {kind}, which Arrow lacks: cast it"
            ) from None
    return empty.to_arrow().schema


def _polars_batches(frame: Any) -> Iterator[list[pa.RecordBatch]]:
    """A lazy frame is run a part at a time, where this version of Polars can do that."""
    if hasattr(frame, "collect_batches"):
        parts = frame.collect_batches(chunk_size=_POLARS_ROWS)
    else:
        parts = [frame.collect() if hasattr(frame, "collect") else frame]
    for part in parts:
        # Its own export copies text, so not too much at once.
        rows = max(1, min(_POLARS_ROWS, (32 << 20) * len(part) // max(1, part.estimated_size())))
        for some in part.iter_slices(rows):
            yield some.to_arrow().to_batches()


def _imported(data: Any) -> pa.RecordBatchReader:
    if type(data).__name__ == "DuckDBPyRelation":
        for name, kind in zip(data.columns, data.types, strict=True):
            if lossy := _LOSSY_IN_DUCKDB(str(kind)):
                raise ConfigurationError(
                    f"Column {name!r:.200} holds {lossy[1]}, which DuckDB's export changes: cast it"
                )
    try:
        return pa.RecordBatchReader.from_stream(data)
    except pa.ArrowInvalid:
        raise ConfigurationError(
            f"This {type(data).__name__} is not a table whose column types pyarrow knows"
        ) from None


def next_slice(batch: pa.RecordBatch, rows: int, size: int) -> tuple[list[pa.Array], int]:
    """The columns of as many leading rows as fit both limits, at least one, and their bytes."""
    rows = min(rows, len(batch))
    while True:
        given = batch.slice(0, rows).columns
        actual = sum(map(layouts.plain_size, given))
        if actual <= size or rows <= 1:
            break
        rows = max(1, min(rows * size // actual, rows * 7 // 8))
    if actual >= 2**31:  # Past what the offsets of a plain layout can count.
        raise ConfigurationError("A row holds more than 2 GiB, and Spanner takes 100 MiB at most")
    columns = []
    for field, values in zip(batch.schema, given, strict=True):
        columns.append(column := layouts.plain(values, plain_type(field)))
        if not _is_utf8(column):
            raise ConfigurationError(f"Column {field.name!r:.200} holds text that is not UTF-8")
    return columns, actual


def _is_utf8(column: pa.Array) -> bool:
    """Parquet's reader does not check text, and Spanner could not parse the request."""
    kind = column.type
    if pa.types.is_struct(kind):
        return all(map(_is_utf8, column.flatten()))
    if pa.types.is_nested(kind):
        return _is_utf8(column.values)
    if kind != pa.string() or arrays.content(column).max(initial=0) < 0x80:
        return True
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
