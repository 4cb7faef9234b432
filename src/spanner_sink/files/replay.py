"""Writes dead letters again.

A file is removed only after the writer has flushed, when each of its records is either in Spanner
or in a new file of the same directory. A crash can therefore repeat a record, but not lose one.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from spanner_sink import dead_letters, failure_json
from spanner_sink.dead_letters import DeadLetters
from spanner_sink.errors import SchemaError
from spanner_sink.failure_json import Unsupported
from spanner_sink.files.settings import InputError
from spanner_sink.files.summary import Summary
from spanner_sink.mutation import FailedMutation
from spanner_sink.writer import SpannerWriter


class Replay:
    """This object must be the failure handler of the writer that `run` is given."""

    def __init__(self, directory: Path, summary: Summary, *, dry_run: bool = False) -> None:
        if not directory.is_dir():
            raise InputError(f"{directory} is not a directory")
        self._letters, self._dry_run = DeadLetters(directory), dry_run
        self._carried: dict[tuple[str | None, int | None], dict[str, Any]] = {}
        self.summary = summary

    def open(self) -> None:
        if not self._dry_run:
            self._letters.open()

    def __call__(self, failed: FailedMutation) -> None:
        failed = replace(failed, **self._carried.get((failed.source, failed.position), {}))
        self.summary.blame(failed, f"{failed.source or 'the input'}, position {failed.position}")
        if not self._dry_run:
            self._letters(failed)

    def flush(self) -> None:
        self._letters.flush()

    def close(self) -> None:
        self._letters.close()

    def run(self, writer: SpannerWriter, report: Callable[[str, float | None], None]) -> None:
        paths = self._letters.files()
        try:
            for number, path in enumerate(paths):
                for fraction in self._replay(path, writer):
                    self.summary.count(writer.metrics())
                    report(path.name, (number + fraction) / len(paths))
        finally:
            self.summary.count(writer.metrics())

    def _replay(self, path: Path, writer: SpannerWriter) -> Iterator[float]:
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
            for number, offset in enumerate(offsets):
                file.seek(offset)
                self._write(failure_json.loads(file.readline()), writer)
                if number % 1000 == 0:
                    yield number / len(offsets)
            writer.flush()
            self._carried.clear()
            if not self._dry_run:
                dead_letters.remove(file)

    def _write(self, failed: FailedMutation, writer: SpannerWriter) -> None:
        mutation = failed.mutation
        if mutation is None or any(isinstance(value, Unsupported) for value in mutation.values):
            writer.refuse(failed)
            return
        try:
            table = writer.schema.table(str(mutation.table))
            for name in mutation.columns:
                table.column(str(name))
        except SchemaError as error:
            writer.refuse(replace(failed, status="NOT_FOUND", reason=str(error)))
            return
        if failed.possible_replay or failed.input is not None:
            kept = {"input": failed.input, "possible_replay": failed.possible_replay}
            self._carried[failed.source, failed.position] = {k: v for k, v in kept.items() if v}
        writer.write(mutation, source=failed.source, position=failed.position)


def _in_input_order(file: BinaryIO) -> list[int]:
    """Where the records start. Reading them all first finds a damaged one before any is written.

    Refusals are stored as they happen, so a later change of a row can precede an earlier one. Each
    source's records are put back in the order of their positions, in the places they hold.
    """
    by_source: dict[str | None, list[tuple[int, int]]] = {}
    sources: list[list[tuple[int, int]]] = []
    for offset, failed in dead_letters.scan(file):
        sources.append(by_source.setdefault(failed.source, []))
        sources[-1].append((failed.position or 0, offset))
    for records in by_source.values():
        records.sort(reverse=True)
    return [records.pop()[1] for records in sources]
