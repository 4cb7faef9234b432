"""Commits that record their own progress, for exactly-once delivery.

Besides its progress row, each slot has a token: a row whose key holds a step number. The commit
of step n updates token n, inserts token n + 1 and deletes token n - 1. Once it has been applied,
no copy of it can be, so it needs no transaction id and may be sent again freely. A newer writer
of the name deletes every token, after which this one can commit nothing.
"""

import zlib
from datetime import datetime

from spanner_sink.core.actions import Marker
from spanner_sink.core.outcomes import Commit, Remedy, Status, Transaction
from spanner_sink.encoding import arrays, wire
from spanner_sink.encoding.shape import COMMIT_MUTATIONS, Form, resolve
from spanner_sink.mutation import COMMIT_TIMESTAMP, Operation
from spanner_sink.rpc.commits import Commits, Parts
from spanner_sink.rpc.exchange import Exchange, Sessions
from spanner_sink.rpc.reads import Reads, keyed_reads
from spanner_sink.schema import Schema

TABLE = "spanner_sink_progress"
KEY = ("shard", "name", "step", "slot")
SHARDS = 16
"""The key starts with one of these, so that Spanner can spread a writer's rows over its splits."""
PROGRESS_STEP = 0
"""Marks a slot's progress row. Tokens have higher steps."""
_ROWS, _KEYS = 3, 1  # Write.values and KeySet.keys
_TRY_AFRESH = Status("ABORTED", "a commit of unknown outcome was given up", Remedy.START_OVER)


def key(name: str, step: int, slot: int) -> tuple[int, str, int, int]:
    return (zlib.crc32(name.encode()) + slot) % SHARDS, name, step, slot


def fenced(name: str) -> Status:
    message = f"Another writer has opened with exactly_once={name!r}, so this one can write no more"
    return Status("FENCED", message, Remedy.STOP)


class Markers:
    def __init__(
        self, name: str, schema: Schema, sessions: Sessions, reads: Reads, commits: Commits
    ) -> None:
        self._name, self._sessions, self._reads, self._commits = name, sessions, reads, commits
        forms = [
            Form(Operation.UPDATE, TABLE, KEY),
            Form(Operation.INSERT, TABLE, KEY),
            Form(Operation.DELETE, TABLE, (), (len(KEY),)),
            Form(Operation.INSERT_OR_UPDATE, TABLE, (*KEY, "progress", "committed_at")),
        ]
        self._shapes = [resolve(form, schema) for form in forms]

    def commit(
        self, marker: Marker, mutations: Parts, in_doubt: Transaction | None
    ) -> Exchange[Commit]:
        """Never ends with an outcome forgotten: the slot's row says what became of the commit."""
        session = yield from self._sessions.get()
        if isinstance(session, Status):
            return Commit(session, in_doubt=in_doubt)
        once = Transaction(session, b"")
        parts = [*self._mutations(marker, marker.text), *mutations]
        commit = yield from self._commits.commit(once, parts, slot=marker.slot)
        if commit.status is None:
            return commit._replace(marked=True)
        in_doubt = in_doubt or (once if commit.in_doubt or commit.forgotten else None)
        if commit.status.remedy is not Remedy.SPLIT:
            return Commit(commit.status, in_doubt=in_doubt)
        # A data row is refused with the same codes as a token.
        if found := (yield from self._look(marker, in_doubt)):
            return found
        if not (in_doubt and mutations):
            return Commit(commit.status)
        # An earlier copy may yet arrive and be accepted, unless the token is used up first.
        parts = [*self._mutations(marker, marker.without_rows)]
        status = (yield from self._commits.commit(once, parts, slot=marker.slot)).status
        if status is None:
            return Commit(_TRY_AFRESH, marked=True)
        return Commit(_TRY_AFRESH if status.remedy is Remedy.SPLIT else status, in_doubt=in_doubt)

    def record(self, marker: Marker) -> Exchange[Status | None]:
        return (yield from self.commit(marker, (), None)).status

    def _look(self, marker: Marker, in_doubt: Transaction | None) -> Exchange[Commit | None]:
        """What the slot's rows say has happened. None if the marker's step is still to be taken."""
        steps = PROGRESS_STEP, marker.step
        keys = arrays.binary(
            [wire.row(_KEYS, key(self._name, step, marker.slot)) for step in steps]
        )
        [found] = yield from self._reads.ask(
            keyed_reads(TABLE, None, keys, ["step", "progress", "committed_at"])
        )
        if isinstance(found, Status):
            return Commit(found.not_about_rows(), in_doubt=in_doubt)
        rows = {step: rest for step, *rest in found.rows()}
        text, time = rows.get(PROGRESS_STEP, (None, ""))
        if text == marker.text:
            return Commit(committed_at=datetime.fromisoformat(time), marked=True)
        if text == marker.without_rows:
            return Commit(_TRY_AFRESH, marked=True)
        return None if marker.step in rows else Commit(fenced(self._name), in_doubt=in_doubt)

    def _mutations(self, marker: Marker, text: str) -> Parts:
        name, slot, step = self._name, marker.slot, marker.step
        bodies = [
            wire.row(_ROWS, key(name, step, slot)),
            wire.row(_ROWS, key(name, step + 1, slot)),
            wire.row(_KEYS, key(name, step - 1, slot)),
            wire.row(_ROWS, [*key(name, PROGRESS_STEP, slot), text, COMMIT_TIMESTAMP]),
        ]
        pairs = zip(self._shapes, bodies, strict=True)
        return [shape.prefix(COMMIT_MUTATIONS, len(body)) + body for shape, body in pairs]
