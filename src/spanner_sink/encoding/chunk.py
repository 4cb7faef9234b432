"""Rows of one form, encoded."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spanner_sink.encoding import arrays, wire
from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.checks import Invalid, Reject
from spanner_sink.encoding.column import encode_column
from spanner_sink.encoding.rows import Rows
from spanner_sink.encoding.shape import Fault, Shape, resolve
from spanner_sink.mutation import FailedMutation, Operation
from spanner_sink.schema import Kind, Schema

_MAX_KEY_BYTES = 8192
_ALL_KEYS = b"\x18\x01"  # KeySet.all = true


@dataclass(frozen=True, eq=False)
class Chunk:
    shape: Shape
    given: Rows
    encoded: pa.Array
    """Each row as a field of its mutation: any run of them can follow the shape's prefix."""
    values: dict[str, pa.Array]
    """In normal form, by their names in the schema: the columns that ordering compares."""

    def __len__(self) -> int:
        return len(self.encoded)

    def take(self, rows: Vector) -> "Chunk":
        values = {name: arrays.take(column, rows) for name, column in self.values.items()}
        return Chunk(self.shape, self.given.take(rows), arrays.take(self.encoded, rows), values)


def encode(given: Rows, schema: Schema) -> tuple[Chunk | None, list[FailedMutation]]:
    """The rows that the schema allows, encoded, and the others with their faults."""
    shape = resolve(given.form, schema)
    if shape.fault:
        return None, _failures(given, dict.fromkeys(range(len(given)), shape.fault))
    faults: dict[int, Fault] = {}

    def rejecting(column: str | None) -> Reject:
        def reject(rows: Vector, reason: str) -> None:
            for row in rows.tolist():
                faults.setdefault(row, Fault(reason, column))

        return reject

    inputs = given.columns()
    compared = schema.compared_columns(shape.table) if shape.table else ()
    cells, values = [], {}
    for at, column in shape.columns.items():
        encoded = encode_column(inputs[at], column, rejecting(column.name))
        cells.append(encoded.cells)
        if column.name in compared and encoded.values is not None:
            values[column.name] = encoded.values
    rows = _assemble(shape, cells, len(given))
    if shape.table and rows.sizes.max() > _MAX_KEY_BYTES:
        oversized = _key_sizes(shape, values, len(given)) > _MAX_KEY_BYTES
        rejecting(None)(oversized.nonzero()[0], Invalid("a key of more than 8 KiB"))
    chunk = Chunk(shape, given, rows.join(), values)
    if not faults:
        return chunk, []
    good = np.delete(np.arange(len(given)), list(faults))
    return chunk.take(good) if len(good) else None, _failures(given, faults)


def _assemble(shape: Shape, cells: Sequence[wire.Pieces], count: int) -> wire.Pieces:
    if shape.operation is not Operation.DELETE_RANGE:
        number = 1 if shape.operation is Operation.DELETE else 3  # KeySet.keys, Write.values
        return wire.wrap(number, wire.chain(cells, count))
    split, _, start_closed, end_closed = shape.form.key
    if not cells and start_closed and end_closed:
        return wire.Pieces([arrays.binary([_ALL_KEYS] * count)], np.full(count, len(_ALL_KEYS)))
    start = wire.wrap(1 if start_closed else 2, wire.chain(cells[:split], count))
    end = wire.wrap(3 if end_closed else 4, wire.chain(cells[split:], count))
    return wire.wrap(2, wire.chain([start, end], count))


def _key_sizes(shape: Shape, values: dict[str, pa.Array], count: int) -> Vector:
    """A lower bound, so that only Spanner refuses a key near the limit."""
    sizes = np.zeros(count, np.int64)
    for column in shape.columns.values():
        if shape.table and column.name in shape.table.key:
            if column.type.kind is Kind.STRING:
                sizes += arrays.lengths(values[column.name])
            elif column.type.kind is Kind.BYTES:
                sizes += arrays.lengths(values[column.name]) // 4 * 3 - 2
    return sizes


def _failures(given: Rows, faults: dict[int, Fault]) -> list[FailedMutation]:
    return [given.failure(row, **fault.cause()) for row, fault in sorted(faults.items())]
