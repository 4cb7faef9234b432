"""One attempt at a request, by either RPC."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from google.protobuf import duration_pb2

from spanner_sink.encoding.shape import Form, resolve
from spanner_sink.encoding.wire import field, prefix
from spanner_sink.mutation import Operation
from spanner_sink.options import RpcPriority, SpannerWriterOptions
from spanner_sink.rpc import messages, statuses
from spanner_sink.rpc.exchange import Exchange, Sessions
from spanner_sink.scheduling.request import Remedy, Request, Status, Transaction, Verdict
from spanner_sink.scheduling.window import Run

_READ_WRITE = field(1, b"")  # TransactionOptions.read_write
_PRIORITIES = {RpcPriority.LOW: 1, RpcPriority.MEDIUM: 2, RpcPriority.HIGH: 3}
_UNANSWERED = Status("UNAVAILABLE", "the stream ended before every group's answer", Remedy.BACK_OFF)
_NO_BATCH_WRITE = Status(
    "UNIMPLEMENTED",
    "this server has no BatchWrite (Google's emulator has it from 1.5.31); use write_method commit",
    Remedy.STOP,
)
_ASKED_AGAIN = Status("UNAVAILABLE", "the commit was asked for again and again", Remedy.BACK_OFF)


def priority_field(options: SpannerWriterOptions) -> bytes:
    """RequestOptions.priority"""
    return bytes([0x08, _PRIORITIES[options.rpc_priority]]) if options.rpc_priority else b""


class Writes:
    def __init__(self, sessions: Sessions, options: SpannerWriterOptions) -> None:
        self._sessions = sessions
        tag = field(3, options.transaction_tag.encode()) if options.transaction_tag else b""
        both = priority_field(options) + tag
        self._begin = field(2, _READ_WRITE) + (field(3, tag) if tag else b"")
        self._batch_options = field(3, both) if both else b""
        self._commit_options = field(6, both) if both else b""
        if options.max_commit_delay is not None:
            delay = duration_pb2.Duration()
            delay.FromTimedelta(options.max_commit_delay)
            self._commit_options += field(8, delay.SerializeToString())

    def attempt(self, request: Request) -> Exchange[Sequence[Verdict]]:
        if request.group_size:
            return (yield from self._batch_write(request))
        return [Verdict(request.rows, (yield from self._commit(request)))]

    def attempt_without_rows(self, request: Request) -> Exchange[Status | None]:
        """The same calls with the same options, changing nothing."""
        runs = []
        if request.group_size:  # A group must have a mutation: delete no key.
            window, rows = request.window, request.rows
            table = window.shapes[window.shape_of[rows[0]]].table_name
            deletion = resolve(Form.no_keys(table), window.schema)
            runs = [Run(deletion, rows, memoryview(b""))]
        [verdict] = yield from self.attempt(replace(request, runs=runs))
        return verdict.status

    def _commit(self, request: Request) -> Exchange[Status | None]:
        """Commit by transaction id, which Spanner applies at most once however often it is sent.

        While the outcome is unknown the transaction stays with the request, so that the next
        attempt is the same commit and a late copy of this one can do nothing more.
        """
        resent = request.in_doubt is not None
        transaction = request.in_doubt or (yield from self._begin_transaction(request))
        if isinstance(transaction, Status):
            return transaction
        for _ in range(3):
            request.in_doubt = transaction
            reply = yield from self._sessions.call(
                "Commit", transaction.session, *self._commit_fields(request, transaction)
            )
            if reply.status:
                return self._commit_failed(request, reply.status, resent)
            answer = messages.parse("CommitResponse", reply.messages[0])
            if not answer.HasField("precommit_token"):
                request.in_doubt = None
                return None
            token = answer.precommit_token
            transaction = transaction._replace(precommit_token=token, holds_mutations=True)
        request.in_doubt = transaction
        return _ASKED_AGAIN

    @staticmethod
    def _commit_failed(request: Request, status: Status, resent: bool) -> Status:
        if status.remedy is Remedy.BACK_OFF:
            return status
        request.in_doubt = None
        if resent and status.code != "ABORTED":
            # The transaction can no longer commit, but this does not say that it never did; nor
            # need a refusal be about the rows. A new transaction gets a clear answer.
            request.window.maybe_written[request.rows] = True
            if status.remedy is Remedy.SPLIT:
                return Status(status.code, "the transaction is over", Remedy.START_OVER)
        return status

    def _begin_transaction(self, request: Request) -> Exchange[Transaction | Status]:
        session = yield from self._sessions.get()
        if isinstance(session, Status):
            return session
        reply = yield from self._sessions.call(
            "BeginTransaction", session, self._begin, *_mutation_key(request)
        )
        if reply.status:
            return reply.status
        begun = messages.parse("Transaction", reply.messages[0])
        token = begun.precommit_token if begun.HasField("precommit_token") else None
        return Transaction(session, begun.id, token)

    def _commit_fields(self, request: Request, txn: Transaction) -> list[bytes | memoryview]:
        fields: list[bytes | memoryview] = [field(2, txn.id), self._commit_options]
        if txn.precommit_token is not None:
            fields.append(field(9, txn.precommit_token))
        for run in () if txn.holds_mutations else request.runs:
            fields += run.shape.prefix(4, len(run.body)), run.body
        return fields

    def _batch_write(self, request: Request) -> Exchange[Sequence[Verdict]]:
        """Each run is a group. The groups that get no answer share the call's own status."""
        session = yield from self._sessions.get()
        if isinstance(session, Status):
            return [Verdict(request.rows, session)]
        fields: list[bytes | memoryview] = [self._batch_options]
        for run in request.runs:
            head = run.shape.prefix(1, len(run.body))
            fields += prefix(4, len(head) + len(run.body)), head, run.body
        reply = yield from self._sessions.call("BatchWrite", session, *fields)
        if reply.status and reply.status[:2] == ("UNIMPLEMENTED", ""):
            return [Verdict(request.rows, _NO_BATCH_WRITE)]
        undecided = dict(enumerate(run.rows for run in request.runs))
        verdicts = []
        for data in reply.messages:
            answer = messages.parse("BatchWriteResponse", data)
            status = statuses.classify_group(answer.status) if answer.status.code else None
            if groups := [undecided.pop(at) for at in answer.indexes if at in undecided]:
                verdicts.append(Verdict(np.concatenate(groups), status, len(groups) == 1))
        if undecided:
            verdicts.append(
                Verdict(np.concatenate([*undecided.values()]), reply.status or _UNANSWERED)
            )
        for rows, status, _ in verdicts:
            if status and status.remedy is Remedy.BACK_OFF:
                request.window.maybe_written[rows] = True
        return verdicts


def _mutation_key(request: Request) -> list[bytes | memoryview]:
    """A multiplexed session is told one of the mutations, and answers with a precommit token."""
    if not request.runs:
        return []
    # Like Google's clients, prefer one that is not an insert, whose key may be generated.
    run = min(request.runs, key=lambda each: each.shape.operation is Operation.INSERT)
    first, ends = run.rows[0], request.window.ends
    size = int(ends[first + 1] - ends[first])
    return [run.shape.prefix(4, size), run.body[:size]]
