"""A Spanner that takes time as `Conditions` say, and counts rows instead of storing them.

It shares the machine with the client, so the workloads' rows are never parsed. Everything else
(sessions, the catalog, DDL, the rows of any other table) goes to the embedded engine.
"""

import asyncio
import gc
import json
import random
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from functools import cache, partial
from itertools import count
from typing import Any

import grpc
import uvloop

from benchmarks import outline, server, workloads
from spanner_sink.testing.client import Client
from spanner_sink.testing.embedded.service import SERVED, Service
from spanner_sink.testing.embedded.status import Code, Refusal, injected
from spanner_sink.testing.lexer import split_statements
from spanner_sink.testing.protos import METHODS, pb

_DATABASE = "projects/local/instances/local/databases/local"
_OWN_ID = b"counted-"
_KEY_SAMPLES = 8

Answer = Callable[[bytes], Awaitable[list[bytes]]]


class _Run:
    """The queues and counts between two resets."""

    def __init__(self, conditions: server.Conditions) -> None:
        self.conditions = conditions
        self.acknowledged: list[tuple[float, int, bytes]] = []
        self.writes = self.abandoned = 0
        self._draw = random.Random(0)
        self._free_at: defaultdict[int, float] = defaultdict(float)
        self._unanswered: dict[bytes, float] = {}

    async def travel(self) -> None:
        if self.conditions.latency:
            await asyncio.sleep(self.conditions.latency)

    async def commit(self, size: int, merged: Any, transaction_id: bytes = b"") -> None:
        """Waits as long as the commit takes. Its work is spent even if the client gives up."""
        self.writes += 1
        # A transaction that is sent again does not queue again.
        ends = self._unanswered.pop(transaction_id, None) or self._schedule(size, merged)
        try:
            if (wait := max(ends - time.monotonic(), 0) + self.conditions.latency) > 0:
                await asyncio.sleep(wait)
        except asyncio.CancelledError:
            self.abandoned += 1
            if transaction_id:
                self._unanswered[transaction_id] = ends
            raise
        if self._draw.random() < self.conditions.aborts:
            raise injected("ABORTED", "Transaction was aborted.", server.ABORT_RETRY_SECONDS)

    def _schedule(self, size: int, merged: Any) -> float:
        start = now = time.monotonic()
        if capacity := self.conditions.capacity:
            for key_range, rows in self._rows_by_range(merged).items():
                self._free_at[key_range] = max(now, self._free_at[key_range]) + rows / capacity
                start = max(start, self._free_at[key_range])
        if not self.conditions.latency:
            return start
        return start + server.COMMIT_SECONDS + server.COMMIT_SECONDS_PER_MIB * size / 2**20

    def _rows_by_range(self, merged: Any) -> dict[int, float]:
        """Estimated from a few evenly spaced rows, whose first value is their key."""
        rows = max(outline.rows(merged), key=len)
        if not self.conditions.range_size:
            return {0: len(rows)}
        picked = [rows[len(rows) * i // _KEY_SAMPLES] for i in range(_KEY_SAMPLES) if rows]
        keys = (int(pb.ListValue.FromString(row).values[0].string_value) for row in picked)
        ranges = Counter(key // self.conditions.range_size for key in keys)
        return {each: len(rows) * hits / _KEY_SAMPLES for each, hits in ranges.items()}

    def fairness(self) -> float:
        """What the worst served session got of the first half of the rows, over an equal share."""
        got = {session: 0 for _, _, session in self.acknowledged}
        left = sum(rows for _, rows, _ in self.acknowledged) / 2
        for _, rows, session in self.acknowledged:
            got[session] += rows if left > 0 else 0
            left -= rows
        return min(got.values()) * len(got) / sum(got.values()) if any(got.values()) else 1.0


class _Spanner(grpc.GenericRpcHandler):
    def __init__(self) -> None:
        self._engine = Service(_DATABASE, postgresql=False, mutation_limit=80_000)
        self._client = Client(self._engine.handle, _DATABASE)
        self._client.update_ddl(split_statements(workloads.ddl(), postgresql=False))
        self._workload_tables = {name.encode() for name in workloads.table_names()}
        self._counted = {name.encode() for name in workloads.table_names(stored=False)}
        self._run = _Run(server.Conditions())
        self._transactions = count()
        self._now = {"seconds": int(time.time())}
        self._committed = pb.CommitResponse(commit_timestamp=self._now).SerializeToString()
        self._applied = cache(self._encode_applied)
        answers: dict[str, Answer] = {name: partial(self._forward, name) for name in SERVED}
        answers |= {
            "BeginTransaction": self._begin,
            "Commit": self._commit,
            "BatchWrite": self._batch_write,
            "StreamingRead": self._read,
        }
        self._handlers = {
            METHODS[name].path: _handler(answer, METHODS[name].streams)
            for name, answer in answers.items()
        }
        controls = {
            "Reset": self._reset,
            "Empty": self._empty,
            "Acknowledged": lambda _: [each[:2] for each in self._run.acknowledged],
            "Counters": self._counters,
        }
        self._handlers |= {f"/bench/{name}": _control(each) for name, each in controls.items()}

    def service(self, details: grpc.HandlerCallDetails) -> grpc.RpcMethodHandler | None:
        return self._handlers.get(details.method)

    def _ask_engine(self, method: str, message: Any) -> list[bytes]:
        return [reply.SerializeToString() for reply in self._engine.handle(method, message)]

    async def _forward(self, method: str, request: bytes) -> list[bytes]:
        await self._run.travel()
        return self._ask_engine(method, METHODS[method].request.FromString(request))

    async def _begin(self, request: bytes) -> list[bytes]:
        if not outline.tables(outline.Begin.FromString(request).mutation_key):
            return await self._forward("BeginTransaction", request)
        await self._run.travel()
        id_ = b"%s%d" % (_OWN_ID, next(self._transactions))
        begun = pb.Transaction(id=id_, precommit_token={"precommit_token": b"token"})
        return [begun.SerializeToString()]

    async def _commit(self, request: bytes) -> list[bytes]:
        run, commit = self._run, outline.Commit.FromString(request)
        merged, id_ = commit.mutations, commit.transaction_id
        await run.commit(len(request), merged, id_)
        if run.conditions.poisoned and workloads.POISON.encode() in request:
            raise Refusal(Code.OUT_OF_RANGE, "Check constraint is violated")
        if run.conditions.exists and merged.insert.rows:
            raise Refusal(Code.ALREADY_EXISTS, "Row already exists")
        if outline.tables(merged) <= self._counted and (not id_ or id_.startswith(_OWN_ID)):
            rows = _count(merged)
        else:
            rows = self._store(request)
        run.acknowledged.append((time.monotonic(), rows, commit.session))
        return [self._committed]

    def _store(self, request: bytes) -> int:
        """Commits all but the counted tables' mutations. Returns the workloads' rows."""
        envelope = outline.Listed.FromString(request)
        kept, rows = [], 0
        for mutation in envelope.items:
            merged = outline.Mutation.FromString(mutation)
            names = outline.tables(merged)
            rows += _count(merged) if names <= self._workload_tables else 0
            kept += [] if names <= self._counted else [mutation]
        envelope.items[:] = kept
        commit = pb.CommitRequest.FromString(envelope.SerializeToString())
        if commit.transaction_id.startswith(_OWN_ID):
            commit.single_use_transaction.read_write.SetInParent()
        self._engine.handle("Commit", commit)
        return rows

    async def _batch_write(self, request: bytes) -> list[bytes]:
        run, batch = self._run, outline.BatchWrite.FromString(request)
        merged = batch.groups.mutations
        if run.conditions.poisoned or run.conditions.exists:
            raise Refusal(Code.UNIMPLEMENTED, "Only Commit can refuse rows here")
        await run.commit(len(request), merged)
        run.acknowledged.append((time.monotonic(), _count(merged), batch.session))
        return [self._applied(len(outline.Listed.FromString(request).items))]

    def _encode_applied(self, groups: int) -> bytes:
        """One reply for all the groups: the cheapest answer for peers that send a group a row."""
        return pb.BatchWriteResponse(
            indexes=range(groups), status={}, commit_timestamp=self._now
        ).SerializeToString()

    async def _read(self, request: bytes) -> list[bytes]:
        """A counted table has no rows or, under `exists`, every key that is asked for."""
        await self._run.travel()
        read = pb.ReadRequest.FromString(request)
        if read.table.encode() not in self._counted:
            return self._ask_engine("StreamingRead", read)
        found = (
            [v for key in read.key_set.keys for v in key.values]
            if self._run.conditions.exists
            else []
        )
        read.key_set.CopyFrom(pb.KeySet())
        (reply,) = self._engine.handle("StreamingRead", read)
        reply.values.extend(found)
        return [reply.SerializeToString()]

    def _reset(self, conditions: dict[str, Any]) -> None:
        self._run = _Run(server.Conditions(**conditions))

    def _empty(self, _: None) -> None:
        listed = "SELECT table_name FROM information_schema.tables WHERE table_type = 'BASE TABLE'"
        self._client.call(
            "Commit",
            session=self._client.new_session(),
            single_use_transaction={"read_write": {}},
            mutations=[
                {"delete": {"table": name, "key_set": {"all_": True}}}
                for (name,) in self._client.query(listed)
            ],
        )

    def _counters(self, _: None) -> dict[str, float]:
        run = self._run
        return {"writes": run.writes, "abandoned": run.abandoned, "fairness": run.fairness()}


def _count(merged: Any) -> int:
    return sum(map(len, outline.rows(merged)))


def _handler(answer: Answer, streams: bool) -> grpc.RpcMethodHandler:
    async def replies(request: bytes, context: Any) -> Sequence[bytes]:
        try:
            return await answer(request)
        except Refusal as refusal:
            return await context.abort(refusal.code, str(refusal), refusal.trailers)

    async def unary(request: bytes, context: Any) -> bytes:
        return (await replies(request, context))[0]

    async def stream(request: bytes, context: Any) -> None:
        for reply in await replies(request, context):
            await context.write(reply)

    if streams:
        return grpc.unary_stream_rpc_method_handler(stream)
    return grpc.unary_unary_rpc_method_handler(unary)


def _control(function: Callable[[Any], Any]) -> grpc.RpcMethodHandler:
    async def answer(request: bytes) -> list[bytes]:
        return [json.dumps(function(json.loads(request))).encode()]

    return _handler(answer, streams=False)


async def _serve() -> None:
    listener = grpc.aio.server(handlers=[_Spanner()], options=server.CHANNEL_OPTIONS)
    port = listener.add_insecure_port("127.0.0.1:0")
    await listener.start()
    gc.freeze()
    print(json.dumps([f"127.0.0.1:{port}", _DATABASE]), flush=True)
    await asyncio.to_thread(sys.stdin.read)
    await listener.stop(None)


if __name__ == "__main__":
    uvloop.run(_serve())
