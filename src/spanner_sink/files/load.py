"""Runs a load: plans it, checks every file, then sends the tables in turn."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice
from pathlib import Path

from spanner_sink.dead_letters import DeadLetters
from spanner_sink.errors import ConfigurationError, SchemaError
from spanner_sink.files import exactly_once, plan
from spanner_sink.files.batch import Stretch
from spanner_sink.files.checkpoints import Checkpoints
from spanner_sink.files.choices import Choices
from spanner_sink.files.discovery import Inputs
from spanner_sink.files.output import Output
from spanner_sink.files.progress import FileProgress, Progress
from spanner_sink.files.refusals import Refusals
from spanner_sink.files.settings import EmptyFileError, InputError, Settings
from spanner_sink.files.source import Source
from spanner_sink.files.summary import Summary
from spanner_sink.files.survey import change_schema, survey
from spanner_sink.files.target import Target
from spanner_sink.mutation import Operation
from spanner_sink.replication import ReplicaWriter
from spanner_sink.rpc.client import Client
from spanner_sink.schema import Schema

Report = Callable[[str, float | None], None]

_MOST_NAMES = 32
"""Each name that is no table costs a read, so past this many the whole catalog is cheaper."""
_TURN_ROWS = 8192
"""How many rows a lane sends before the next has its turn."""


@dataclass
class _Part:
    """A file, or the stretch of one that lies in one lane."""

    target: Target
    index: int
    state: FileProgress
    label: str
    """The writer's name for the file."""
    size: float
    """Its share of the file's bytes."""
    begun: Iterator[Stretch] | None = None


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
            schema = self._schema(writer.client, report)
            parts, checkpoints = self._plan(
                self._targets(schema, writer.client), writer, database, report
            )
            pending = [part for part in parts if not part.state.finished]
            for part in pending:
                report(f"Checking {part.target.source.name}", None)
                self._check(part, keep=part is pending[0] or part.target.source.is_pipe)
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
        parts: list[_Part],
        schema: Schema,
        output: Output,
        checkpoints: Checkpoints,
        report: Report,
    ) -> None:
        def settle(*, final: bool = False) -> None:
            state = output.checkpoint(final=final)
            self.count(output.replica)
            checkpoints.reached(state)

        total = sum(part.size for part in parts) or 1
        done = sum(part.size for part in parts if part.state.finished)
        to_come = {part.state.table for part in parts}
        needed: set[str] = set()
        unended: list[str] = []
        for name, group in groupby(parts, lambda part: part.state.table):
            pending = [part for part in group if not part.state.finished]
            unended += [part.label for part in pending]
            if self._marks:
                self._marks.record(unended, "began")
            for part, size in self._take_turns(pending, output, checkpoints):
                if checkpoints.due:
                    settle()
                done += size
                report(part.target.source.name, None if self._inputs.piped else done / total)
            to_come.discard(name)
            if table := schema.find(name):
                needed |= plan.waits_for(table, schema)
            # Parents must have landed before their children start, under any ordering. Rows that
            # are held back get their answer as soon as no table still to come could change it.
            final = not (to_come if self.is_changelog else to_come & needed)
            if pending or checkpoints.state:
                settle(final=final and (bool(pending) or not to_come))
            if final and self._marks:
                self._marks.record(unended, "ended")
                unended.clear()

    def _schema(self, client: Client, report: Report) -> Schema:
        """The tables that the files may be for, after any changes that the flags ask for."""
        settings, names = self._settings, self._inputs.possible_tables()
        schema = client.schema(names if len(names) <= _MOST_NAMES else None)
        if settings.create or settings.add_columns:
            report("Reading for types", None)
            notes = self._summary.notes
            tables = survey(self._inputs, self._choices, schema, schema.postgres, notes)
            if tables and (complaint := self._choices.unused()) and not list(schema):
                raise InputError(complaint)
            report("Changing the schema", None)
            schema = change_schema(client, schema, tables, self._dry_run, notes)
            if self._dry_run and settings.add_columns:
                self._choices.settings = replace(settings, ignore_unknown_columns=True)
        return schema

    def _targets(self, schema: Schema, client: Client) -> list[Target]:
        """In the order in which their tables load."""
        inputs, targets = self._inputs, []
        names = inputs.table_names(schema, postgres=schema.postgres)
        forced = inputs.table is not None
        for source, name in zip(inputs.sources, names, strict=True):
            table = schema.find(name)
            if table is None and (forced or not source.format.routes):
                if not self._settings.create:
                    raise _no_table(client.schema(), name, None if forced else source)
                why = "is not checked in a dry run" if self._dry_run else "names no columns"
                self._summary.notes[f"{source.name} has no table, and {why}"] = 0
                continue
            targets.append(Target(source, table, self._choices, self._summary, forced=forced))
        tables = {target.named.name: target.named for target in targets if target.named}
        self._choices.tables = set(tables)
        order = {name: at for at, name in enumerate(plan.parents_first([*tables.values()], schema))}
        return sorted(
            targets,
            key=lambda target: order[target.named.name] if target.named else len(order),
            reverse=self._settings.operation is Operation.DELETE,
        )

    def _plan(
        self, targets: list[Target], writer: ReplicaWriter, database: str, report: Report
    ) -> tuple[list[_Part], Checkpoints]:
        states = []
        for name, group in groupby(targets, lambda each: each.named.name if each.named else ""):
            of_table = list(group)
            sources = [target.source for target in of_table]
            prints = [source.fingerprint() if self._saves else "" for source in sources]
            states += [
                FileProgress(
                    sources[at].identity, name, prints[at], first, first=first, last=last, lane=lane
                )
                for at, first, last, lane in _spans(of_table, lanes=not self.name)
            ]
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
        parts: list[_Part] = []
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
                parts.append(_Part(target, len(parts), state, label, size))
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
            self._summary.notes[
                "Files that an earlier run loaded were left out; see --start-over"
            ] = 0
        elif not source.format.routes:  # A changelog numbers its changes in its own way.
            states[0].done = done
            if done:
                self._summary.notes[f"Resumed after {source.place(done)}"] = 0

    def _read(self, part: _Part) -> Iterator[Stretch]:
        source = part.target.source
        try:
            if source.file.size == 0 and source.format.unit != "line":
                raise EmptyFileError(f"{source.name} is empty")
            yield from source.format.read(source, part.target, part.state.done)
        except EmptyFileError:
            if len(self._inputs.sources) == 1:
                raise

    def _check(self, part: _Part, *, keep: bool) -> None:
        """Read a first batch, so that a wrong column in any file is found before any write."""
        batches = self._read(part)
        first = list(islice(batches, 1))
        if keep:
            part.begun = chain(first, batches)

    def _check_choices(self, parts: list[_Part], *, whole: bool) -> None:
        routed = any(part.target.source.format.routes for part in parts)
        if whole and not routed and (complaint := self._choices.unused()):
            if not any(part.target.source.format.ragged for part in parts):
                raise InputError(complaint)
            self._summary.notes[f"{complaint} in its first records"] = 0

    def _take_turns(
        self, parts: list[_Part], output: Output, checkpoints: Checkpoints
    ) -> Iterator[tuple[_Part, float]]:
        """Sends one table. Stops wherever a save may be due, to say how many bytes have gone."""
        lanes: dict[int, list[_Part]] = {}
        for part in parts:
            lanes.setdefault(part.state.lane, []).append(part)
        most = _TURN_ROWS if len(lanes) > 1 else None
        turns = deque(
            chain.from_iterable(self._send(part, output, checkpoints, most) for part in lane)
            for lane in lanes.values()
        )
        while turns:
            if step := next(turns[0], None):
                turns.rotate(-1)
                yield step
            else:
                turns.popleft()

    def _send(
        self, part: _Part, output: Output, checkpoints: Checkpoints, most: int | None
    ) -> Iterator[tuple[_Part, float]]:
        state, source, notes = part.state, part.target.source, self._summary.notes
        empty, shown = not state.done, 0.0
        for batch in part.begun or self._read(part):
            empty = empty and batch.is_empty
            fraction = source.fraction_read() if batch.fraction is None else batch.fraction
            if state.done < batch.end:
                notes.update(batch.notes)
            while state.done < batch.end:
                ahead = batch.positions[batch.positions > state.done]
                room = min(checkpoints.room, most or len(ahead))
                until = batch.end if len(ahead) <= room else int(ahead[room - 1])
                checkpoints.sending(part.index, until, min(len(ahead), room))
                batch.send(output, part.label, state.done, until)
                state.done = until
                length = state.last or batch.end / max(fraction, 1e-9)
                share = min(1, (until - state.first) / max(length - state.first, 1))
                yield part, (share - shown) * part.size
                shown = share
            if 0 < state.last <= state.done:
                break
        state.finished, part.begun = True, None
        if empty and not source.listed:
            notes[f"{source.name} holds no rows"] = 0
        yield part, (1 - shown) * part.size


def _spans(targets: list[Target], *, lanes: bool) -> list[plan.Span]:
    """The files of one table."""
    table, known = targets[0].named, []
    for target in targets if lanes and table and plan.rows_are_independent(table) else ():
        source = target.source
        if source.is_pipe or not source.format.bounds:
            break
        bounds = source.format.bounds(source, target) if source.file.size else []
        if bounds is None:
            break
        known.append(bounds)
    if len(known) == len(targets):
        return plan.lanes(known)
    return [plan.Span(at) for at in range(len(targets))]


def _no_table(schema: Schema, name: str, source: Source | None) -> SchemaError:
    try:
        schema.table(name)
    except SchemaError as error:
        if source is None:
            return SchemaError(f"{error}. --create makes it")
        sheet = "" if source.sheet is None else ", choose a sheet with --sheet"
        advice = f"Name the table with --table{sheet}, or make it with --create"
        return SchemaError(f"{source.name}: {error}. {advice}")
    raise AssertionError(name)
