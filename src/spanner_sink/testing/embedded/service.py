"""The RPCs: sessions, transactions and their outcomes. One lock puts all calls in one order."""

import itertools
import threading
import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from google.protobuf import descriptor_pb2, message

from spanner_sink.testing.embedded import catalog, reads
from spanner_sink.testing.embedded.status import (
    Code,
    Refusal,
    invalid,
    lacks,
    missing_resource,
    not_found,
    precondition,
)
from spanner_sink.testing.embedded.storage import Storage
from spanner_sink.testing.embedded.transaction import Transaction, parse_mutation
from spanner_sink.testing.embedded.values import timestamp_text
from spanner_sink.testing.protos import pb

REMEMBERED = 20_000
"""How many transactions, and how many sessions. A forgotten one can no longer commit."""


@dataclass(slots=True)
class _Begun:
    session: str
    read_only: bool
    token: int
    """The sequence number of the precommit token that Commit must bring; 0 for none."""
    buffered: list[Any] | None = None
    """The mutations of a Commit that was answered with a token."""
    outcome: tuple[int, int] | Refusal | None = None
    """The commit time and mutation count, or why there will be none."""


@dataclass
class BatchPlan:
    """How a BatchWrite is run: the faults rearrange it."""

    transactions: list[list[int]]
    """The indexes of the groups that commit together, in the order of the commits."""
    refused: dict[int, Refusal] = field(default_factory=dict)


class Service:
    def __init__(self, database: str, postgresql: bool, mutation_limit: int) -> None:
        self.database = database
        self.mutation_limit = mutation_limit
        self._storage = Storage(postgresql)
        self._lock = threading.RLock()
        self._ids = itertools.count(1)
        self._sessions: OrderedDict[str, bool] = OrderedDict()
        self._transactions: OrderedDict[bytes, _Begun] = OrderedDict()
        self._clock = 0
        self._catalog_version = -1
        self._closed = False

    def handle(self, method: str, request: Any, plan: BatchPlan | None = None) -> Iterable[Any]:
        """Does the work of a call at once, and returns its replies."""
        with self._lock:
            if self._closed:
                raise Refusal(Code.UNAVAILABLE, "The server has stopped")
            if method == "BatchWrite":
                return self._batch_write(request, plan)
            reply = _HANDLERS[method](self, request)
            return reply if isinstance(reply, Iterator) else [reply]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._storage.connection.close()

    def drop_sessions(self) -> None:
        with self._lock:
            self._sessions.clear()
            self._transactions.clear()

    def abort(self, request: Any, refusal: Refusal) -> bool:
        """Aborts a Commit's transaction. False if the Commit must now run, for its answer."""
        with self._lock:
            if not request.HasField("transaction_id"):
                return True
            begun = self._transactions.get(request.transaction_id)
            if begun and begun.outcome is None:
                begun.outcome = refusal.copy()
            return False

    def demand_token(self, request: Any) -> None:
        """Makes the token that a Commit holds out of date."""
        with self._lock:
            if begun := self._transactions.get(request.transaction_id):
                begun.token += 1

    def _check_database(self, name: str) -> None:
        if name != self.database:
            raise missing_resource("google.spanner.admin.database.v1.Database", name)

    def _multiplexed(self, session: str) -> bool:
        if session not in self._sessions:
            self._check_database(session.partition("/sessions/")[0])
            raise missing_resource("google.spanner.v1.Session", session)
        self._sessions.move_to_end(session)
        return self._sessions[session]

    def _now(self) -> int:
        self._clock = max(self._clock + 1, time.time_ns() // 1000)
        return self._clock

    def _create_session(self, request: Any) -> Any:
        return self._new_session(request.database, request.session.multiplexed)

    def _batch_create_sessions(self, request: Any) -> Any:
        count = min(request.session_count, 100)
        sessions = [self._new_session(request.database, False) for _ in range(count)]
        return pb.BatchCreateSessionsResponse(session=sessions)

    def _new_session(self, database: str, multiplexed: bool) -> Any:
        self._check_database(database)
        name = f"{database}/sessions/{next(self._ids)}"
        _remember(self._sessions, name, multiplexed)
        return pb.Session(name=name, multiplexed=multiplexed, create_time=_timestamp(self._now()))

    def _get_session(self, request: Any) -> Any:
        return pb.Session(name=request.name, multiplexed=self._multiplexed(request.name))

    def _delete_session(self, request: Any) -> Any:
        if self._multiplexed(request.name):
            raise invalid("A multiplexed session cannot be deleted.")
        del self._sessions[request.name]
        return pb.Empty()

    def _begin_transaction(self, request: Any) -> Any:
        reply = self._begin(request.session, request.options)
        if self._transactions[reply.id].token and request.HasField("mutation_key"):
            try:
                parse_mutation(self._storage.schema, request.mutation_key)
            except Refusal as refusal:
                if refusal.code == Code.FAILED_PRECONDITION:
                    refusal.code = Code.INVALID_ARGUMENT
                raise
            reply.precommit_token.CopyFrom(_token(reply.id, 1))
        return reply

    def _begin(self, session: str, options: Any) -> Any:
        multiplexed = self._multiplexed(session)
        mode = options.WhichOneof("mode")
        if mode not in ("read_only", "read_write"):
            raise lacks("partitioned DML") if mode else invalid("Transaction mode is not set.")
        read_only = mode == "read_only"
        reply = pb.Transaction(id=b"%d" % next(self._ids))
        if read_only:
            _check_strong(options)
            reply.read_timestamp.CopyFrom(_timestamp(self._now()))
        begun = _Begun(session, read_only, token=int(multiplexed and not read_only))
        _remember(self._transactions, reply.id, begun)
        return reply

    def _find(self, session: str, id_: bytes) -> _Begun:
        begun = self._transactions.get(id_)
        if begun is None or begun.session != session:
            raise not_found(f"Transaction not found: {id_!r}")
        return begun

    def _apply(self, mutations: Sequence[Any]) -> tuple[int, int]:
        now = self._now()
        transaction = Transaction(self._storage, timestamp_text(now), self.mutation_limit)
        transaction.apply(mutations)
        return now, transaction.count

    def _commit(self, request: Any) -> Any:
        self._multiplexed(request.session)
        if not 0 <= request.max_commit_delay.ToNanoseconds() <= 500_000_000:
            raise invalid("max_commit_delay must be between 0 and 500 ms.")
        if request.HasField("single_use_transaction"):
            read_only = not request.single_use_transaction.HasField("read_write")
            begun = _Begun(request.session, read_only, token=0)
        elif request.HasField("transaction_id"):
            begun = self._find(request.session, request.transaction_id)
        else:
            raise invalid("Missing required field: CommitRequest.transaction")
        if begun.read_only:
            raise precondition("Cannot commit or rollback a read-only transaction.")
        if begun.outcome is None:
            token = _token(request.transaction_id, begun.token)
            if begun.token and request.precommit_token != token:
                # The mutations are kept, and Google's clients do not send them again.
                begun.buffered = begun.buffered or list(request.mutations)
                return pb.CommitResponse(precommit_token=token)
            try:
                begun.outcome = self._apply([*(begun.buffered or ()), *request.mutations])
            except Refusal as refusal:
                begun.outcome = refusal.copy()
            begun.buffered = None
        if isinstance(begun.outcome, Refusal):
            raise begun.outcome.copy()
        now, count = begun.outcome
        stats = {"mutation_count": count} if request.return_commit_stats else None
        return pb.CommitResponse(commit_timestamp=_timestamp(now), commit_stats=stats)

    def _rollback(self, request: Any) -> Any:
        self._multiplexed(request.session)
        begun = self._transactions.get(request.transaction_id)
        if begun and begun.session == request.session:
            if isinstance(begun.outcome, tuple):
                raise precondition("Cannot rollback a transaction after it has been committed.")
            refusal = precondition("Cannot commit a transaction after it has been rolled back.")
            begun.outcome, begun.buffered = begun.outcome or refusal, None
        return pb.Empty()

    def _batch_write(self, request: Any, plan: BatchPlan | None) -> list[Any]:
        self._multiplexed(request.session)
        groups = request.mutation_groups
        if not groups or not all(group.mutations for group in groups):
            raise invalid("A BatchWrite needs mutation groups, each with a mutation.")
        plan = plan or BatchPlan([[index] for index in range(len(groups))])
        replies = []
        for indexes in plan.transactions:
            reply = pb.BatchWriteResponse(indexes=indexes, status={})
            try:
                for index in indexes:
                    if index in plan.refused:
                        raise plan.refused[index].copy()
                now, _ = self._apply([m for index in indexes for m in groups[index].mutations])
                reply.commit_timestamp.CopyFrom(_timestamp(now))
            except Refusal as refusal:
                reply.status.CopyFrom(refusal.proto())
            replies.append(reply)
        return replies

    def _snapshot(self, request: Any) -> Any:
        """Checks the transaction of a read, and returns what the reply says about it."""
        self._multiplexed(request.session)
        selector = request.transaction
        kind = selector.WhichOneof("selector")
        if kind == "id":
            read_only = self._find(request.session, selector.id).read_only
        else:
            read_only = kind is None or getattr(selector, kind).HasField("read_only")
        if not read_only:
            raise lacks("reads in a read-write transaction")
        if kind == "begin":
            return self._begin(request.session, selector.begin)
        _check_strong(selector.single_use)
        if selector.single_use.read_only.return_read_timestamp:
            return pb.Transaction(read_timestamp=_timestamp(self._now()))
        return None

    def _streaming_read(self, request: Any) -> Iterator[Any]:
        transaction = self._snapshot(request)
        return reads.stream(reads.read(self._storage, request), transaction)

    def _execute_streaming_sql(self, request: Any) -> Iterator[Any]:
        transaction = self._snapshot(request)
        if self._catalog_version != len(self._storage.statements):
            catalog.refresh(self._storage)
            self._catalog_version = len(self._storage.statements)
        return reads.stream(reads.query(self._storage, request), transaction)

    def _get_database(self, request: Any) -> Any:
        self._check_database(request.name)
        dialect = "POSTGRESQL" if self._storage.schema.postgresql else "GOOGLE_STANDARD_SQL"
        return pb.Database(name=self.database, state="READY", database_dialect=dialect)

    def _get_database_ddl(self, request: Any) -> Any:
        self._check_database(request.database)
        return pb.GetDatabaseDdlResponse(statements=self._storage.statements)

    def _update_database_ddl(self, request: Any) -> Any:
        self._check_database(request.database)
        protos = _proto_kinds(request.proto_descriptors)
        for statement in request.statements:
            self._storage.change_schema(statement, protos)
        operation = pb.Operation(name=f"{self.database}/operations/{next(self._ids)}", done=True)
        operation.response.Pack(pb.Empty())
        return operation


_HANDLERS: dict[str, Any] = {
    "CreateSession": Service._create_session,
    "BatchCreateSessions": Service._batch_create_sessions,
    "GetSession": Service._get_session,
    "DeleteSession": Service._delete_session,
    "BeginTransaction": Service._begin_transaction,
    "Commit": Service._commit,
    "Rollback": Service._rollback,
    "StreamingRead": Service._streaming_read,
    "ExecuteStreamingSql": Service._execute_streaming_sql,
    "GetDatabase": Service._get_database,
    "GetDatabaseDdl": Service._get_database_ddl,
    "UpdateDatabaseDdl": Service._update_database_ddl,
}
SERVED = frozenset([*_HANDLERS, "BatchWrite"])


def _remember(memory: OrderedDict[Any, Any], key: Any, value: Any) -> None:
    memory[key] = value
    if len(memory) > REMEMBERED:
        memory.popitem(last=False)


def _timestamp(micros: int) -> Any:
    return pb.Timestamp(seconds=micros // 10**6, nanos=micros % 10**6 * 1000)


def _token(transaction_id: bytes, number: int) -> Any:
    return pb.MultiplexedSessionPrecommitToken(
        precommit_token=b"%s/%d" % (transaction_id, number), seq_num=number
    )


def _check_strong(options: Any) -> None:
    if options.read_only.WhichOneof("timestamp_bound") in ("read_timestamp", "exact_staleness"):
        raise lacks("reads at a past time")


def _proto_kinds(descriptors: bytes) -> dict[str, str]:
    """PROTO or ENUM for each name in a serialised FileDescriptorSet."""
    try:
        files = descriptor_pb2.FileDescriptorSet.FromString(descriptors).file
    except message.DecodeError:
        raise invalid("proto_descriptors is not a FileDescriptorSet") from None
    kinds: dict[str, str] = {}
    scopes: list[Any] = [(file.package, file.message_type, file.enum_type) for file in files]
    for prefix, messages, enums in scopes:
        kinds |= {f"{prefix}.{enum.name}".lstrip("."): "ENUM" for enum in enums}
        for nested in messages:
            name = f"{prefix}.{nested.name}".lstrip(".")
            kinds[name] = "PROTO"
            scopes.append((name, nested.nested_type, nested.enum_type))
    return kinds
