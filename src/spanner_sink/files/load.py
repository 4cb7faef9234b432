"""Runs a load: plans it, checks every file, then sends them in turn."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from spanner_sink.dead_letters import DeadLetters
from spanner_sink.errors import ConfigurationError, SchemaError
from spanner_sink.files import columnar, debezium, delimited, json_lines
from spanner_sink.files.batch import Batch
from spanner_sink.files.checkpoints import Checkpoints
from spanner_sink.files.order import parents_first
from spanner_sink.files.progress import FileProgress, Progress
from spanner_sink.files.refusals import Refusals
from spanner_sink.files.settings import Format, Settings
from spanner_sink.files.source import Source
from spanner_sink.files.summary import Summary
from spanner_sink.mutation import Operation
from spanner_sink.schema import Schema, Table
from spanner_sink.writer import SpannerWriter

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
    index: int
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
        self._piped = any(source.is_pipe for source in self._sources)
        self._saves = not (dry_run or self._piped)
        if (resume or progress_file) and not self._saves:
            raise ConfigurationError("Neither a dry run nor a load from a pipe can be resumed")
        self._settings, self._summary, self._table = settings, summary, table
        self._resume, self._progress_file = resume, progress_file
        self._checkpoints: Checkpoints | None = None
        self.refusals = Refusals(summary, dead_letters, dry_run)

    @property
    def resumable(self) -> bool:
        return self._checkpoints is not None and self._checkpoints.resumable

    def run(
        self, writer: SpannerWriter, target: str, report: Callable[[str, float | None], None]
    ) -> None:
        """`target` names the database. `report` is told the current file and the share done."""
        files, checkpoints = self._plan(writer, target)
        pending = [file for file in files if not file.state.finished]
        for file in pending:
            self._check(file, keep=file is pending[0] or file.source.is_pipe)
        checkpoints.save()

        def settle() -> None:
            writer.flush()
            self._summary.count(writer.metrics(), self.refusals.excused)
            checkpoints.reached()

        total = sum(file.source.size or 0 for file in files)
        behind = total - sum(file.source.size or 0 for file in pending)
        try:
            for file, following in zip(pending, [*pending[1:], None], strict=False):
                size = file.source.size or 0
                for fraction in self._send(file, writer, checkpoints):
                    if checkpoints.due:
                        settle()
                    self._summary.count(writer.metrics(), self.refusals.excused)
                    share = None if self._piped else (behind + fraction * size) / max(total, 1)
                    report(file.source.name, share)
                behind += size
                file.state.finished = True
                # Parents must have landed before their children start, under any ordering mode.
                if following is None or following.table is not file.table:
                    settle()
        finally:
            self._summary.count(writer.metrics(), self.refusals.excused)
            if self.refusals.stopped_at_duplicate:
                checkpoints.saved.stopped_at_duplicate = True
                checkpoints.save()

    def _plan(self, writer: SpannerWriter, target: str) -> tuple[list[_File], Checkpoints]:
        schema, operation = writer.schema, self._settings.operation
        pairs = [(source, self._table_of(source, schema)) for source in self._sources]
        order = parents_first([table for _, table in pairs], schema)
        pairs.sort(
            key=lambda pair: order.index(pair[1].name), reverse=operation is Operation.DELETE
        )
        states = [
            FileProgress(source.identity, table.name, source.fingerprint() if self._saves else "")
            for source, table in pairs
        ]
        checkpoints = self._checkpoints = Checkpoints(
            Progress.start(target, self._settings, states),
            self._summary,
            enabled=self._saves,
            path=self._progress_file,
            inserts=operation is Operation.INSERT,
            rate_limit=writer.options.max_rows_per_second,
        )
        if self._resume:
            checkpoints.resume()
        files = [
            _File(*pairs[index], index, state) for index, state in enumerate(checkpoints.files)
        ]
        self.refusals.excuses = not checkpoints.saved.stopped_at_duplicate
        for file in files:
            self.refusals.sources[file.source.name] = file.table, file.source.format.unit
            if file.state.sent > file.state.done:
                self.refusals.in_doubt[file.source.name] = file.state.sent
        return files, checkpoints

    def _table_of(self, source: Source, schema: Schema) -> Table:
        if self._table is not None:
            return schema.table(self._table)
        try:
            return schema.table(source.stem or "")
        except SchemaError as error:
            raise SchemaError(f"{source.name}: {error}. Name the table with --table") from None

    def _read(self, file: _File) -> Iterator[Batch]:
        read = _READERS[file.source.format]
        return read(file.source, file.table, self._settings, file.state.done)

    def _check(self, file: _File, *, keep: bool) -> None:
        """Read a first batch, so that a wrong column in any file is found before any write."""
        batches = self._read(file)
        first = list(islice(batches, 1))
        if keep:
            file.begun = chain(first, batches)

    def _send(
        self, file: _File, writer: SpannerWriter, checkpoints: Checkpoints
    ) -> Iterator[float]:
        """Stops wherever a save may be due, to yield the share of the file that has been sent."""
        state, source, notes = file.state, file.source, self._summary.notes
        empty = not state.done
        for batch in file.begun or self._read(file):
            empty = empty and not (len(batch.positions) or batch.unparsed or batch.truncates)
            fraction = source.fraction_read() if batch.fraction is None else batch.fraction
            if state.done < batch.end:
                for (column, remark), count in batch.notes.items():
                    notes[f"{file.table.name}.{column}: {remark}"] += count
            while state.done < batch.end:
                ahead, room = batch.positions[batch.positions > state.done], checkpoints.room
                until = batch.end if len(ahead) <= room else int(ahead[room - 1])
                checkpoints.sending(file.index, until, min(len(ahead), room))
                batch.send(writer, self._settings.operation, source.name, state.done, until)
                state.done = until
                yield fraction * until / batch.end
        if empty:
            notes[f"{source.name} holds no rows"] = 0
