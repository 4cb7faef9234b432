"""Work of several steps, written as generators that the machine resumes.

A job yields an action and is sent its result, or yields `Until` and is resumed once that holds.
"""

import logging
import math
import random
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeAlias, TypeVar

from spanner_sink.core.actions import Action, Call, Log
from spanner_sink.core.outcomes import Status
from spanner_sink.core.recovery import Recovery
from spanner_sink.errors import RecoveryExhaustedError
from spanner_sink.options import SpannerWriterOptions


class Until(NamedTuple):
    condition: Callable[[], object] = bool
    time: float = math.inf
    """The wait ends then, whatever the condition says."""


_T = TypeVar("_T")
Job: TypeAlias = Generator[Action | Until, Any, _T]


class Jobs:
    def __init__(self, options: SpannerWriterOptions, rng: random.Random) -> None:
        self._options, self._rng = options, rng
        self.now = 0.0
        self.actions: list[Action] = []
        """Those that the driver has yet to be given."""
        self._acting: dict[Action, Job[None]] = {}
        self._waiting: dict[Job[None], Until] = {}
        self._cancellable: set[Job[None]] = set()

    def start(self, job: Job[None], *, cancellable: bool = False) -> None:
        if cancellable:
            self._cancellable.add(job)
        self._resume(job, None)

    def cancel(self) -> None:
        """End the cancellable jobs. The results that they were waiting for will be ignored."""
        ended, self._cancellable = self._cancellable, set()
        self._acting = {action: job for action, job in self._acting.items() if job not in ended}
        self._waiting = {job: until for job, until in self._waiting.items() if job not in ended}

    def complete(self, action: Action, result: Any) -> None:
        if job := self._acting.pop(action, None):
            self._resume(job, result)

    def wake(self) -> bool:
        """Resume the jobs whose wait is over, and say whether there were any."""
        woken = False
        for job, until in list(self._waiting.items()):
            if (until.time <= self.now or until.condition()) and self._waiting.pop(job, None):
                self._resume(job, None)
                woken = True
        return woken

    def next_time(self) -> float:
        return min([until.time for until in self._waiting.values()], default=math.inf)

    def _resume(self, job: Job[None], result: Any) -> None:
        try:
            step = job.send(result)
        except StopIteration:
            self._cancellable.discard(job)
            return
        if isinstance(step, Until):
            self._waiting[job] = step
        else:
            self._acting[step] = job
            self.actions.append(step)

    def log(self, level: int, message: str) -> None:
        self.actions.append(Log(level, message))

    def call(self, action: Call, purpose: str) -> Job[Any]:
        """The call's result, or the `Status` of a failure that trying again would not cure."""
        recovery = Recovery(self._options, self._rng)
        while isinstance(result := (yield action), Status) and result.transient:
            if (delay := recovery.delay([result], self.now)) is None:
                message = f"Cannot {purpose}. {recovery.account(result)}"
                raise RecoveryExhaustedError(message, result.code)
            level = logging.WARNING if recovery.failures == 2 else logging.DEBUG
            self.log(level, f"Cannot {purpose} ({result.code}); trying again in {delay:.3f} s")
            yield Until(time=self.now + delay)
        return result
