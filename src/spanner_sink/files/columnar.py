"""Parquet and Arrow. Their columns are typed, and reach the encoder as they are."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding.streams import is_row_label, plain
from spanner_sink.files import cells, columns
from spanner_sink.files.batch import Batch
from spanner_sink.files.records import BLOCK_BYTES
from spanner_sink.files.settings import Format, Settings
from spanner_sink.files.source import Source
from spanner_sink.schema import NUMBERS, Column, Kind, Table

_MAX_ROWS = 1 << 15
_FROM_TEXT = NUMBERS | {Kind.BOOL, Kind.DATE, Kind.TIMESTAMP, Kind.UUID}

_Piece = tuple[int, float, pa.RecordBatch]
"""How many rows came before, how far through the file this reaches, and the rows."""


def read(source: Source, table: Table, settings: Settings, after: int) -> Iterator[Batch]:
    with source.open(seekable=True) as file:
        reader = _Parquet(file) if source.format is Format.PARQUET else _Arrow(file)
        stored = [name for name in reader.names if not is_row_label(name)]
        matched = columns.match(stored, table, settings, source.name)
        columns.require([each.name for each in matched.values()], table, settings, source.name)
        names = {stored[index]: column for index, column in matched.items()}
        for start, fraction, rows in reader.pieces(list(names), after):
            end = start + len(rows)
            if end > after:
                batch = Batch(table, np.arange(start + 1, end + 1), end, fraction=fraction)
                for name, column in names.items():
                    _add(batch, column, rows.column(name), settings)
                yield batch


def _add(batch: Batch, column: Column, values: pa.Array, settings: Settings) -> None:
    stored = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    parsed = column.type.kind in _FROM_TEXT or column.type.array or settings.trim
    if parsed and stored in (pa.string(), pa.large_string(), pa.string_view()):
        text = plain(values)
        batch.add(column.name, text, cells.convert(text, column.type, settings, csv=False))
    else:
        batch.values[column.name] = values


def _rows_per_batch(rows: int, size: int) -> int:
    return max(1, min(_MAX_ROWS, 2 * BLOCK_BYTES * rows // max(size, 1)))


class _Parquet:
    def __init__(self, file: Any) -> None:
        from pyarrow import parquet

        # Unbuffered, or buffered ahead, the reader would hold a whole row group in memory.
        options = {"buffer_size": 1 << 18, "pre_buffer": False}
        self._file = parquet.ParquetFile(file, coerce_int96_timestamp_unit="us", **options)
        self._fine = parquet.ParquetFile(file, metadata=self._file.metadata, **options)
        self._indexes = _range_indexes(self._file.schema_arrow, self._file.metadata.num_rows)
        self.names: list[str] = [*self._file.schema_arrow.names, *self._indexes]

    def pieces(self, names: list[str], after: int) -> Iterator[_Piece]:
        metadata, start = self._file.metadata, 0
        names = [name for name in names if name not in self._indexes]
        int96 = [
            c.path for c in self._file.schema if c.physical_type == "INT96" and c.path in names
        ]
        for index in range(metadata.num_row_groups):
            group = metadata.row_group(index)
            if start + group.num_rows <= after:
                start += group.num_rows
                continue
            size = _rows_per_batch(group.num_rows, group.total_byte_size)
            fine = self._fine.iter_batches(size, [index], int96, use_threads=False)
            for rows in self._file.iter_batches(size, [index], names, use_threads=False):
                if int96:
                    rows = _with_nanoseconds(rows, next(fine))
                for name, labels in self._indexes.items():
                    some = labels[start : start + len(rows)]
                    rows = rows.append_column(name, np.arange(some.start, some.stop, some.step))
                yield start, (start + len(rows)) / metadata.num_rows, rows
                start += len(rows)


def _range_indexes(schema: pa.Schema, rows: int) -> dict[str, range]:
    """pandas stores a named index as a column, unless it is evenly spaced: then as a note."""
    notes = (schema.pandas_metadata or {}).get("index_columns", ())
    ranges = {
        each["name"]: range(each["start"], each["stop"], each["step"])
        for each in notes
        if isinstance(each, dict) and isinstance(each["name"], str)
    }
    # A note that another program has carried over to other rows is out of date.
    return {n: each for n, each in ranges.items() if len(each) == rows and n not in schema.names}


def _with_nanoseconds(coarse: pa.RecordBatch, fine: pa.RecordBatch) -> pa.RecordBatch:
    """Spark's INT96 timestamps wrap round outside 1677-2262 if read in nanoseconds, and lose
    digits if read in microseconds. So both are read, and each value is taken from the right one."""
    merged = dict(zip(coarse.schema.names, coarse.columns, strict=True))
    for name in fine.schema.names:
        fits = pc.less(pc.abs(merged[name].cast(pa.int64())), 2**63 // 1000 - 1)
        naive = (each.cast(pa.timestamp(each.type.unit)) for each in (fine[name], merged[name]))
        merged[name] = pc.if_else(fits, *(each.cast(pa.string()) for each in naive))
    return pa.record_batch(merged)


class _Arrow:
    def __init__(self, file: Any) -> None:
        self._size = file.seek(0, 2)
        file.seek(0)
        self._indexed = file.read(6) == b"ARROW1"
        file.seek(0)
        self._file = file
        self._reader = (pa.ipc.open_file if self._indexed else pa.ipc.open_stream)(file)
        self.names: list[str] = self._reader.schema.names

    def pieces(self, names: list[str], after: int) -> Iterator[_Piece]:
        reader, start = self._reader, 0
        stored = (
            map(reader.get_batch, range(reader.num_record_batches)) if self._indexed else reader
        )
        for whole in stored:
            whole.validate(full=True)  # The format is raw memory, and the kernels trust it.
            size = _rows_per_batch(len(whole), whole.nbytes)
            for offset in range(0, len(whole), size):
                yield start + offset, self._file.tell() / self._size, whole.slice(offset, size)
            start += len(whole)
