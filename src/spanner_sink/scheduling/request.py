"""A request, and what can come of sending it."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from spanner_sink.encoding.arrays import Vector
from spanner_sink.scheduling.window import Run, Window


class Remedy(Enum):
    """What a failed call asks of the writer."""

    BACK_OFF = auto()
    """The service is unreachable, slow or overloaded."""
    YIELD = auto()
    """The transaction lost to another one."""
    START_OVER = auto()
    """The session or transaction is gone; a new one can start at once."""
    SPLIT = auto()
    """Something in the request is at fault, unless every request would be refused."""
    STOP = auto()


class Status(NamedTuple):
    code: str
    message: str
    """Spanner's words, which may quote row values."""
    remedy: Remedy
    retry_after: float = 0.0


class Verdict(NamedTuple):
    rows: Vector
    status: Status | None = None
    """None if the rows are written."""
    one_group: bool = False
    """The status is that of a single BatchWrite group, so smaller groups would narrow it down."""


class Transaction(NamedTuple):
    session: str
    id: bytes
    precommit_token: bytes | None
    holds_mutations: bool = False
    """Spanner has the mutations already, and asked for a commit with a newer token."""


@dataclass(eq=False, slots=True)
class Request:
    """Some positions of a window. It is finished once they are settled, by it or by its parts."""

    window: Window
    rows: Vector
    priority: tuple[int, int]
    group_size: int | None
    whole: "Request | None" = None
    parts_left: int = 0
    waiting_for: int = 0
    blocks: "list[Request]" = field(default_factory=list)
    finished: bool = False

    runs: list[Run] = field(default_factory=list)
    size: int = 0
    failures: int = 0
    aborts: int = 0
    ticket: int = 0
    in_doubt: Transaction | None = None
    """A commit of unknown outcome. Only that same commit may be sent until it is known."""
    refusal: Status | None = None
    refused_alone: tuple[str, str] | None = None
    """The code and message with which this one row has been refused once already."""
    examined: frozenset[str] = frozenset()
    """The codes of refusals for which the cause has been looked into already."""
