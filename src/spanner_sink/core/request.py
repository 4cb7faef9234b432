"""A request: some positions of one window, on their way to Spanner. The scheduler owns it.

    WAITING -> READY -> SENT -> DONE
                ^ |      |-> BACKING_OFF -> READY
                | |      |-> REFUSED -> DONE, once its rows are blamed
                | v      v     |
     parts <- DIVIDED <--------+    and DIVIDED -> DONE, once its parts are

A request holds up those that wait for it until it is DONE, through any number of retries and
divisions. That is the whole of the ordering guarantee.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from spanner_sink.core.actions import Marker
from spanner_sink.core.outcomes import Status, Transaction
from spanner_sink.core.recovery import Recovery
from spanner_sink.core.window import Window
from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.shape import Run
from spanner_sink.ordering.plan import Plan


class State(Enum):
    WAITING = auto()
    """For requests that it depends on."""
    READY = auto()
    """For room among the requests in flight."""
    SENT = auto()
    BACKING_OFF = auto()
    REFUSED = auto()
    """The judge is finding out whose fault that is."""
    DIVIDED = auto()
    """Other requests, its parts, carry what is left of it."""
    DONE = auto()


TRANSITIONS = {
    State.WAITING: (State.READY,),
    State.READY: (State.SENT, State.DIVIDED),
    State.SENT: (State.DONE, State.BACKING_OFF, State.REFUSED, State.DIVIDED),
    State.BACKING_OFF: (State.READY,),
    State.REFUSED: (State.DONE, State.DIVIDED),
    State.DIVIDED: (State.DONE,),
    State.DONE: (),
}


@dataclass(frozen=True, slots=True)
class Findings:
    """What earlier refusals of these rows have shown. A request's parts inherit it."""

    examined: frozenset[str] = frozenset()
    """The codes of refusals whose cause has been looked for by reading."""
    refused_alone: tuple[str, str] | None = None
    """The code and message with which this one mutation or group has been refused before."""


@dataclass(eq=False, slots=True)
class Request:
    window: Window
    plan: Plan
    rows: Vector
    rows_per_group: int | None
    """For BatchWrite. None means Commit."""
    order: int
    """Lower goes first."""
    recovery: Recovery
    whole: "Request | None" = None
    findings: Findings = Findings()
    state: State = State.WAITING

    unfinished: int = 0
    """How many requests it waits for, or once divided how many of its parts are not done."""
    blocks: "list[Request]" = field(default_factory=list)

    runs: Sequence[Run] = ()
    size: int = 0
    load: float = 0.0
    attempts: int = 0
    slot: int | None = None
    """Held from sending until the outcome is known. It picks the connection and progress row."""
    marker: Marker | None = None
    in_doubt: Transaction | None = None
    aborted: bytes | None = None
    refusal: Status | None = None

    def become(self, state: State) -> None:
        if state not in TRANSITIONS[self.state]:
            raise AssertionError(f"A request cannot go from {self.state.name} to {state.name}")
        self.state = state
