"""The reads and commits of held changes, on Spanner."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

from spanner_sink.ddl.names import quote, quote_table
from spanner_sink.errors import RowRefusedError
from spanner_sink.mutation import FailedMutation, KeyRange, Mutation
from spanner_sink.replication.change import Origin
from spanner_sink.replication.keys import Key, canonical_rows
from spanner_sink.replication.planner import ordered_mutations
from spanner_sink.replication.rules import Rules
from spanner_sink.replication.survey import Reader, Step
from spanner_sink.rpc import client
from spanner_sink.schema import Index, Table
from spanner_sink.writer import SpannerWriter

_T = TypeVar("_T")
Rows = Sequence[Sequence[Any]]
Writes = Sequence[tuple[Mutation, Origin]]

_MOST_AT_ONCE = 16
_VALUES_PER_QUERY = 2_000
_ROWS_PER_PAGE = 10_000


class Finder:
    """Finds rows by any columns: through the primary key, an index, or else a query."""

    def __init__(self, reader: client.Reader, writer: SpannerWriter) -> None:
        self._reader, self._writer = reader, writer

    def find(
        self,
        table: Table,
        columns: Sequence[str],
        values: Collection[Key],
        wanted: Sequence[str],
        limit: int | None = None,
    ) -> Rows:
        if set(columns) == set(table.key[: len(columns)]):
            keys: Sequence[Any] = _in_order(table.key[: len(columns)], columns, values)
            if len(columns) < len(table.key):
                keys = [KeyRange(key, key, True, True) for key in keys]
            return self._reader.read(table, wanted, keys, limit=limit)
        if index := _index_on(table, columns):
            keys = _in_order(index.key, columns, values)
            ranges = [KeyRange(key, key, True, True) for key in keys]
            if set(wanted) <= {*index.key, *table.key}:
                return self._reader.read(table, wanted, ranges, index.name, limit)
            found = self._reader.read(table, table.key, ranges, index.name, limit)
            return self._reader.read(table, wanted, found)
        listed = list(values)
        return [
            row
            for start in range(0, len(listed), _VALUES_PER_QUERY)
            for row in self._query(
                table, columns, listed[start : start + _VALUES_PER_QUERY], wanted
            )
        ]

    def _query(
        self, table: Table, columns: Sequence[str], values: Sequence[Key], wanted: Sequence[str]
    ) -> Rows:
        postgres, tests, parameters = self._writer.schema_in_use.postgres, [], {}
        compared = [table.column(name) for name in columns]
        for at, column in enumerate(compared):
            some = list({value[at] for value in values})
            name, number = quote(column.name, postgres=postgres), at + 1
            test = f"{name} = ANY(${number})" if postgres else f"{name} IN UNNEST(@p{number})"
            tests.append(f"({test} OR {name} IS NULL)" if None in some else test)
            parameters[f"p{number}"] = replace(column.type, array=True, length=None), some
        selected = ", ".join(quote(name, postgres=postgres) for name in wanted)
        source = quote_table(table.name, postgres=postgres)
        # Without an alias, a column that is named as its table would mean the whole row.
        sql = f"SELECT {selected} FROM {source} AS _row WHERE {' AND '.join(tests)}"
        rows, asked = self._reader.query(sql, parameters), set(values)
        # Each column was tested by itself, so other combinations of their values came too.
        found = canonical_rows(compared, _in_order(columns, wanted, rows))
        return [row for value, row in zip(found, rows, strict=True) if value in asked]


def _in_order(order: Sequence[str], columns: Sequence[str], values: Collection[Key]) -> list[Key]:
    places = [columns.index(name) for name in order]
    return [tuple([value[at] for at in places]) for value in values]


def _index_on(table: Table, columns: Sequence[str]) -> Index | None:
    """One with just these columns, since any other might be filtered and leave out rows."""
    exact = [index for index in table.indexes if set(index.key) == set(columns)]
    return next((index for index in exact if index.unique or not index.stored), None)


class SpannerStore(Finder):
    """Under `exactly_once` a commit settles its records, and only the writer's own commits can.

    A transaction that must read is made beside the writer, and its records are settled just
    after. A crash in between repeats deletes and upserts of rows that nothing later has touched.
    """

    def __init__(
        self,
        writer: SpannerWriter,
        exactly_once: bool,
        on_commit: Callable[[Writes], None],
    ) -> None:
        super().__init__(writer.client, writer)
        self._exactly_once, self._on_commit = exactly_once, on_commit
        width = min(writer.options.max_in_flight or _MOST_AT_ONCE, _MOST_AT_ONCE)
        self._pool = ThreadPoolExecutor(width, "spanner-sink-held")
        self._unsettled: list[Origin] = []
        self._counting = threading.Lock()
        self.transactions = self.submitted = self.submitted_in_vain = 0
        """Commits beside the writer; mutations given to it again; those of them that it refused."""

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def each(self, task: Callable[[_T], object], items: Sequence[_T]) -> None:
        try:
            results = self._pool.map(task, items) if len(items) > 1 else map(task, items)
        except RuntimeError:  # The interpreter is exiting, and starts no more threads.
            results = map(task, items)
        for _ in results:
            pass

    def commit(self, steps: Sequence[Step]) -> FailedMutation | None:
        writes = ordered_mutations(steps) if self._exactly_once else []
        if not (mutations := [mutation for mutation, _ in writes]):
            return self.transact(lambda _: steps)
        with self._counting:
            self.submitted += len(mutations)
        try:
            self._writer.submit(*mutations, settles=_origins(steps)).result()
        except RowRefusedError as refusal:
            with self._counting:
                self.submitted_in_vain += len(mutations)
            return refusal.failure
        return None

    def transact(self, work: Callable[[Reader], Sequence[Step]]) -> FailedMutation | None:
        steps: Sequence[Step] = ()

        def mutate(reader: client.Reader) -> Writes:
            nonlocal steps
            steps = work(Finder(reader, self._writer))
            return ordered_mutations(steps)

        failure = self._transact(mutate)
        if self._exactly_once and not failure:
            self._unsettled.extend(_origins(steps))
        return failure

    def settle(self, origins: Sequence[Origin]) -> None:
        """Record these as settled, and those of the transactions since the last call."""
        origins, self._unsettled = [*origins, *self._unsettled], []
        if origins and self._exactly_once:
            self._writer.submit(settles=origins)
            self._writer.flush()

    def truncate(self, rules: Rules, children: Sequence[Table], origin: Origin) -> bool:
        """Empty the table in one commit, if it is small enough and these tables are empty."""
        tried = False

        def mutate(reader: client.Reader) -> Writes:
            nonlocal tried
            every = [KeyRange((), (), True, True)]
            tried = not any(reader.read(each, each.key, every, limit=1) for each in children)
            return [(Mutation.delete_all(rules.name), origin)] if tried else []

        return self._transact(mutate) is None and tried

    def pages(self, rules: Rules) -> Iterator[list[dict[str, Any]]]:
        """The keys of all stored rows, both Spanner's and the source's."""
        table, last = rules.table, ()
        names = list(dict.fromkeys([*table.key, *rules.key]))
        while rows := self._reader.read(
            table, names, [KeyRange(last, (), not last, True)], limit=_ROWS_PER_PAGE
        ):
            yield [dict(zip(names, row, strict=True)) for row in rows]
            last = rows[-1][: len(table.key)]

    def _transact(self, work: Callable[[client.Reader], Writes]) -> FailedMutation | None:
        writes: Writes = ()

        def mutate(reader: client.Reader) -> Sequence[Mutation]:
            nonlocal writes
            writes = work(reader)
            with self._counting:
                self.transactions += bool(writes)
            return [mutation for mutation, _ in writes]

        try:
            self._writer.transact(mutate)
        except RowRefusedError as refusal:
            return refusal.failure
        self._on_commit(writes)
        return None

    def check_names(self, mutations: Iterable[Mutation]) -> None:
        """Raises `SchemaError` if a table or column is gone, which is no row's fault."""
        forms = {(mutation.table, mutation.columns) for mutation in mutations}
        schema = self._writer.client.schema({table for table, _ in forms})
        for table, columns in forms:
            found = schema.table(table)
            for name in columns:
                found.column(name)


def _origins(steps: Sequence[Step]) -> list[Origin]:
    return [origin for step in steps for origin in step.change.origins]
