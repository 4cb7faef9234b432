"""The writer for changelogs: it holds back a change that came before the rows it depends on."""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from datetime import datetime
from types import TracebackType
from typing import Any, Literal, NamedTuple, Self, TypeVar, overload

from spanner_sink.encoding.arrays import Vector
from spanner_sink.errors import ConfigurationError, WriterStateError
from spanner_sink.mutation import FailedMutation, Mutation, Operation
from spanner_sink.replication import state
from spanner_sink.replication.change import Change
from spanner_sink.replication.inputs import Inputs
from spanner_sink.replication.keeper import Keeper
from spanner_sink.replication.layout import keys_of
from spanner_sink.replication.metrics import ReplicaMetrics
from spanner_sink.replication.options import Cascade, HoldOptions
from spanner_sink.replication.reporter import Reporter
from spanner_sink.replication.rules import SourceKeys
from spanner_sink.replication.tracking import Tracking
from spanner_sink.rpc.client import Client
from spanner_sink.schema import Schema, Table
from spanner_sink.writer import SpannerWriter
from spanner_sink.writer.handlers import Handler

_T = TypeVar("_T")
Keep = Callable[[str, dict[str, Any], int], bool]
_log = logging.getLogger("spanner_sink")


class _Parts(NamedTuple):
    keeper: Keeper
    tracking: Tracking
    inputs: Inputs


class ReplicaWriter:
    """A `SpannerWriter` for changes that may come early, or twice. Safe to share among threads.

    A change that is refused because of another row is held and tried again, and a delete waits
    for the deletes of its children. If each row's changes arrive in order, the database ends equal
    to the source, however the tables race.

    Args:
        hold: how long and how much to hold.
        alone: no other writer feeds these tables, so waiting helps only while input still comes.
        fed_tables: the only tables that anything feeds. A delete cascades at once into others.
        source_keys: for each table whose key in the source is not its key in Spanner, the former.
        arguments: those of `SpannerWriter`.
    """

    def __init__(
        self,
        database: str,
        *,
        hold: HoldOptions | None = None,
        alone: bool = False,
        fed_tables: Collection[str] | None = None,
        source_keys: SourceKeys | None = None,
        on_failure: Handler | None = None,
        **arguments: Any,
    ) -> None:
        if not isinstance(hold, HoldOptions | None):
            raise ConfigurationError("hold must be a HoldOptions")
        if any(isinstance(each, str) for each in (fed_tables, *(source_keys or {}).values())):
            raise ConfigurationError("fed_tables, and each of source_keys, must be a list of names")
        self.hold = hold or HoldOptions()
        self._arguments: dict[str, Any] = arguments | {
            "database": database,
            "hold": hold,
            "alone": alone,
            "fed_tables": fed_tables,
            "source_keys": source_keys,
            "on_failure": on_failure,
        }
        self._reporter = Reporter(on_failure)
        self._writer = SpannerWriter(database, on_failure=self._reporter, **arguments)
        self.options = self._writer.options
        self.exactly_once: str | None = arguments.get("exactly_once")
        self._opened: _Parts | None = None
        self._opening = threading.Lock()
        self._closed = False

    def __repr__(self) -> str:
        return f"ReplicaWriter({self._arguments['database']!r})"

    def __getstate__(self) -> dict[str, Any]:
        if self._opened:
            raise WriterStateError("Only a writer that has not been opened can be pickled")
        return self._arguments

    def __setstate__(self, arguments: dict[str, Any]) -> None:
        ReplicaWriter.__init__(self, **arguments)

    def open(self) -> Self:
        """Connect, if that has not been done."""
        self._ready()
        return self

    def _ready(self) -> _Parts:
        if self._opened is None:
            with self._opening:
                self._opened = self._opened or self._open()
        self._opened.keeper.check()
        return self._opened

    def _open(self) -> _Parts:
        given = self._arguments
        dry_run = bool(given.get("dry_run"))
        keeper = Keeper(
            self._writer.open(),
            self._reporter,
            self.hold,
            alone=given["alone"],
            exactly_once=bool(self.exactly_once) and not dry_run,
        )
        self._unwatch = weakref.finalize(self, _forgotten, keeper).detach
        fed = () if dry_run or self.hold.cascade is Cascade.AT_ONCE else given["fed_tables"]
        tracking = Tracking(keeper, given["source_keys"] or {}, fed, dry_run)
        return _Parts(keeper, tracking, Inputs(keeper, tracking, dry_run))

    @property
    def writer(self) -> SpannerWriter:
        """The writer beneath. Rows given to it are not ordered against held changes."""
        return self._ready().keeper.writer

    @property
    def client(self) -> Client:
        return self._ready().keeper.writer.client

    @property
    def schema(self) -> Schema:
        return self._ready().keeper.writer.schema

    @property
    def schema_in_use(self) -> Schema:
        return self._ready().keeper.writer.schema_in_use

    def table(self, name: str) -> Table:
        return self._ready().keeper.writer.table(name)

    def set_source_key(self, table: str, columns: Sequence[str]) -> None:
        """Say which columns are the table's key in the source, as `source_keys` does."""
        self._ready().tracking.set_source_key(table, columns)

    def write(
        self, mutation: Mutation, *, source: str | None = None, position: int | None = None
    ) -> None:
        self._ready().inputs.write(mutation, source, position)

    def delete_row(
        self,
        table: str,
        key: Mapping[str, Any],
        *,
        after: Mapping[str, Any] | None = None,
        source: str | None = None,
        position: int | None = None,
    ) -> None:
        """Delete the row with this key, given by column: the source's key, or Spanner's.

        For a row whose key has changed, `after` is the new key, which has just been written. The
        old row then stays for as long as the new one is held.
        """
        self._ready().inputs.delete_row(table, key, after, source, position)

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
        self._ready().inputs.write_rows(table, columns, rows, operation, source, positions)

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
        self._ready().inputs.write_arrow(table, data, operation, deletes, source, positions)

    def submit(
        self, *mutations: Mutation, source: str | None = None, position: int | None = None
    ) -> "Future[datetime | None]":
        """Write an atomic group. It is never held: a refusal is raised by the future."""
        return self._ready().inputs.submit(mutations, source, position)

    def stored_row(
        self, table: str, key: Mapping[str, Any], columns: Sequence[str]
    ) -> dict[str, Any] | None:
        """These columns of a row as all earlier writes leave it, held ones included."""
        keeper, tracking, _ = self._ready()
        rules = tracking.rules(table)
        names, named = [rules.table.column(name).name for name in columns], rules.named(key)
        rules.require(Operation.UPDATE, named)
        [own] = keys_of(rules, [named])
        row = keeper.stored_row(rules, own, names) if own else None
        return row and {given: row.get(name) for given, name in zip(columns, names, strict=True)}

    def refuse(self, failure: FailedMutation) -> None:
        self._ready().inputs.intake.refuse(failure)

    def skip(self, count: int = 1) -> None:
        self._ready().keeper.writer.skip(count)

    def resume_position(self, source: str | None = None) -> int:
        self._ready().keeper.numbering.note_resumed(source)
        return self._writer.resume_position(source)

    def is_settled(self, source: str | None, positions: Any) -> Vector:
        return self._ready().keeper.writer.is_settled(source, positions)

    def last_settled(self, source: str | None = None) -> int:
        return self._ready().keeper.writer.last_settled(source)

    @property
    def received(self) -> int:
        return self._writer.received

    def forget_progress(self) -> None:
        """Flush, delete what is recorded under the `exactly_once` name, and disconnect."""
        self.flush()
        self._writer.forget_progress()
        self.close(flush=False)

    def restore(self, *states: bytes, keep: Keep | None = None) -> None:
        """Hold again the changes of earlier checkpoints. Call it before the first write.

        If the work is now divided differently, give every writer all the checkpoints. Each takes
        the changes for which `keep(table, key, position)` is true; `key` is by column.
        """
        keeper, tracking, _ = self._ready()
        by_table: dict[str, list[Change]] = {}
        loaded = [change for each in states for change in state.load(each, time.monotonic())]
        for change in loaded:
            by_table.setdefault(change.table, []).append(change)
        for table, changes in by_table.items():
            rules = tracking.tracked(table, always=True) or tracking.rules(table)
            rows = [rules.named(change.row) for change in changes]
            for change, row, key in zip(changes, rows, keys_of(rules, rows), strict=True):
                change.table, change.row, change.key = rules.name, row, key

        def is_kept(change: Change) -> bool:
            key = {name: change.row.get(name) for name in tracking.book[change.table].key}
            return keep is None or keep(change.table, key, change.origin.position)

        keeper.restore([] if self._arguments.get("dry_run") else list(filter(is_kept, loaded)))

    @overload
    def checkpoint(self, *, wait: Literal[True] = True) -> bytes: ...
    @overload
    def checkpoint(self, *, wait: Literal[False]) -> "Future[bytes]": ...
    def checkpoint(self, *, wait: bool = True) -> "bytes | Future[bytes]":
        """Wait until every earlier change is committed, refused or held, and return those held."""
        keeper = self._ready().keeper
        return keeper.checkpoint() if wait else _in_background(keeper.checkpoint)

    @overload
    def flush(self, *, wait: Literal[True] = True) -> None: ...
    @overload
    def flush(self, *, wait: Literal[False]) -> "Future[None]": ...
    def flush(self, *, wait: bool = True) -> "Future[None] | None":
        """Wait until every earlier change is committed or refused. Held ones may take long."""
        keeper = self._ready().keeper

        def settle() -> None:
            keeper.settle(lambda _: True)
            keeper.writer.flush()

        if not wait:
            return _in_background(settle)
        settle()
        return None

    def end_input(self) -> None:
        """Flush, given that nothing more will come from any writer: held changes wait no longer."""
        self._ready().keeper.settle(lambda _: True, give_up=True)
        self._writer.flush()

    def metrics(self) -> ReplicaMetrics:
        return self._opened.keeper.metrics() if self._opened else ReplicaMetrics()

    def close(self, *, flush: bool = True) -> None:
        """Flush and disconnect. Without `flush`, held changes are left to the last checkpoint."""
        self._close(None, wait_for_held=flush)

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """If the block raised, its input is incomplete: nothing held is refused or cascades."""
        self._close(error, wait_for_held=error is None)

    def _close(self, error: BaseException | None, *, wait_for_held: bool) -> None:
        was_closed, self._closed = self._closed, True
        if was_closed or self._opened is None:
            self._writer.close()
            return
        keeper = self._opened.keeper
        self._unwatch()
        try:
            if wait_for_held:
                self.end_input() if self._arguments["alone"] else self.flush()
            elif isinstance(error, Exception):
                with suppress(Exception):
                    keeper.cycle(thorough=True)
        except BaseException as failure:
            error = failure
            raise
        finally:
            keeper.stop(wait=not isinstance(error, KeyboardInterrupt))
            if error and keeper.held:
                error.add_note(f"Changes that were held, and not written: {len(keeper.held):,}")
            self._writer.__exit__(type(error) if error else None, error, None)


def _in_background(task: Callable[[], _T]) -> "Future[_T]":
    future: Future[_T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(task())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="spanner-sink-flush", daemon=True).start()
    return future


def _forgotten(keeper: Keeper) -> None:
    """Runs when an open writer is collected, or at exit."""
    if left := keeper.metrics().buffered:
        _log.warning(
            "A ReplicaWriter was not closed, and %d changes may never be written. "
            "Use it in a `with` block, or call close()",
            left,
        )
    keeper.stop(wait=False)
