"""Gives the machine a lock, a clock, threads and a network.

Whoever changes the machine, be it a caller, a gRPC callback or one of the writer's threads, then
calls `advance`, which takes the actions that have become due and sees them started. The one lock
guards the machine alone: encoding, the network and the user's code all run outside it.
"""

import logging
import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from spanner_sink.core.actions import Acknowledge, Action, Call, Compute, ForHandler, Log, Send
from spanner_sink.core.machine import Machine
from spanner_sink.core.outcomes import Outcome
from spanner_sink.encoding.copiers import Copiers
from spanner_sink.errors import WriterStateError
from spanner_sink.metrics import WriterMetrics
from spanner_sink.options import SpannerWriterOptions, WriteMethod
from spanner_sink.rpc.channel import Channel
from spanner_sink.rpc.client import Client
from spanner_sink.rpc.connection import Connection
from spanner_sink.rpc.protocols import Protocols
from spanner_sink.schema import Schema
from spanner_sink.writer.futures import Futures
from spanner_sink.writer.handlers import Await, Handler, HandlerThread
from spanner_sink.writer.progress_table import ProgressTable

if TYPE_CHECKING:
    from spanner_sink.writer.telemetry import Telemetry

_log = logging.getLogger("spanner_sink")
# Ctrl-C does not end a wait if it reaches another thread, or comes just as the wait begins.
_LONGEST_WAIT = 0.25
_Bell = SimpleQueue[None]
"""Wakes a waiter. Unlike an Event, it cannot be left locked by an interrupt."""


@dataclass(frozen=True)
class Settings:
    connection: Connection
    options: SpannerWriterOptions
    handler: Handler | None
    dry_run: bool
    exactly_once: str | None
    opentelemetry: bool


class Driver:
    def __init__(self, settings: Settings, futures: Futures, run: Await | None) -> None:
        self._settings, self.futures = settings, futures
        connection, options = settings.connection, settings.options
        self._timeout = options.batch_write_timeout.total_seconds()
        self._linger = options.linger.total_seconds()
        self.lock = threading.Lock()
        self.error: BaseException | None = None
        """The first fatal error. Once it is set, nothing more is sent and every call raises it."""
        self._blocking = run is None
        self.shut = self.forked = False
        self._waiters: dict[_Bell, Callable[[], object]] = {}
        self._work: SimpleQueue[Compute | None] = SimpleQueue()
        self._wakes_at = math.inf
        self._client: Client | None = None
        self._protocols = Protocols(connection, options, time.monotonic)
        self._telemetry: Telemetry | None = None
        self.handler: HandlerThread | None = None
        self.progress_table: ProgressTable | None = None
        self._worker = threading.Thread(target=self._serve, name="spanner-sink", daemon=True)
        with ExitStack() as stack:
            stack.callback(futures.close)
            stack.callback(self._close_client)
            if settings.handler is not None:
                self.handler = HandlerThread(settings.handler, run, self.advance, self.fail)
                stack.callback(self.handler.close)
            self._channel = Channel(connection, options.effective_max_in_flight)
            stack.callback(self._channel.close)
            self.machine = self._new_machine()
            self.copiers = self._new_copiers()
            if settings.opentelemetry:
                from spanner_sink.writer import telemetry

                self._telemetry = telemetry.Telemetry(connection.database, self.metrics)
                stack.callback(self._telemetry.close)
            self._resources = stack.pop_all()

    def _new_machine(self) -> Machine:
        settings, progress, handler = self._settings, None, self.handler
        if handler:
            handler.open(None if settings.dry_run else lambda: self.client)
        if settings.exactly_once and not settings.dry_run:
            self.progress_table = table = ProgressTable(self.client, settings.exactly_once)
            self._protocols.record_progress(settings.exactly_once, table.schema)
            progress = table.take_over(settings.options.effective_max_in_flight)
        watcher = handler and handler.watcher
        return Machine(
            settings.options,
            Schema(()),
            random.Random(),
            has_handler=handler is not None,
            dry_run=settings.dry_run,
            progress=progress,
            watched=(lambda: bool(watcher.active)) if watcher else None,
        )

    def _new_copiers(self) -> Copiers:
        commits = self._settings.options.effective_write_method is WriteMethod.COMMIT
        return Copiers(self.machine.watch.schema, sparse=commits)

    def start(self) -> None:
        """Returns once the database has answered. If it raises, `stop` is still to be called."""
        self._worker.start()
        self.read_schema(None)

    @property
    def client(self) -> Client:
        if self._client is None:
            made = Client(self._settings.connection, self._settings.options)
            with self.lock:
                self._client = self._client or made
            if made is not self._client:
                made.close()
        return self._client

    def _close_client(self) -> None:
        if self._client:
            self._client.close()

    def check(self) -> None:
        if self.forked:
            raise WriterStateError(
                "This writer was opened before a fork, and gRPC does not survive one. Open a "
                "writer in each process, and prefer the spawn start method"
            )
        if self.error:
            raise self.error
        if self.handler and self.handler.ident == threading.get_ident():
            raise WriterStateError("A failure handler cannot use the writer that called it")

    def advance(
        self,
        done: Action | None = None,
        result: Any = None,
        *,
        helping: bool = False,
        flushing: bool = False,
    ) -> None:
        """Give the machine an action's result, if there is one, and start what follows.

        A thread that is `helping` does the computing itself, as it would only be waiting for it.
        One that is `flushing` makes a lone request too: starting gRPC's callback thread and
        being woken by it is a third of the time of a one-row flush.
        """
        mine: deque[Compute | Send] = deque()
        try:
            while True:
                for action in self._step(done, result):
                    lone = flushing and isinstance(action, Send) and self.machine.in_flight == 1
                    if lone or (helping and isinstance(action, Compute)):
                        mine.append(action)  # type: ignore[arg-type]
                    else:
                        self._start(action)
                if not mine:
                    return
                if len(mine) > 1 and isinstance(mine[0], Send):
                    self._start(mine.popleft())
                done = mine.popleft()
                if isinstance(done, Compute):
                    result = done.work()
                else:
                    # Only one, or a busy writer could keep this thread long after its flush.
                    result, helping, flushing = self._send_now(done), False, False
        except BaseException as error:
            self.fail(error)
            if not isinstance(error, Exception):
                raise

    def _step(self, done: Action | None, result: Any) -> list[Action]:
        machine, later = self.machine, []
        with self.lock:
            if self.error:
                return []
            now = time.monotonic()
            try:
                if done:
                    machine.complete(done, result, now)
                actions = machine.poll(now)
            except BaseException as error:
                self.fail_locked(error)  # Under the lock, so that nothing is sent past a failure.
                raise
            for action in actions:
                # These two keep their order only if they are queued under the lock.
                if isinstance(action, Acknowledge):
                    self.futures.settle(action.answers)
                elif isinstance(action, ForHandler) and self.handler:
                    self.handler.put(action)
                else:
                    later.append(action)
            if machine.watch.schema is not self.copiers.schema:
                self.copiers = self._new_copiers()
            for bell, condition in self._waiters.items():
                if condition():
                    bell.put(None)
            self._wake_by(machine.next_time())
        return later

    def _start(self, action: Action) -> None:
        if isinstance(action, Compute):
            self._work.put(action)
        elif isinstance(action, Log):
            _log.log(action.level, "%s", action.message)
        elif isinstance(action, Send | Call):
            done = partial(self.advance, action)
            if self._telemetry and isinstance(action, Send):
                done = partial(
                    self._traced, action, self._telemetry.start(action), time.monotonic()
                )
            self._channel.start(self._protocols.exchange(action), self._timeout, done, self.fail)

    def _traced(
        self, send: Send, end: Callable[[Outcome, float], None], started: float, outcome: Outcome
    ) -> None:
        end(outcome, time.monotonic() - started)
        self.advance(send, outcome)

    def _send_now(self, send: Send) -> Outcome:
        end, started = self._telemetry and self._telemetry.start(send), time.monotonic()
        outcome: Outcome = self._channel.run(self._protocols.exchange(send), self._timeout)
        if end:
            end(outcome, time.monotonic() - started)
        return outcome

    def rows_arrived(self) -> None:
        """Call it, under the lock, for the first rows of a window."""
        self.machine.accumulator.since = now = time.monotonic()
        self._wake_by(now + min(self._linger, _LONGEST_WAIT))

    def _wake_by(self, deadline: float) -> None:
        if deadline < self._wakes_at:
            self._wakes_at = deadline
            self._work.put(None)

    def _serve(self) -> None:
        """The worker computes for those who cannot wait, and keeps the machine's appointments."""
        accumulator, received = self.machine.accumulator, 0
        with suppress(BaseException):  # `advance` has stopped the writer with it.
            while not self.error:
                with self.lock:
                    now = time.monotonic()
                    # While rows keep coming it looks in anyway, and need not be woken for each.
                    busy, received = accumulator.count != received, accumulator.count
                    soon = now + min(self._linger, _LONGEST_WAIT) if busy else math.inf
                    self._wakes_at = min(self.machine.next_time(), soon, now + 3600)
                try:
                    compute = self._work.get(timeout=max(self._wakes_at - now, 0))
                except Empty:
                    compute = None
                self._compute(compute)
                del compute  # Or its window would be kept until the next one comes.

    def _compute(self, compute: Compute | None) -> None:
        try:
            result = compute.work() if compute else None
        except BaseException as error:
            self.fail(error)
        else:
            self.advance(compute, result)

    def wait(self, condition: Callable[[], object]) -> None:
        """Block until something is true of the machine. Raises the error that stops the writer."""
        bell: _Bell = SimpleQueue()
        try:
            while True:
                with self.lock:
                    if condition():
                        return
                    if self.error:
                        raise self.error
                    self._waiters[bell] = condition
                with suppress(Empty):
                    bell.get(timeout=_LONGEST_WAIT)
        finally:
            with self.lock:
                self._waiters.pop(bell, None)

    def make_room(self) -> None:
        """This is where a caller is held up by a slow database or handler."""
        if self.shut:
            raise self.error or WriterStateError("The writer is closed")
        machine = self.machine
        self.wait(lambda: self.shut or machine.has_room or not machine.accumulator.full)
        self.pass_on()

    def pass_on(self) -> None:
        """Encode and plan the open window on this thread, if it is full and there is room."""
        with self.lock:
            self.machine.seal_if_full()
        self.advance(helping=True)

    def read_schema(self, table: str | None) -> None:
        watch = self.machine.watch
        with self.lock:
            reading = watch.ask_for(table)
        self.advance()
        self.wait(lambda: watch.readings >= reading)

    def flush(self, *, shut: bool = False) -> None:
        self.finish_flush(self.ask_to_flush(shut=shut))

    def ask_to_flush(self, *, shut: bool = False) -> int:
        """To close, first shut out the threads that might still be writing."""
        with self.lock:
            self.shut |= shut
            return self.machine.flush(at_once=True)

    def finish_flush(self, number: int) -> None:
        # A thread that is inside a call cannot be cancelled, as an asyncio writer's must be.
        self.advance(helping=True, flushing=self._blocking)
        self.wait(lambda: self.machine.flushes_done >= number)

    def metrics(self) -> WriterMetrics:
        with self.lock:
            return self.machine.metrics()

    def fail(self, error: BaseException) -> None:
        with self.lock:
            self.fail_locked(error)

    def fail_locked(self, error: BaseException) -> None:
        if self.error is None:
            interrupted = WriterStateError("The writer was interrupted, and cannot go on")
            self.error, self.shut = error if isinstance(error, Exception) else interrupted, True
            self.futures.settle(self.machine.take_answers())
            # A machine that was interrupted in the middle of a step is not to be believed.
            unwritten = self.machine.unwritten_groups() if self.error is error else ()
            self.futures.fail_all(self.error, unwritten)
        self._work.put(None)
        for bell in self._waiters:
            bell.put(None)

    def stop(self) -> None:
        """Abandon whatever is unsettled."""
        self.fail(WriterStateError("The writer is closed"))
        self.futures.fail_all(self.error or WriterStateError(), ())
        with self._resources:
            if self._worker.is_alive():
                self._worker.join()
