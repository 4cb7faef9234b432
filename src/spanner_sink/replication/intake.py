"""Takes each change to the writer, or holds it at once, and keeps the journal of both."""

import copy
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from spanner_sink.encoding import arrays, scalars
from spanner_sink.encoding.arrays import Vector
from spanner_sink.mutation import FailedMutation, Mutation, Operation
from spanner_sink.replication.backlog import Way
from spanner_sink.replication.change import Change, Origin, bad_key
from spanner_sink.replication.journal import ALIAS, Block
from spanner_sink.replication.keeper import Keeper
from spanner_sink.replication.keys import Key
from spanner_sink.replication.layout import Layout, layout_of
from spanner_sink.replication.rules import Rules

_IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes})
_AS_THEY_ARE = (pa.types.is_integer, pa.types.is_string, pa.types.is_binary, pa.types.is_boolean)


class Intake:
    """A table that is not tracked has no rules or layout. It comes here only to be numbered."""

    def __init__(self, keeper: Keeper, dry_run: bool) -> None:
        self._keeper, self._writer, self._dry_run = keeper, keeper.writer, dry_run
        self._backlog, self._numbering = keeper.backlog, keeper.numbering

    def write(
        self,
        layout: Layout | None,
        mutation: Mutation,
        source: str | None,
        position: int | None,
        after: Key | None = None,
    ) -> None:
        """Unlike the writer, this takes a delete that names its columns: the source's key."""
        self._keeper.make_room()
        with self._keeper.lock:
            position = self._numbering.one(source, position)
            if layout is None:
                self._writer.write(mutation, source=source, position=position)
            if layout is None or self._take(layout, mutation, source, position, after):
                return
        self._send_alone(layout, mutation, source, position)

    def _take(
        self,
        layout: Layout,
        mutation: Mutation,
        source: str | None,
        position: int,
        after: Key | None,
    ) -> bool:
        """Returns False if it must be sent alone."""
        if self._keeper.exactly_once and self._numbering.is_repeat(source, position):
            self._writer.skip()
            return True
        way = Way.POSTPONE if after else self._backlog.route(layout, mutation[3])
        if self._dry_run and layout.operation not in (Operation.DELETE, Operation.UPDATE):
            way = Way.SEND
        if way is Way.SEND and (not mutation[2] or layout.operation is not Operation.DELETE):
            self._send(layout, mutation, source, position)
        elif way is not Way.SEND_ALONE:
            self._postpone(layout, mutation[3], Origin(source, position), after)
        return way is not Way.SEND_ALONE

    def _send(self, layout: Layout, mutation: Mutation, source: str | None, position: int) -> None:
        backlog = self._backlog
        if backlog.needs_alias(layout.rules.name, source, position, position):
            self._writer.write(mutation, source=ALIAS, position=backlog.sequence)
            run = backlog.note_sent(layout, mutation[3], source, position)
            run.aliased.add(run.last)
        else:
            self._writer.write(mutation, source=source, position=position)
            backlog.note_sent(layout, mutation[3], source, position)

    def _send_alone(
        self, layout: Layout, mutation: Mutation, source: str | None, position: int
    ) -> None:
        keeper = self._keeper
        with keeper.alone():
            keeper.held.forget(layout.rules.name, [layout.key(mutation.values)])
            keeper.report()
            self._backlog.route(layout, mutation.values)
            self._send(layout, mutation, source, position)

    def _postpone(
        self, layout: Layout, values: Sequence[Any], origin: Origin, after: Key | None
    ) -> None:
        rules, row = layout.rules, dict(zip(layout.names, map(_copy, values), strict=True))
        if layout.operation is not Operation.DELETE:
            rules.require(layout.operation, row)
        sequence, key = self._backlog.sequence, layout.key(values)
        change = Change(rules.name, layout.operation, row, sequence, origin, key, after)
        if key is None:
            self.refuse(change.failure(bad_key(rules, row)))
        elif self._dry_run:
            self._writer.skip()
        else:
            self._numbering.withhold(origin.source, [origin.position])
            self._backlog.postpone(layout, change)

    def refuse(self, failure: FailedMutation) -> None:
        if failure.mutation is not None:
            self._keeper.passed_by[id(failure.mutation)] = failure.mutation
        self._writer.refuse(failure)

    def write_columns(
        self,
        table: str,
        rules: Rules | None,
        operation: Operation,
        columns: Mapping[str, pa.Array],
        deleted: Vector | None,
        source: str | None,
        positions: Vector | None,
    ) -> None:
        keeper, count = self._keeper, len(next(iter(columns.values())))
        keeper.make_room()
        with keeper.lock:
            numbers = self._numbering.many(source, positions, count)
            if rules is None:
                self._send_columns(table, operation, columns, deleted, source, numbers)
                return
            block = Block(rules, operation, columns, deleted, source, numbers)
            unusual = self._dry_run or self._numbering.may_repeat(source, int(numbers[0]))
            rows = None if unusual else self._backlog.route_block(block)
            if rows is not None and self._take_block(block, columns, rows):
                return
        rows = list(range(count))
        for mutation, position in zip(
            _mutations(block, columns, rows), numbers.tolist(), strict=True
        ):
            layout = layout_of(rules, mutation)
            with keeper.lock:
                taken = self._take(layout, mutation, source, position, None)
            if not taken:
                self._send_alone(layout, mutation, source, position)

    def _take_block(self, block: Block, columns: Mapping[str, pa.Array], rows: list[int]) -> bool:
        """Postpone these rows and send the rest. Returns False if one of them has a bad key."""
        rules, backlog = block.rules, self._backlog
        block.sequence = backlog.sequence
        entries = block.entries(rows)
        if any(entry.key is None for entry in entries):
            return False
        for row, entry, values in zip(rows, entries, _rows(block, columns, rows), strict=True):
            block.postponed[row] = Change(
                rules.name, entry.operation, values, entry.sequence, entry.origin, entry.key
            )
        backlog.label_block(block)
        (source, positions), deleted = block.sent_as, block.deleted
        if rows:
            self._numbering.withhold(block.source, block.positions[rows].tolist())
            sent = np.delete(np.arange(len(block)), rows)
            columns = {name: arrays.take(values, sent) for name, values in columns.items()}
            positions, deleted = positions[sent], deleted[sent]
        if len(positions):
            self._send_columns(rules.name, block.operation, columns, deleted, source, positions)
        backlog.note_block(block)
        return True

    def _send_columns(
        self,
        table: str,
        operation: Operation,
        columns: Mapping[str, pa.Array],
        deleted: Vector | None,
        source: str | None,
        positions: Vector,
    ) -> None:
        self._writer.write_arrow(
            table,
            pa.RecordBatch.from_arrays(list(columns.values()), list(columns)),
            operation=operation,
            deletes=deleted if deleted is not None and deleted.any() else None,
            source=source,
            positions=positions,
        )

    def submit(
        self,
        mutations: Sequence[Mutation],
        rows: Sequence[tuple[Layout, Sequence[Any]]],
        source: str | None,
        position: int | None,
    ) -> "Future[datetime | None]":
        """A group is never held, but it supersedes held changes. `rows` are its tracked ones."""
        keeper, backlog = self._keeper, self._backlog
        while True:
            with keeper.lock:
                keys = ((row[0].rules.name, backlog.held_or_claimed(*row)) for row in rows)
                if not (awaited := {(table, key) for table, key in keys if key}):
                    position = self._numbering.one(source, position)
                    future = self._writer.submit(*mutations, source=source, position=position)
                    for layout, values in rows:
                        backlog.route(layout, values)
                        run = backlog.note_sent(layout, values, source, position)
                        run.grouped[run.last] = future.exception
                    return future
            # Under `exactly_once` they must commit first. Otherwise the round need only end.
            keeper.settle(partial(_is_among, awaited if keeper.exactly_once else set()))


def deletion(rules: Rules, row: Mapping[str, Any]) -> Mutation:
    """The delete of a row, by Spanner's key if the row has that and it can be trusted."""
    rules.require(Operation.DELETE, row)
    by_source = all(name in row for name in rules.key) and rules.must_locate(Operation.DELETE, row)
    names = rules.key if by_source else rules.table.key
    values = tuple([row[name] for name in names])
    return Mutation(Operation.DELETE, rules.name, names if by_source else (), values)


def _mutations(block: Block, columns: Mapping[str, pa.Array], rows: list[int]) -> list[Mutation]:
    rules = block.rules
    return [
        deletion(rules, row)
        if deleted
        else Mutation(block.operation, rules.name, tuple(row), tuple(row.values()))
        for row, deleted in zip(_rows(block, columns, rows), block.deleted[rows], strict=True)
    ]


def _rows(block: Block, columns: Mapping[str, pa.Array], rows: list[int]) -> list[dict[str, Any]]:
    """These rows as Python values. A delete has only its key."""
    rules, chosen = block.rules, np.array(rows, np.int64)
    deleted, key = block.deleted[chosen].tolist(), rules.key
    if not rules.must_locate(Operation.DELETE, columns):
        key = tuple(dict.fromkeys([*rules.table.key, *key]))
    key = tuple(name for name in key if name in columns)
    values = {
        name: _to_python(arrays.take(columns[name], chosen))
        for name in (key if all(deleted) else columns)
    }
    return [
        {name: values[name][at] for name in (key if deletes else values)}
        for at, deletes in enumerate(deleted)
    ]


def _to_python(values: pa.Array) -> list[Any]:
    if any(test(values.type) for test in _AS_THEY_ARE):
        return values.to_pylist()  # type: ignore[no-any-return]
    return list(map(scalars.to_python, values))


def _is_among(rows: Collection[tuple[str, Key]], change: Change) -> bool:
    return (change.table, change.key) in rows


def _copy(value: Any) -> Any:
    if type(value) in _IMMUTABLE:
        return value
    if hasattr(value, "SerializeToString"):
        return value.SerializeToString()
    return bytes(value) if isinstance(value, memoryview) else copy.deepcopy(value)
