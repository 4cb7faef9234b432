"""An exchange is a generator that yields calls, is sent their replies, and returns a result.

Written so, a protocol reads top to bottom and yet runs on gRPC's callbacks, on a blocking caller
or in a simulation.
"""

from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from spanner_sink.encoding.wire import field
from spanner_sink.rpc import messages
from spanner_sink.scheduling.request import Remedy, Status

# Google's clients replace a multiplexed session well before its 28 days are up.
_SESSION_LIFE = 7 * 86_400
_MULTIPLEXED = b"\x30\x01"


class Call(NamedTuple):
    method: str
    session: str | None
    """For routing; None routes by the database."""
    payload: bytes


class Reply(NamedTuple):
    messages: Sequence[bytes]
    """All that arrived. A stream can deliver some and then fail."""
    status: Status | None = None


_T = TypeVar("_T")
Exchange: TypeAlias = Generator[Call, Reply, _T]


class Sessions:
    """The one multiplexed session that all calls share."""

    def __init__(self, database: str, clock: Callable[[], float]) -> None:
        self._request = field(1, database.encode()) + field(2, _MULTIPLEXED)
        self._clock = clock
        self._name: str | None = None
        self._born = 0.0

    def get(self) -> Exchange[str | Status]:
        name = self._name
        if name is None or self._clock() - self._born > _SESSION_LIFE:
            reply = yield Call("CreateSession", None, self._request)
            if reply.status:
                # No row was sent, so none can be at fault.
                refused = reply.status.remedy is Remedy.SPLIT
                return reply.status._replace(remedy=Remedy.STOP) if refused else reply.status
            name = self._name = messages.parse("Session", reply.messages[0]).name
            self._born = self._clock()
        return name

    def call(self, method: str, session: str, *fields: bytes | memoryview) -> Exchange[Reply]:
        """One call whose request starts with the session, as all of Spanner's do."""
        reply = yield Call(method, session, b"".join([field(1, session.encode()), *fields]))
        if reply.status and reply.status.remedy is Remedy.START_OVER and self._name == session:
            self._name = None
        return reply
