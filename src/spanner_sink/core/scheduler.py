"""Moves requests through their states: which to send next, and what follows each outcome."""

import heapq
import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, pairwise

import numpy as np

from spanner_sink.core.actions import Send
from spanner_sink.core.outcomes import Outcome, Remedy, Status, Verdict
from spanner_sink.core.progress import Progress
from spanner_sink.core.recovery import Recovery
from spanner_sink.core.request import Findings, Request, State
from spanner_sink.core.throttle import Throttle, Ticket, load_of
from spanner_sink.core.window import Window
from spanner_sink.encoding.arrays import Vector
from spanner_sink.errors import FencedError, RecoveryExhaustedError, RpcError
from spanner_sink.options import OrderingMode, SpannerWriterOptions
from spanner_sink.ordering.plan import Plan

# What has been started goes ahead of what has not, and commits in doubt go first of all.
_IN_DOUBT, _STARTED, _NEW = range(3)


class Scheduler:
    def __init__(
        self, options: SpannerWriterOptions, rng: random.Random, progress: Progress | None
    ) -> None:
        self._options, self._rng, self._progress = options, rng, progress
        self._unordered = options.ordering is OrderingMode.NONE
        self.throttle = Throttle(options)
        self.retried = 0
        self.refused: list[Request] = []
        """Those that have become REFUSED, for the machine to take. Each needs a ruling."""
        self.finished: list[Window] = []
        """Those whose requests are all DONE, for the machine to take."""
        self._batches: dict[Plan, list[Request]] = {}
        self._left: Counter[Plan] = Counter()
        self._ready: list[tuple[int, int, int, Request]] = []
        self._backing_off: list[tuple[float, int, Request]] = []
        self._sent: dict[Send, tuple[Request, Ticket]] = {}
        self._free_slots = list(range(options.effective_max_in_flight))
        self._in_slots: set[Request] = set()
        self._serial = count()
        self._paced = False

    def add(self, window: Window, plan: Plan) -> None:
        """Windows are added in the order received."""
        batches = [
            Request(window, plan, rows, plan.rows_per_group, next(self._serial), self._recovery())
            for rows in plan.batches
        ]
        for later, earlier, other in plan.waits:
            if theirs := self._batches.get(other) if other else batches:
                _wait(batches[later], theirs[earlier])
        if self._unordered and self._options.effective_max_in_flight == 1:
            # One request at a time keeps order between requests, retries included.
            last = [each[-1] for each in self._batches.values()][-1:]
            for before, after in pairwise([*last, *batches]):
                _wait(after, before)
        self._batches[plan], self._left[plan] = batches, len(batches)
        self._release(batches)

    def clear(self) -> None:
        """Forget every request. None may be `unanswered`."""
        self._batches, self._left, self._ready, self._backing_off = {}, Counter(), [], []
        self.refused = []

    @property
    def unanswered(self) -> set[Request]:
        """Those that are in flight or in doubt, and so may yet be applied."""
        return self._in_slots

    def poll(self, now: float, *, paused: bool) -> list[Send]:
        """The attempts to make now; while paused, only those of commits in doubt."""
        while self._backing_off and self._backing_off[0][0] <= now:
            self._make_ready(heapq.heappop(self._backing_off)[2])
        sends, self._paced = [], False
        while self._ready and self._may_start(request := self._ready[0][3], now, paused):
            pieces = self._lay_out(request)
            if not (pieces or self.throttle.has_room_for(request.load)):
                break
            if heapq.heappop(self._ready)[0] == _NEW:
                self.throttle.spend(len(request.rows), now)
            if pieces:
                self._divide(request, *pieces)
            else:
                sends.append(self._send(request, self.throttle.start(request.load, now)))
        return sends

    def next_time(self) -> float:
        """When `poll` may have something new though nothing else has happened."""
        paced = self.throttle.free_at if self._paced else math.inf
        return min(paced, self._backing_off[0][0] if self._backing_off else math.inf)

    def _may_start(self, request: Request, now: float, paused: bool) -> bool:
        throttle = self.throttle
        if throttle.in_flight >= throttle.request_limit:
            return False
        if request.in_doubt:
            return True
        if paused or not self._free_slots:
            return False
        # A request that is backing off keeps its place, so that new work backs off with it.
        crowded = throttle.in_flight + len(self._backing_off) >= throttle.request_limit
        if crowded and not request.recovery.failures:
            return False
        self._paced = self._ready[0][0] == _NEW and now < throttle.free_at
        return not self._paced

    def _lay_out(self, request: Request) -> tuple[Sequence[Vector], bool] | None:
        """Make the request's runs, or else say how it must be divided, and whether in order."""
        plan, rows = request.plan, request.rows
        if request.in_doubt:
            return None
        if not request.runs:
            if len(rounds := plan.rounds(rows)) > 1:
                return rounds, True
            request.runs = plan.runs(rows, request.rows_per_group)
            request.size = sum([len(run.prefix) + len(run.body) for run in request.runs])
            request.load = load_of(sum([len(run.rows) for run in request.runs]), request.size)
        too_large = request.size > self._options.max_batch_bytes
        if too_large or request.load > self.throttle.largest_request:
            return _halves(request)
        return None

    def _send(self, request: Request, ticket: Ticket) -> Send:
        request.become(State.SENT)
        request.attempts += 1
        if request.slot is None:
            request.slot = heapq.heappop(self._free_slots)
            self._in_slots.add(request)
            if self._progress and (records := request.window.records):
                sequence = request.plan.sequence[request.rows]
                request.marker = self._progress.marker(request.slot, records, sequence)
        send = Send(
            request.rows,
            request.runs,
            request.size,
            request.rows_per_group is not None,
            request.slot,
            request.in_doubt,
            request.aborted,
            request.marker,
        )
        self._sent[send] = request, ticket
        return send

    def record(self, send: Send, outcome: Outcome, now: float) -> tuple[Request, Ticket]:
        """Note what an attempt has shown. `follow_up` then acts on it."""
        (request, ticket), commit = self._sent.pop(send), outcome.commit
        window, statuses = request.window, [each.status for each in outcome.verdicts if each.status]
        remedies = {status.remedy for status in statuses}
        self.throttle.finish(
            ticket, aborted=Remedy.YIELD in remedies, pushed_back=Remedy.BACK_OFF in remedies
        )
        # A commit that is sent again may be answered from memory, which says nothing of the load.
        if not send.in_doubt and all(status.code == "DEADLINE_EXCEEDED" for status in statuses):
            self.throttle.measure(ticket, now)
        for rows, status, _ in outcome.verdicts:
            if status is None:
                window.settled[rows] = True
        for rows in outcome.unknowable:
            window.doubtful = np.union1d(window.doubtful, request.plan.sequence[rows])
        request.in_doubt, request.aborted = commit.in_doubt, commit.aborted
        if not request.in_doubt:
            if self._progress and request.marker and commit.marked:
                self._progress.marked(request.marker, with_rows=not statuses)
            heapq.heappush(self._free_slots, send.slot)
            self._in_slots.remove(request)
            request.slot = request.marker = None
        return request, ticket

    def follow_up(self, request: Request, ticket: Ticket, outcome: Outcome, now: float) -> float:
        """Returns the wait before a retry, if any. Raises if the writer cannot go on."""
        failed = [(verdict, verdict.status) for verdict in outcome.verdicts if verdict.status]
        if not failed:
            self._finish(request)
            return 0.0
        again = [(v, status) for v, status in failed if status.remedy is not Remedy.SPLIT]
        refused = [(v, status) for v, status in failed if status.remedy is Remedy.SPLIT]
        whole = len(failed) == 1 and len(failed[0][0].rows) == len(request.rows)

        def part(rows: Vector) -> Request:
            """For rows that go their own way. It takes over from the request, as SENT."""
            if whole:
                return request
            piece = self._part(request, rows, replace(request.recovery))
            piece.state = State.SENT
            return piece

        retry, delay = None, 0.0
        if again:
            retry = part(_union([verdict for verdict, _ in again]))
            delay = self._back_off(retry, [status for _, status in again], ticket, now)
        # Unordered, a row may be refused for want of one beside it that is only now getting in.
        patient = self._unordered and len(refused) < len(request.rows)
        regroup = []
        for verdict, status in refused:
            if verdict.one_group and (patient or len(verdict.rows) > 1):
                regroup.append(verdict)
            else:
                self._refuse(part(np.sort(verdict.rows)), status)
        if regroup:
            singly = self._part(request, _union(regroup), self._recovery())
            singly.rows_per_group = 1
            if retry:
                _wait(singly, retry)
            self._release([singly])
        if request.state is State.SENT:
            request.become(State.DIVIDED)
        return delay

    def _back_off(
        self, request: Request, statuses: Sequence[Status], ticket: Ticket, now: float
    ) -> float:
        for status in statuses:
            if status.remedy is Remedy.STOP:
                raise stopping_error(status)
        delay = request.recovery.delay(statuses, now, self.throttle.had_company(ticket))
        if delay is None:
            raise self._exhausted(request, statuses[-1])
        self.retried += len(request.rows)
        request.become(State.BACKING_OFF)
        heapq.heappush(self._backing_off, (now + delay, next(self._serial), request))
        return delay

    def _exhausted(self, request: Request, status: Status) -> RecoveryExhaustedError:
        unwritten: Counter[str] = Counter()
        for plan, batches in self._batches.items():
            left = plan.shape_of[~batches[0].window.settled]
            for number, rows in enumerate(np.bincount(left).tolist()):
                unwritten[plan.shapes[number].table_name] += rows
        tables = ", ".join(f"{rows:,} for {table}" for table, rows in (+unwritten).items())
        message = (
            f"{request.recovery.account(status)}. Mutations not confirmed as written: {tables}"
        )
        return RecoveryExhaustedError(message, status.code, +unwritten)

    def _refuse(self, request: Request, status: Status) -> None:
        request.become(State.REFUSED)
        request.refusal = status
        self.refused.append(request)

    def split(self, request: Request, findings: Findings) -> None:
        """A ruling: send the rows of a refused request again, in two parts if it can be divided."""
        request.findings = findings
        self._divide(request, *_halves(request) or ([request.rows], False))

    def blame(self, request: Request, rows: Vector, findings: Findings) -> None:
        """A ruling: settle these rows of a refused request as failed, and send the others again."""
        request.window.settled[rows], request.findings = True, findings
        others = request.rows[~request.window.settled[request.rows]]
        if len(others):
            self._divide(request, [others], False)
        else:
            self._finish(request)

    def _recovery(self) -> Recovery:
        return Recovery(self._options, self._rng)

    def _part(self, whole: Request, rows: Vector, recovery: Recovery) -> Request:
        whole.unfinished += 1
        whole.runs = ()
        window, plan, order = whole.window, whole.plan, whole.order
        return Request(
            window, plan, rows, whole.rows_per_group, order, recovery, whole, whole.findings
        )

    def _divide(self, request: Request, pieces: Sequence[Vector], in_order: bool) -> None:
        # A refusal was an answer, so the outage, if there was one, is over.
        recovery = self._recovery() if request.state is State.REFUSED else request.recovery
        request.become(State.DIVIDED)
        parts = [self._part(request, rows, replace(recovery)) for rows in pieces]
        for earlier, later in pairwise(parts if in_order else ()):
            _wait(later, earlier)
        self._release(parts)

    def _release(self, requests: Sequence[Request]) -> None:
        for request in requests:
            if not request.unfinished:
                self._make_ready(request)

    def _make_ready(self, request: Request) -> None:
        request.become(State.READY)
        started = request.attempts or request.whole
        rank = _IN_DOUBT if request.in_doubt else _STARTED if started else _NEW
        heapq.heappush(self._ready, (rank, request.order, next(self._serial), request))

    def _finish(self, request: Request) -> None:
        request.become(State.DONE)
        blocked, request.blocks, request.runs = request.blocks, [], ()
        for each in blocked:
            each.unfinished -= 1
            self._release([each])
        if whole := request.whole:
            whole.unfinished -= 1
            if not whole.unfinished:
                self._finish(whole)
            return
        self._left[request.plan] -= 1
        if not self._left[request.plan]:
            del self._left[request.plan], self._batches[request.plan]
            self.finished.append(request.window)


def stopping_error(status: Status) -> Exception:
    if status.code == "FENCED":
        return FencedError(status.message)
    return RpcError(f"Spanner answered {status.code}: {status.message}", status.code)


def _halves(request: Request) -> tuple[Sequence[Vector], bool] | None:
    """Two parts, and whether they must go in order. None for a lone mutation or group."""
    rows, plan = request.rows, request.plan
    starts = plan.group_starts(rows)
    if len(starts) == 1:
        return None
    middle, components = int(starts[len(starts) // 2]), plan.component[rows]
    edges = components.searchsorted([components[middle], components[middle] + 1]).tolist()
    inner = [edge for edge in edges if 0 < edge < len(rows)]
    at = min(inner, key=lambda edge: abs(edge - middle), default=middle)
    return [rows[:at], rows[at:]], not inner


def _wait(later: Request, earlier: Request) -> None:
    if earlier.state is not State.DONE:
        later.unfinished += 1
        earlier.blocks.append(later)


def _union(verdicts: Sequence[Verdict]) -> Vector:
    return np.sort(np.concatenate([verdict.rows for verdict in verdicts]))
