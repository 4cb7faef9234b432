"""The commit protocol, one attempt at a time."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from google.protobuf import duration_pb2

from spanner_sink.core.outcomes import Commit, Remedy, Status, Transaction
from spanner_sink.encoding.shape import Run
from spanner_sink.mutation import Operation
from spanner_sink.options import SpannerWriterOptions
from spanner_sink.rpc import messages
from spanner_sink.rpc.exchange import Call, Exchange, Sessions
from spanner_sink.rpc.reads import Reads, query, request_options

Parts = Sequence[bytes | memoryview]
"""Bytes that are joined only when a request is made, to spare a copy."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ASKED_AGAIN = Status("UNAVAILABLE", "the commit was asked for again and again", Remedy.BACK_OFF)


def mutation_fields(runs: Sequence[Run]) -> Parts:
    return [part for run in runs for part in (run.prefix, run.body)]


def mutation_key(runs: Sequence[Run]) -> bytes:
    """One of a commit's mutations: a small one, and if possible not an insert."""
    run = min(runs, key=lambda each: (each.shape.operation is Operation.INSERT, len(each.body)))
    mutation: bytes = messages.parse("CommitRequest", run.prefix + run.body).mutations[0]
    return mutation


class Commits:
    def __init__(self, sessions: Sessions, reads: Reads, options: SpannerWriterOptions) -> None:
        self._sessions, self._reads = sessions, reads
        self._exclude = options.exclude_from_change_streams or None
        self._request_options = request_options(options, in_transaction=True)
        self._tag = options.transaction_tag and {"transaction_tag": options.transaction_tag}
        self._delay = None
        if options.max_commit_delay is not None:
            self._delay = duration_pb2.Duration()
            self._delay.FromTimedelta(options.max_commit_delay)
        self._usual = self._make_options(None)

    def transaction_options(self, aborted: bytes | None = None) -> Any:
        return self._make_options(aborted) if aborted else self._usual

    def _make_options(self, aborted: bytes | None) -> Any:
        return messages.make(
            "TransactionOptions",
            read_write={"multiplexed_session_previous_transaction_id": aborted},
            exclude_txn_from_change_streams=self._exclude,
        )

    def begin(
        self, mutation_key: bytes, aborted: bytes | None = None, slot: int = 0
    ) -> Exchange[Transaction | Status]:
        """A multiplexed session is told one of the mutations, and gives a precommit token."""
        session = yield from self._sessions.get()
        if isinstance(session, Status):
            return session
        request = messages.encode(
            "BeginTransactionRequest",
            session=session,
            options=self.transaction_options(aborted),
            request_options=self._tag,
            mutation_key=mutation_key,
        )
        reply = yield from self._sessions.call(Call("BeginTransaction", session, request, slot))
        if reply.status:
            return reply.status
        begun = messages.parse("Transaction", reply.messages[0])
        token = begun.precommit_token if begun.HasField("precommit_token") else None
        return Transaction(session, begun.id, token)

    def commit(
        self, transaction: Transaction, mutations: Parts, *, resent: bool = False, slot: int = 0
    ) -> Exchange[Commit]:
        """Spanner applies a commit that names its transaction at most once, however often it comes.

        `mutations` are whole fields of the request.
        """
        for _ in range(3):
            envelope = messages.encode(
                "CommitRequest",
                session=transaction.session,
                transaction_id=transaction.id or None,
                single_use_transaction=None if transaction.id else self._usual,
                request_options=self._request_options,
                max_commit_delay=self._delay,
                precommit_token=transaction.precommit_token,
            )
            request = b"".join([envelope, *(() if transaction.holds_mutations else mutations)])
            reply = yield from self._sessions.call(
                Call("Commit", transaction.session, request, slot)
            )
            if reply.status:
                return _failed(transaction, reply.status, resent)
            answer = messages.parse("CommitResponse", reply.messages[0])
            if not answer.HasField("precommit_token"):
                return Commit(committed_at=_datetime(answer.commit_timestamp))
            token = answer.precommit_token
            transaction = transaction._replace(precommit_token=token, holds_mutations=True)
        return Commit(_ASKED_AGAIN, in_doubt=transaction)

    def commit_nothing(self) -> Exchange[Status | None]:
        """How Spanner answers a transaction with the usual options and no mutation."""
        session = yield from self._sessions.get()
        if isinstance(session, Status):
            return session
        # With no mutation to name at Begin, only a query can earn the precommit token.
        first = query("SELECT 1", transaction={"begin": self._usual})
        [answer] = yield from self._reads.ask([first], session)
        if isinstance(answer, Status):
            return answer
        transaction = Transaction(session, answer.transaction_id, answer.precommit_token)
        return (yield from self.commit(transaction, ())).status

    def roll_back(self, transaction: Transaction) -> Exchange[None]:
        """Only frees its locks sooner, so the reply is of no interest."""
        session, name = transaction.session, transaction.id
        request = messages.encode("RollbackRequest", session=session, transaction_id=name)
        yield Call("Rollback", session, request)


def _datetime(timestamp: Any) -> datetime:
    """Commit timestamps are whole microseconds."""
    return _EPOCH + timedelta(0, timestamp.seconds, timestamp.nanos // 1000)


def _failed(transaction: Transaction, status: Status, resent: bool) -> Commit:
    if status.remedy is Remedy.BACK_OFF:
        return Commit(status, in_doubt=transaction)
    if status.code == "ABORTED":
        return Commit(status, aborted=transaction.id)
    if resent and status.remedy is Remedy.SPLIT and transaction.id:
        # The transaction can no longer commit, but this does not say that it never did; nor need
        # a refusal be about the rows. A new transaction gets a clear answer.
        status = Status(status.code, "the transaction is over", Remedy.START_OVER)
    return Commit(status, forgotten=resent or status.code == "UNKNOWN")
