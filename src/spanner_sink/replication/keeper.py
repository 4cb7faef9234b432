"""Runs the backlog against a real writer: the locks, the clock and the background thread.

A **cycle** waits for the writer to settle what it has been given, folds the outcomes into the held
changes, and runs a round of retries. The thread runs one a few times a second while there is
anything to do. A caller that must wait for held changes runs them itself.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import fields
from typing import Any

from spanner_sink.errors import ConfigurationError, WriterStateError
from spanner_sink.metrics import WriterMetrics
from spanner_sink.mutation import FailedMutation, Operation
from spanner_sink.replication import state
from spanner_sink.replication.backlog import Backlog
from spanner_sink.replication.change import Change
from spanner_sink.replication.held import Held
from spanner_sink.replication.keys import Key
from spanner_sink.replication.metrics import ReplicaMetrics
from spanner_sink.replication.numbering import ExactNumbering, Numbering
from spanner_sink.replication.options import HoldOptions
from spanner_sink.replication.reporter import Reporter
from spanner_sink.replication.retry import Round
from spanner_sink.replication.rules import Rulebook, Rules, SourceKeys
from spanner_sink.replication.store import SpannerStore, Writes
from spanner_sink.writer import SpannerWriter

_log = logging.getLogger("spanner_sink")
# Each cycle flushes the writer, which sends batches that are not full.
_SHORTEST_INTERVAL = 0.1
_MOST_IN_JOURNAL = 50_000
_QUIET_WAIT = 5.0


class Keeper:
    """`turn` is held for a cycle, and `lock` for any use of the backlog. `turn` is taken first."""

    def __init__(
        self,
        writer: SpannerWriter,
        reporter: Reporter,
        options: HoldOptions,
        *,
        alone: bool,
        exactly_once: bool,
    ) -> None:
        self.writer, self.reporter, self.exactly_once = writer, reporter, exactly_once
        self.held = Held(
            Rulebook(writer.schema_in_use), options, alone=alone, exactly_once=exactly_once
        )
        self.backlog = Backlog(self.held)
        self.store = SpannerStore(writer, exactly_once, self._note_commit)
        self.tracked: frozenset[str] = frozenset()
        """The tables whose changes go through the backlog."""
        self.passed_by: dict[int, object] = {}
        """By id, the mutations of failures that the caller made, which are never held."""
        self.numbering = ExactNumbering(writer) if exactly_once else Numbering(writer)
        self._schema = writer.schema_in_use
        self._restored = 0
        self.turn, self.lock = threading.RLock(), threading.RLock()
        self.error: BaseException | None = None
        self._cycled_at = self._oldest = 0.0
        self._cycled_through = self._written = 0
        self._wake = threading.Event()
        reporter.keeps_back = self._keeps_back
        self.held.tick(time.monotonic(), 0)
        self._thread = threading.Thread(target=self._run, name="spanner-sink-held", daemon=True)

    def check(self) -> None:
        if self.error:
            raise self.error
        if self.reporter.calling_thread == threading.get_ident():
            raise WriterStateError("A failure handler cannot use the writer that called it")

    def use(self, source_keys: SourceKeys, fed: Collection[str] | None) -> Rulebook:
        """Take up the writer's latest schema."""
        book = Rulebook(self.writer.schema_in_use, source_keys, fed)
        with self.turn:
            self._schema = book.schema
            if all(book[name] == self.held.book[name] for name in self.tracked):
                self.held.book = book
            else:
                with self.alone():
                    self.held.rebind(book)
        return book

    def track(self, rules: Rules, *, written_before: bool) -> None:
        with self.turn, self.lock:
            if written_before:
                self.writer.flush()
            self.tracked |= {rules.name}
            if self._thread.ident is None:
                self._thread.start()

    def _keeps_back(self, failure: FailedMutation) -> bool:
        if failure.mutation is None or self.passed_by.pop(id(failure.mutation), None):
            return False
        table = self._schema.find(failure.mutation.table)
        if table is None or table.name not in self.tracked:
            return False
        if self.backlog.note_refusal(table.name, failure):
            return False
        if self.exactly_once:
            self.writer.keep_open(failure.source, [failure.position])
        return True

    def _note_commit(self, writes: Writes) -> None:
        self.reporter.note_commit(self.held.book.schema, writes)

    def make_room(self) -> None:
        """Called before each write: this is where input waits for held changes."""
        backlog = self.backlog
        if backlog.full:
            self._wait(lambda: not backlog.full, "there is room for more")
        elif backlog.sequence - self._cycled_through > _MOST_IN_JOURNAL:
            self._cycled_through = backlog.sequence
            self._wake.set()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Every earlier change is settled or held, and nothing else is written meanwhile."""
        with self.turn, self.lock:
            self._catch_up()
            yield

    def cycle(self, *, thorough: bool = False) -> None:
        with self.turn:
            self.check()
            if not self.backlog.idle:
                self._catch_up()
            with self._critical():
                self._retry(thorough)

    def _catch_up(self) -> None:
        with self.lock:
            self.backlog.seal()
            self._cycled_through = self.backlog.sequence
        self.writer.flush()
        with self._critical():
            with self.lock:
                self.held.tick(time.monotonic(), self.writer.received)
                self.backlog.fold()
            self.report()

    def _retry(self, thorough: bool) -> None:
        held = self.held
        if held.newly_expired:
            # The constraint that they wait for may have been dropped.
            held.newly_expired = False
            book = held.book.under(self.writer.client.schema([t.name for t in held.book.schema]))
            with self.lock:
                held.rebind(book)
        with self.lock:
            now = time.monotonic()
            held.tick(now, self.writer.received)
            thorough |= (held.next_round() or now) <= now
            changes = self.backlog.claim(thorough)
        if changes:
            attempt = Round(held.book, self.store, self.writer.options, held.get)
            outcome = attempt.run(changes, thorough)
            with self.lock:
                held.conclude(outcome, time.monotonic(), thorough)
        # Their records are settled before a later change of their rows can be sent.
        self.report()
        with self.lock:
            self.backlog.release()
        if thorough or not self._oldest:
            self._oldest = held.oldest() or 0.0

    def report(self) -> None:
        """Hand over what has been given up. It is settled only once the handler has it safe."""
        with self._critical():
            failures, finished = self.held.take_ended()
            if failures:
                self.store.check_names(each.mutation for each in failures if each.mutation)
            for failure in failures:
                self.reporter.report(failure)
            if failures or self.reporter.watching:
                self.reporter.flush()
            self.store.settle(finished)

    @contextmanager
    def _critical(self) -> Iterator[None]:
        """For work that would lose changes if cut short: an exception in it stops the writer."""
        self.check()
        try:
            yield
        except BaseException as error:
            interrupted = WriterStateError("The writer was interrupted, and cannot go on")
            self.error = self.error or (error if isinstance(error, Exception) else interrupted)
            raise

    def settle(self, wanted: Callable[[Change], bool], *, give_up: bool = False) -> None:
        """Wait until none of the changes received so far that `wanted` picks is held."""
        mark = self.backlog.sequence

        def remaining() -> Sequence[Change]:
            return [each for each in self.held if each.first_sequence < mark and wanted(each)]

        def done() -> bool:
            left = remaining()
            if give_up:
                self.held.expire(left)
            return not left

        self._wait(done, "they settle")

    def _wait(self, done: Callable[[], bool], until: str) -> None:
        warn_at, first = time.monotonic() + _QUIET_WAIT, True
        while True:
            with self.turn:
                self.cycle(thorough=first)
                if done():
                    return
                first, pause = False, (self.held.next_round() or 0) - time.monotonic()
            if time.monotonic() > warn_at:
                warn_at = float("inf")
                _log.warning(
                    "Waiting for %s held changes until %s, or none has settled for %g s",
                    f"{len(self.held):,}",
                    until,
                    self.held.options.timeout.total_seconds(),
                )
            time.sleep(min(max(pause, 0.001), _SHORTEST_INTERVAL))

    def _run(self) -> None:
        interval = max(_SHORTEST_INTERVAL, self.writer.options.linger.total_seconds())
        try:
            while not self.error:
                woken = self._wake.wait(_SHORTEST_INTERVAL)
                self._wake.clear()
                now = time.monotonic()
                if self.backlog.idle:
                    self._cycled_at = now
                due = self.held.next_round()
                if woken or now >= self._cycled_at + interval or (due and now >= due):
                    self.cycle()
                    self._cycled_at = time.monotonic() - _SHORTEST_INTERVAL
        except Exception as error:
            self.error = self.error or error

    def checkpoint(self) -> bytes:
        self.writer.flush()
        with self.turn:
            self.cycle()
            with self.lock:
                self.held.follow_cascades()
            return state.dump(self.held, time.monotonic())

    def restore(self, changes: Sequence[Change]) -> None:
        with self.turn, self.lock:
            if self.writer.received:
                raise ConfigurationError("Held changes must be restored before the first write")
            if self.exactly_once:
                changes = [each for each in changes if not self.numbering.is_repeat(*each.origin)]
            self.numbering.note_restored(origin for each in changes for origin in each.origins)
            for change in changes:
                self.backlog.restore(change)
                self._restored += change.records

    def stored_row(self, rules: Rules, key: Key, columns: Sequence[str]) -> dict[str, Any] | None:
        names = list(dict.fromkeys([*rules.key, *columns]))
        with self.alone():
            held = self.held.get(rules.name, key)
            found = self.store.find(rules.table, rules.key, [key], names)
        stored = dict(zip(names, found[0], strict=True)) if found else None
        if held is None or (held.operation is Operation.UPDATE and stored is None):
            return stored
        if held.deletes:
            return None
        return held.row if held.operation is Operation.REPLACE else (stored or {}) | held.row

    def stop(self, *, wait: bool) -> None:
        """With `wait`, no retry is left to commit behind the back of the next writer."""
        self.error = self.error or WriterStateError("The writer is closed")
        self._wake.set()
        with self.turn if wait else nullcontext():
            self.store.close()

    def metrics(self) -> ReplicaMetrics:
        held, reporter, store = self.held, self.reporter, self.store
        postponed, written, reported = self.numbering.withheld, held.written, reporter.reported
        inner = self.writer.metrics()
        figures = {each.name: getattr(inner, each.name) for each in fields(WriterMetrics)}
        figures["received"] += self._restored + held.refused_parts - store.submitted
        # While a retry is with the writer this is too low, and it must never be seen to fall.
        written += inner.written - store.submitted + store.submitted_in_vain
        figures["written"] = self._written = max(self._written, written)
        # The writer also counts refused groups, which go to their callers and to no handler.
        figures["refused"] = reported + max(
            0, inner.refused - reporter.heard - store.submitted_in_vain
        )
        figures["skipped"] = max(0, inner.skipped - postponed)
        figures["requests"] += store.transactions
        settled = figures["written"] + figures["refused"] + figures["skipped"]
        figures["buffered"] = max(0, figures["received"] - settled)
        oldest = self._oldest if held else 0.0
        return ReplicaMetrics(
            **figures,
            held=len(held),
            held_bytes=held.size,
            oldest_held_seconds=time.monotonic() - oldest if oldest else 0.0,
            superseded=held.superseded,
        )
