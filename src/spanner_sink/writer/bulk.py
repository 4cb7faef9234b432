"""`write_rows` and `write_arrow`, as generators whose steps block and take a slice of rows each."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from spanner_sink.encoding import frames, streams
from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.copying import row_values
from spanner_sink.encoding.shape import Form, missing_column
from spanner_sink.errors import ConfigurationError, SchemaError
from spanner_sink.mutation import ROW_OPERATIONS, Mutation, Operation
from spanner_sink.options import MIB
from spanner_sink.writer.intake import Intake, overcome

_Part = tuple[Form, Sequence[int]]
"""A form, and which of the input's columns it takes."""
_ONE_FOR_EACH = "deletes and positions need one value for each row"
_ROWS_PER_STEP = 1000


def row_operation(operation: Operation | str) -> Operation:
    if operation not in ROW_OPERATIONS:
        raise ConfigurationError(f"operation must be one of {', '.join(ROW_OPERATIONS)}")
    return Operation(operation)


def _resolve(
    intake: Intake, table: str, columns: Sequence[str], operation: Operation | str
) -> _Part:
    """What would refuse every row is an error, and no row's fault."""
    operation = row_operation(operation)
    if isinstance(columns, str) or not all(isinstance(name, str) for name in columns):
        raise ConfigurationError("columns must be a sequence of names")
    if operation is Operation.DELETE:
        found = intake.table(table)
        places = {found.column(name).name: at for at, name in enumerate(columns)}
        if missing := missing_column(found, operation, places):
            raise SchemaError(f"Deleting from {found.name} needs key column {missing.name}")
        wanted = [places[name] for name in found.key]
        return Form(Operation.DELETE, table, (), (len(wanted),)), wanted
    form = Form(operation, table, tuple(columns))
    if fault := (shape := intake.shape(form)).fault:
        column = f", column {fault.column}" if fault.column else ""
        raise SchemaError(f"Table {shape.table_name}{column}: {fault.reason}")
    return form, range(len(columns))


class Labels:
    """The arguments that have a value for each row, checked against the rows as they come."""

    def __init__(self, total: int | None, deletes: Any, source: str | None, positions: Any) -> None:
        self.source = source
        self._deletes = _per_row(deletes, "b", "deletes must be booleans, with no nulls")
        self._positions = _per_row(positions, "iu", "positions must be integers, with no nulls")
        self._lengths = {len(each) for each in (self._deletes, self._positions) if each is not None}
        self._taken = 0
        if total is not None and self._lengths - {total}:
            raise ConfigurationError(_ONE_FOR_EACH)

    def take(self, count: int) -> tuple[Vector | None, Vector | None]:
        span = slice(self._taken, self._taken + count)
        self._taken += count
        if any(length < self._taken for length in self._lengths):
            raise ConfigurationError(_ONE_FOR_EACH)
        deletes, positions = self._deletes, self._positions
        return None if deletes is None else deletes[span], None if positions is None else positions[
            span
        ]

    def one(self) -> tuple[bool, int | None]:
        if not self._lengths:
            return False, None
        deletes, positions = self.take(1)
        return deletes is not None and deletes[0], None if positions is None else int(positions[0])

    def finish(self) -> None:
        if self._lengths - {self._taken}:
            raise ConfigurationError(_ONE_FOR_EACH)


def _per_row(values: Any, kinds: str, complaint: str) -> Vector | None:
    """A copy, since the caller may reuse its array."""
    array = None if values is None else np.asarray(values).copy()
    if array is not None and array.size and (array.ndim != 1 or array.dtype.kind not in kinds):
        raise ConfigurationError(complaint)
    return array


def write_rows(
    intake: Intake,
    table: str,
    columns: Sequence[str],
    rows: Iterable[Sequence[Any]],
    operation: Operation | str,
    source: str | None,
    positions: Any,
) -> Iterator[None]:
    listed = isinstance(rows, list | tuple)
    labels = Labels(len(rows) if isinstance(rows, list | tuple) else None, None, source, positions)
    part = _resolve(intake, table, columns, operation)
    if listed and part[0].columns and source is None and positions is None:
        rows = yield from _write_blocks(intake, part[0], rows)  # type: ignore[arg-type]
    yield from _write_singly(intake, len(columns), map(row_values, rows), part, None, labels)


def _write_blocks(intake: Intake, form: Form, rows: Sequence[Any]) -> Any:
    """Takes rows for as long as all are as wide as the form, and returns the rest."""
    accumulator, copier = intake.driver.machine.accumulator, intake.driver.copiers.of(form)
    taken, most = 0, 16
    while taken < len(rows):
        room = accumulator.rows_left if accumulator.rows_left > 0 else accumulator.most_rows
        block = rows[taken : taken + min(most, room)]
        if set(map(type, block)) != {tuple}:
            block = list(map(row_values, block))
        if set(map(len, block)) != {form.width}:
            break
        block, size = copier.many(block)
        intake.add_block(
            len(block), (None, None), partial(accumulator.add_rows, copier, block, size)
        )
        # Blocks grow to about a mebibyte, so that huge rows do not overfill the buffer.
        taken, most = taken + len(block), max(1, min(8 * most, len(block) * MIB // size))
        yield
    return rows[taken:]


def _write_singly(
    intake: Intake,
    width: int,
    rows: Iterable[tuple[Any, ...]],
    part: _Part,
    deletion: _Part | None,
    labels: Labels,
) -> Iterator[None]:
    """Each row is taken as it comes, since the next may be a long time coming."""
    offer, source = intake.offer, labels.source
    for count, values in enumerate(rows, 1):
        deleted, position = labels.one()
        form, wanted = deletion if deleted and deletion else part
        if not form.columns:
            values = tuple([values[at] for at in wanted]) if len(values) == width else ()
        mutation = tuple.__new__(Mutation, (*form[:3], values))
        while obstacle := offer(mutation, source, position):
            obstacle()
        if not count % _ROWS_PER_STEP:
            yield
    labels.finish()


def write_arrow(
    intake: Intake,
    table: str,
    data: Any,
    operation: Operation | str,
    deletes: Any,
    source: str | None,
    positions: Any,
) -> Iterator[None]:
    data = frames.adapt(data)
    labels = Labels(streams.known_length(data), deletes, source, positions)
    if isinstance(data, frames.Records):
        yield from _write_dicts(intake, table, data.dicts, row_operation(operation), labels)
        return
    objects = isinstance(data, frames.Objects)
    if objects and deletes is None:
        yield from write_rows(intake, table, data.names, data.rows, operation, source, positions)
        return
    names, pieces = (data.names, data.rows) if objects else streams.open_stream(data)
    part = _resolve(intake, table, names, operation)
    deletion = None if deletes is None else _resolve(intake, table, names, Operation.DELETE)
    if objects:
        yield from _write_singly(intake, len(names), pieces, part, deletion, labels)
        return
    for batch in pieces:
        yield from _write_batch(intake, batch, part, deletion, labels)
    labels.finish()


def _write_batch(
    intake: Intake, batch: pa.RecordBatch, part: _Part, deletion: _Part | None, labels: Labels
) -> Iterator[None]:
    accumulator, source = intake.driver.machine.accumulator, labels.source
    while len(batch):
        room = accumulator.rows_left, accumulator.bytes_left
        if min(room) <= 0:
            room = accumulator.most_rows, accumulator.most_bytes
        columns, size = streams.next_slice(batch, *room)
        count = len(columns[0])
        deletes, positions = labels.take(count)
        masks = [(part, None)] if deletes is None else [(part, ~deletes), (deletion, deletes)]
        pieces = [(each[0], [columns[at] for at in each[1]], only) for each, only in masks if each]
        batch = batch.slice(count)
        add = partial(accumulator.add_arrow, pieces, size, source, positions, fills=len(batch) > 0)
        intake.add_block(count, (source, positions), add)
        yield


def _write_dicts(
    intake: Intake,
    table: str,
    dicts: Iterable[Mapping[str, Any]],
    operation: Operation,
    labels: Labels,
) -> Iterator[None]:
    for count, row in enumerate(dicts, 1):
        deleted, position = labels.one()
        mutation = Mutation(operation, table, tuple(row), tuple(row.values()))
        if deleted or operation is Operation.DELETE:
            _, wanted = _resolve(intake, table, mutation.columns, Operation.DELETE)
            mutation = Mutation.delete(table, [mutation.values[at] for at in wanted])
        overcome(intake.offer, mutation, labels.source, position)
        if not count % _ROWS_PER_STEP:
            yield
    labels.finish()
