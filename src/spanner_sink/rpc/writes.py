"""One attempt at a request, by either RPC."""

from collections.abc import Sequence

import numpy as np

from spanner_sink.core.actions import Send
from spanner_sink.core.outcomes import Cause, Commit, Outcome, Remedy, Status, Verdict
from spanner_sink.encoding import wire
from spanner_sink.options import SpannerWriterOptions
from spanner_sink.rpc import messages, statuses
from spanner_sink.rpc.commits import Commits, mutation_fields, mutation_key
from spanner_sink.rpc.exchange import Call, Exchange, Sessions
from spanner_sink.rpc.markers import Markers
from spanner_sink.rpc.reads import request_options

_GROUPS = messages.number("BatchWriteRequest", "mutation_groups")
_UNANSWERED = Status("UNAVAILABLE", "the stream ended before every group's answer", Remedy.BACK_OFF)
_NO_BATCH_WRITE = Status(
    "UNIMPLEMENTED",
    "this server has no BatchWrite (Google's emulator has it from 1.5.31); use write_method commit",
    Remedy.STOP,
)


class Writes:
    def __init__(self, sessions: Sessions, commits: Commits, options: SpannerWriterOptions) -> None:
        self._sessions, self._commits = sessions, commits
        self._request_options = request_options(options, in_transaction=True)
        self._exclude = options.exclude_from_change_streams or None

    def attempt(self, send: Send, markers: Markers | None) -> Exchange[Outcome]:
        if send.batch_write:
            verdicts = yield from self._batch_write(send)
            lost = [v.rows for v in verdicts if v.status and v.status.remedy is Remedy.BACK_OFF]
            return Outcome(verdicts, unknowable=lost)
        if markers and send.marker:
            mutations = mutation_fields(send.runs)
            commit = yield from markers.commit(send.marker, mutations, send.in_doubt)
        else:
            commit = yield from self._commit(send)
        return Outcome([Verdict(send.rows, commit.status)], commit, [send.rows] * commit.forgotten)

    def _commit(self, send: Send) -> Exchange[Commit]:
        """While an outcome is unknown the same commit is sent, so a late copy can do no more."""
        transaction = send.in_doubt or (
            yield from self._commits.begin(mutation_key(send.runs), send.aborted, send.slot)
        )
        if isinstance(transaction, Status):
            return Commit(transaction, aborted=send.aborted)
        mutations, resent = mutation_fields(send.runs), send.in_doubt is not None
        return (
            yield from self._commits.commit(transaction, mutations, resent=resent, slot=send.slot)
        )

    def _batch_write(self, send: Send) -> Exchange[Sequence[Verdict]]:
        """Each run is a group. The groups that get no answer share the call's own status."""
        session = yield from self._sessions.get()
        if isinstance(session, Status):
            return [Verdict(send.rows, session)]
        envelope = messages.encode(
            "BatchWriteRequest",
            session=session,
            request_options=self._request_options,
            exclude_txn_from_change_streams=self._exclude,
        )
        parts: list[bytes | memoryview] = [envelope]
        for run in send.runs:
            parts += wire.prefix(_GROUPS, len(run.prefix) + len(run.body)), run.prefix, run.body
        reply = yield from self._sessions.call(
            Call("BatchWrite", session, b"".join(parts), send.slot)
        )
        if reply.status and reply.status[:2] == ("UNIMPLEMENTED", ""):
            return [Verdict(send.rows, _NO_BATCH_WRITE)]
        undecided = dict(enumerate(run.rows for run in send.runs))
        verdicts = []
        for data in reply.messages:
            answer = messages.parse("BatchWriteResponse", data)
            status = statuses.classify_group(answer.status) if answer.status.code else None
            if groups := [undecided.pop(at) for at in answer.indexes if at in undecided]:
                verdicts.append(Verdict(np.concatenate(groups), status, len(groups) == 1))
        if undecided:
            verdicts.append(
                Verdict(np.concatenate([*undecided.values()]), _of_the_call(reply.status))
            )
        return verdicts


def _of_the_call(status: Status | None) -> Status:
    """A bad row fails its group. It fails the whole call only by making the request too large."""
    if status is None:
        return _UNANSWERED
    too_large = status.code == "RESOURCE_EXHAUSTED"
    if status.remedy is Remedy.SPLIT and not too_large and status.cause is not Cause.MISSING_NAME:
        return status._replace(cause=Cause.WHOLE_CALL)
    return status
