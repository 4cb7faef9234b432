"""Runs exchanges over gRPC.

Ctrl-C raises in the main thread at any instruction. If that thread is then starting a call that
gRPC's callback thread is to finish, the channel can never be closed. So it starts none.
"""

import itertools
import math
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import grpc

from spanner_sink.rpc import statuses
from spanner_sink.rpc.connection import Connection
from spanner_sink.rpc.exchange import Call, Exchange, Reply
from spanner_sink.scheduling.request import Status

_T = TypeVar("_T")
_Collect = Callable[[], Reply]
_STREAMING = ("BatchWrite", "ExecuteStreamingSql", "StreamingRead")
_UNARY = ("CreateSession", "BeginTransaction", "Commit")
_CALLS_PER_CHANNEL = 80  # Spanner allows 100 streams on a connection; leave room for reads.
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


class _Running(NamedTuple):
    exchange: Exchange[Any]
    deadline: float
    done: Callable[[Any], None]
    broken: Callable[[Exception], None]


class Channel:
    def __init__(self, connection: Connection, most_calls: int) -> None:
        self._database = connection.database
        count = math.ceil(most_calls / _CALLS_PER_CHANNEL)
        self._channels, self._authorize = connection.open(_OPTIONS, count)
        self._stubs = [
            {
                method: (channel.unary_unary if method in _UNARY else channel.unary_stream)(
                    f"/google.spanner.v1.Spanner/{method}", _registered_method=True
                )
                for method in (*_UNARY, *_STREAMING)
            }
            for channel in self._channels
        ]
        # gRPC has no callbacks for streams, so each BatchWrite is read by a thread.
        self._readers = ThreadPoolExecutor(most_calls, "spanner-sink-stream")
        self._to_start: SimpleQueue[_Running | None] = SimpleQueue()
        self._starter = threading.Thread(target=self._serve, name="spanner-sink-start", daemon=True)
        self._starter.start()
        self._client = f"1.{secrets.token_hex(8)}.{next(_clients)}"
        self._numbers = itertools.count(1)
        self._routing: tuple[str | None, list[tuple[str, str]]] = "", []

    def run(self, exchanges: Sequence[Exchange[_T]], timeout: float) -> list[_T]:
        """Run the exchanges on this thread and return their results. Their streams overlap."""
        deadline = time.monotonic() + timeout
        results: dict[int, _T] = {}
        replies: dict[int, Any] = dict.fromkeys(range(len(exchanges)))
        while replies:
            calls = {}
            for at, reply in replies.items():
                try:
                    calls[at] = self._open(exchanges[at].send(reply), deadline)
                except StopIteration as end:
                    results[at] = end.value
            replies = {at: collect() for at, collect in calls.items()}
        return [results[at] for at in range(len(exchanges))]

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
            try:
                call = exchange.send(collect()) if collect else next(exchange)
            except StopIteration as end:
                done(end.value)
                return
            advance = partial(self._advance, running)
            if call.method in _STREAMING:
                self._readers.submit(advance, self._open(call, deadline))
            elif isinstance(ready := self._prepare(call, deadline), Reply):
                self._readers.submit(advance, lambda: ready)
            else:
                future = ready[0].future(call.payload, **ready[1])
                future.add_done_callback(lambda ended: advance(partial(_unary, ended.result)))
        except Exception as error:
            broken(error)

    def _open(self, call: Call, deadline: float) -> _Collect:
        """A stream starts now; a unary call is made when it is collected."""
        if isinstance(ready := self._prepare(call, deadline), Reply):
            return lambda: ready
        send = partial(ready[0], call.payload, **ready[1])
        return partial(_stream, send()) if call.method in _STREAMING else partial(_unary, send)

    def _prepare(self, call: Call, deadline: float) -> tuple[Any, dict[str, Any]] | Reply:
        """The stub and its arguments, or the reply for a call that cannot be authorized."""
        number = next(self._numbers)
        lane = number % len(self._stubs)
        request_id = "x-goog-spanner-request-id", f"{self._client}.{lane + 1}.{number}.1"
        headers = [*self._route(call.session), request_id]
        if self._authorize and (status := self._authorize(headers)):
            return Reply((), statuses.classify(*status))
        arguments = {"timeout": deadline - time.monotonic(), "metadata": headers}
        return self._stubs[lane][call.method], arguments

    def _route(self, session: str | None) -> list[tuple[str, str]]:
        known, headers = self._routing
        if known != session:
            target = f"session={quote(session)}" if session else f"database={quote(self._database)}"
            headers = [
                ("google-cloud-resource-prefix", self._database),
                ("x-goog-request-params", target),
                ("x-goog-spanner-route-to-leader", "true"),
            ]
            self._routing = session, headers
        return headers

    def close(self) -> None:
        """Cancels whatever is under way."""
        for channel in self._channels:
            channel.close()
        self._to_start.put(None)
        self._starter.join()
        self._readers.shutdown(cancel_futures=True)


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
