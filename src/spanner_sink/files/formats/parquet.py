"""Parquet."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding import arrays
from spanner_sink.files.formats import Bounds, _typed
from spanner_sink.files.formats._typed import Piece
from spanner_sink.files.settings import InputError, Settings
from spanner_sink.files.source import Source
from spanner_sink.files.target import Target
from spanner_sink.schema import ColumnType, Kind

# Some releases of pyarrow give these logical types as the bytes that store them.
_MEANINGS: dict[str, tuple[Callable[[pa.Array], pa.Array], ColumnType]] = {
    "UUID": (_typed.uuid_text, ColumnType(Kind.STRING, length=36)),
    "INTERVAL": (_typed.interval_text, ColumnType(Kind.STRING)),
    "JSON": (lambda values: values.cast(pa.string()), ColumnType(Kind.JSON)),
    "ENUM": (lambda values: values.cast(pa.string()), ColumnType(Kind.STRING)),
}


class _Parquet(_typed.Reader):
    def __init__(self, file: Any, source: Source, settings: Settings) -> None:
        from pyarrow import parquet

        # Unbuffered, or buffered ahead, the reader would hold a whole row group in memory.
        options = {"buffer_size": 1 << 18, "pre_buffer": False, "page_checksum_verification": True}
        self._file = parquet.ParquetFile(file, coerce_int96_timestamp_unit="us", **options)
        metadata, schema = self._file.metadata, self._file.schema_arrow
        self._fine = parquet.ParquetFile(file, metadata=metadata, **options)
        # Some writers leave the footer's own count at zero.
        self.groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        self._rows = sum(group.num_rows for group in self.groups)
        self._indexes = _range_indexes(schema, self._rows)
        self.names = [*schema.names, *self._indexes]
        self.types = {each.name: each.type for each in schema}
        self.types |= dict.fromkeys(self._indexes, pa.int64())
        self._int96: list[str] = []
        self._meanings = {}
        self.declared = {}
        for leaf in self._file.schema:
            top = self.types.get(leaf.path.partition(".")[0])
            if ".array.array" in leaf.path and "struct<array: " in str(top):
                raise InputError(
                    f"{source.name} has lists of lists in an old layout, which this release of "
                    "pyarrow misreads; upgrade pyarrow"
                )
            if leaf.physical_type == "INT96" and leaf.path in self.types:
                self._int96.append(leaf.path)
                self.declared[leaf.path] = ColumnType(Kind.TIMESTAMP)
            elif meaning := _MEANINGS.get(leaf.logical_type.type):
                name = leaf.path if leaf.path in self.types else leaf.path.partition(".")[0]
                listed = pa.types.is_list(self.types.get(name, pa.null()))
                if name == leaf.path or (listed and not self.types[name].value_type.num_fields):
                    self._meanings[name] = meaning[0]
                    self.declared[name] = replace(meaning[1], array=listed)

    def pieces(self, names: list[str], after: int) -> Iterator[Piece]:
        start, stored = 0, [name for name in names if name not in self._indexes]
        int96 = [name for name in self._int96 if name in names]
        for index, group in enumerate(self.groups):
            if start + group.num_rows <= after or not group.num_rows:
                start += group.num_rows
                continue
            size = _typed.rows_per_batch(group.num_rows, group.total_byte_size)
            fine = self._fine.iter_batches(size, [index], int96, use_threads=False)
            for rows in self._file.iter_batches(size, [index], stored, use_threads=False):
                end, columns = start + len(rows), {name: rows[name] for name in stored}
                exact = next(fine) if int96 else {}
                for name in int96:
                    columns[name] = _with_nanoseconds(columns[name], exact[name])
                for name in self._meanings.keys() & columns.keys():
                    columns[name] = _typed.elementwise(columns[name], self._meanings[name])
                for name in self._indexes.keys() & names:
                    some = self._indexes[name][start:end]
                    columns[name] = arrays.from_numpy(np.arange(some.start, some.stop, some.step))
                yield Piece(np.arange(start + 1, end + 1), columns, end / self._rows)
                start = end


def bounds(source: Source, target: Target) -> list[Bounds] | None:
    if source.compression:
        return None
    with source.open(seekable=True) as file:
        reader, found, end = _Parquet(file, source, target.settings), [], 0
        key = target.table.column(target.table.key[0])
        matched = _typed.match(reader, target)
        name = next((name for name, column in matched.items() if column is key), None)
        # Only where values that differ in the file differ in Spanner too.
        stored = reader.types.get(name or "", pa.null())
        exact = {Kind.INT64: pa.types.is_integer, Kind.DATE: pa.types.is_date32}
        if not target.settings.trim:
            exact[Kind.STRING] = pa.types.is_string
        if target.settings.null or not exact.get(key.type.kind, lambda _: False)(stored):
            return None
        for group in reader.groups:
            end += group.num_rows
            chunks = map(group.column, range(group.num_columns))
            chunk = next((each for each in chunks if each.path_in_schema == name), None)
            numbers = chunk and chunk.statistics
            if not (numbers and numbers.has_min_max and numbers.has_null_count):
                return None
            if numbers.null_count:
                return None
            try:
                found.append(Bounds(end, numbers.min, numbers.max))
            except (OverflowError, ValueError):  # Text cut within a character, or a far date.
                return None
        return found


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


def _with_nanoseconds(coarse: pa.Array, fine: pa.Array) -> pa.Array:
    """Spark's INT96 timestamps wrap round outside 1677-2262 if read in nanoseconds, and lose
    digits if read in microseconds. So both are read, and each value is taken from the right one."""
    fits = pc.less(pc.abs(coarse.cast(pa.int64())), 2**63 // 1000 - 1)
    naive = (each.cast(pa.timestamp(each.type.unit)) for each in (fine, coarse))
    return pc.if_else(fits, *(each.cast(pa.string()) for each in naive))


FORMAT = replace(_typed.format(_Parquet, ".parquet", ".parq", ".pq"), bounds=bounds)
