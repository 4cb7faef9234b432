"""Rows of one form, encoded."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from spanner_sink.encoding import arrays, texts, wire
from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.checks import Invalid, Reject
from spanner_sink.encoding.column import encode_column
from spanner_sink.encoding.rows import Rows
from spanner_sink.encoding.shape import Fault, Shape, resolve
from spanner_sink.encoding.sparse import SparseRows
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

    def cells(self) -> Vector:
        """How many mutations Spanner counts for each row."""
        if isinstance(self.given, SparseRows):
            return self.given.cells(self.shape)
        return np.full(len(self), self.shape.cells)

    def sizes(self) -> Vector:
        return arrays.lengths(self.encoded)

    def compared(self, rows: Vector) -> dict[str, pa.Array]:
        return {name: arrays.take(column, rows) for name, column in self.values.items()}

    def take(self, rows: Vector) -> "Chunk":
        encoded = arrays.take(self.encoded, rows)
        return Chunk(self.shape, self.given.take(rows), encoded, self.compared(rows))


def encode(
    given: Rows, schema: Schema, *, rounding: bool = False
) -> tuple[Chunk | None, list[FailedMutation]]:
    """The rows that the schema allows, encoded, and the others with their faults."""
    shape = resolve(given.form, schema)
    if shape.fault:
        return None, _failures(given, dict.fromkeys(range(len(given)), shape.fault))
    faults: dict[int, Fault] = {}

    present: dict[str | None, Vector] = {}
    if isinstance(given, SparseRows):
        resolve(given.common_form(), schema)  # A column may have become NOT NULL.
        present = {column.name: given.present[:, at] for at, column in shape.columns.items()}

    def rejecting(column: str | None) -> Reject:
        def reject(rows: Vector, reason: str) -> None:
            for row in (rows[present[column][rows]] if column in present else rows).tolist():
                faults.setdefault(row, Fault(reason, column))

        return reject

    if len(given.random_keys) != len(shape.random_keys):
        given = replace(given, random_keys=[_random_uuids(len(given)) for _ in shape.random_keys])
    inputs = given.columns()
    sent = [(column, inputs[at]) for at, column in shape.columns.items()]
    sent += zip(shape.random_keys, given.random_keys, strict=True)
    compared = schema.compared_columns(shape.table) if shape.table else ()
    cells, values = [], {}
    for column, supplied in sent:
        # Rounding a key could make two rows one.
        rounds = rounding and not (shape.table and column.name in shape.table.key)
        encoded = encode_column(supplied, column, rejecting(column.name), rounding=rounds)
        cells.append(encoded.cells)
        if column.name in compared and encoded.values is not None:
            values[column.name] = encoded.values
    rows = (
        given.assemble(shape, cells)
        if isinstance(given, SparseRows)
        else _assemble(shape, cells, len(given))
    )
    if shape.table and rows.sizes.max() > _MAX_KEY_BYTES:
        oversized = _key_sizes(shape, values, len(given)) > _MAX_KEY_BYTES
        rejecting(None)(oversized.nonzero()[0], Invalid("a key of more than 8 KiB"))
    chunk = Chunk(shape, given, rows.join(), values)
    if not faults:
        return chunk, []
    good = np.delete(np.arange(len(given)), list(faults))
    return chunk.take(good) if len(good) else None, _failures(given, faults)


def _random_uuids(count: int) -> pa.Array:
    """Of version 4, as Spanner's own are."""
    matrix = np.frombuffer(os.urandom(16 * count), np.uint8).reshape(count, 16).copy()
    matrix[:, 6], matrix[:, 8] = matrix[:, 6] & 0x0F | 0x40, matrix[:, 8] & 0x3F | 0x80
    return texts.to_uuid(arrays.from_matrix(matrix), lambda rows, reason: None)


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
