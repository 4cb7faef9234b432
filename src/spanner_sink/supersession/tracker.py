"""Follows the rows of a directory's letters while a writer runs, and keeps their notes.

A letter of this writer gets a fingerprint of its row as stored. Any letter in the directory is
noted as superseded once the writer commits a later change of its key. Fingerprints are read in
batches, and other writers' letters are found, by a thread that wakes a few times a second.
"""

import logging
import secrets
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from spanner_sink import dead_letters, failure_json
from spanner_sink.encoding.arrays import Vector
from spanner_sink.errors import RpcError
from spanner_sink.failure_json import DeadLetterError, Letter
from spanner_sink.rpc.client import Client
from spanner_sink.schema import Schema, Table
from spanner_sink.supersession import notes, rows

INTERVAL = 0.25

_log = logging.getLogger("spanner_sink")
_T = TypeVar("_T")


@dataclass(frozen=True, eq=False, slots=True)
class _Watched:
    path: Path
    id: str
    key: rows.KeyValues
    place: tuple[str | None, int] | None
    """The source and position of a letter of this writer."""


class Tracker:
    """One for each `DeadLetters`, whichever writers share it. Safe to share among threads."""

    def __init__(self, directory: Path) -> None:
        self.name = secrets.token_hex(6)
        self.clients: list[Client] = []
        self.active = bool(dead_letters.files(directory))
        """Whether there is any letter. Until there is, the writer reports no commit."""
        self._directory = directory
        self._lock = threading.RLock()
        self._schemas: dict[str, Schema] = {}
        self._own: set[Path] = set()
        self._scanned: dict[Path, tuple[int, int]] = {}
        self._has_scanned = False
        self._new: defaultdict[str, list[tuple[Path, Letter]]] = defaultdict(list)
        self._watched: defaultdict[str, dict[int, list[_Watched]]] = defaultdict(dict)
        self._unread: defaultdict[str, dict[_Watched, int]] = defaultdict(dict)
        self._notes: defaultdict[Path, list[dict[str, Any]]] = defaultdict(list)
        self._may_read = True
        self._stopped = threading.Event()
        arguments = weakref.ref(self), self._stopped
        threading.Thread(target=_tend, args=arguments, name="dead letters", daemon=True).start()

    def refused(self, path: Path, letter: Letter) -> None:
        """Called before the letter is stored, so that it is never taken for another writer's."""
        with self._lock:
            self.active = True
            self._own.add(path)
            self._add(path, letter)

    def written(
        self,
        table: Table,
        values: Mapping[str, pa.Array] | None,
        source: str | None,
        positions: Vector,
    ) -> None:
        """Rows that were committed: their key columns, or None for the deletion of a range."""
        with self._lock:
            if not self._has_scanned:
                self._scan()
            self._index()
            if not (watched := self._watched.get(table.name)):
                return
            if values is None:
                touched = [(hash, int(positions.max())) for hash in watched]
            else:
                keys = enumerate(rows.written(table, values, len(positions)))
                touched = [(hash, int(positions[at])) for at, hash in keys if hash in watched]
            for hash, position in touched:
                for letter in watched.pop(hash, ()):
                    if self._precedes(source, position, letter):
                        watched.setdefault(hash, []).append(letter)
                        self._unread[table.name][letter] = hash
                    else:
                        self._unread[table.name].pop(letter, None)
                        self._notes[letter.path].append(
                            {"letter": letter.id, "written_by": self.name}
                        )

    def flush(self) -> None:
        with self._lock:
            self._index()
            for name in list(self._unread):
                self._fingerprint(name)
            for path in list(self._notes):
                notes.append(path, self._notes[path])
                del self._notes[path]

    def stop(self) -> None:
        self._stopped.set()

    def tend(self) -> None:
        if not self.active:
            self.active = bool(dead_letters.files(self._directory))
        # What fails here fails again in the writer's own call, which reports it.
        with self._lock, suppress(Exception):
            if self.active and not self._stopped.is_set():
                if self._has_scanned:
                    self._scan()
                self.flush()

    def _precedes(self, source: str | None, position: int, letter: _Watched) -> bool:
        """A row can be refused while an earlier change of it is still on its way."""
        comparable = len(self.clients) == 1 and letter.place and letter.place[0] == source
        return bool(comparable and letter.place and position < letter.place[1])

    def _add(self, path: Path, letter: Letter) -> None:
        if letter.failed.mutation is not None and not letter.superseded:
            self._new[str(letter.failed.mutation.table)].append((path, letter))

    def _scan(self) -> None:
        """Take in the letters that others have stored since the last look."""
        for path in dead_letters.files(self._directory):
            if path in self._own:
                continue
            # A file may be replayed at any moment, or belong to another user.
            with suppress(FileNotFoundError, PermissionError):
                status = path.stat()
                inode, offset = self._scanned.get(path, (0, 0))
                if inode != status.st_ino or offset > status.st_size:  # It is new, or was edited.
                    offset = 0
                if offset < status.st_size:
                    self._scanned[path] = status.st_ino, self._scan_file(path, offset)
        self._has_scanned = True

    def _scan_file(self, path: Path, offset: int) -> int:
        with path.open("rb") as file:
            file.seek(offset)
            for count, line in enumerate(dead_letters.lines(file), 1):
                try:
                    self._add(path, failure_json.load_letter(line))
                except DeadLetterError:  # It is for a replay to report a damaged line.
                    if not line.endswith(b"\n"):
                        break
                offset += len(line)
                if count % 10_000 == 0:
                    self._index()
        return offset

    def _index(self) -> None:
        for name in list(self._new):
            if table := self._schema(name).find(name):
                new = self._new[name]
                keys = [m and rows.key_of(table, m) for m in (n.failed.mutation for _, n in new)]
                for (path, letter), key, hash in zip(
                    new, keys, rows.hashes(table, keys), strict=True
                ):
                    if key is not None and hash is not None:
                        self._watch(table, hash, path, letter, key)
            del self._new[name]

    def _watch(
        self, table: Table, hash: int, path: Path, letter: Letter, key: rows.KeyValues
    ) -> None:
        own, failed = path in self._own, letter.failed
        place = (failed.source, failed.position) if own and failed.position is not None else None
        watched = _Watched(path, letter.id, key if own else (), place)
        self._watched[table.name].setdefault(hash, []).append(watched)
        if own:
            self._unread[table.name][watched] = hash

    def _fingerprint(self, name: str) -> None:
        unread, schema = self._unread[name], self._schema(name)
        if unread and self._may_read:
            keys = {hash: letter.key for letter, hash in unread.items()}
            table = schema.table(name)
            try:
                stored = self._ask(
                    partial(rows.fingerprints, table=table, keys=keys, postgres=schema.postgres)
                )
            except RpcError as error:
                # The letters are safe all the same: they will replay only where the row is absent.
                _log.warning("Cannot read the stored rows of dead letters (%s)", error.status)
                self._may_read = error.status != "PERMISSION_DENIED"
                self._schemas.clear()
            else:
                for letter, hash in unread.items():
                    self._notes[letter.path].append({"letter": letter.id, "stored": stored[hash]})
        del self._unread[name]

    def _schema(self, table: str) -> Schema:
        if table not in self._schemas:
            self._schemas[table] = self._ask(lambda client: client.schema([table]))
        return self._schemas[table]

    def _ask(self, question: Callable[[Client], _T]) -> _T:
        """Of writers that share the handler, some may have closed their clients."""
        *earlier, last = self.clients
        for client in earlier:
            with suppress(Exception):
                return question(client)
        return question(last)


def _tend(reference: "weakref.ref[Tracker]", stopped: threading.Event) -> None:
    while not stopped.wait(INTERVAL) and (tracker := reference()):
        with suppress(OSError):
            tracker.tend()
        del tracker
