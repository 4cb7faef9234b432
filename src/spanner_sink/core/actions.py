"""What the machine asks its driver to do. An action's result goes back to `Machine.complete`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from spanner_sink.core.outcomes import Transaction
from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.shape import Run
from spanner_sink.mutation import FailedMutation
from spanner_sink.ordering.plan import Plan
from spanner_sink.ordering.unique import Lookup

Answer = datetime | BaseException | None
"""What a caller's future gets."""


class Marker(NamedTuple):
    """The progress that a commit records beside its rows. See `progress`."""

    slot: int
    step: int
    text: str
    without_rows: str
    """What to record if the commit is to be given up."""


@dataclass(eq=False, slots=True)
class Action:
    """Nobody changes one once it is made. They are told apart by identity."""


@dataclass(eq=False, slots=True)
class Compute(Action):
    """Work that is too slow to do under the driver's lock. Its result is the function's."""

    work: Callable[[], Any]


@dataclass(eq=False, slots=True)
class Send(Action):
    """One attempt at a request. Its result is an `Outcome`."""

    rows: Vector
    runs: Sequence[Run]
    size: int
    batch_write: bool
    slot: int
    in_doubt: Transaction | None
    aborted: bytes | None
    marker: Marker | None


@dataclass(eq=False, slots=True)
class Call(Action):
    """One attempt at something other than a request. If it fails, its result is a `Status`."""


@dataclass(eq=False, slots=True)
class ReadSchema(Call):
    tables: frozenset[str]


@dataclass(eq=False, slots=True)
class ReadRows(Call):
    lookup: Lookup


@dataclass(eq=False, slots=True)
class CommitNothing(Call):
    """Shows whether Spanner refuses commits whatever their rows."""


@dataclass(eq=False, slots=True)
class RecordProgress(Call):
    marker: Marker


@dataclass(eq=False, slots=True)
class ForHandler(Action):
    """These are performed one at a time, in order."""


@dataclass(eq=False, slots=True)
class Report(ForHandler):
    failures: Sequence[FailedMutation]


@dataclass(eq=False, slots=True)
class ReportWritten(ForHandler):
    """For a handler that watches for writes that supersede the rows it keeps."""

    plan: Plan
    rows: Vector


@dataclass(eq=False, slots=True)
class FlushHandler(ForHandler):
    pass


@dataclass(eq=False, slots=True)
class Acknowledge(Action):
    """Settle these futures, which the machine knows only as tokens. It has no result."""

    answers: Sequence[tuple[object, Answer]]


@dataclass(eq=False, slots=True)
class Log(Action):
    """It has no result."""

    level: int
    message: str
