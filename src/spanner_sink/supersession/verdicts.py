"""Decides which letters a replay may write."""

from collections import defaultdict
from collections.abc import Sequence

from spanner_sink.failure_json import Letter
from spanner_sink.mutation import KeyRange, Mutation
from spanner_sink.rpc.client import Client
from spanner_sink.schema import Schema, Table
from spanner_sink.supersession import rows
from spanner_sink.supersession.notes import Notes

WRITTEN = "its key has been written or deleted since"
CHANGED = "the stored row has changed since"
UNKNOWN = "a row is stored, and the letter does not say what was there"


class Verdicts:
    """Judges by how things stood before this replay, so that a row's letters all apply in turn."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._schemas: dict[str, Schema] = {}
        self._stored: dict[int, str | None] = {}

    def judge(
        self, letters: Sequence[Letter], notes: Notes, writer: str | None
    ) -> list[str | None]:
        """Why each is superseded, or None. `writer` is the replay's own name in the notes."""
        verdicts = [
            letter.superseded or (WRITTEN if notes.written_by[letter.id] - {writer} else None)
            for letter in letters
        ]
        by_table: defaultdict[str, dict[int, Mutation]] = defaultdict(dict)
        for at, letter in enumerate(letters):
            if (mutation := letter.failed.mutation) and not verdicts[at]:
                by_table[str(mutation.table)][at] = mutation
        for name, mutations in by_table.items():
            if name not in self._schemas:
                self._schemas[name] = self._client.schema([name])
            if table := self._schemas[name].find(name):
                stored = self._read(table, list(mutations.values()), self._schemas[name].postgres)
                for at, now in zip(mutations, stored, strict=True):
                    if now != notes.stored.get(letters[at].id):
                        verdicts[at] = CHANGED if letters[at].id in notes.stored else UNKNOWN
        return verdicts

    def _read(self, table: Table, mutations: list[Mutation], postgres: bool) -> list[str | None]:
        keys = [rows.key_of(table, mutation) for mutation in mutations]
        hashes = rows.hashes(table, keys)
        unread = {
            hash: key
            for hash, key in zip(hashes, keys, strict=True)
            if hash is not None and key is not None and hash not in self._stored
        }
        self._stored |= rows.fingerprints(self._client, table, unread, postgres=postgres)
        return [
            self._in_range(table, mutation) if hash is None else self._stored[hash]
            for hash, mutation in zip(hashes, mutations, strict=True)
        ]

    def _in_range(self, table: Table, mutation: Mutation) -> str | None:
        """A range has no fingerprint, so only an empty one is known to be safe to delete."""
        span = mutation.values
        occupied = isinstance(span, KeyRange) and rows.holds_rows(self._client, table, span)
        return "some rows" if occupied else None
