"""A load's progress kept in the database, by a writer under `exactly_once`.

Stored format, version 1, within the writer's own. The writer's name is `load-1-` and a hash of the
command's arguments. The sources are:

    NAME#HASH           the records of a file with these bytes
    NAME#HASH began     position 0, once any of them may have been sent
    NAME#HASH ended     position 0, once all are settled
    NAME                counts those two events over every file of the name: 0 began, 1 ended, ...
"""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence

from spanner_sink.files import storage
from spanner_sink.files.settings import InputError
from spanner_sink.files.source import Source
from spanner_sink.mutation import Operation
from spanner_sink.writer import SpannerWriter


def writer_name(locations: Sequence[str], table: str | None, operation: Operation) -> str:
    """The same on any machine. A URL's credentials and options may change between runs."""
    names = sorted(_plain(storage.public_name(each)) for each in locations)
    identity = json.dumps([names, table and table.lower(), str(operation)])
    return f"load-1-{hashlib.sha256(identity.encode()).hexdigest()[:32]}"


def label(source: Source) -> str:
    """All of the file is hashed: no modification time survives a copy to another machine."""
    digest = hashlib.sha256()
    with storage.reading(source.name), source.file.open() as file:
        while data := file.read(8 << 20):
            digest.update(data)
    return f"{_plain(source.name)}#{digest.hexdigest()[:20]}"


def _plain(name: str) -> str:
    return name.rstrip("/") if "://" in name else os.path.normpath(name).replace(os.sep, "/")


class Marks:
    """Which files have been begun and ended."""

    def __init__(self, writer: SpannerWriter) -> None:
        self._writer = writer
        self._begun: list[str] = []

    def has(self, label: str, event: str) -> bool:
        return self._writer.last_settled(f"{label} {event}") >= 0

    def done(self, label: str) -> int:
        """The position up to which every record is settled."""
        name = label.rpartition("#")[0]
        if self._writer.last_settled(name) % 2 == 0 and not self.has(label, "began"):
            raise InputError(
                f"{name} has changed since a load of it was interrupted, and some of its rows may "
                "be in the table. Put the earlier file back, with --dead-letters for its bad rows; "
                "or delete what was loaded and pass --start-over"
            )
        return max(0, self._writer.resume_position(label) - 1)

    def begin(self, labels: list[str]) -> None:
        self._record(labels, "began")
        self._begun += labels

    def end(self) -> None:
        """Call when every record of the files begun so far is settled."""
        self._record(self._begun, "ended")
        self._begun = []

    def _record(self, labels: Iterable[str], event: str) -> None:
        """Returns once it is in the database."""
        marks = []
        for label in labels:
            if not self.has(label, event):
                name = label.rpartition("#")[0]
                marks += [(f"{label} {event}", 0), (name, self._writer.last_settled(name) + 1)]
        for source, position in marks:
            self._writer.keep_open(source, [position])
        if marks:
            self._writer.submit(settles=marks)
            self._writer.flush()
