"""Shows how a run is going: a bar on a terminal, and elsewhere a line while it is stalled.

A thread of its own does the drawing, since the run's thread is blocked whenever Spanner is slow.
"""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from spanner_sink.files.summary import Summary

STALL_SECONDS = 5.0
_REMINDER_SECONDS = 30.0
_TICK = 0.25

Report = Callable[[str, float | None], None]
"""Takes what is being done, and the share of the whole that is done if that is known."""


class _Pace:
    """Counts the rows that Spanner has confirmed, not those that wait in the writer's buffer."""

    def __init__(self, summary: Summary) -> None:
        self._summary = summary
        self._moved = time.monotonic()
        self._recent = deque([(self._moved, 0)], maxlen=int(STALL_SECONDS / _TICK))
        self._errors: dict[str, int] = {}
        self.stalled = False

    def describe(self) -> str:
        summary, now = self._summary, time.monotonic()
        metrics = summary.probe() if summary.probe else None
        done = metrics.written + metrics.refused + metrics.skipped if metrics else summary.read
        if (
            not metrics
            or metrics.buffered <= getattr(metrics, "held", 0)
            or done != self._recent[-1][1]
        ):
            self._moved, self._errors = now, dict(metrics.errors if metrics else {})
        self._recent.append((now, done))
        self.stalled = now - self._moved >= STALL_SECONDS
        text = f"{done:,} rows" + (f", {summary.refused:,} refused" if summary.refused else "")
        if metrics and self.stalled:
            new = [
                name for name, count in metrics.errors.items() if count > self._errors.get(name, 0)
            ]
            cause = f" ({', '.join(new)})" if new else ""
            return f"{text}, waiting for Spanner for {now - self._moved:.0f} s{cause}"
        since, earlier = self._recent[0]
        return f"{text}, {(done - earlier) / max(now - since, 0.001):,.0f} rows/s"


class _Log:
    def __init__(self) -> None:
        self._next = 0.0

    def draw(self, name: str, share: float | None, text: str, stalled: bool) -> None:
        if stalled and time.monotonic() >= self._next:
            print(f"{name}: {text}", file=sys.stderr, flush=True)
            self._next = time.monotonic() + _REMINDER_SECONDS


class _Bar:
    def __init__(self, stack: ExitStack) -> None:
        from rich import progress
        from rich.console import Console

        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=20),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[counts]}"),
            console=Console(stderr=True),
            transient=True,
            auto_refresh=False,
        )
        self._task = stack.enter_context(self._bar).add_task("", total=None, counts="")
        self._start: tuple[float, float] | None = None

    def draw(self, name: str, share: float | None, text: str, stalled: bool) -> None:
        if share is not None:
            # What an earlier run did must not count towards the estimate of the time left.
            began, before = self._start = self._start or (time.monotonic(), share)
            if before < share < 1 and not stalled:
                left = int((time.monotonic() - began) * (1 - share) / (share - before))
                text += f", {left // 3600}:{left // 60 % 60:02}:{left % 60:02} left"
        known: dict[str, Any] = {} if share is None else {"total": 1, "completed": share}
        self._bar.update(self._task, description=name[-30:], counts=text, refresh=True, **known)


@contextmanager
def showing_progress(summary: Summary) -> Iterator[Report]:
    pace, ended = _Pace(summary), threading.Event()
    latest: tuple[str, float | None] = ("Connecting", None)

    def report(name: str, share: float | None) -> None:
        nonlocal latest
        latest = name, share

    def draw() -> None:
        while True:
            last = ended.wait(_TICK)
            display.draw(*latest, pace.describe(), pace.stalled)
            if last:
                return

    with ExitStack() as stack:
        display = _Bar(stack) if sys.stderr.isatty() else _Log()
        thread = threading.Thread(target=draw, name="progress", daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(ended.set)
        yield report
