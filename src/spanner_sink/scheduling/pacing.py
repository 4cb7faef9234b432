"""How many requests may be out at once, how many rows a second, and how soon to try again."""

import math
import random
from collections.abc import Sequence

from spanner_sink.options import RetrySchedule
from spanner_sink.scheduling.request import Remedy, Status


def retry_delay(
    schedule: RetrySchedule, failures: int, statuses: Sequence[Status], rng: random.Random
) -> float:
    """Never sooner than the server asks. A first lost session is replaced at once."""
    hint = max(status.retry_after for status in statuses)
    if failures == 1 and all(status.remedy is Remedy.START_OVER for status in statuses):
        return hint
    return max(hint, schedule.backoff(failures, rng).total_seconds())


class Concurrency:
    """A limit that halves when Spanner pushes back, and creeps up again as writes succeed."""

    def __init__(self, most: int) -> None:
        self.in_flight = 0
        self._most = most
        self._limit = float(most)
        self._sent = 0
        self._last_before_cut = 0
        self._last_crowded = 0

    @property
    def limit(self) -> int:
        return int(self._limit)

    def start(self) -> int:
        """Returns the ticket that the request's outcome is reported with."""
        self._sent += 1
        self.in_flight += 1
        if self.in_flight > 1:
            self._last_crowded = self._sent
        return self._sent

    def had_company(self, ticket: int) -> bool:
        """Whether another request was out at any time while this one was."""
        return self._last_crowded >= ticket

    def finish(self, ticket: int, *, pushed_back: bool) -> None:
        if not pushed_back:
            # Slower still near 1, so that a server that takes one writer is seldom tested.
            self._limit = min(self._most, self._limit + 1 / max(self._limit, 8))
        elif ticket > self._last_before_cut:
            # Requests sent before the last cut tell nothing about the present limit.
            self._limit = max(1.0, self._limit / 2)
            self._last_before_cut = self._sent
        self.in_flight -= 1


class Rate:
    """Spaces out rows. Time spent idle earns no burst."""

    def __init__(self, rows_per_second: float | None) -> None:
        self._rows_per_second = rows_per_second
        self.free_at = -math.inf

    def spend(self, rows: int, now: float) -> None:
        if self._rows_per_second:
            self.free_at = max(self.free_at, now) + rows / self._rows_per_second
