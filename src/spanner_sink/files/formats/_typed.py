"""What the formats with typed columns share. Their values reach the encoder as they are, unless
they are text for a column of another type, or a flag says how to read them."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding import arrays, texts
from spanner_sink.encoding.layouts import plain
from spanner_sink.encoding.streams import is_row_label
from spanner_sink.files.batch import Batch
from spanner_sink.files.formats import Format, Sampler
from spanner_sink.files.settings import Settings
from spanner_sink.files.source import Source
from spanner_sink.files.target import Target
from spanner_sink.files.text import records
from spanner_sink.files.text.records import Integers
from spanner_sink.files.values import cells
from spanner_sink.files.values.base import Cells, blanked
from spanner_sink.schema import NUMBERS, Column, ColumnType, Kind

_MAX_ROWS = 1 << 15
_FROM_TEXT = NUMBERS | {Kind.BOOL, Kind.DATE, Kind.TIMESTAMP, Kind.UUID}
_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_FLOATS = (pa.float32(), pa.float64())


class Piece(NamedTuple):
    positions: Integers
    columns: dict[str, Any]
    """Each an Arrow array, or where no one type fits, a list of values as `json_text` has them."""
    fraction: float | None = None
    """How far through the file this reaches, if the byte count does not tell."""


class Reader(ABC):
    seeks: ClassVar[bool] = True
    """Whether it needs a file that can seek."""
    embeds_json: ClassVar[bool] = False
    """Whether a string in a list of values is JSON text, where the column is JSON."""

    names: list[str]
    types: Mapping[str, pa.DataType] = {}
    """Where they are known before any row is read."""
    declared: Mapping[str, ColumnType] = {}
    """The Spanner types that the file itself asks for."""
    key: tuple[str, ...] = ()

    @abstractmethod
    def __init__(self, file: Any, source: Source, settings: Settings) -> None: ...

    @abstractmethod
    def pieces(self, names: list[str], after: int) -> Iterator[Piece]:
        """These columns, of at least the rows past position `after`."""


def format(reader: type[Reader], *extensions: str) -> Format:
    def read(source: Source, target: Target, after: int) -> Iterator[Batch]:
        with source.open(seekable=reader.seeks) as file:
            opened = reader(file, source, target.settings)
            columns = match(opened, target)
            yield Batch(np.empty(0, np.int64), 0, target=target, fraction=0)
            settings = target.settings
            if reader.embeds_json:
                settings = replace(settings, embedded_json=True)
            for positions, values, fraction in opened.pieces(list(columns), after):
                if len(positions) and (end := int(positions[-1])) > after:
                    batch = Batch(positions, end, target=target, fraction=fraction)
                    for name, column in columns.items():
                        _add(batch, column, values[name], settings)
                    yield batch

    def survey(source: Source, sampler: Sampler) -> None:
        with source.open(seekable=reader.seeks) as file:
            opened = reader(file, source, sampler.settings)
            sampler.key(opened.key)
            stored, unknown = [name for name in opened.names if not is_row_label(name)], []
            for name in (stored[index] for index in sampler.header(stored)):
                if name in opened.declared:
                    sampler.declare(name, opened.declared[name])
                    continue
                unknown.append(name)
                if name in opened.types:
                    sampler.arrow(name, pa.nulls(0, opened.types[name]))
            for piece in opened.pieces(unknown, 0) if unknown else ():
                for name, values in piece.columns.items():
                    (sampler.json if isinstance(values, list) else sampler.arrow)(name, values)

    return Format(extensions=extensions, unit="row", read=read, survey=survey)


def match(reader: Reader, target: Target) -> dict[str, Column]:
    stored, where = [name for name in reader.names if not is_row_label(name)], target.source.name
    matched = target.match(stored, where)
    target.require([column.name for column in matched.values()], where)
    return {stored[index]: column for index, column in matched.items()}


def rows_per_batch(rows: int, size: int) -> int:
    return max(1, min(_MAX_ROWS, 2 * records.BLOCK_BYTES * rows // max(size, 1)))


def slices(whole: pa.RecordBatch, names: list[str], start: int, fraction: float) -> Iterator[Piece]:
    """A batch of any size, which has `start` rows before it, as pieces of a usual size."""
    size = rows_per_batch(len(whole), whole.nbytes)
    for offset in range(0, len(whole), size):
        rows = whole.slice(offset, size)
        positions = np.arange(len(rows)) + start + offset + 1
        yield Piece(positions, {name: rows[name] for name in names}, fraction)


def elementwise(values: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Applies to the values, or to the elements if they are lists."""
    if not pa.types.is_list(values.type):
        return convert(plain(values))
    converted = convert(plain(values.flatten()))
    return cells.regroup(Cells(converted, {}), *_shape(values), {}).values


def uuid_text(values: pa.Array) -> pa.Array:
    return texts.to_uuid(values, lambda rows, reason: None)  # Any sixteen bytes are a UUID.


def interval_text(values: pa.Array) -> pa.Array:
    """Avro and Parquet store months, days and milliseconds. The text is that of ISO 8601."""

    def spell(stored: bytes) -> str:
        months, days, milliseconds = struct.unpack("<III", stored)
        return f"P{months}M{days}DT{milliseconds // 1000}.{milliseconds % 1000:03}S"

    return pa.array([each and spell(each) for each in values.to_pylist()], pa.string())


def _shape(lists: pa.Array) -> tuple[Integers, records.Mask]:
    counts = arrays.raw(pc.list_value_length(lists).fill_null(0), np.int32)
    return np.concatenate([[0], counts.cumsum()]), arrays.true(lists.is_null())


def _add(batch: Batch, column: Column, values: Any, settings: Settings) -> None:
    if isinstance(values, list):
        batch.add_json(column, values, settings)
        return
    type = column.type
    if type.array and hasattr(values.type, "value_field") and not pa.types.is_map(values.type):
        element = ColumnType(type.kind)
        if _is_read(values.type.value_type, element, settings):
            lists = plain(values)
            text = plain(lists.flatten()).cast(pa.string())
            seen = batch.target.evidence[column.name]
            converted = cells.convert(text, element, settings, csv=False, seen=seen)
            batch.add(column.name, lists, cells.regroup(converted, *_shape(lists), {}))
            return
    elif _is_read(values.type, type, settings):
        text = plain(values).cast(pa.string())
        text.validate(full=True)
        batch.add_text(column, text)
        return
    elif settings.null and (pa.types.is_integer(values.type) or values.type in _FLOATS):
        spellings = pa.array(settings.null, pa.string())
        values = blanked(values, pc.is_in(values.cast(pa.string()), spellings))
    batch.values[column.name] = values


def _is_read(stored: pa.DataType, type: ColumnType, settings: Settings) -> bool:
    """Whether values of this type are read as the cells of a text file are."""
    if pa.types.is_dictionary(stored):
        stored = stored.value_type
    if stored in _TEXT:
        if type.kind is Kind.BYTES and not type.array:
            return settings.binary is not None
        return type.kind in _FROM_TEXT or type.array or settings.trim or bool(settings.null)
    counts = pa.types.is_integer(stored) or pa.types.is_decimal(stored) or stored in _FLOATS
    return counts and type.kind in (Kind.DATE, Kind.TIMESTAMP) and not type.array
