"""Flink's column types, and the buffers in which RowBatch.java sends them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.errors import ConfigurationError

UPDATE_BEFORE = 1
"""A row kind. It and DELETE are odd; INSERT, which is 0, and UPDATE_AFTER are even."""

FlinkType = Mapping[str, Any]
"""As Topology.describe gives it: root, text, nullable, children and, for a row, names."""


class Family(StrEnum):
    """Flink's types, grouped by how they travel and by the Spanner types they fit."""

    BOOLEAN = "BOOLEAN"
    INT = "INT"
    FLOAT = "FLOAT"
    DOUBLE = "DOUBLE"
    DECIMAL = "DECIMAL"
    BIG_DECIMAL = "BigDecimal"
    STRING = "STRING"
    BYTES = "BYTES"
    DATE = "DATE"
    TIME = "TIME"
    TIMESTAMP = "TIMESTAMP"
    DOCUMENT = "ROW or MAP"
    NULL = "NULL"


# Each family's layout in RowBatch.java, and the roots of its types.
_FAMILIES = {
    Family.BOOLEAN: (0, "BOOLEAN"),
    Family.INT: (1, "TINYINT SMALLINT INTEGER BIGINT"),
    Family.DATE: (1, "DATE"),
    Family.TIME: (1, "TIME_WITHOUT_TIME_ZONE"),
    Family.FLOAT: (2, "FLOAT"),
    Family.DOUBLE: (3, "DOUBLE"),
    Family.DECIMAL: (4, "DECIMAL"),
    Family.TIMESTAMP: (5, "TIMESTAMP_WITHOUT_TIME_ZONE TIMESTAMP_WITH_LOCAL_TIME_ZONE"),
    Family.STRING: (6, "CHAR VARCHAR"),
    Family.BYTES: (7, "BINARY VARBINARY"),
    Family.BIG_DECIMAL: (8, ""),
    Family.DOCUMENT: (9, "ROW MAP MULTISET ARRAY STRUCTURED_TYPE VARIANT"),
    Family.NULL: (10, "NULL"),
}
_ARRAY_LAYOUT = 16
_BY_ROOT = {root: family for family, (_, roots) in _FAMILIES.items() for root in roots.split()}
_NUMBERS = {Family.INT: pa.int64(), Family.FLOAT: pa.float32(), Family.DOUBLE: pa.float64()}


@dataclass(frozen=True)
class Field:
    """One column of the sink's input."""

    name: str
    family: Family
    array: bool = False
    digits: tuple[int, ...] = ()
    """A decimal's precision and scale, or a timestamp's precision."""

    def __str__(self) -> str:
        return f"ARRAY<{self.family}>" if self.array else str(self.family)

    @property
    def layout(self) -> int:
        return _FAMILIES[self.family][0] + _ARRAY_LAYOUT * self.array


def fields_of(row: FlinkType) -> list[Field]:
    return [_field(*each) for each in zip(row["names"], row["children"], strict=True)]


def _field(name: str, kind: FlinkType) -> Field:
    array = kind["root"] == "ARRAY" and _family(name, kind["children"][0]) is not Family.DOCUMENT
    scalar = kind["children"][0] if array else kind
    family, digits = _family(name, scalar), ()
    if family in (Family.DECIMAL, Family.TIMESTAMP):
        digits = scalar["text"].partition("(")[2].partition(")")[0].split(",")
    return Field(name, family, array, tuple(map(int, digits)))


def _family(name: str, kind: FlinkType) -> Family:
    if kind["text"].startswith("RAW('java.math.BigDecimal'"):
        return Family.BIG_DECIMAL
    if kind["root"] not in _BY_ROOT:
        raise ConfigurationError(
            f"Column {name!r} holds {kind['text']}, which Spanner cannot store: cast it"
        )
    if kind["root"] in ("MAP", "MULTISET") and "CHAR" not in kind["children"][0]["root"]:
        raise ConfigurationError(
            f"Column {name!r} has keys of {kind['children'][0]['text']}, which JSON cannot hold: "
            "cast them to STRING"
        )
    for part in kind["children"]:
        _family(name, part)
    return _BY_ROOT[kind["root"]]


class Batch(NamedTuple):
    data: pa.RecordBatch
    kinds: Any
    routes: Any

    def filter(self, mask: Any) -> "Batch":
        return Batch(self.data.filter(mask), self.kinds[mask], self.routes[mask])


def read_batch(frame: bytes, fields: Sequence[Field], key: Collection[str] = ()) -> Batch:
    """The `key` columns have the same Arrow type in every batch, so that they can be compared."""
    buffers = _buffers(frame)
    kinds, routes = np.frombuffer(next(buffers), np.uint8), np.frombuffer(next(buffers), np.uint16)
    columns = [_column(buffers, each, each.array, each.name in key) for each in fields]
    return Batch(pa.record_batch(columns, names=[each.name for each in fields]), kinds, routes)


def _buffers(frame: bytes) -> Iterator[pa.Buffer]:
    whole, at = pa.py_buffer(frame), 0
    while True:
        length = int.from_bytes(frame[at : at + 8], "little")
        yield whole.slice(at + 8, length)
        at += 8 + (length + 7) // 8 * 8


def _bits(flags: pa.Buffer) -> pa.Buffer:
    return pa.py_buffer(np.packbits(np.frombuffer(flags, np.uint8), bitorder="little"))


def _column(buffers: Iterator[pa.Buffer], field: Field, array: bool, is_key: bool) -> pa.Array:
    present, fixed, rest = next(buffers), next(buffers), next(buffers)
    family, count, valid = field.family, len(present), _bits(present)

    def make(kind: pa.DataType, *parts: Any, **children: Any) -> pa.Array:
        return pa.Array.from_buffers(kind, count, [valid, *map(pa.py_buffer, parts)], **children)

    if array:
        elements = _column(buffers, field, False, False)
        return make(pa.list_(elements.type), bytes(4) + fixed, children=[elements])
    match family:
        case Family.NULL:
            return pa.nulls(count)
        case Family.BOOLEAN:
            return make(pa.bool_(), _bits(fixed))
        case Family.INT | Family.FLOAT | Family.DOUBLE:
            return make(_NUMBERS[family], fixed)
        case Family.DECIMAL:
            return make(pa.decimal128(*field.digits), fixed)
        case Family.DATE:
            return make(pa.date32(), np.frombuffer(fixed, np.int64).astype(np.int32))
        case Family.TIME:
            times = make(pa.time32("ms"), np.frombuffer(fixed, np.int64).astype(np.int32))
            return pc.replace_substring(times.cast(pa.string()), ".000", "")
        case Family.TIMESTAMP:
            millis, nanos = np.frombuffer(fixed, np.int64), np.frombuffer(rest, np.int32)
            if not is_key:
                for unit, per_milli in (("ms", 1), ("us", 1_000), ("ns", 1_000_000)):
                    ticks, finer = np.divmod(nanos, 1_000_000 // per_milli)
                    if not finer.any() and (np.abs(millis) < (2**63 - 1) // per_milli).all():
                        return make(pa.timestamp(unit, "UTC"), millis * per_milli + ticks)
            return pc.if_else(make(pa.bool_(), valid), _as_text(millis, nanos), None)
    return make(pa.binary() if family is Family.BYTES else pa.string(), bytes(4) + fixed, rest)


def _as_text(millis: Any, nanos: Any) -> pa.Array:
    """For what no one unit holds: 64 bits of nanoseconds span only the years 1677 to 2262."""
    whole = pa.array(np.datetime_as_string(millis.view("datetime64[ms]")), pa.string())
    finer = pc.utf8_lpad(pa.array(nanos).cast(pa.string()), 6, "0")
    return pc.binary_join_element_wise(whole, finer, "Z", "")


def to_bytes(data: pa.Table | pa.RecordBatch) -> bytes:
    """For a checkpoint: an Arrow IPC stream."""
    stream = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(stream, data.schema, options=options) as writer:
        writer.write(data)
    return bytes(stream.getvalue())


def from_bytes(content: bytes) -> pa.Table:
    return pa.ipc.open_stream(content).read_all()
