"""Runs a load: plans it, checks every file, then sends the tables in turn."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice
from pathlib import Path

from spanner_sink.dead_letters import DeadLetters
from spanner_sink.errors import ConfigurationError, SchemaError
from spanner_sink.files import plan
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
from spanner_sink.files.target import Target
from spanner_sink.mutation import Operation
from spanner_sink.schema import Schema
from spanner_sink.writer import SpannerWriter

_TURN_ROWS = 8192
"""How many rows a lane sends before the next has its turn."""


@dataclass
class _Part:
    """A file, or the stretch of one that lies in one lane."""

    target: Target
    index: int
    state: FileProgress
    size: float
    """Its share of the file's bytes."""
    begun: Iterator[Stretch] | None = None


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
        self._inputs = Inputs(locations, settings, table, summary.notes)
        self._saves = not (dry_run or self._inputs.piped)
        if (resume or progress_file) and not self._saves:
            raise ConfigurationError("Neither a dry run nor a load from a pipe can be resumed")
        self._settings, self._summary, self._choices = settings, summary, Choices(settings)
        self._resume, self._progress_file, self._dry_run = resume, progress_file, dry_run
        self._checkpoints: Checkpoints | None = None
        self.refusals = Refusals(summary, dead_letters, dry_run)

    @property
    def resumable(self) -> bool:
        return self._checkpoints is not None and self._checkpoints.resumable

    def run(
        self, writer: SpannerWriter, database: str, report: Callable[[str, float | None], None]
    ) -> None:
        """`report` is told the current file and the share done."""
        self._summary.probe = writer.metrics
        try:
            self._run(Output(writer, dry_run=self._dry_run), database, report)
        finally:
            self._inputs.close()
            self._summary.count(writer.metrics(), self.refusals.excused)
            if self._checkpoints and self.refusals.stopped_at_duplicate:
                self._checkpoints.saved.stopped_at_duplicate = True
                self._checkpoints.save()

    def _run(
        self, output: Output, database: str, report: Callable[[str, float | None], None]
    ) -> None:
        writer = output.replica
        parts, checkpoints = self._plan(self._targets(writer.schema), writer, database)
        pending = [part for part in parts if not part.state.finished]
        for part in pending:
            report(f"Checking {part.target.source.name}", None)
            self._check(part, keep=part is pending[0] or part.target.source.is_pipe)
        self._check_choices(pending, whole=len(pending) == len(parts))
        checkpoints.save()
        output.restore(checkpoints.state)

        def settle() -> None:
            state = output.checkpoint()
            self._summary.count(writer.metrics(), self.refusals.excused)
            checkpoints.reached(state)

        total = sum(part.size for part in parts)
        done = total - sum(part.size for part in pending)
        for _, of_table in groupby(pending, lambda part: part.state.table):
            for part, size in self._take_turns(list(of_table), output, checkpoints):
                if checkpoints.due:
                    settle()
                done += size
                report(part.target.source.name, None if self._inputs.piped else done / (total or 1))
            settle()  # Parents must have landed before their children start, under any ordering.

    def _targets(self, schema: Schema) -> list[Target]:
        """In the order in which their tables load."""
        inputs, targets = self._inputs, []
        names = inputs.table_names(schema, postgres=False)
        forced = inputs.table is not None
        for source, name in zip(inputs.sources, names, strict=True):
            table = schema.find(name)
            if table is None and (forced or not source.format.routes):
                raise _no_table(schema, name, None if forced else source)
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
        self, targets: list[Target], writer: SpannerWriter, database: str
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
                for at, first, last, lane in _spans(of_table)
            ]
        checkpoints = self._checkpoints = Checkpoints(
            Progress.start(database, self._settings, states),
            self._summary,
            enabled=self._saves,
            path=self._progress_file,
            inserts=self._settings.operation is Operation.INSERT,
            rate_limit=writer.options.max_rows_per_second,
        )
        if self._resume:
            checkpoints.resume()
        self.refusals.excuses = not checkpoints.saved.stopped_at_duplicate
        by_identity = {target.source.identity: target for target in targets}
        parts: list[_Part] = []
        for identity, entries in groupby(checkpoints.files, lambda state: state.source):
            target, of_file = by_identity[identity], list(entries)
            self.refusals.targets[target.source.name] = target
            for state in of_file:
                size = (target.source.file.size or 0) / len(of_file)
                parts.append(_Part(target, len(parts), state, size))
                if state.sent > state.done:
                    doubted = self.refusals.in_doubt.setdefault(target.source.name, [])
                    doubted.append(range(state.done + 1, state.sent + 1))
        return parts, checkpoints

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
                batch.send(output, source.name, state.done, until)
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


def _spans(targets: list[Target]) -> list[plan.Span]:
    """The files of one table."""
    table, known = targets[0].named, []
    for target in targets if table and plan.rows_are_independent(table) else ():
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
