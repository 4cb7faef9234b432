"""Writes dead letters again.

A file is removed only after the writer has flushed, when each of its records is either in Spanner
or in a new file of the same directory. A crash can therefore repeat a record, but not lose one.
"""

import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, BinaryIO

from spanner_sink import dead_letters, failure_json
from spanner_sink.dead_letters import DeadLetters
from spanner_sink.errors import ConfigurationError, SchemaError
from spanner_sink.failure_json import Letter, Unsupported
from spanner_sink.files.settings import InputError
from spanner_sink.files.summary import Summary
from spanner_sink.mutation import FailedMutation
from spanner_sink.rpc.client import Client
from spanner_sink.supersession import notes, rows
from spanner_sink.supersession.tracker import Tracker
from spanner_sink.supersession.verdicts import Verdicts
from spanner_sink.writer import SpannerWriter

_BATCH_BYTES = 16 << 20


class Replay:
    """This object must be the failure handler of the writer that `run` is given."""

    def __init__(
        self, directory: Path, summary: Summary, *, dry_run: bool = False, overwrite: bool = False
    ) -> None:
        if not directory.is_dir():
            raise InputError(f"{directory} is not a directory")
        self._letters, self._dry_run = DeadLetters(directory), dry_run
        self._carried: dict[tuple[str | None, int | None], dict[str, Any]] = {}
        self._overwrite = overwrite
        self._blaming = threading.Lock()
        self._tracker: Tracker | None = None
        self.summary = summary
        self.superseded = 0

    def open(self) -> None:
        if not self._dry_run:
            self._letters.open()

    def watch(self, client: Client) -> Tracker:
        self._tracker = self._letters.watch(client)
        return self._tracker

    def __call__(self, failed: FailedMutation) -> None:
        failed = replace(failed, **self._carried.get((failed.source, failed.position), {}))
        self._blame(failed)
        if not self._dry_run:
            self._letters(failed)

    def flush(self) -> None:
        self._letters.flush()

    def close(self) -> None:
        self._letters.close()

    def run(self, writer: SpannerWriter, report: Callable[[str, float | None], None]) -> None:
        paths, verdicts = self._letters.files(), Verdicts(writer.client)
        try:
            for number, path in enumerate(paths):
                for fraction in self._replay(path, writer, verdicts):
                    self._count(writer)
                    report(path.name, (number + fraction) / len(paths))
        finally:
            self._count(writer)

    def _count(self, writer: SpannerWriter) -> None:
        self.summary.count(writer.metrics())
        self.summary.read += self.superseded

    def _blame(self, failed: FailedMutation) -> None:
        with self._blaming:
            self.summary.blame(
                failed, f"{failed.source or 'the input'}, position {failed.position}"
            )

    def _replay(self, path: Path, writer: SpannerWriter, verdicts: Verdicts) -> Iterator[float]:
        try:
            file = path.open("r+b")
        except FileNotFoundError:  # Another replay has dealt with it.
            return
        with file:
            if not dead_letters.lock(file):
                self.summary.notes[f"{path} is in use by a running job, and was left alone"] = 0
                return
            # An empty file may be one that its writer has made and is about to lock.
            if not path.exists() or not path.stat().st_size:
                return
            offsets = _in_input_order(file)
            name = self._tracker.name if self._tracker else None
            noted, done = notes.read(path), 0
            for letters in _batches(file, offsets):
                reasons = [] if self._overwrite else verdicts.judge(letters, noted, name)
                for letter, reason in zip_longest(letters, reasons):
                    if reason:
                        self._keep(letter.failed, reason)
                    else:
                        self._write(letter.failed, writer)
                yield (done := done + len(letters)) / len(offsets)
            writer.flush()
            self._letters.flush()
            self._carried.clear()
            if not self._dry_run:
                dead_letters.remove(file)
                notes.remove(path)

    def _keep(self, failed: FailedMutation, reason: str) -> None:
        self.superseded += 1
        self._blame(replace(failed, status="ABORTED", reason=f"superseded: {reason}", column=None))
        if not self._dry_run:
            self._letters.store(failed, superseded=reason)

    def _write(self, failed: FailedMutation, writer: SpannerWriter) -> None:
        mutation = failed.mutation
        if mutation is None or any(isinstance(value, Unsupported) for value in mutation.values):
            writer.refuse(failed)
            return
        if failed.possible_replay or failed.input is not None:
            kept = {"input": failed.input, "possible_replay": failed.possible_replay}
            self._carried[failed.source, failed.position] = {k: v for k, v in kept.items() if v}
        try:
            writer.write(mutation, source=failed.source, position=failed.position)
        except (ConfigurationError, SchemaError) as error:
            # The letters come from many runs, so one that does not fit says nothing of the rest.
            writer.refuse(replace(failed, status="NOT_FOUND", reason=str(error)))


def _batches(file: BinaryIO, offsets: list[int]) -> Iterator[list[Letter]]:
    letters: list[Letter] = []
    size = 0
    for offset in offsets:
        file.seek(offset)
        letters.append(failure_json.load_letter(line := file.readline()))
        size += len(line)
        if len(letters) == rows.BATCH or size > _BATCH_BYTES:
            yield letters
            letters, size = [], 0
    if letters:
        yield letters


def _in_input_order(file: BinaryIO) -> list[int]:
    """Where the records start. Reading them all first finds a damaged one before any is written.

    Refusals are stored as they happen, so a later change of a row can precede an earlier one. Each
    source's records are put back in the order of their positions, in the places they hold.
    """
    by_source: dict[str | None, list[tuple[int, int]]] = {}
    sources: list[list[tuple[int, int]]] = []
    for offset, (failed, *_) in dead_letters.scan(file):
        sources.append(by_source.setdefault(failed.source, []))
        sources[-1].append((failed.position or 0, offset))
    for records in by_source.values():
        records.sort(reverse=True)
    return [records.pop()[1] for records in sources]
