"""Serves the stand-in over gRPC on loopback."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from spanner_sink.errors import ConfigurationError
from spanner_sink.testing.embedded.faults import Call, Faults
from spanner_sink.testing.embedded.log import RequestLog
from spanner_sink.testing.embedded.service import SERVED, Service
from spanner_sink.testing.embedded.status import Refusal, invalid, lacks
from spanner_sink.testing.emulator import free_port
from spanner_sink.testing.protos import METHODS

_THREADS = 256  # A call that is held or delayed keeps its thread.


class Server:
    def __init__(
        self,
        service: Service,
        port: int,
        credentials: grpc.ServerCredentials | None,
        max_request_bytes: int,
    ) -> None:
        self.backend = service
        self.faults = Faults()
        self.requests = RequestLog()
        self.port = port and free_port(port)
        self._credentials = credentials
        self._options = [
            ("grpc.max_receive_message_length", max_request_bytes),
            ("grpc.so_reuseport", 0),
        ]
        self._pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="spanner-embedded")
        self._listen()

    def _listen(self) -> None:
        self._server = grpc.server(self._pool, handlers=[self], options=self._options)
        address = f"127.0.0.1:{self.port}"
        try:
            if self._credentials:
                self.port = self._server.add_secure_port(address, self._credentials)
            else:
                self.port = self._server.add_insecure_port(address)
        except RuntimeError:
            raise ConfigurationError(f"Cannot listen on {address}") from None
        self._server.start()

    def restart(self, downtime: float) -> None:
        self._server.stop(grace=None).wait()
        self.backend.drop_sessions()
        time.sleep(downtime)
        self._listen()

    def stop(self) -> None:
        stopped = self._server.stop(grace=None)
        self.backend.close()
        self.faults.stop()
        stopped.wait()
        self._pool.shutdown(cancel_futures=True)

    def service(self, details: grpc.HandlerCallDetails) -> grpc.RpcMethodHandler:
        """Picks the handler of a call, as a `grpc.GenericRpcHandler` does."""
        name = details.method.rpartition("/")[2]
        if name not in SERVED or METHODS[name].path != details.method:
            return grpc.stream_stream_rpc_method_handler(
                lambda _, context: _end(context, lacks(f"the RPC {name}"))
            )
        if METHODS[name].streams:
            return grpc.unary_stream_rpc_method_handler(partial(self._answer, name))
        return grpc.unary_unary_rpc_method_handler(
            lambda payload, context: list(self._answer(name, payload, context)).pop()
        )

    def _answer(self, method: str, payload: bytes, context: Any) -> Iterator[bytes]:
        try:
            request = METHODS[method].request.FromString(payload)
        except DecodeError as error:
            _end(context, invalid(f"Cannot decode the request: {error}"))
        call = Call(method, request, self.backend, context.add_callback)
        refusal = None
        with self.requests.recording(method, payload, context.invocation_metadata()):
            try:
                self.faults.run(call)
            except Refusal as error:
                refusal = error.copy()
        for reply in call.replies:
            yield reply.SerializeToString()
        if refusal:
            _end(context, refusal)


def _end(context: Any, refusal: Refusal) -> None:
    context.set_trailing_metadata(refusal.trailers)
    context.abort(refusal.code, str(refusal))
