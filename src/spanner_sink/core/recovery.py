"""How soon to try again, and when to give up."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from spanner_sink.core.outcomes import Remedy, Status
from spanner_sink.options import SpannerWriterOptions

# An abort is no outage: the first few cost no attempt, and only a short wait that doubles.
_FREE_ABORTS = 8
_FIRST_YIELD = 0.002


@dataclass(slots=True)
class Recovery:
    """The budget of one request or read."""

    options: SpannerWriterOptions
    rng: random.Random
    failures: int = 0
    aborts: int = 0
    failing_since: float = 0.0

    def delay(self, statuses: Sequence[Status], now: float, crowded: bool = False) -> float | None:
        """The wait before the next attempt, never less than Spanner asks; None to give up.

        `crowded` means that the writer's own requests overlapped, and may have aborted this one.
        """
        schedule, patience = self.options.to_recovery_schedule(), self.options.recovery_timeout
        hint = max(status.retry_after for status in statuses)
        remedies = {status.remedy for status in statuses}
        if remedies == {Remedy.YIELD} and (crowded or self.aborts < _FREE_ABORTS):
            longest = schedule.initial_backoff.total_seconds()
            pause = min(_FIRST_YIELD * 2 ** min(self.aborts, 30), longest)
            self.aborts += 1
            return max(hint, pause * self.rng.uniform(0.5, 1))
        self.failures += 1
        if self.failures == 1:
            self.failing_since = now
        overdue = not patience or now - self.failing_since >= patience.total_seconds()
        if self.failures >= schedule.max_attempts and overdue:
            return None
        if self.failures == 1 and remedies == {Remedy.START_OVER}:
            return hint
        return max(hint, schedule.backoff(self.failures, self.rng).total_seconds())

    def account(self, status: Status) -> str:
        """Why the budget is spent."""
        # The message of an abort may quote the key that was fought over.
        detail = "" if status.remedy is Remedy.YIELD else f" ({status.message})"
        return f"Gave up after {self.failures} attempts, the last ending in {status.code}{detail}"
