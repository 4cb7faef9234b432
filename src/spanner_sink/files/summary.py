"""What a load or a replay has done, free of row values."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from spanner_sink.metrics import WriterMetrics
from spanner_sink.mutation import FailedMutation

_EXAMPLES = 3
_MOST_NAMES = 1024


@dataclass
class Cause:
    table: str | None
    column: str | None
    status: str
    reason: str
    count: int = 0
    examples: list[str] = field(default_factory=list)
    """Where the first few were."""


@dataclass
class Summary:
    """Once a run has finished, read = written + refused + skipped."""

    read: int = 0
    written: int = 0
    refused: int = 0
    skipped: int = 0
    earlier_read: int = 0
    """By the runs that this one resumes."""
    earlier_refused: int = 0
    causes: dict[tuple[str | None, ...], Cause] = field(default_factory=dict)
    notes: Counter[str] = field(default_factory=Counter)
    """Remarks, each with the number of rows it concerns, if any."""
    ignored: dict[str, list[str]] = field(default_factory=dict)
    """By table, the names in its files that were not loaded."""
    probe: Callable[[], WriterMetrics] | None = None
    """The writer's counts at this moment, for a thread that shows progress while the load waits."""

    def ignore(self, table: str, name: str) -> None:
        names = self.ignored.setdefault(table, [])
        if len(names) < _MOST_NAMES and name[:128] not in names:
            names.append(name[:128])

    def count(self, metrics: WriterMetrics, excused: int = 0) -> None:
        """Refusals are counted by `blame`, but for the `excused` ones, which count as skipped."""
        self.read, self.written = metrics.received, metrics.written
        self.skipped = metrics.skipped + excused

    def blame(self, failed: FailedMutation, place: str) -> None:
        key = (failed.table, failed.column, failed.status, failed.reason)
        cause = self.causes.setdefault(key, Cause(*key))
        cause.count += 1
        self.refused += 1
        if len(cause.examples) < _EXAMPLES:
            cause.examples.append(place)

    def ranked_causes(self) -> list[Cause]:
        return sorted(self.causes.values(), key=lambda cause: -cause.count)
