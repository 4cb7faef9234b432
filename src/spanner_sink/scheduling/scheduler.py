"""The life of a request, driven by outcomes and the time.

    waiting -> ready -> in flight -> finished
                 ^          |-> backing off -> ready        (transient)
                 |          |-> refused -> judged by the caller: `split`, `blame` or `recall`
                 +- parts <-+

A request holds up those that wait for it until all its rows are written or blamed, through any
number of retries and splits. That is the whole of the ordering guarantee.
"""

import heapq
import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, pairwise

import numpy as np

from spanner_sink.encoding.arrays import Vector
from spanner_sink.errors import RecoveryExhaustedError, RpcError
from spanner_sink.options import OrderingMode, SpannerWriterOptions
from spanner_sink.scheduling import batching
from spanner_sink.scheduling.pacing import Concurrency, Rate, retry_delay
from spanner_sink.scheduling.request import Remedy, Request, Status, Verdict
from spanner_sink.scheduling.window import Window

# Our own requests aborting each other is not an outage. It costs no attempt, and only this wait.
_FIRST_YIELD = 0.005


@dataclass
class _Open:
    number: int
    batches: list[Request]
    left: int


class Scheduler:
    def __init__(self, options: SpannerWriterOptions, rng: random.Random) -> None:
        self._options, self._rng = options, rng
        self._schedule = options.to_recovery_schedule()
        self._group_size = batching.group_size(options)
        self._unordered = options.ordering is OrderingMode.NONE
        self.concurrency = Concurrency(options.effective_max_in_flight)
        self._rate = Rate(options.max_rows_per_second)
        self.windows: dict[Window, _Open] = {}
        """The unfinished windows, oldest first."""
        self.refused: list[Request] = []
        """Requests that await `split` or `blame`."""
        self._paused = False
        self.written = self.retried = 0
        self._ready: list[tuple[tuple[int, int], int, Request]] = []
        self._backing_off: list[tuple[float, int, Request]] = []
        self._serial = count()

    def add(self, window: Window, number: int) -> None:
        """Windows are added in the order received; `number` must not fall."""
        batches = [
            Request(window, rows, (number, next(self._serial)), self._group_size)
            for rows in window.batches
        ]
        for later, earlier in window.waits:
            _wait(batches[later], batches[earlier])
        for other, state in self.windows.items():
            if window.ledger and other.ledger:
                for later, earlier in window.ledger().waits_for(other.ledger()):
                    _wait(batches[later], state.batches[earlier])
        if self._unordered and self._options.effective_max_in_flight == 1:
            # One request at a time keeps order between requests, retries included.
            last = [state.batches[-1] for state in self.windows.values()][-1:]
            for before, after in pairwise([*last, *batches]):
                _wait(after, before)
        self.windows[window] = _Open(number, batches, len(batches))
        self._release(batches)

    def finished_through(self, number: int) -> bool:
        oldest = next(iter(self.windows.values()), None)
        return not self._paused and (oldest is None or oldest.number > number)

    def poll(self, now: float) -> list[Request]:
        """The requests to send now. Each must come back through `settle`."""
        while self._backing_off and self._backing_off[0][0] <= now:
            self._release([heapq.heappop(self._backing_off)[2]])
        sending = []
        while self.concurrency.in_flight < self.concurrency.limit and (request := self._next(now)):
            if request.runs or self._render(request):
                request.ticket = self.concurrency.start()
                sending.append(request)
        return sending

    def next_time(self) -> float:
        """When `poll` may have something new though nothing else has happened."""
        capped = self._ready and self._has_room() and not self._paused
        paced = self._rate.free_at if capped else math.inf
        return min(paced, self._backing_off[0][0] if self._backing_off else math.inf)

    def _has_room(self) -> bool:
        """A request that is backing off keeps its place, so that new work backs off with it."""
        return self.concurrency.in_flight + len(self._backing_off) < self.concurrency.limit

    def _next(self, now: float) -> Request | None:
        if not self._ready:
            return None
        request = self._ready[0][2]
        if not request.in_doubt:
            if self._paused or not (request.failures or self._has_room()):
                return None
            if request.whole is None and not request.ticket:
                if now < self._rate.free_at:
                    return None
                self._rate.spend(len(request.rows), now)
        return heapq.heappop(self._ready)[2]

    def _release(self, requests: Sequence[Request]) -> None:
        for request in requests:
            if not request.waiting_for:
                # Whatever has been started goes ahead of what has not, commits in doubt first.
                started = request.ticket or request.whole
                rank = (-2 if request.in_doubt else -1, request.priority[1])
                entry = rank if started else request.priority, next(self._serial), request
                heapq.heappush(self._ready, entry)

    def _render(self, request: Request) -> bool:
        """Lay out the request for the wire, or divide it if it cannot go as one."""
        window, rows = request.window, request.rows
        rounds = window.hazards.rounds(rows, window.component) if window.hazards else [rows]
        if len(rounds) > 1:
            self._divide(request, rounds, in_order=True)
            return False
        runs = window.runs(rows, request.group_size)
        size = sum(run.size for run in runs)
        if size > self._options.max_batch_bytes and len(rows) > 1:
            self.split(request)
            return False
        request.runs, request.size = runs, size
        return True

    def settle(self, request: Request, verdicts: Sequence[Verdict], now: float) -> None:
        """Take the outcome of an attempt. Raises `RpcError` if the run cannot go on."""
        failed = [(verdict, verdict.status) for verdict in verdicts if verdict.status]
        again = [(v, status) for v, status in failed if status.remedy is not Remedy.SPLIT]
        crowded = self.concurrency.had_company(request.ticket)
        pushed_back = any(status.remedy in (Remedy.BACK_OFF, Remedy.YIELD) for _, status in again)
        self.concurrency.finish(request.ticket, pushed_back=pushed_back)
        for rows, status, _ in verdicts:
            if status is None:
                request.window.settled[rows] = True
                self.written += len(rows)
        if not failed:
            self._finish(request)
            return
        refused = [(v, status) for v, status in failed if status.remedy is Remedy.SPLIT]
        retry = None
        if again:
            rows = _union([verdict for verdict, _ in again])
            retry = self._part(request, rows) if len(rows) < len(request.rows) else request
            self.retried += len(rows)
            delay = self._delay(retry, [status for _, status in again], crowded)
            heapq.heappush(self._backing_off, (now + delay, next(self._serial), retry))
        # Unordered, a row may be refused for want of one beside it that is only now getting in.
        patient = self._unordered and len(refused) < len(request.rows)
        regroup = []
        for verdict, status in refused:
            if verdict.one_group and (patient or len(verdict.rows) > 1):
                regroup.append(verdict)
            else:
                self._refuse(self._part(request, np.sort(verdict.rows)), status)
        if regroup:
            singly = self._part(request, _union(regroup))
            singly.group_size = 1
            if retry:
                _wait(singly, retry)
            self._release([singly])

    def _delay(self, request: Request, statuses: Sequence[Status], crowded: bool) -> float:
        for status in statuses:
            if status.remedy is Remedy.STOP:
                raise RpcError(f"Spanner answered {status.code}: {status.message}", status.code)
        if crowded and all(status.remedy is Remedy.YIELD for status in statuses):
            request.aborts += 1
            longest = self._schedule.initial_backoff.total_seconds()
            pause = min(_FIRST_YIELD * 2 ** min(request.aborts - 1, 30), longest)
            return max(pause * self._rng.uniform(0.5, 1), *(each.retry_after for each in statuses))
        request.failures += 1
        if request.failures >= self._schedule.max_attempts:
            raise self._exhausted(request, statuses[-1])
        return retry_delay(self._schedule, request.failures, statuses, self._rng)

    def _exhausted(self, request: Request, status: Status) -> RecoveryExhaustedError:
        unwritten: Counter[str] = Counter()
        for window in self.windows:
            for number, rows in enumerate(np.bincount(window.shape_of[~window.settled]).tolist()):
                unwritten[window.shapes[number].table_name] += rows
        tables = ", ".join(f"{rows:,} for {table}" for table, rows in (+unwritten).items())
        # The message of an abort may quote the key that was fought over.
        detail = "" if status.remedy is Remedy.YIELD else f" ({status.message})"
        return RecoveryExhaustedError(
            f"Gave up after {request.failures} attempts, the last ending in {status.code}{detail}. "
            f"Mutations not confirmed as written: {tables}",
            status.code,
            +unwritten,
        )

    def _refuse(self, request: Request, status: Status) -> None:
        request.refusal = status
        if len(request.rows) > 1 and status.code in request.examined:
            self.split(request)
        else:
            self.refused.append(request)

    def split(self, request: Request) -> None:
        """Send the rows again in two parts, side by side if no component spans both."""
        rows, groups = request.rows, request.window.component[request.rows]
        middle = len(rows) // 2
        edges = groups.searchsorted([groups[middle], groups[middle] + 1]).tolist()
        inner = [edge for edge in edges if 0 < edge < len(rows)]
        at = min(inner, key=lambda edge: abs(edge - middle), default=middle)
        self._divide(request, [rows[:at], rows[at:]], in_order=not inner)

    def blame(self, request: Request, rows: Vector) -> None:
        """Settle these rows of a refused request as failed, and send the others again."""
        request.window.settled[rows] = True
        others = request.rows[~request.window.settled[request.rows]]
        if len(others):
            self._divide(request, [others], in_order=False)
        else:
            self._finish(request)

    def take_refused(self) -> list[Request]:
        refused, self.refused = self.refused, []
        return refused

    def pause(self) -> None:
        """Until `resume`, send nothing but commits in doubt, and call nothing finished."""
        self._paused = True

    def resume(self) -> None:
        self._paused = False

    @property
    def quiet(self) -> bool:
        """Whether every attempt's outcome is known, so that nothing can still land."""
        waiting = (entry[2] for entry in (*self._ready, *self._backing_off))
        return not self.concurrency.in_flight and not any(each.in_doubt for each in waiting)

    def recall(self) -> list[tuple[Window, int]]:
        """Forget every unfinished window and return them with their numbers. Must be `quiet`."""
        recalled = [(window, state.number) for window, state in self.windows.items()]
        self.windows, self._ready, self._backing_off, self.refused = {}, [], [], []
        return recalled

    def _part(self, whole: Request, rows: Vector) -> Request:
        whole.parts_left += 1
        whole.runs = []
        return Request(
            whole.window,
            rows,
            whole.priority,
            whole.group_size,
            whole,
            failures=whole.failures,
            refused_alone=whole.refused_alone,
            examined=whole.examined,
        )

    def _divide(self, request: Request, pieces: Sequence[Vector], *, in_order: bool) -> None:
        request.failures = 0
        parts = [self._part(request, rows) for rows in pieces]
        for earlier, later in pairwise(parts if in_order else ()):
            _wait(later, earlier)
        self._release(parts)

    def _finish(self, request: Request) -> None:
        while True:
            request.finished, request.runs = True, []
            for blocked in request.blocks:
                blocked.waiting_for -= 1
                self._release([blocked])
            request.blocks = []
            if request.whole is None:
                break
            request = request.whole
            request.parts_left -= 1
            if request.parts_left:
                return
        state = self.windows[request.window]
        state.left -= 1
        if not state.left:
            del self.windows[request.window]


def _wait(later: Request, earlier: Request) -> None:
    if not earlier.finished:
        later.waiting_for += 1
        earlier.blocks.append(later)


def _union(verdicts: Sequence[Verdict]) -> Vector:
    return np.sort(np.concatenate([verdict.rows for verdict in verdicts]))
