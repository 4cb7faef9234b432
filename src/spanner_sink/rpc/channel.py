"""Runs exchanges over gRPC.

Ctrl-C raises in the main thread at any instruction. If that thread is then starting a call that
gRPC's callback thread is to finish, the channel can never be closed. So it starts none.
"""

import itertools
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar, cast
from urllib.parse import quote

import grpc

from spanner_sink.core.outcomes import Status
from spanner_sink.rpc import statuses
from spanner_sink.rpc.connection import Connection
from spanner_sink.rpc.exchange import Call, Exchange, Reply

_T = TypeVar("_T")
_Collect = Callable[[], Any]
_SPANNER, _ADMIN = "google.spanner.v1.Spanner", "google.spanner.admin.database.v1.DatabaseAdmin"
# Each method's service, and the field of its request that it is routed by.
_METHODS = {
    "CreateSession": (_SPANNER, "database"),
    "BeginTransaction": (_SPANNER, "session"),
    "Commit": (_SPANNER, "session"),
    "Rollback": (_SPANNER, "session"),
    "BatchWrite": (_SPANNER, "session"),
    "ExecuteStreamingSql": (_SPANNER, "session"),
    "StreamingRead": (_SPANNER, "session"),
    "UpdateDatabaseDdl": (_ADMIN, "database"),
    "TestIamPermissions": (_ADMIN, "resource"),
    "GetOperation": ("google.longrunning.Operations", "name"),
}
_STREAMING = ("BatchWrite", "ExecuteStreamingSql", "StreamingRead")
# Spanner allows 100 streams on a connection, and reads need some. Connections are filled in order,
# as each has a thread of gRPC's, and threads taking turns at the interpreter cost CPU.
_CALLS_PER_CONNECTION = 96
_SPARE_READERS = 16
_OPTIONS = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_metadata_size", 1 << 20),  # A refusal may quote a long value.
    ("grpc.keepalive_time_ms", 120_000),
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
    # gRPC's own wait to reconnect grows to two minutes, which would outlast the recovery budget.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    ("grpc.primary_user_agent", "spanner-sink"),
    ("SingleThreadedUnaryStream", 1),  # A stream is driven by its reader, with no callback thread.
]
_clients = itertools.count(1)
# An interrupt can leave the main thread holding a gRPC channel's lock, and any other thread that
# then collected the channel would wait for it for ever. So such channels are never collected.
_interrupted: list[object] = []


class _Running(NamedTuple):
    exchange: Exchange[Any]
    deadline: float
    done: Callable[[Any], None]
    broken: Callable[[Exception], None]


class Channel:
    """A small pool of connections, each made when a call first needs it."""

    def __init__(self, connection: Connection, most_calls: int, *, admin: bool = False) -> None:
        self._database = connection.database
        count = -(-most_calls // _CALLS_PER_CONNECTION)
        self._channels, self._authorize = connection.open(_OPTIONS, count, admin=admin)
        self._stubs: dict[tuple[int, str], Any] = {}
        # gRPC has no callbacks for streams, so each is read by a thread.
        self._readers = ThreadPoolExecutor(most_calls + _SPARE_READERS, "spanner-sink-stream")
        self._to_start: SimpleQueue[_Running | None] = SimpleQueue()
        self._starter = threading.Thread(target=self._serve, name="spanner-sink-start", daemon=True)
        self._starter.start()
        self._client = f"1.{secrets.token_hex(8)}.{next(_clients)}"
        self._numbers = itertools.count(1)

    def run(self, exchange: Exchange[_T], timeout: float) -> _T:
        """Run the exchange on this thread and return its result."""
        deadline = time.monotonic() + timeout
        call, result = _resume(exchange, None)
        try:
            while call is not None:
                call, result = _resume(exchange, self._open(call, deadline)())
        except (KeyboardInterrupt, SystemExit):
            _interrupted.append(self._channels)
            raise
        return cast(_T, result)

    def start(
        self,
        exchange: Exchange[_T],
        timeout: float,
        done: Callable[[_T], None],
        broken: Callable[[Exception], None],
    ) -> None:
        """Run the exchange without waiting. Callbacks cost half the CPU that threads do."""
        running = _Running(exchange, time.monotonic() + timeout, done, broken)
        if threading.current_thread() is threading.main_thread():
            self._to_start.put(running)
        else:
            self._advance(running, None)

    def _serve(self) -> None:
        while running := self._to_start.get():
            self._advance(running, None)
            del running  # Or its window would be kept until the next one comes.

    def _advance(self, running: _Running, collect: _Collect | None) -> None:
        # A closure that called itself would be a cycle, and keep each window until a full GC.
        exchange, deadline, done, broken = running
        try:
            call, result = _resume(exchange, collect() if collect else None)
            if call is None:
                done(result)
                return
            advance = partial(self._advance, running)
            if isinstance(call, list) or call.method in _STREAMING:
                self._readers.submit(advance, self._open(call, deadline))
            elif isinstance(ready := self._prepare(call, deadline), Reply):
                self._readers.submit(advance, lambda: ready)
            else:
                future = ready[0].future(call.payload, **ready[1])
                future.add_done_callback(lambda ended: advance(partial(_unary, ended.result)))
        except Exception as error:
            broken(error)

    def _open(self, call: Call | list[Call], deadline: float) -> _Collect:
        """A stream starts now; a unary call is made when it is collected."""
        if isinstance(call, list):
            opened = [self._open(each, deadline) for each in call]
            return lambda: [collect() for collect in opened]
        if isinstance(ready := self._prepare(call, deadline), Reply):
            return lambda: ready
        send = partial(ready[0], call.payload, **ready[1])
        return partial(_stream, send()) if call.method in _STREAMING else partial(_unary, send)

    def _prepare(self, call: Call, deadline: float) -> tuple[Any, dict[str, Any]] | Reply:
        """The stub and its arguments, or the reply for a call that cannot be authorized."""
        number, link = next(self._numbers), max(call.slot, 0) // _CALLS_PER_CONNECTION
        request_id = "x-goog-spanner-request-id", f"{self._client}.{link + 1}.{number}.1"
        headers = [*_routing(self._database, _METHODS[call.method][1], call.resource), request_id]
        if self._authorize and (status := self._authorize(headers)):
            return Reply((), statuses.classify(*status))
        arguments = {"timeout": deadline - time.monotonic(), "metadata": headers}
        return self._stubs.get((link, call.method)) or self._stub(link, call.method), arguments

    def _stub(self, link: int, method: str) -> Any:
        channel = self._channels[link]
        make = channel.unary_stream if method in _STREAMING else channel.unary_unary
        self._stubs[link, method] = make(
            f"/{_METHODS[method][0]}/{method}", _registered_method=True
        )
        return self._stubs[link, method]

    def close(self) -> None:
        """Cancels whatever is under way."""
        for channel in self._channels:
            channel.close()
        self._to_start.put(None)
        self._starter.join()
        self._readers.shutdown(cancel_futures=True)


def _resume(exchange: Exchange[Any], reply: Any) -> tuple[Call | list[Call] | None, Any]:
    """The exchange's next call, or None and its result."""
    try:
        return exchange.send(reply), None
    except StopIteration as end:
        return None, end.value


@lru_cache(maxsize=64)
def _routing(database: str, field: str, resource: str) -> tuple[tuple[str, str], ...]:
    return (
        ("google-cloud-resource-prefix", database),
        ("x-goog-request-params", f"{field}={quote(resource)}"),
        ("x-goog-spanner-route-to-leader", "true"),
    )


def _unary(result: Callable[[], bytes]) -> Reply:
    try:
        return Reply([result()])
    except grpc.RpcError as error:
        return Reply((), _status(error))


def _stream(messages: Iterator[bytes]) -> Reply:
    received: list[bytes] = []
    try:
        received.extend(messages)
    except grpc.RpcError as error:
        return Reply(received, _status(error))
    return Reply(received)


def _status(error: Any) -> Status:
    trailers = dict(error.trailing_metadata() or ())
    return statuses.classify(error.code().name, error.details() or "", trailers)
