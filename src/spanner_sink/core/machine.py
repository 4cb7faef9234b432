"""The machine as its driver sees it, and the life of a window.

    accumulator -> sealed -> encoded -> unique values read -> planned -> requests -> finished

Windows are encoded and read for side by side, and planned in the order received.
"""

import math
import random
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from spanner_sink.core import judge
from spanner_sink.core.accumulator import Accumulator, Group
from spanner_sink.core.actions import (
    Acknowledge,
    Action,
    Answer,
    Compute,
    ReadRows,
    Report,
    ReportWritten,
    Send,
)
from spanner_sink.core.jobs import Job, Jobs, Until
from spanner_sink.core.outcomes import Outcome, Status
from spanner_sink.core.progress import Progress
from spanner_sink.core.reports import Reports
from spanner_sink.core.request import Request
from spanner_sink.core.scheduler import Scheduler
from spanner_sink.core.schema_watch import SchemaWatch
from spanner_sink.core.statistics import Statistics
from spanner_sink.core.window import Encoded, Refusal, Window
from spanner_sink.encoding.arrays import Vector
from spanner_sink.errors import RowRefusedError
from spanner_sink.metrics import WriterMetrics
from spanner_sink.mutation import FailedMutation
from spanner_sink.options import MIB, SpannerWriterOptions
from spanner_sink.ordering.draft import Draft
from spanner_sink.ordering.plan import NO_GROUP
from spanner_sink.ordering.unique import Found
from spanner_sink.schema import Schema

# Each new window is compared with all the unfinished ones, however small they are.
_MOST_WINDOWS = 64
# While rows are awaited, this many windows are sealed in the time of a commit. So on average a
# row waits a sixteenth of that time for others to share its commit.
_WINDOWS_PER_COMMIT = 8
_MOST_UNHANDLED = 1000  # Records from `refuse`, whose sizes are not known.
_MOST_HELD_BYTES = 384 * MIB
_NO_ROWS = np.zeros(0, np.int64)
_REFUSED_BEFORE = FailedMutation(
    mutation=None, status="FAILED_PRECONDITION", reason="refused before the writer was restarted"
)


class Machine:
    """Not thread-safe. After any change, the driver calls `poll`; after any exception, it stops."""

    def __init__(
        self,
        options: SpannerWriterOptions,
        schema: Schema,
        rng: random.Random,
        *,
        has_handler: bool,
        dry_run: bool = False,
        progress: Progress | None = None,
        watched: Callable[[], bool] | None = None,
    ) -> None:
        """`watched` is for a handler that follows writes: whether it needs to hear of them yet."""
        self._options, self._has_handler, self._dry_run = options, has_handler, dry_run
        self._linger, self._watched = options.linger.total_seconds(), watched
        self.progress = progress
        self.accumulator = accumulator = Accumulator(options)
        self._jobs = Jobs(options, rng)
        self._scheduler = Scheduler(options, rng, progress)
        self._reports = Reports(self._jobs, progress)
        self._statistics = Statistics(self._jobs, self._scheduler.throttle)
        self.watch = SchemaWatch(self._jobs, schema, lambda: accumulator.count, self._start_over)
        self._windows: dict[int, Window] = {}
        """The unfinished ones, oldest first."""
        self._sealed = self._held_rows = self._held_bytes = 0
        self._sealed_at = -math.inf
        self._changing_schema = False
        self._answers: list[tuple[object, Answer]] = []
        self._flushes: deque[tuple[int, int | None, object]] = deque()
        """Each with the last window it waits for, and then the number of reports it waits for."""
        self._flushes_asked = self.flushes_done = 0

    # What callers ask for. Rows go straight into `accumulator`.

    def flush(self, token: object = None, *, at_once: bool) -> int:
        """Returns the number that `flushes_done` will reach. A token is acknowledged then too."""
        accumulator = self.accumulator
        if not accumulator.empty:
            accumulator.awaited = True
            accumulator.since = -math.inf if at_once else accumulator.since
        if self.progress and self.progress.forget_refusals():
            self._reports.settled_without_a_commit()
        self._flushes.append((self._sealed + (not accumulator.empty), None, token))
        self._flushes_asked += 1
        return self._flushes_asked

    def seal_if_full(self) -> None:
        """The caller that filled the window asks for this, so that it gets to encode it."""
        if self.accumulator.full and self.has_room:
            self.accumulator.since = -math.inf

    def refuse(self, failure: FailedMutation) -> None:
        self.accumulator.count += 1
        self._report([failure], 0)

    def skip(self, count: int) -> None:
        self.accumulator.count += count
        self._statistics.skipped += count

    def settle(self, records: Iterable[tuple[str | None, int]]) -> None:
        if self.progress:
            self.progress.close(records)
            self._reports.settled_without_a_commit()

    @property
    def in_flight(self) -> int:
        return self._scheduler.throttle.in_flight

    @property
    def handler_is_behind(self) -> bool:
        return self._reports.rows >= _MOST_UNHANDLED

    @property
    def has_room(self) -> bool:
        """For another window: beside those in flight, some ready, and some that retries hold up."""
        accumulator, options = self.accumulator, self._options
        most_in_flight = options.effective_max_in_flight * options.max_batch_mutations
        in_flight = min(self._scheduler.throttle.load_limit, most_in_flight)
        return (
            len(self._windows) < _MOST_WINDOWS
            and self._held_rows + self._reports.rows
            < max(3 * accumulator.most_rows, 1.5 * in_flight)
            and self._held_bytes + self._reports.size
            < min(6 * accumulator.most_bytes, _MOST_HELD_BYTES)
        )

    # What the driver calls.

    def complete(self, action: Action, result: Any, now: float) -> None:
        self._jobs.now = now
        if isinstance(action, Send):
            self._answered(action, result)
        elif isinstance(action, Report | ReportWritten):
            self._reports.complete(action)
        else:
            self._jobs.complete(action, result)

    def poll(self, now: float) -> list[Action]:
        jobs, scheduler = self._jobs, self._scheduler
        jobs.now = now
        while True:
            while scheduler.finished:
                self._finish(scheduler.finished.pop())
            while scheduler.refused:
                jobs.start(self._judge(scheduler.refused.pop(0)), cancellable=True)
            if self._seal_time() <= now:
                self._seal()
            if self._flushes:
                self._end_flushes()
            if not (jobs.wake() or scheduler.finished):
                break
        paused = self._changing_schema or self._reports.blocks_sending
        for send in scheduler.poll(now, paused=paused):
            self._statistics.sent(send)
            jobs.actions.append(send)
        actions, jobs.actions = jobs.actions, []
        return [*actions, Acknowledge(answers)] if (answers := self.take_answers()) else actions

    def next_time(self) -> float:
        """When `poll` may have something new though nothing else has happened."""
        return min(self._scheduler.next_time(), self._jobs.next_time(), self._seal_time())

    def take_answers(self) -> list[tuple[object, Answer]]:
        answers, self._answers = self._answers, []
        return answers

    def unwritten_groups(self) -> list[object]:
        """The tokens of the unanswered groups that are certainly not in the database."""
        groups = list(self.accumulator.contents.groups)
        for window in self._windows.values():
            mine = (each for each in self._scheduler.unanswered if each.window is window)
            unsure = np.concatenate([window.doubtful, *(e.plan.sequence[e.rows] for e in mine)])
            if window.plan:
                unsure = np.append(unsure, window.plan.sequence[window.settled])
            spared = set(map(id, window.groups_among(unsure)))
            groups += (group for group in window.groups if id(group) not in spared)
        return [group.token for group in groups if group.token]

    def metrics(self) -> WriterMetrics:
        counts, throttle = self._statistics, self._scheduler.throttle
        latencies = sorted(counts.latencies) or [0.0]
        received, refused = self.accumulator.count, counts.refused + self._reports.handled
        return WriterMetrics(
            received=received,
            written=counts.written,
            refused=refused,
            skipped=counts.skipped,
            buffered=received - counts.written - refused - counts.skipped,
            retried=self._scheduler.retried,
            possibly_repeated=counts.possibly_repeated,
            requests=counts.requests,
            bytes=counts.bytes,
            in_flight=throttle.in_flight,
            in_flight_limit=throttle.limit,
            latency_p50=latencies[len(latencies) // 2],
            latency_p99=latencies[len(latencies) * 99 // 100],
            errors=dict(counts.errors),
        )

    # A window's life.

    def _seal_time(self) -> float:
        accumulator = self.accumulator
        if accumulator.empty or not self.has_room:
            return math.inf
        if accumulator.awaited and (accumulator.full or not self._windows):
            return -math.inf
        due = accumulator.since + self._linger
        hurried = accumulator.awaited and len(self._windows) < _WINDOWS_PER_COMMIT
        if hurried and next(reversed(self._windows.values())).plan:
            spacing = self._scheduler.throttle.latency / _WINDOWS_PER_COMMIT
            return min(due, self._sealed_at + spacing)
        return due

    def _seal(self) -> None:
        accumulator = self.accumulator
        count = accumulator.most_rows - accumulator.rows_left
        size = accumulator.size
        received, records = accumulator.seal(), self.progress.seal() if self.progress else None
        self._sealed, self._sealed_at = self._sealed + 1, self._jobs.now
        window = Window(self._sealed, count, size, received, received.groups, records)
        self._windows[window.number] = window
        self._held_rows, self._held_bytes = self._held_rows + count, self._held_bytes + size
        self._jobs.start(self._prepare(window), cancellable=True)

    def _prepare(self, window: Window) -> Job[None]:
        skipped = self._settled_before(window)
        work = partial(window.encode, self.watch.schema, self._options, skipped)
        encoded: Encoded = yield Compute(work)
        if encoded.refusals:
            # What the schema forbade when it was read, it may allow by now.
            failures = (each.failure for each in encoded.refusals)
            yield from self.watch.confirm({(f.table, f.column, f.reason) for f in failures})
        window.received, window.remaining = None, [chunk.given for chunk in encoded.chunks]
        self._skip(window, skipped)
        self._blame(window, encoded.refusals)
        if self._dry_run:
            for given in window.remaining:
                self._skip(window, given.sequence)
        if self._dry_run or encoded.draft is None:
            self._finish(window)
        else:
            yield from self._plan(window, encoded.draft)

    def _plan(self, window: Window, draft: Draft) -> Job[None]:
        window.owners = draft.owners
        earlier = [each for each in self._windows.values() if each.number < window.number]
        found: list[Found] = []
        for lookup in draft.lookups:
            answer = None
            # With nothing to overlap, one mutation is better off without the round trip.
            if lookup and (earlier or window.count > 1):
                answer = yield from self._jobs.call(ReadRows(lookup), "read a unique index")
            found.append(None if isinstance(answer, Status) else answer)

        def unplanned() -> bool:
            return any(not each.plan and each.number in self._windows for each in earlier)

        if unplanned():
            yield Until(lambda: not unplanned())
        owners = [owners for each in earlier for owners in each.owners]
        plans = [each.plan for each in earlier if each.plan and each.number in self._windows]
        plan = yield Compute(partial(draft.plan, found, owners, plans))
        window.plan, window.remaining, window.settled = plan, [], np.zeros(len(plan), bool)
        self._scheduler.add(window, plan)

    def _settled_before(self, window: Window) -> Vector:
        """The sequence numbers of the records that an earlier writer of the name has settled."""
        if not (self.progress and window.records and window.received):
            return _NO_ROWS
        sets = self.progress.recovered, self.progress.recovered_refusals
        settled, refused = (self.progress.among(window.records, each) for each in sets)
        for group in window.groups_among(np.setdiff1d(refused, settled)):
            self._answer(group, _refusal_error(_REFUSED_BEFORE))
        return window.whole_groups(np.append(settled, refused))

    def _start_over(self, schema: Schema) -> Job[None]:
        """Let what is in flight end, then encode and plan every unsettled row again."""
        self._changing_schema = True
        self._jobs.cancel()
        yield Until(lambda: not self._scheduler.unanswered)
        self._jobs.cancel()
        while self._scheduler.finished:
            self._finish(self._scheduler.finished.pop())
        self._scheduler.clear()
        self.watch.schema, self._changing_schema = schema, False
        for window in self._windows.values():
            window.drop_plan()
            self._jobs.start(self._prepare(window), cancellable=True)

    def _finish(self, window: Window) -> None:
        del self._windows[window.number]
        self._held_rows -= window.count
        self._held_bytes -= window.size

    def _end_flushes(self) -> None:
        oldest, reports = next(iter(self._windows), self._sealed + 1), self._reports
        while self._flushes and self._flushes[0][0] < oldest:
            last, safe, token = self._flushes[0]
            if safe is None:
                self._flushes[0] = last, (safe := reports.want_safe()), token
            if reports.safe < safe:
                return
            self._flushes.popleft()
            self.flushes_done += 1
            self._answers += [(token, None)] if token else []

    # What becomes of rows.

    def _answered(self, send: Send, outcome: Outcome) -> None:
        scheduler, now = self._scheduler, self._jobs.now
        request, ticket = scheduler.record(send, outcome, now)
        self._statistics.answered(outcome, now - ticket.sent_at)
        window, plan = request.window, request.plan
        for rows in (verdict.rows for verdict in outcome.verdicts if not verdict.status):
            for group in window.groups_among(plan.sequence[rows]) if window.groups else ():
                self._answer(group, outcome.commit.committed_at)
            if self._watched and (self._reports.ever_refused or self._watched()):
                self._reports.written(ReportWritten(plan, rows), send.size)
        delay = scheduler.follow_up(request, ticket, outcome, now)
        self._statistics.log(outcome, ticket.sent_at, delay)

    def _judge(self, request: Request) -> Job[None]:
        rows, refusals, findings = yield from judge.rule(request, self._jobs, self.watch)
        if len(rows):
            self._blame(request.window, refusals)
            self._scheduler.blame(request, rows, findings)
        else:
            self._scheduler.split(request, findings)

    def _blame(self, window: Window, refusals: Sequence[Refusal]) -> None:
        if not refusals:
            return
        sequence = np.array([each.sequence for each in refusals])
        groups = window.group_of(sequence)
        single = groups == NO_GROUP
        if self.progress and window.records:
            self.progress.refused(window.records, sequence[single], at=None)
            members = window.whole_groups(sequence[~single])
            self.progress.refused(window.records, members, at=self._jobs.now)
            self._reports.settled_without_a_commit()
        failures = []
        for (_, failure), number in zip(refusals, groups.tolist(), strict=True):
            if number == NO_GROUP:
                failures.append(failure)
            else:
                self._statistics.refused += window.groups[number].count
                self._answer(window.groups[number], _refusal_error(failure))
        if failures:
            self._report(failures, window.size * len(failures) // window.count)

    def _report(self, failures: Sequence[FailedMutation], size: int) -> None:
        if not self._has_handler:
            raise RowRefusedError(failures[0])
        self._reports.refused(failures, size)

    def _skip(self, window: Window, sequence: Vector) -> None:
        self._statistics.skipped += len(sequence)
        for group in window.groups_among(sequence) if len(sequence) else ():
            self._answer(group, None)

    def _answer(self, group: Group, answer: Answer) -> None:
        if group.token:
            self._answers.append((group.token, answer))
            group.token = None


def _refusal_error(failure: FailedMutation) -> RowRefusedError:
    error = RowRefusedError(failure)
    error.may_be_written = failure.possible_replay
    return error
