"""A Spanner that counts and acknowledges rows without storing them, in a process of its own.

It shares the machine with the client, so the calls made for every write are answered from raw
bytes. All the others (sessions, INFORMATION_SCHEMA) go to the embedded `LocalSpanner`.
"""

import asyncio
import json
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import count
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from benchmarks import workloads

_SPANNER = "/google.spanner.v1.Spanner/"
_CHANNEL_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1)]


@dataclass(frozen=True)
class Server:
    """The address of a running server, and its controls."""

    endpoint: str
    database: str
    pid: int

    def reset(self, latency: float = 0.0, *, poisoned: bool = False, exists: bool = False) -> None:
        """Forget what arrived, and set the seconds a write takes and which writes are refused."""
        self._call("Reset", {"latency": latency, "poisoned": poisoned, "exists": exists})

    def acknowledged(self) -> list[tuple[float, int]]:
        """The `time.monotonic()` and the row count of each write accepted since the reset."""
        return [(at, rows) for at, rows in self._call("Acknowledged", None)]

    def _call(self, method: str, argument: Any) -> Any:
        with grpc.insecure_channel(self.endpoint, _CHANNEL_OPTIONS) as channel:
            call = channel.unary_unary(f"/bench/{method}")
            return json.loads(call(json.dumps(argument).encode(), timeout=30))


@contextmanager
def counting_server() -> Iterator[Server]:
    """Run a server on 127.0.0.1. It ends when its standard input closes, so never outlives us."""
    command = [sys.executable, "-W", "ignore::FutureWarning", "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        address = process.stdout.readline()
        if not address:
            raise RuntimeError("The counting server did not start")
        endpoint, database = json.loads(address)
        yield Server(endpoint, database, process.pid)


def _outline(**messages: dict[int, str]) -> dict[str, Any]:
    """Message classes from `{number: "name type"}`, where the type `[]` is repeated bytes."""
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="outline.proto", syntax="proto3")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, declaration in fields.items():
            field_name, kind = declaration.split()
            added = message.field.add(name=field_name, number=number, label=kinds.LABEL_OPTIONAL)
            if kind == "[]":
                added.type, added.label = kinds.TYPE_BYTES, kinds.LABEL_REPEATED
            else:
                added.type, added.type_name = kinds.TYPE_MESSAGE, f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {n: message_factory.GetMessageClass(pool.FindMessageTypeByName(n)) for n in messages}


# Mutations and groups are repeated on the wire but singular here. The parser therefore merges
# them, and a request's rows end up in one list per operation with no loop in Python.
_OUTLINE = _outline(
    Write={3: "rows []"},
    KeySet={1: "rows []"},
    Delete={2: "keys KeySet"},
    Mutation={
        1: "insert Write",
        2: "update Write",
        3: "upsert Write",
        4: "replace Write",
        5: "delete Delete",
    },
    Commit={4: "mutations Mutation"},
    Group={1: "mutations Mutation"},
    BatchWrite={4: "groups Group"},
    Groups={4: "groups []"},
)


def _count_rows(merged: Any) -> int:
    lists = (merged.insert, merged.update, merged.upsert, merged.replace, merged.delete.keys)
    return sum(len(each.rows) for each in lists)


@dataclass
class _Run:
    latency: float = 0.0
    poisoned: bool = False
    exists: bool = False
    acknowledged: list[tuple[float, int]] = field(default_factory=list)


class _Service(grpc.GenericRpcHandler):
    def __init__(self, stand_in: grpc.aio.Channel) -> None:
        # Imported here so that a contender's process, which needs only `Server`, goes without.
        from spanner_sink.testing.protos import TypeCode, pb

        self._pb, self._int64 = pb, TypeCode.INT64
        self._stand_in = stand_in
        self._run = _Run()
        self._transactions = count()
        self._now = {"seconds": int(time.time())}
        self._committed = pb.CommitResponse(commit_timestamp=self._now).SerializeToString()
        self._applied = cache(self._encode_applied)
        unary, stream = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
        self._handlers = {
            _SPANNER + "BeginTransaction": unary(self._begin),
            _SPANNER + "Commit": unary(self._commit),
            _SPANNER + "Rollback": unary(self._rollback),
            _SPANNER + "BatchWrite": stream(self._batch_write),
            _SPANNER + "StreamingRead": stream(self._read),
            "/bench/Reset": unary(self._reset),
            "/bench/Acknowledged": unary(self._acknowledged),
        }

    def service(self, details: grpc.HandlerCallDetails) -> grpc.RpcMethodHandler:
        # On the wire, a unary reply is a stream of one message.
        return self._handlers.get(details.method) or grpc.unary_stream_rpc_method_handler(
            partial(self._forward, details.method)
        )

    async def _forward(self, method: str, request: bytes, context: Any) -> AsyncIterator[bytes]:
        try:
            async for reply in self._stand_in.unary_stream(method)(request):
                yield reply
        except grpc.aio.AioRpcError as error:
            await context.abort(error.code(), error.details())

    async def _begin(self, request: bytes, context: Any) -> bytes:
        if self._pb.BeginTransactionRequest.FromString(request).options.HasField("read_only"):
            replies = self._forward(_SPANNER + "BeginTransaction", request, context)
            return b"".join([reply async for reply in replies])
        return self._pb.Transaction(
            id=b"%d" % next(self._transactions), precommit_token={"precommit_token": b"token"}
        ).SerializeToString()

    async def _rollback(self, request: bytes, context: Any) -> bytes:
        return b""

    async def _commit(self, request: bytes, context: Any) -> bytes:
        run = self._run
        if run.latency:
            await asyncio.sleep(run.latency)
        merged = _OUTLINE["Commit"].FromString(request).mutations
        if run.exists and merged.insert.rows:
            await context.abort(grpc.StatusCode.ALREADY_EXISTS, "Row already exists")
        if run.poisoned and workloads.POISON.encode() in request:
            await context.abort(grpc.StatusCode.OUT_OF_RANGE, "Check constraint is violated")
        run.acknowledged.append((time.monotonic(), _count_rows(merged)))
        return self._committed

    async def _batch_write(self, request: bytes, context: Any) -> None:
        run = self._run
        if run.poisoned or run.exists:
            await context.abort(grpc.StatusCode.UNIMPLEMENTED, "Only Commit can refuse rows here")
        if run.latency:
            await asyncio.sleep(run.latency)
        merged = _OUTLINE["BatchWrite"].FromString(request).groups.mutations
        run.acknowledged.append((time.monotonic(), _count_rows(merged)))
        await context.write(self._applied(len(_OUTLINE["Groups"].FromString(request).groups)))

    def _encode_applied(self, groups: int) -> bytes:
        """One reply for all the groups: the cheapest answer for peers that send a group a row."""
        return self._pb.BatchWriteResponse(
            indexes=range(groups), status={}, commit_timestamp=self._now
        ).SerializeToString()

    async def _read(self, request: bytes, context: Any) -> None:
        """Answer which keys exist: all or none. Every workload's keys are INT64."""
        read = self._pb.ReadRequest.FromString(request)
        fields = [{"name": name, "type_": {"code": self._int64}} for name in read.columns]
        reply = self._pb.PartialResultSet(metadata={"row_type": {"fields": fields}})
        if self._run.exists:
            for key in read.key_set.keys:
                reply.values.extend(key.values)
        await context.write(reply.SerializeToString())

    async def _reset(self, request: bytes, context: Any) -> bytes:
        self._run = _Run(**json.loads(request))
        return b"null"

    async def _acknowledged(self, request: bytes, context: Any) -> bytes:
        return json.dumps(self._run.acknowledged).encode()


async def _serve() -> None:
    from spanner_sink.testing import LocalSpanner

    with LocalSpanner(workloads.ddl(), engine="embedded") as local:
        async with grpc.aio.insecure_channel(local.endpoint, _CHANNEL_OPTIONS) as stand_in:
            server = grpc.aio.server(handlers=[_Service(stand_in)], options=_CHANNEL_OPTIONS)
            port = server.add_insecure_port("127.0.0.1:0")
            await server.start()
            print(json.dumps([f"127.0.0.1:{port}", local.database]), flush=True)
            await asyncio.to_thread(sys.stdin.read)
            await server.stop(None)


if __name__ == "__main__":
    asyncio.run(_serve())
