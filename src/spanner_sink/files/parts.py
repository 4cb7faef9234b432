"""The parts that a load's files are cut into, and how each is read and sent."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, groupby, islice

from spanner_sink.files import plan
from spanner_sink.files.batch import Stretch
from spanner_sink.files.checkpoints import Checkpoints
from spanner_sink.files.output import Output
from spanner_sink.files.progress import FileProgress
from spanner_sink.files.settings import EmptyFileError
from spanner_sink.files.target import Target

_TURN_ROWS = 8192
"""How many rows a lane sends before the next has its turn."""

Step = tuple[str, float]
"""A file's name, and how many more of its bytes have been sent."""


@dataclass
class Part:
    """A file, or the stretch of one that lies in one lane."""

    target: Target
    index: int
    state: FileProgress
    label: str
    """The writer's name for the file."""
    size: float
    """Its share of the file's bytes."""
    alone: bool
    """Whether the load has no other file."""
    _begun: Iterator[Stretch] | None = None

    def check(self, *, keep: bool) -> None:
        """Read a first batch, so that a wrong column in any file is found before any write."""
        batches = self._read()
        first = list(islice(batches, 1))
        if keep or self.target.source.is_pipe:
            self._begun = chain(first, batches)

    def send(self, output: Output, checkpoints: Checkpoints, most: int | None) -> Iterator[Step]:
        """Stops after `most` rows, and wherever a save may be due."""
        state, source, notes = self.state, self.target.source, self.target.summary.notes
        empty, shown = not state.done, 0.0
        for batch in self._begun or self._read():
            empty = empty and batch.is_empty
            fraction = source.fraction_read() if batch.fraction is None else batch.fraction
            if state.done < batch.end:
                notes.update(batch.notes)
            while state.done < batch.end:
                ahead = batch.positions[batch.positions.searchsorted(state.done, "right") :]
                room = min(checkpoints.room, most or len(ahead))
                until = batch.end if len(ahead) <= room else int(ahead[room - 1])
                checkpoints.sending(self.index, until, min(len(ahead), room))
                batch.send(output, self.label, state.done, until)
                state.done = until
                length = state.last or batch.end / max(fraction, 1e-9)
                share = min(1, (until - state.first) / max(length - state.first, 1))
                yield source.name, (share - shown) * self.size
                shown = share
            if 0 < state.last <= state.done:
                break
        state.finished, self._begun = True, None
        if empty and not source.listed:
            notes[f"{source.name} holds no rows"] = 0
        yield source.name, (1 - shown) * self.size

    def _read(self) -> Iterator[Stretch]:
        source = self.target.source
        try:
            if source.file.size == 0 and source.format.unit != "line":
                raise EmptyFileError(f"{source.name} is empty")
            yield from source.format.read(source, self.target, self.state.done)
        except EmptyFileError:
            if self.alone:
                raise


def take_turns(parts: list[Part], output: Output, checkpoints: Checkpoints) -> Iterator[Step]:
    """Sends one table, a little from each lane in turn."""
    lanes: dict[int, list[Part]] = {}
    for part in parts:
        lanes.setdefault(part.state.lane, []).append(part)
    most = _TURN_ROWS if len(lanes) > 1 else None
    turns = deque(
        chain.from_iterable(part.send(output, checkpoints, most) for part in lane)
        for lane in lanes.values()
    )
    while turns:
        if step := next(turns[0], None):
            turns.rotate(-1)
            yield step
        else:
            turns.popleft()


def cut(targets: list[Target], *, lanes: bool, fingerprints: bool) -> Iterator[FileProgress]:
    """An entry for each part, of which nothing has been sent."""
    for name, group in groupby(targets, lambda each: each.named.name if each.named else ""):
        files = list(group)
        prints = [each.source.fingerprint() if fingerprints else "" for each in files]
        for at, first, last, lane in (lanes and _lanes(files)) or map(plan.Span, range(len(files))):
            identity = files[at].source.identity
            yield FileProgress(identity, name, prints[at], first, first=first, last=last, lane=lane)


def _lanes(files: list[Target]) -> list[plan.Span] | None:
    """None unless every file of the table says where its keys lie."""
    if not (table := files[0].named) or not plan.rows_are_independent(table):
        return None
    known = []
    for target in files:
        source = target.source
        if source.is_pipe or not source.format.bounds:
            return None
        bounds = source.format.bounds(source, target) if source.file.size else []
        if bounds is None:
            return None
        known.append(bounds)
    return plan.lanes(known)
