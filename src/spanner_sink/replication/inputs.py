"""The write calls: checks their arguments, and hands rows and slices of columns to the intake."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from concurrent.futures import Future
from contextlib import suppress
from datetime import datetime
from typing import Any

import pyarrow as pa

from spanner_sink.encoding import frames, streams
from spanner_sink.encoding.copying import row_values
from spanner_sink.errors import ConfigurationError, SchemaError
from spanner_sink.mutation import Mutation, Operation
from spanner_sink.options import MIB
from spanner_sink.replication.intake import Intake, deletion
from spanner_sink.replication.keeper import Keeper
from spanner_sink.replication.layout import Layout, keys_of, layout_of
from spanner_sink.replication.tracking import Tracking
from spanner_sink.replication.truncation import truncate
from spanner_sink.writer.bulk import Labels, row_operation

_SLICE_ROWS, _SLICE_BYTES = 32_000, 8 * MIB


class Inputs:
    def __init__(self, keeper: Keeper, tracking: Tracking, dry_run: bool) -> None:
        self._keeper, self._writer, self._tracking = keeper, keeper.writer, tracking
        self._dry_run = dry_run
        self.intake = Intake(keeper, dry_run)

    def write(self, mutation: Mutation, source: str | None, position: int | None) -> None:
        if not isinstance(mutation, Mutation):
            raise ConfigurationError(f"write takes a Mutation, not {type(mutation).__name__}")
        if mutation[0] == "delete_range":
            self._delete_range(mutation, source, position)
        elif (layout := self._layout(mutation)) or self._keeper.exactly_once:
            self.intake.write(layout, mutation, source, position)
        else:
            self._writer.write(mutation, source=source, position=position)

    def _layout(self, mutation: Mutation) -> Layout | None:
        """None if the table is not tracked."""
        operation, table, columns, _ = mutation
        if (rules := self._tracking.for_write(table, operation)) is None:
            return None
        try:
            return layout_of(rules, mutation)
        except SchemaError:
            self._checked(table, columns, Operation(operation))
            return layout_of(self._tracking.rules(table), mutation)

    def _delete_range(self, mutation: Mutation, source: str | None, position: int | None) -> None:
        everything = mutation == Mutation.delete_all(mutation.table)
        rules = self._tracking.tracked(mutation.table, always=everything)
        if rules and everything and not self._dry_run:
            truncate(self._keeper, rules, source, position)
            return
        if rules:
            self._keeper.settle(lambda change: change.table == rules.name)
        self.intake.write(None, mutation, source, position)

    def delete_row(
        self,
        table: str,
        key: Mapping[str, Any],
        after: Mapping[str, Any] | None,
        source: str | None,
        position: int | None,
    ) -> None:
        tracked = self._tracking.tracked(table, always=after is not None)
        rules = tracked or self._tracking.rules(table)
        mutation = deletion(rules, rules.named(key))
        new = keys_of(rules, [rules.named(after)])[0] if after and tracked else None
        layout = layout_of(rules, mutation) if tracked else None
        self.intake.write(layout, mutation, source, position, new)

    def submit(
        self, mutations: Sequence[Mutation], source: str | None, position: int | None
    ) -> "Future[datetime | None]":
        if not all(isinstance(each, Mutation) for each in mutations):
            raise ConfigurationError("submit takes Mutations")
        rows = [
            (layout, each.values)
            for each in mutations
            if each.operation != Operation.DELETE_RANGE
            and self._tracking.tracked(each.table)
            and (layout := self._layout(each))
        ]
        return self.intake.submit(mutations, rows, source, position)

    def write_rows(
        self,
        table: str,
        columns: Sequence[str],
        rows: Iterable[Sequence[Any]],
        operation: Operation | str,
        source: str | None,
        positions: Any,
    ) -> None:
        if self._passes_by(table, operation := row_operation(operation)):
            self._writer.write_rows(
                table, columns, rows, operation=operation, source=source, positions=positions
            )
            return
        names = self._checked(table, columns, operation)
        labels = Labels(len(rows) if isinstance(rows, Sized) else None, None, source, positions)
        self._write_singly(table, operation, ((names, row_values(row)) for row in rows), labels)

    def write_arrow(
        self,
        table: str,
        data: Any,
        operation: Operation | str,
        deletes: Any,
        source: str | None,
        positions: Any,
    ) -> None:
        if self._passes_by(table, operation := row_operation(operation)):
            self._writer.write_arrow(
                table,
                data,
                operation=operation,
                deletes=deletes,
                source=source,
                positions=positions,
            )
            return
        data = frames.adapt(data)
        labels = Labels(streams.known_length(data), deletes, source, positions)
        if isinstance(data, frames.Records):
            rows = ((tuple(row), tuple(row.values())) for row in data.dicts)
            self._write_singly(table, operation, rows, labels)
        elif isinstance(data, frames.Objects):
            names = self._checked(table, data.names, operation)
            self._write_singly(table, operation, ((names, row) for row in data.rows), labels)
        else:
            given, batches = streams.open_stream(data)
            names = self._checked(table, given, operation)
            if deletes is not None:
                self._tracking.rules(table).require(Operation.DELETE, names)
            self._write_batches(table, operation, names, batches, labels)

    def _passes_by(self, table: str, operation: Operation) -> bool:
        return not (self._tracking.for_write(table, operation) or self._keeper.exactly_once)

    def _checked(self, table: str, columns: Sequence[str], operation: Operation) -> tuple[str, ...]:
        """The schema's names for the columns. What would refuse every row is an error."""
        if isinstance(columns, str) or not all(isinstance(name, str) for name in columns):
            raise ConfigurationError("columns must be a sequence of names")

        def resolve() -> tuple[str, ...]:
            rules = self._tracking.rules(table)
            names = tuple(rules.table.column(name).name for name in columns)
            rules.require(operation, names)
            return names

        with suppress(SchemaError):
            return resolve()
        with suppress(SchemaError):  # Asked to write no rows, the writer reads the schema again.
            self._writer.write_rows(table, columns, [])
        return resolve()

    def _write_singly(
        self,
        table: str,
        operation: Operation,
        rows: Iterable[tuple[tuple[str, ...], tuple[Any, ...]]],
        labels: Labels,
    ) -> None:
        for names, values in rows:
            self._keeper.check()
            deleted, position = labels.one()
            if not (deleted or operation is Operation.DELETE):
                self.write(Mutation(operation, table, names, values), labels.source, position)
            elif len(names) == len(values):
                key = dict(zip(names, values, strict=True))
                self.delete_row(table, key, None, labels.source, position)
            else:
                self.write(Mutation.delete(table, ()), labels.source, position)
        labels.finish()

    def _write_batches(
        self,
        table: str,
        operation: Operation,
        names: Sequence[str],
        batches: Iterable[pa.RecordBatch],
        labels: Labels,
    ) -> None:
        for batch in batches:
            while len(batch):
                self._keeper.check()
                columns, _ = streams.next_slice(batch, _SLICE_ROWS, _SLICE_BYTES)
                batch = batch.slice(len(columns[0]))
                deleted, positions = labels.take(len(columns[0]))
                named, rules = dict(zip(names, columns, strict=True)), self._tracking.tracked(table)
                self.intake.write_columns(
                    table, rules, operation, named, deleted, labels.source, positions
                )
        labels.finish()
