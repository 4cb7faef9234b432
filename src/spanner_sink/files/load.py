"""Runs a load: plans it, checks every file, then sends them in turn and saves its progress."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import chain, islice, pairwise
from pathlib import Path

from spanner_sink.dead_letters import DeadLetters
from spanner_sink.errors import ConfigurationError, SchemaError
from spanner_sink.files import columnar, debezium, delimited, json_lines
from spanner_sink.files.batch import Batch
from spanner_sink.files.progress import FileProgress, Progress, read_progress
from spanner_sink.files.refusals import Refusals
from spanner_sink.files.settings import Format, InputError, Settings
from spanner_sink.files.source import Source
from spanner_sink.files.summary import Summary
from spanner_sink.mutation import Operation
from spanner_sink.schema import Schema, Table
from spanner_sink.writer import SpannerWriter

SAVE_SECONDS = 2.0
"""Saving drains the writer's pipeline, so it is done no more often than a resumed load needs."""
SAVE_INSERTS = 50_000
"""Inserts sent again are refused one by one, which is slow, so few are left in doubt."""

_READERS = {
    Format.CSV: delimited.read,
    Format.TSV: delimited.read,
    Format.JSONL: json_lines.read,
    Format.DEBEZIUM: debezium.read,
    Format.PARQUET: columnar.read,
    Format.ARROW: columnar.read,
}


@dataclass
class _File:
    source: Source
    table: Table
    state: FileProgress
    begun: Iterator[Batch] | None = None


class Load:
    """`refusals` must be the failure handler of the writer that `run` is given."""

    def __init__(
        self,
        locations: Sequence[str],
        settings: Settings,
        summary: Summary,
        *,
        table: str | None = None,
        dead_letters: DeadLetters | None = None,
        dry_run: bool = False,
        resume: bool = False,
        progress_file: Path | None = None,
    ) -> None:
        self._sources = [Source(location, settings.format) for location in locations]
        if "-" in locations and (table is None or locations.count("-") > 1):
            raise ConfigurationError("Standard input needs --table, and can be named only once")
        self._saves = not dry_run and not any(source.is_pipe for source in self._sources)
        if (resume or progress_file) and not self._saves:
            raise ConfigurationError("Neither a dry run nor a load from a pipe can be resumed")
        self._settings, self._table, self._resume = settings, table, resume
        self._path, self._path_is_given = progress_file, progress_file is not None
        self.summary = summary
        self.refusals = Refusals(self.summary, dead_letters, dry_run)
        self.resumable = False
        """Whether saved progress would spare another run some work."""

    def run(
        self, writer: SpannerWriter, target: str, report: Callable[[str, float | None], None]
    ) -> None:
        """`target` names the database. `report` is told the current file and the share done."""
        self._writer = writer
        files = self._plan(writer.schema, target)
        pending = [file for file in files if not file.state.finished]
        for file in pending:
            self._check(file, keep=file is pending[0] or file.source.is_pipe)
        self._save()
        total = sum(file.source.size or 0 for file in files)
        measurable = total and not any(file.source.is_pipe for file in files)
        behind = total - sum(file.source.size or 0 for file in pending)
        try:
            for file, following in zip(pending, [*pending[1:], None], strict=False):
                size = file.source.size or 0
                for fraction in self._send(file):
                    self._count()
                    share = (behind + fraction * size) / total if measurable else None
                    report(file.source.name, share)
                behind += size
                file.state.finished = True
                # Parents must have landed before their children start, under any ordering mode.
                if following is None or following.table is not file.table:
                    self._settle()
        finally:
            self._count()
            if self.refusals.stopped_at_duplicate:
                self._saved.stopped_at_duplicate = True
                self._save()

    def _plan(self, schema: Schema, target: str) -> list[_File]:
        files = []
        for source in self._sources:
            table = self._table_of(source, schema)
            fingerprint = source.fingerprint() if self._saves else ""
            files.append(
                _File(source, table, FileProgress(source.identity, table.name, fingerprint))
            )
            self.refusals.sources[source.name] = table, source.format.unit
        order = _parents_first([file.table for file in files], schema)
        deleting = self._settings.operation is Operation.DELETE
        files.sort(key=lambda file: order.index(file.table.name), reverse=deleting)

        self._states = [file.state for file in files]
        self._saved = Progress.start(target, self._settings, self._snapshot())
        self._path = self._path or self._saved.default_path()
        # Read even when starting afresh, so that a mistyped path does not overwrite another file.
        earlier = read_progress(self._path) if self._resume or self._path_is_given else None
        if self._resume:
            self._carry_on(earlier, files)
        self._settled_at, self._unsettled = time.monotonic(), 0
        return files

    def _table_of(self, source: Source, schema: Schema) -> Table:
        if self._table is not None:
            return schema.table(self._table)
        try:
            return schema.table(source.stem or "")
        except SchemaError as error:
            raise SchemaError(f"{source.name}: {error}. Name the table with --table") from None

    def _carry_on(self, earlier: Progress | None, files: list[_File]) -> None:
        if earlier is None or not any(f.done or f.sent or f.finished for f in earlier.files):
            self.summary.notes["No progress was saved, so the load began at the start"] = 0
            return
        self._saved.check_continues(earlier)
        self._saved, self.resumable = earlier, True
        self._states = [replace(state) for state in earlier.files]
        for file, state in zip(files, self._states, strict=True):
            file.state = state
            if state.sent > state.done:
                self.refusals.in_doubt[file.source.name] = state.sent
        self.refusals.excuses = not earlier.stopped_at_duplicate
        self.summary.earlier_read, self.summary.earlier_refused = earlier.read, earlier.refused
        if all(state.finished for state in self._states):
            self.summary.notes["An earlier run finished this load; nothing was left to do"] = 0

    def _read(self, file: _File) -> Iterator[Batch]:
        read = _READERS[file.source.format]
        return read(file.source, file.table, self._settings, file.state.done)

    def _check(self, file: _File, *, keep: bool) -> None:
        """Read a first batch, so that a wrong column in any file is found before any write."""
        batches = self._read(file)
        first = list(islice(batches, 1))
        if keep:
            file.begun = chain(first, batches)

    def _send(self, file: _File) -> Iterator[float]:
        """Yields the share of the file that has been sent."""
        state, source, operation = file.state, file.source, self._settings.operation
        after, empty = state.done, not state.done
        for batch in file.begun or self._read(file):
            empty = empty and not (len(batch.positions) or batch.unparsed or batch.truncates)
            if batch.end <= after:
                continue
            if operation is Operation.INSERT and batch.end > state.sent:
                state.sent = self._saved.files[self._index(state)].sent = batch.end
                self._unsettled += len(batch.positions)
                self._save()
            batch.send(self._writer, operation, source.name, after)
            state.done = batch.end
            for (column, remark), count in batch.notes.items():
                self.summary.notes[f"{file.table.name}.{column}: {remark}"] += count
            yield source.fraction_read() if batch.fraction is None else batch.fraction
            overdue = time.monotonic() - self._settled_at >= SAVE_SECONDS
            if self._saves and (overdue or self._unsettled >= SAVE_INSERTS):
                self._settle()
        if empty:
            self.summary.notes[f"{source.name} holds no rows"] = 0

    def _index(self, state: FileProgress) -> int:
        return next(index for index, each in enumerate(self._states) if each is state)

    def _snapshot(self) -> list[FileProgress]:
        return [replace(state) for state in self._states]

    def _count(self) -> None:
        self.summary.count(self._writer.metrics(), self.refusals.excused)

    def _settle(self) -> None:
        self._writer.flush()
        self._count()
        summary, saved = self.summary, self._saved
        saved.files = self._snapshot()
        saved.stopped_at_duplicate &= any(state.sent > state.done for state in saved.files)
        saved.read = summary.earlier_read + summary.read
        saved.refused = summary.earlier_refused + summary.refused
        self._save()
        self.resumable = self._saves
        self._settled_at, self._unsettled = time.monotonic(), 0

    def _save(self) -> None:
        if not self._saves or self._path is None:
            return
        try:
            self._saved.save(self._path)
        except OSError as error:
            problem = f"Cannot save progress in {self._path}: {error.strerror}"
            if self._path_is_given or self._resume:
                raise InputError(problem) from error
            # A read-only home directory is no reason to refuse a load that nobody may resume.
            self.summary.notes[f"{problem}; --progress-file names another place"] = 0
            self._saves = self.resumable = False


def _parents_first(tables: list[Table], schema: Schema) -> list[str]:
    """The tables' names, each after those it is interleaved in or refers to."""
    parents = {
        table.name: [each.name for each in schema.lineage(table)[:-1]]
        + [key.parent for key in table.foreign_keys if key.parent != table.name]
        for table in tables
    }
    while True:
        try:
            return list(TopologicalSorter(parents).static_order())
        except CycleError as error:
            # No order satisfies a cycle, so one of its foreign keys is disregarded.
            for parent, child in pairwise(error.args[1]):
                if schema.table(parent) not in schema.lineage(schema.table(child)):
                    parents[child].remove(parent)
                    break
