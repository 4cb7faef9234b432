"""The blocking writer."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from datetime import datetime
from types import TracebackType
from typing import Any, Literal, Self, overload

from spanner_sink.encoding.arrays import Vector
from spanner_sink.mutation import FailedMutation, Mutation, Operation
from spanner_sink.rpc.client import Client, Reader
from spanner_sink.schema import Schema, Table
from spanner_sink.writer import bulk
from spanner_sink.writer.base import WriterBase
from spanner_sink.writer.futures import Futures, ThreadFutures
from spanner_sink.writer.intake import Record, overcome, records_of


class SpannerWriter(WriterBase):
    """Writes mutations to one database, in order. Safe to share among threads.

    Writes return once the rows are buffered, and block while the buffer is full. Rows are safe
    only after `flush` or `close`. An error that stops the writer is raised by every later call.

    A writer connects on first use. Until then it can be pickled, to be opened in another process.
    """

    _catalog: Schema | None = None

    def _surroundings(self) -> tuple[Futures, None]:
        return ThreadFutures(), None

    def open(self) -> Self:
        """Connect, if that has not been done."""
        self._ready()
        return self

    @property
    def client(self) -> Client:
        """For reads and schema changes, which are not ordered against the writer's mutations."""
        return self._ready().driver.client

    @property
    def schema(self) -> Schema:
        """All the database's tables. They are read again only once those in use have changed."""
        in_use = self._schema()
        if self._catalog is None or not self._catalog.extends(in_use):
            self._catalog = self.client.schema()
        return self._catalog

    @property
    def schema_in_use(self) -> Schema:
        """The tables that have been named and those tied to them, which the writer keeps fresh."""
        return self._schema()

    def table(self, name: str) -> Table:
        """The table's columns and keys. Raises `SchemaError` if the catalog does not list it."""
        return self._ready().table(name)

    def write(
        self, mutation: Mutation, *, source: str | None = None, position: int | None = None
    ) -> None:
        """Write one mutation. `source` and `position` come back with it if it is refused."""
        intake = self._ready()
        while obstacle := intake.offer(mutation, source, position):
            obstacle()

    def submit(
        self,
        *mutations: Mutation,
        source: str | None = None,
        position: int | None = None,
        settles: Iterable[Record] | None = None,
    ) -> Future[datetime | None]:
        """Write mutations that commit together or not at all, in their turn among all others.

        The future gives the commit's timestamp, or raises the group's `RowRefusedError`, which does
        not reach the failure handler or stop the writer. It gives None for a group that is skipped.

        Args:
            settles: under `exactly_once`, the sources and positions of records that were left to
                `keep_open`. The group is then known by those, and has no position of its own.
        """
        intake = self._ready()
        future: Future[datetime | None] = intake.driver.futures.new()
        overcome(intake.offer_group, future, mutations, (source, position), records_of(settles))
        intake.hurry()
        return future

    def write_rows(
        self,
        table: str,
        columns: Sequence[str],
        rows: Iterable[Sequence[Any]],
        *,
        operation: Operation | str = Operation.INSERT_OR_UPDATE,
        source: str | None = None,
        positions: Any = None,
    ) -> None:
        """Write rows whose values are in the order of `columns`. A list is the fastest to take."""
        for _ in bulk.write_rows(self._ready(), table, columns, rows, operation, source, positions):
            pass

    def write_arrow(
        self,
        table: str,
        data: Any,
        *,
        operation: Operation | str = Operation.INSERT_OR_UPDATE,
        deletes: Any = None,
        source: str | None = None,
        positions: Any = None,
    ) -> None:
        """Write Arrow data, a pandas or Polars frame, a DuckDB relation, or dicts.

        Args:
            deletes: a boolean for each row. Where it is true the row's key is deleted instead,
                in its turn, which is how a changelog is written.
            source, positions: a name, and a number for each row, that come back with a refused row.
        """
        for _ in bulk.write_arrow(
            self._ready(), table, data, operation, deletes, source, positions
        ):
            pass

    def refuse(self, failure: FailedMutation) -> None:
        """Count a record that failed before it reached the writer, and give it to the handler."""
        overcome(self._ready().offer_failure, failure)

    def skip(self, count: int = 1) -> None:
        """Count records that were received and deliberately not written."""
        self._ready().skip(count)

    @overload
    def flush(self, *, wait: Literal[True] = True) -> None: ...

    @overload
    def flush(self, *, wait: Literal[False]) -> Future[None]: ...

    def flush(self, *, wait: bool = True) -> Future[None] | None:
        """Wait until every earlier mutation is committed, or durably with the failure handler.

        With `wait=False`, return at once with a future that is done then.
        """
        intake = self._ready()
        if wait:
            intake.driver.flush()
            return None
        future: Future[None] = intake.driver.futures.new()
        intake.flush_later(future)
        return future

    def transact(self, work: Callable[[Reader], Sequence[Mutation]]) -> datetime | None:
        """As `client.transact`, for tables in use. Under `exactly_once` it is fenced too."""
        return self._transact(work)

    def resume_position(self, source: str | None = None) -> int:
        """Under `exactly_once`, the source's first position that is not known to be settled."""
        return self._settled(source, resuming=True).first_missing()

    def last_settled(self, source: str | None = None) -> int:
        """Under `exactly_once`, the source's highest settled position, or -1."""
        return int(self._settled(source, resuming=False).stops.max(initial=0)) - 1

    def is_settled(self, source: str | None, positions: Any) -> Vector:
        """Under `exactly_once`, a boolean for each position."""
        return self._is_settled(source, positions)

    def forget_progress(self) -> None:
        """Flush, delete what is recorded under the `exactly_once` name, and close."""
        self._forget_progress()

    def close(self) -> None:
        """Flush and disconnect. If the flush fails, its error says how many rows are in doubt."""
        self._leave(None, closing=True)

    def __enter__(self) -> Self:
        self._enter()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._leave(error)
