"""Counts attempts, and says in the log when trouble starts and ends."""

import logging
import math
from collections import Counter, deque

from spanner_sink.core.actions import Send
from spanner_sink.core.jobs import Jobs
from spanner_sink.core.outcomes import Outcome, Remedy
from spanner_sink.core.throttle import Throttle

_LATENCY_SAMPLES = 1024
_REMINDER = 60.0  # Seconds between warnings.


class Statistics:
    """Spanner's messages may quote rows, so only their codes are logged."""

    def __init__(self, jobs: Jobs, throttle: Throttle) -> None:
        self._jobs, self._throttle = jobs, throttle
        self.written = self.skipped = self.refused = self.requests = self.bytes = 0
        """`refused` counts the mutations of refused groups; the handler has a count of its own."""
        self.possibly_repeated = 0
        self.errors: Counter[str] = Counter()
        self.latencies: deque[float] = deque(maxlen=_LATENCY_SAMPLES)
        self._failing_since: float | None = None
        self._warned_at = -math.inf
        self._overloaded = False

    def sent(self, send: Send) -> None:
        self.requests += 1
        self.bytes += send.size

    def answered(self, outcome: Outcome, latency: float) -> None:
        if count := sum(map(len, outcome.unknowable)):
            self.possibly_repeated += count
            message = f"{count} mutations are sent again, though they may have been written"
            self._jobs.log(logging.WARNING, message)
        self.latencies.append(latency)
        self.errors.update({each.status.code for each in outcome.verdicts if each.status})
        self.written += sum(len(each.rows) for each in outcome.verdicts if not each.status)

    def log(self, outcome: Outcome, sent_at: float, delay: float) -> None:
        log, now, throttle = self._jobs.log, self._jobs.now, self._throttle
        statuses = [each.status for each in outcome.verdicts if each.status]
        if status := next((each for each in statuses if each.transient), None):
            serious = status.remedy is Remedy.BACK_OFF
            loud = serious and now - self._warned_at > _REMINDER
            if loud:
                self._warned_at = now
                self._failing_since = now if self._failing_since is None else self._failing_since
            log(
                logging.WARNING if loud else logging.DEBUG,
                f"A write ended in {status.code}; trying again in {delay:.3f} s, with at most "
                f"{throttle.limit} requests in flight",
            )
        elif self._failing_since is not None and sent_at >= self._failing_since:
            log(logging.INFO, f"Writes succeed again after {now - self._failing_since:.1f} s")
            self._failing_since = None
        if throttle.overloaded != self._overloaded:
            self._overloaded = throttle.overloaded
            slow = f"Spanner took {now - sent_at:.1f} s over a write; sending less at a time"
            log(logging.INFO, slow if self._overloaded else "Spanner answers in good time again")
