"""Sessions, and the life of a transaction from its beginning to its outcome.

Nothing takes a lock on rows. A read-write transaction remembers what it read, and is aborted as
soon as one of those reads would give another answer.
"""

import itertools
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from spanner_sink.testing.embedded.status import (
    Code,
    Refusal,
    missing_resource,
    not_found,
    precondition,
)
from spanner_sink.testing.protos import pb

REMEMBERED = 20_000
"""How many transactions, and how many sessions. A forgotten one can no longer commit."""


class Session(NamedTuple):
    name: str
    multiplexed: bool
    role: str


class Committed(NamedTuple):
    micros: int
    mutation_count: int


def outcome_unknown() -> Refusal:
    return Refusal(Code.UNKNOWN, "Transaction outcome unknown.")


@dataclass(slots=True)
class Begun:
    id: bytes
    session: Session
    read_only: bool
    mutation_key: Any = None
    token_number: int = 0
    """The sequence number of the last precommit token given out."""
    asks_again: bool = False
    """Whether a Commit with an older token gets the last one, instead of an error."""
    buffered: list[Any] = field(default_factory=list)
    """The mutations of a Commit that was answered with a token."""
    reads: list[Callable[[], bool]] = field(default_factory=list)
    """For each read, whether it would still give the same answer."""
    outcome: Committed | Refusal | None = None

    @property
    def needs_token(self) -> bool:
        return bool(self.id) and self.session.multiplexed and not self.read_only

    @property
    def token(self) -> Any:
        return pb.MultiplexedSessionPrecommitToken(
            precommit_token=b"%s/%d" % (self.id, self.token_number), seq_num=self.token_number
        )

    def new_token(self) -> Any:
        self.token_number += 1
        return self.token

    def holds_token(self, commit: Any) -> bool:
        return not self.needs_token or (
            self.token_number > 0 and commit.precommit_token == self.token
        )

    def end(self, outcome: Committed | Refusal) -> None:
        self.outcome = outcome.copy() if isinstance(outcome, Refusal) else outcome
        self.mutation_key, self.buffered, self.reads = None, [], []

    def check_reads(self) -> None:
        if not all(unchanged() for unchanged in self.reads):
            raise Refusal(Code.ABORTED, "Transaction was aborted: what it read has changed.")

    def check_mutation_key(self, mutations: Sequence[Any]) -> None:
        if self.mutation_key is not None and not self.reads and self.mutation_key not in mutations:
            raise precondition("The transaction's mutation key is not one of its mutations.")


class Sessions:
    def __init__(self, database: str) -> None:
        self._database = database
        self._ids = itertools.count(1)
        self._sessions: OrderedDict[str, Session] = OrderedDict()
        self.transactions: OrderedDict[bytes, Begun] = OrderedDict()

    def check_database(self, name: str) -> None:
        if name != self._database:
            raise missing_resource("google.spanner.admin.database.v1.Database", name)

    def create(self, multiplexed: bool, role: str) -> Session:
        session = Session(f"{self._database}/sessions/{next(self._ids)}", multiplexed, role)
        _remember(self._sessions, session.name, session)
        return session

    def get(self, name: str) -> Session:
        if name not in self._sessions:
            self.check_database(name.partition("/sessions/")[0])
            raise missing_resource("google.spanner.v1.Session", name)
        self._sessions.move_to_end(name)
        return self._sessions[name]

    def delete(self, name: str) -> None:
        del self._sessions[name]

    def clear(self) -> None:
        self._sessions.clear()
        self.transactions.clear()

    def begin(self, session: Session, read_only: bool) -> Begun:
        begun = Begun(b"%d" % next(self._ids), session, read_only)
        _remember(self.transactions, begun.id, begun)
        return begun

    def find(self, session: Session, id_: bytes) -> Begun:
        begun = self.transactions.get(id_)
        if begun is None and id_.isdigit() and len(self.transactions) == REMEMBERED:
            raise outcome_unknown()
        if begun is None or begun.session != session:
            raise not_found(f"Transaction not found: {id_!r}")
        return begun


def _remember(memory: OrderedDict[Any, Any], key: Any, value: Any) -> None:
    memory[key] = value
    if len(memory) > REMEMBERED:
        memory.popitem(last=False)
