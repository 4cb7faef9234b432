"""What can come of a call to Spanner."""

from collections.abc import Sequence
from datetime import datetime
from enum import Enum, auto
from typing import Any, NamedTuple

from spanner_sink.encoding.arrays import Vector
from spanner_sink.errors import RpcError

_REASONS = {
    "ALREADY_EXISTS": "a row with that key or unique value exists",
    "NOT_FOUND": "the row or its parent does not exist",
    "OUT_OF_RANGE": "a CHECK constraint or a range is violated",
    "RESOURCE_EXHAUSTED": "too large to send",
}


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


class Cause(Enum):
    """What a refusal is known to be about. Spanner's wording may change, so UNKNOWN is safe."""

    UNKNOWN = auto()
    ROW = auto()
    FOREIGN_KEY = auto()
    MISSING_NAME = auto()
    WHOLE_CALL = auto()
    """A BatchWrite failed as a whole, which is not how it refuses a row."""


class Status(NamedTuple):
    code: str
    message: str
    """Spanner's words, which may quote row values."""
    remedy: Remedy
    retry_after: float = 0.0
    cause: Cause = Cause.UNKNOWN

    @property
    def transient(self) -> bool:
        return self.remedy not in (Remedy.SPLIT, Remedy.STOP)

    @property
    def reason(self) -> str:
        """A refusal's cause in words that quote no value."""
        if self.cause is Cause.FOREIGN_KEY:
            return "a foreign key is violated"
        return _REASONS.get(self.code, "Spanner will not store it")

    def error(self, purpose: str) -> RpcError:
        return RpcError(f"Cannot {purpose}: {self.code}: {self.message}", self.code)

    def not_about_rows(self) -> "Status":
        """For a call whose refusal no row can have caused."""
        return self._replace(remedy=Remedy.STOP) if self.remedy is Remedy.SPLIT else self


class Transaction(NamedTuple):
    session: str
    id: bytes
    """Empty for a single-use transaction."""
    precommit_token: Any = None
    holds_mutations: bool = False
    """Spanner has the mutations already, and asked for a commit with a newer token."""


class Commit(NamedTuple):
    """How one attempt at a commit ended."""

    status: Status | None = None
    """None if it is committed."""
    committed_at: datetime | None = None
    in_doubt: Transaction | None = None
    """The outcome is unknown. Only this same commit may be sent until it is known."""
    aborted: bytes | None = None
    """The id of the transaction, if it lost to another. Naming it gives the next one priority."""
    forgotten: bool = False
    """The outcome of an earlier attempt will never be known."""
    marked: bool = False
    """The attempt's progress marker moved on, with the rows or without them."""


class Verdict(NamedTuple):
    rows: Vector
    status: Status | None = None
    """None if the rows are written."""
    one_group: bool = False
    """The status is that of a single BatchWrite group, so smaller groups would narrow it down."""


class Outcome(NamedTuple):
    """How one attempt at a request ended. Between them, the verdicts cover all its rows."""

    verdicts: Sequence[Verdict]
    commit: Commit = Commit()
    """Not used by BatchWrite."""
    unknowable: Sequence[Vector] = ()
    """Rows that this attempt or an earlier one may have written. That will never be known."""
