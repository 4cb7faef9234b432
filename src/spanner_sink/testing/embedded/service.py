"""The RPCs of the data API. One lock puts all calls in one order."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from spanner_sink.testing.embedded import admin, queries, reads
from spanner_sink.testing.embedded.catalog import Catalog
from spanner_sink.testing.embedded.sessions import (
    Begun,
    Committed,
    Session,
    Sessions,
    outcome_unknown,
)
from spanner_sink.testing.embedded.status import Code, Refusal, invalid, lacks, precondition
from spanner_sink.testing.embedded.storage import Storage
from spanner_sink.testing.embedded.transaction import Transaction, parse_mutation
from spanner_sink.testing.embedded.values import timestamp_text
from spanner_sink.testing.protos import pb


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
        self._catalog = Catalog(self._storage)
        self._sessions = Sessions(database)
        self._admin = admin.Admin(self._storage, self._sessions)
        self._lock = threading.RLock()
        self._clock = 0
        self._closed = False

    def handle(self, method: str, request: Any, plan: BatchPlan | None = None) -> Iterable[Any]:
        """Does the work of a call at once, and returns its replies."""
        with self._lock:
            if self._closed:
                raise Refusal(Code.UNAVAILABLE, "The server has stopped")
            self._tick()
            if method == "BatchWrite":
                return self._batch_write(request, plan)
            if method in admin.HANDLERS:
                return [admin.HANDLERS[method](self._admin, request)]
            reply = _HANDLERS[method](self, request)
            return reply if isinstance(reply, Iterator) else [reply]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._storage.connection.close()

    def drop_sessions(self) -> None:
        with self._lock:
            self._sessions.clear()

    def abort(self, request: Any, refusal: Refusal) -> bool:
        """Aborts a Commit's transaction. False if the Commit must now run, for its answer."""
        with self._lock:
            if not request.HasField("transaction_id"):
                return True
            begun = self._sessions.transactions.get(request.transaction_id)
            if begun and begun.outcome is None:
                begun.end(refusal)
            return False

    def demand_token(self, request: Any) -> None:
        """Makes the token that a Commit holds out of date."""
        with self._lock:
            begun = self._sessions.transactions.get(request.transaction_id)
            if begun and (begun.asks_again or begun.holds_token(request)):
                begun.asks_again = True
                begun.new_token()

    def forget(self, request: Any) -> None:
        """Loses the outcome of a Commit's transaction, which then can no longer commit."""
        with self._lock:
            if begun := self._sessions.transactions.get(request.transaction_id):
                begun.end(outcome_unknown())

    def _tick(self) -> int:
        self._clock = max(self._clock + 1, time.time_ns() // 1000)
        self._storage.now = timestamp_text(self._clock)
        return self._clock

    def _create_session(self, request: Any) -> Any:
        return self._new_session(request.database, request.session)

    def _batch_create_sessions(self, request: Any) -> Any:
        count = min(request.session_count, 100)
        made = [self._new_session(request.database, request.session_template) for _ in range(count)]
        return pb.BatchCreateSessionsResponse(session=made)

    def _new_session(self, database: str, wanted: Any) -> Any:
        self._sessions.check_database(database)
        self._storage.schema.roles.check_exists(wanted.creator_role)
        return self._describe(self._sessions.create(wanted.multiplexed, wanted.creator_role))

    def _describe(self, session: Session) -> Any:
        return pb.Session(
            name=session.name,
            multiplexed=session.multiplexed,
            creator_role=session.role,
            create_time=_timestamp(self._clock),
        )

    def _get_session(self, request: Any) -> Any:
        return self._describe(self._sessions.get(request.name))

    def _delete_session(self, request: Any) -> Any:
        if self._sessions.get(request.name).multiplexed:
            raise invalid("A multiplexed session cannot be deleted.")
        self._sessions.delete(request.name)
        return pb.Empty()

    def _begin_transaction(self, request: Any) -> Any:
        begun = self._begin(self._sessions.get(request.session), request.options)
        reply = self._announce(begun)
        if begun.needs_token and request.HasField("mutation_key"):
            self._check_mutation_key(request.mutation_key)
            begun.mutation_key = request.mutation_key
            reply.precommit_token.CopyFrom(begun.new_token())
        return reply

    def _check_mutation_key(self, mutation: Any) -> None:
        """Spanner gives one answer, with no name in it, whatever is wrong with the key."""
        try:
            operation, _, _, body = parse_mutation(self._storage.schema, mutation)
            valid = operation != "delete" or bool(body.keys or body.ranges)
        except Refusal:
            valid = False
        if not valid:
            raise invalid("Failed to initialize transaction due to invalid mutation key.")

    def _begin(self, session: Session, options: Any) -> Begun:
        mode = options.WhichOneof("mode")
        if mode not in ("read_only", "read_write"):
            raise lacks("partitioned DML") if mode else invalid("Transaction mode is not set.")
        _check_strong(options)
        return self._sessions.begin(session, read_only=mode == "read_only")

    def _announce(self, begun: Begun) -> Any:
        read_timestamp = _timestamp(self._clock) if begun.read_only else None
        return pb.Transaction(id=begun.id, read_timestamp=read_timestamp)

    def _apply(self, session: Session, mutations: Sequence[Any]) -> Committed:
        now = self._tick()
        transaction = Transaction(self._storage, timestamp_text(now), self.mutation_limit)
        transaction.apply(mutations, session.role)
        return Committed(now, transaction.count)

    def _commit(self, request: Any) -> Any:
        session = self._sessions.get(request.session)
        if not 0 <= request.max_commit_delay.ToNanoseconds() <= 500_000_000:
            raise invalid("max_commit_delay must be between 0 and 500 ms.")
        if request.HasField("single_use_transaction"):
            begun = Begun(b"", session, not request.single_use_transaction.HasField("read_write"))
        elif request.HasField("transaction_id"):
            begun = self._sessions.find(session, request.transaction_id)
        else:
            raise invalid("Missing required field: CommitRequest.transaction")
        if begun.read_only:
            raise precondition("Cannot commit or rollback a read-only transaction.")
        if begun.outcome is None:
            if not begun.holds_token(request):
                if not begun.asks_again:
                    raise precondition("The commit lacks its transaction's last precommit token.")
                # The mutations are kept, and Google's clients do not send them again.
                begun.buffered = begun.buffered or list(request.mutations)
                return pb.CommitResponse(precommit_token=begun.token)
            mutations = [*begun.buffered, *request.mutations]
            try:
                begun.check_mutation_key(mutations)
                begun.check_reads()
                begun.end(self._apply(session, mutations))
            except Refusal as refusal:
                begun.end(refusal)
        if isinstance(begun.outcome, Refusal):
            raise begun.outcome.copy()
        assert begun.outcome is not None
        now, count = begun.outcome
        stats = {"mutation_count": count} if request.return_commit_stats else None
        return pb.CommitResponse(commit_timestamp=_timestamp(now), commit_stats=stats)

    def _rollback(self, request: Any) -> Any:
        session = self._sessions.get(request.session)
        begun = self._sessions.transactions.get(request.transaction_id)
        if begun and begun.session == session:
            if isinstance(begun.outcome, Committed):
                raise precondition("Cannot rollback a transaction after it has been committed.")
            refusal = precondition("Cannot commit a transaction after it has been rolled back.")
            begun.end(begun.outcome or refusal)
        return pb.Empty()

    def _batch_write(self, request: Any, plan: BatchPlan | None) -> list[Any]:
        session = self._sessions.get(request.session)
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
                mutations = [m for index in indexes for m in groups[index].mutations]
                reply.commit_timestamp.CopyFrom(_timestamp(self._apply(session, mutations).micros))
            except Refusal as refusal:
                reply.status.CopyFrom(refusal.proto())
            replies.append(reply)
        return replies

    def _streaming_read(self, request: Any) -> Iterator[Any]:
        return self._fetch(request, lambda begun: reads.read(self._storage, request, begun.session))

    def _execute_streaming_sql(self, request: Any) -> Iterator[Any]:
        return self._fetch(
            request, lambda begun: queries.query(self._storage, self._catalog, request, begun)
        )

    def _fetch(self, request: Any, run: Callable[[Begun], reads.Result]) -> Iterator[Any]:
        """Runs a read or a query in the transaction that the request selects."""
        session, selector = self._sessions.get(request.session), request.transaction
        if selector.HasField("id"):
            begun, announced = self._sessions.find(session, selector.id), None
        elif selector.HasField("begin"):
            begun = self._begin(session, selector.begin)
            announced = self._announce(begun)
        elif selector.single_use.HasField("read_write"):
            raise invalid("A single-use transaction for a read must be read-only.")
        else:
            _check_strong(selector.single_use)
            begun = Begun(b"", session, read_only=True)
            wanted = selector.single_use.read_only.return_read_timestamp
            announced = self._announce(begun) if wanted else None
        result = run(begun) if begun.read_only else self._read_to_write(begun, run)
        return reads.stream(result, announced, begun.new_token() if begun.needs_token else None)

    def _read_to_write(self, begun: Begun, run: Callable[[Begun], reads.Result]) -> reads.Result:
        if isinstance(begun.outcome, Refusal) and begun.outcome.code == Code.ABORTED:
            raise begun.outcome.copy()
        if begun.outcome is not None:
            raise precondition("Cannot read in a transaction that has ended.")
        try:
            begun.check_reads()
        except Refusal as refusal:
            begun.end(refusal)
            raise
        storage = self._storage
        result, moment, version = run(begun), storage.now, storage.version

        def unchanged() -> bool:
            if storage.version == version:
                return True
            storage.now = moment  # So that CURRENT_TIMESTAMP() is no change.
            try:
                return run(begun) == result
            except Refusal:
                return False
            finally:
                self._tick()

        begun.reads.append(unchanged)
        return result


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
}
SERVED = frozenset([*_HANDLERS, *admin.HANDLERS, "BatchWrite"])


def _timestamp(micros: int) -> Any:
    return pb.Timestamp(seconds=micros // 10**6, nanos=micros % 10**6 * 1000)


def _check_strong(options: Any) -> None:
    if options.read_only.WhichOneof("timestamp_bound") in ("read_timestamp", "exact_staleness"):
        raise lacks("reads at a past time")
