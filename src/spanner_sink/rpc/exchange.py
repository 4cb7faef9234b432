"""An exchange is a generator that yields calls, is sent their replies, and returns a result.

Written so, a protocol reads top to bottom and yet runs on gRPC's callbacks, on a blocking caller
or in a simulation. A list of calls is made side by side, and answered with a list of replies.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from spanner_sink.core.outcomes import Remedy, Status
from spanner_sink.rpc import messages

# Google's clients replace a multiplexed session well before its 28 days are up.
_SESSION_LIFE = 7 * 86_400


class Call(NamedTuple):
    method: str
    resource: str
    """The session, database or operation that the call is routed by."""
    payload: bytes
    slot: int = 0
    """Calls with the same slot use the same connection."""


class Reply(NamedTuple):
    messages: Sequence[bytes]
    """All that arrived. A stream can deliver some and then fail."""
    status: Status | None = None


_T = TypeVar("_T")
Exchange: TypeAlias = Generator[Call | list[Call], Any, _T]


class Sessions:
    """The one multiplexed session that all calls share."""

    def __init__(self, database: str, role: str | None, clock: Callable[[], float]) -> None:
        session = {"multiplexed": True, "creator_role": role}
        request = messages.encode("CreateSessionRequest", database=database, session=session)
        self._create = Call("CreateSession", database, request)
        self._clock = clock
        self._name: str | None = None
        self._born = 0.0

    def get(self) -> Exchange[str | Status]:
        name = self._name
        if name is None or self._clock() - self._born > _SESSION_LIFE:
            reply: Reply = yield self._create
            if reply.status:
                return reply.status.not_about_rows()
            name = self._name = messages.parse("Session", reply.messages[0]).name
            self._born = self._clock()
        return name

    def call(self, call: Call) -> Exchange[Reply]:
        reply: Reply = yield call
        return self._checked(call, reply)

    def call_all(self, calls: list[Call]) -> Exchange[list[Reply]]:
        replies = yield calls
        return list(map(self._checked, calls, replies))

    def _checked(self, call: Call, reply: Reply) -> Reply:
        lost = reply.status and reply.status.remedy is Remedy.START_OVER
        if lost and self._name == call.resource:
            self._name = None
        return reply
