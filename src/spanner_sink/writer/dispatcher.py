"""Gives the scheduler a lock, a clock and a network.

There is no sending thread: whoever changes the scheduler's state, be it a caller, a gRPC callback
or the housekeeper, then sends whatever has become ready.
"""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from spanner_sink.errors import WriterStateError
from spanner_sink.rpc.channel import Channel
from spanner_sink.rpc.writes import Writes
from spanner_sink.scheduling.request import Request, Verdict
from spanner_sink.scheduling.scheduler import Scheduler

_LATENCY_SAMPLES = 1024
# Ctrl-C does not end a wait if it reaches another thread, or comes just as the wait begins.
_LONGEST_WAIT = 0.25

_Bell = SimpleQueue[None]
"""Wakes a waiter. Unlike an Event, it cannot be left locked by an interrupt."""


class Dispatcher:
    def __init__(
        self, scheduler: Scheduler, channel: Channel, writes: Writes, timeout: float
    ) -> None:
        self._scheduler, self._channel, self._writes = scheduler, channel, writes
        self._timeout = timeout
        self._lock = threading.Lock()
        self._waiters: dict[_Bell, tuple[Callable[[Scheduler], object], float]] = {}
        self.error: BaseException | None = None
        """The first fatal error. Once set, nothing more is sent and every wait raises it."""
        self._requests = self._bytes = 0
        self._errors: Counter[str] = Counter()
        self._latencies: deque[float] = deque(maxlen=_LATENCY_SAMPLES)

    @contextmanager
    def scheduling(self) -> Iterator[Scheduler]:
        with self._lock:
            yield self._scheduler

    @contextmanager
    def critical(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            stopped = WriterStateError("The writer was interrupted, and cannot go on")
            self.fail(error if isinstance(error, Exception) else stopped)
            raise

    def fail(self, error: BaseException) -> None:
        with self._lock:
            self.error = self.error or error
            for bell in self._waiters:
                bell.put(None)

    def pump(self, *, idle: bool = False) -> None:
        """Send what is ready, and wake only the waiters that have something to do.

        A caller that is `idle` sends a lone request itself, which spares starting gRPC's
        callback thread and being woken by it: a third of the time of a one-row flush.
        """
        if self.error:
            return
        now, scheduler = time.monotonic(), self._scheduler
        with self.critical():
            with self._lock:
                requests = scheduler.poll(now)
                self._requests += len(requests)
                self._bytes += sum(request.size for request in requests)
                lone = idle and len(requests) == scheduler.concurrency.in_flight == 1
                next_time = scheduler.next_time()
                for bell, (condition, wakes_at) in self._waiters.items():
                    if next_time < wakes_at or condition(scheduler):
                        bell.put(None)
            for request in requests:
                attempt, done = self._writes.attempt(request), partial(self._settle, request, now)
                if lone:
                    done(*self._channel.run([attempt], self._timeout))
                else:
                    self._channel.start(attempt, self._timeout, done, self.fail)

    def _settle(self, request: Request, started: float, verdicts: Sequence[Verdict]) -> None:
        now = time.monotonic()
        with self._lock:
            self._latencies.append(now - started)
            for code in {verdict.status.code for verdict in verdicts if verdict.status}:
                self._errors[code] += 1
            try:
                self._scheduler.settle(request, verdicts, now)
            except Exception as error:
                # Set under the lock, so that nothing is sent past the request that failed.
                self.error = self.error or error
        if self.error:
            self.fail(self.error)
        self.pump()

    def wait(self, condition: Callable[[Scheduler], object], until: float = float("inf")) -> None:
        """Block until the condition holds or the time comes, sending retries as they fall due."""
        bell: _Bell = SimpleQueue()
        try:
            while True:
                with self._lock:
                    if self.error:
                        raise self.error
                    now = time.monotonic()
                    if condition(self._scheduler) or now >= until:
                        return
                    wakes_at = min(until, self._scheduler.next_time(), now + _LONGEST_WAIT)
                    self._waiters[bell] = condition, wakes_at
                with suppress(Empty):
                    bell.get(timeout=max(wakes_at - now, 0))
                    continue
                self.pump()
        finally:
            with self._lock:
                self._waiters.pop(bell, None)

    def wait_until_quiet(self) -> None:
        self.wait(lambda scheduler: scheduler.quiet)

    def sleep(self, seconds: float) -> None:
        self.wait(lambda _: False, time.monotonic() + seconds)

    def figures(self) -> dict[str, Any]:
        """The fields of `WriterMetrics` that are known here."""
        with self._lock:
            latencies, scheduler = sorted(self._latencies) or [0.0], self._scheduler
            return {
                "written": scheduler.written,
                "retried": scheduler.retried,
                "requests": self._requests,
                "bytes": self._bytes,
                "in_flight": scheduler.concurrency.in_flight,
                "in_flight_limit": scheduler.concurrency.limit,
                "latency_p50": latencies[len(latencies) // 2],
                "latency_p99": latencies[len(latencies) * 99 // 100],
                "errors": dict(self._errors),
            }
