"""How much may be in flight, and how many rows a second.

Two limits apply. Failures steer the number of requests. Latency steers their combined load, since
Spanner shows overload by answering slowly long before it fails anything.
"""

import math
from typing import NamedTuple

from spanner_sink.options import SpannerWriterOptions

_ROW_BYTES = 2048  # Load is counted in rows, and a larger row counts as several.
_FIRST_LOAD = 1000  # Little enough that many writers can start at once on a small instance.
_USUAL_BATCHES = 32
_FASTEST_GROWTH = 16
_QUICK = 0.5  # Seconds. Only a server that answers within this is given more than the usual load.
# Added to what a writer's own rate would justify. Writers that share a full server all see the
# same latency, so this term is what evens out their shares.
_SHARE = 100
# Other traffic aborts a few commits whatever we do. Only when this many of the recent ones are
# aborted is it taken for our requests colliding with each other.
_TOO_MANY_ABORTS, _RECENT = 0.4, 8


class Ticket(NamedTuple):
    number: int
    sent_at: float
    load: float
    load_in_flight: float
    """When it was sent, its own included."""


def load_of(rows: int, size: int) -> float:
    return max(rows, size / _ROW_BYTES)


class Throttle:
    def __init__(self, options: SpannerWriterOptions) -> None:
        self._most = options.effective_max_in_flight
        self._rows_per_second = options.max_rows_per_second
        self._usual = _USUAL_BATCHES * max(options.max_batch_mutations, _FIRST_LOAD / 2)
        self._slow = options.batch_write_timeout.total_seconds() / 6
        """The latency at which the load stops growing, well short of the timeout."""
        self.in_flight = 0
        self.load_limit = float(_FIRST_LOAD)
        self.overloaded = False
        """Whether latency has pushed the load limit down, and it has not recovered."""
        self.latency = 0.01
        """Of recent commits, smoothed."""
        self.free_at = -math.inf
        """When the rate cap next lets rows go. Time spent idle earns no burst."""
        self._request_limit = float(self._most)
        self._load = self._abort_share = 0.0
        self._last_load = 1.0
        self._sent = self._last_before_cut = self._last_crowded = 0

    @property
    def request_limit(self) -> int:
        return int(self._request_limit)

    @property
    def limit(self) -> int:
        """How many requests like the last one both limits allow."""
        return max(1, min(self.request_limit, int(self.load_limit / self._last_load)))

    @property
    def largest_request(self) -> float:
        return self.load_limit / 2 if self.overloaded else math.inf

    def has_room_for(self, load: float) -> bool:
        return not self.in_flight or self._load + load <= self.load_limit

    def spend(self, rows: int, now: float) -> None:
        if self._rows_per_second:
            self.free_at = max(self.free_at, now) + rows / self._rows_per_second

    def start(self, load: float, now: float) -> Ticket:
        self._sent += 1
        self.in_flight += 1
        self._load, self._last_load = self._load + load, load
        if self.in_flight > 1:
            self._last_crowded = self._sent
        return Ticket(self._sent, now, load, self._load)

    def had_company(self, ticket: Ticket) -> bool:
        """Whether another request was out at any time while this one was."""
        return self._last_crowded >= ticket.number

    def finish(self, ticket: Ticket, *, aborted: bool, pushed_back: bool) -> None:
        self.in_flight -= 1
        self._load = self._load - ticket.load if self.in_flight else 0.0
        self._abort_share += (aborted - self._abort_share) / _RECENT
        if pushed_back or (aborted and self._abort_share > _TOO_MANY_ABORTS):
            # Requests sent before the last cut tell nothing about the present limit.
            if ticket.number > self._last_before_cut:
                self._request_limit = max(1.0, min(self._request_limit, 2 * self.in_flight + 2) / 2)
                self._last_before_cut = self._sent
        elif not aborted:
            # Slower near 1, so that a server that takes one writer is seldom tested.
            step = 1 / 8 if self._request_limit < 8 else 1 / 4
            self._request_limit = min(self._most, self._request_limit + step)

    def measure(self, ticket: Ticket, now: float) -> None:
        """Aim for the load that, at the rate just seen, would be answered in good time."""
        latency = max(now - ticket.sent_at, 1e-6)
        self.latency += (latency - self.latency) / _RECENT
        rate, quick = ticket.load_in_flight / latency, min(_QUICK, self._slow)
        aim = max(min(rate * self._slow + _SHARE, self._usual), rate * quick)
        if latency > self._slow:
            self.load_limit, self.overloaded = aim, True
            return
        kept = self.load_limit if latency <= quick else min(self.load_limit, self._usual)
        self.load_limit = max(kept, min(aim, _FASTEST_GROWTH * ticket.load_in_flight))
        self.overloaded &= self.load_limit < self._usual
