"""Runs a load: plans it, checks every file, then sends the tables in turn."""

from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path

from spanner_sink.dead_letters import DeadLetters
from spanner_sink.errors import ConfigurationError
from spanner_sink.files import exactly_once, plan
from spanner_sink.files.checkpoints import Checkpoints
from spanner_sink.files.choices import Choices
from spanner_sink.files.discovery import Inputs
from spanner_sink.files.output import Output
from spanner_sink.files.parts import Part, cut, take_turns
from spanner_sink.files.progress import FileProgress, Progress
from spanner_sink.files.refusals import Refusals
from spanner_sink.files.settings import InputError, Settings
from spanner_sink.files.source import Source
from spanner_sink.files.summary import Summary
from spanner_sink.files.tables import find_targets
from spanner_sink.files.target import Target
from spanner_sink.mutation import Operation
from spanner_sink.replication import ReplicaWriter
from spanner_sink.schema import Schema

Report = Callable[[str, float | None], None]


class Load:
    """The writer that `run` is given needs `refusals` as its failure handler, and `name`."""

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
        once: bool = False,
    ) -> None:
        self._inputs = inputs = Inputs(locations, settings, table, summary.notes)
        if once and (inputs.piped or progress_file):
            raise ConfigurationError("--exactly-once takes neither a pipe nor --progress-file")
        if (resume or progress_file) and (dry_run or inputs.piped):
            raise ConfigurationError("Neither a dry run nor a load from a pipe can be resumed")
        self._saves = not (dry_run or inputs.piped or once)
        self._settings, self._summary, self._choices = settings, summary, Choices(settings)
        self._resume, self._progress_file, self._dry_run = resume, progress_file, dry_run
        self._checkpoints: Checkpoints | None = None
        self._marks: exactly_once.Marks | None = None
        self.refusals = Refusals(summary, dead_letters, dry_run)
        self.name = None
        """The name under which the writer keeps progress in the database, if it is to."""
        if once and not dry_run:
            self.name = exactly_once.writer_name(locations, table, settings.operation)

    @property
    def resumable(self) -> bool:
        return self._checkpoints is not None and self._checkpoints.resumable

    @property
    def piped(self) -> bool:
        return self._inputs.piped

    @property
    def is_changelog(self) -> bool:
        return any(source.format.routes for source in self._inputs.sources)

    def run(self, writer: ReplicaWriter, database: str, report: Report) -> None:
        """`report` is told the current file and the share done."""
        self._summary.probe = writer.metrics
        self.refusals.rounding = writer.options.round_numbers
        if self.name:
            self._marks = exactly_once.Marks(writer.writer)
        try:
            report("Finding the tables", None)
            targets, schema = find_targets(
                self._inputs, self._choices, writer.client, self._summary, dry_run=self._dry_run
            )
            parts, checkpoints = self._plan(targets, writer, database, report)
            pending = [part for part in parts if not part.state.finished]
            for part in pending:
                report(f"Checking {part.target.source.name}", None)
                part.check(keep=part is pending[0])
            self._check_choices(pending, whole=len(pending) == len(parts))
            checkpoints.save()
            output = Output(writer, dry_run=self._dry_run, in_order=bool(self.name))
            output.restore(checkpoints.state)
            self._send_tables(parts, schema, output, checkpoints, report)
        finally:
            self._inputs.close()

    def count(self, writer: ReplicaWriter) -> None:
        self._summary.count(writer.metrics(), self.refusals.excused)

    def _send_tables(
        self,
        parts: list[Part],
        schema: Schema,
        output: Output,
        checkpoints: Checkpoints,
        report: Report,
    ) -> None:
        def settle(*, final: bool = False) -> None:
            state = output.checkpoint(final=final)
            self.count(output.replica)
            checkpoints.reached(state)
            if final and self._marks:
                self._marks.end()

        total = sum(part.size for part in parts) or 1
        done = sum(part.size for part in parts if part.state.finished)
        to_come = {part.state.table for part in parts}
        needed: set[str] = set()
        for name, group in groupby(parts, lambda part: part.state.table):
            to_come.discard(name)
            if table := schema.find(name):
                needed |= plan.waits_for(table, schema)
            if not (pending := [part for part in group if not part.state.finished]):
                continue
            if self._marks:
                self._marks.begin([part.label for part in pending])
            for file, size in take_turns(pending, output, checkpoints):
                if checkpoints.due:
                    settle()
                done += size
                report(file, None if self.piped else done / total)
            # Parents must have landed before their children start, under any ordering. Rows that
            # are held back get their answer as soon as no table still to come could change it.
            if to_come:
                settle(final=not (self.is_changelog or to_come & needed))
        settle(final=True)

    def _plan(
        self, targets: list[Target], writer: ReplicaWriter, database: str, report: Report
    ) -> tuple[list[Part], Checkpoints]:
        states = list(cut(targets, lanes=not self.name, fingerprints=self._saves))
        checkpoints = self._checkpoints = Checkpoints(
            Progress.start(database, self._settings, states),
            self._summary,
            enabled=self._saves,
            path=self._progress_file,
            inserts=self._settings.operation is Operation.INSERT,
            rate_limit=writer.options.max_rows_per_second,
        )
        if self._resume and self._saves:
            checkpoints.resume()
        by_identity = {target.source.identity: target for target in targets}
        parts: list[Part] = []
        for identity, entries in groupby(checkpoints.files, lambda state: state.source):
            target, of_file = by_identity[identity], list(entries)
            source, label = target.source, target.source.name
            if self._marks:
                report(f"Hashing {label}", None)
                label = exactly_once.label(source)
                self._recall(of_file, label, source)
            self.refusals.targets[label] = target
            for state in of_file:
                size = (source.file.size or 0) / len(of_file)
                parts.append(Part(target, len(parts), state, label, size, len(targets) == 1))
                if state.sent:  # Even before `done`, a row that was held may have landed since.
                    doubted = self.refusals.in_doubt.setdefault(label, [])
                    doubted.append(range(state.first + 1, state.sent + 1))
        return parts, checkpoints

    def _recall(self, states: list[FileProgress], label: str, source: Source) -> None:
        """Takes a file's progress from the database."""
        assert self._marks
        if len(states) > 1 or label in self.refusals.targets:
            raise ConfigurationError(f"--exactly-once cannot load {source.name} twice")
        states[0].finished, done = self._marks.has(label, "ended"), self._marks.done(label)
        if states[0].finished:
            note = "Files that an earlier run loaded were left out; see --start-over"
            self._summary.notes[note] = 0
        elif not source.format.routes:  # A changelog numbers its changes in its own way.
            states[0].done = done
            if done:
                self._summary.notes[f"Resumed after {source.place(done)}"] = 0

    def _check_choices(self, parts: list[Part], *, whole: bool) -> None:
        routed = any(part.target.source.format.routes for part in parts)
        if whole and not routed and (complaint := self._choices.unused()):
            if not any(part.target.source.format.ragged for part in parts):
                raise InputError(complaint)
            self._summary.notes[f"{complaint} in its first records"] = 0
