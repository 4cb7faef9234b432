"""Exactly-once delivery: which source positions are settled, and what each commit records of it.

Every slot has a row in the progress table, which the commits sent in that slot overwrite, so
overlapping commits share no row. A slot's row lists the positions that its commits have settled
since the last summary; the summary, in a slot of its own, lists all that were settled before.
So at any moment the rows together list exactly what is settled.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from spanner_sink.core.actions import Compute, Marker, RecordProgress
from spanner_sink.core.jobs import Job, Jobs
from spanner_sink.core.outcomes import Status
from spanner_sink.core.positions import NONE, Labels, Positions, Ranges, Records, covered, union
from spanner_sink.encoding.arrays import Vector
from spanner_sink.errors import ConfigurationError

VERSION = 1
SUMMARY_SLOT = -1
_MOST_POSITION = 2**63 - 2
_MOST_SLOT_TEXT, _MOST_ENTRIES = 8192, 512
"""A summary is due when a slot's row is this long, or after this many commits."""
# A refused group is reported only to its caller, who may die before hearing of it. So for this
# many seconds, or until a flush, it is recorded as refused and would be refused again.
_REFUSAL_MEMORY = 60.0


class _Entry(NamedTuple):
    positions: Positions
    text: str


@dataclass(slots=True)
class _Slot:
    step: int
    entries: list[_Entry] = field(default_factory=list)
    sending: _Entry | None = None
    closing: Positions = field(default_factory=dict)


class _Noted:
    """The labels of the open window, gathered for one source."""

    def __init__(self) -> None:
        self.singly: list[tuple[int, int, int]] = []
        self.blocks: list[Vector] = []

    def labels(self) -> Labels:
        table = np.concatenate([np.array(self.singly, np.int64).reshape(-1, 3).T, *self.blocks], 1)
        return Labels(
            *table[:, table[0].argsort(kind="stable")] if self.blocks and self.singly else table
        )


class Progress:
    def __init__(self, stored: Iterable[str], first_step: int) -> None:
        """`stored` has the text of every progress row that earlier writers of the name left."""
        rows = [_parse(text) for text in stored]
        self.recovered = union(each for settled, _ in rows for each in settled)
        self.recovered_refusals = union(refused for _, refused in rows)
        self._summary = self.recovered
        self._entries: list[_Entry] = []
        """Those committed since the summary."""
        self._owed: list[Positions] = []
        """Settled without a commit, and not yet recorded. Open positions are yet to be removed."""
        self._closed: list[Positions] = []
        """The same, for positions that had been kept open."""
        self._refusals: list[tuple[float | None, Positions]] = [(None, self.recovered_refusals)]
        self._slots: dict[int, _Slot] = defaultdict(lambda: _Slot(first_step))
        self._next: dict[str, int] = {}
        self._resumed: set[str] = set()
        self._opened: dict[str, list[Vector]] = defaultdict(list)
        self._merged: dict[str, Vector] = {}
        self._own: dict[str, _Noted] = defaultdict(_Noted)
        self._settling: dict[str, _Noted] = defaultdict(_Noted)
        self.summary_due = False

    def note(self, sequence: int, source: str | None, position: int | None) -> None:
        """Label the next row."""
        source = source or ""
        start = self._next.get(source, 0)
        if position is None or not start <= position <= _MOST_POSITION:
            position = int(
                self._checked(source, None if position is None else np.array([position]), 1)[0]
            )
        self._own[source].singly.append((sequence, start, position))
        self._next[source] = position + 1

    def note_many(self, first: int, count: int, source: str | None, given: Vector | None) -> None:
        source = source or ""
        positions = self._checked(source, given, count)
        starts = np.append(self._next.get(source, 0), positions[:-1] + 1)
        self._own[source].blocks.append(
            np.stack([np.arange(first, first + count), starts, positions])
        )
        self._next[source] = int(positions[-1]) + 1

    def _checked(self, source: str, positions: Vector | None, count: int) -> Vector:
        start = self._next.get(source, 0)
        if positions is None:
            if source in self._resumed and not start:
                raise ConfigurationError(
                    "After resume_position, give each record's position: without one it is known "
                    "by its count, and the input must then be replayed from its beginning"
                )
            return np.arange(start, start + count)
        if (
            positions[0] < start
            or positions[-1] > _MOST_POSITION
            or (positions[1:] <= positions[:-1]).any()
        ):
            raise ConfigurationError(
                f"Under exactly_once the positions of source {source!r:.200} must rise, from 0 to "
                f"below 2**63 - 1; the last was {start - 1}. Give several mutations of one record "
                "to submit"
            )
        return positions.astype(np.int64)

    def note_settling(self, sequence: int, records: Iterable[tuple[str | None, int]]) -> None:
        """The group that starts with the next row settles these open records."""
        for source, position in records:
            self._settling[source or ""].singly.append((sequence, position, position))

    def seal(self) -> Records:
        noted, self._own, self._settling = (
            (self._own, self._settling),
            defaultdict(_Noted),
            defaultdict(_Noted),
        )
        return Records(
            *({source: each.labels() for source, each in some.items()} for some in noted)
        )

    def keep_open(self, source: str | None, positions: Vector) -> None:
        self._opened[source or ""].append(positions)

    @property
    def _open(self) -> dict[str, Vector]:
        """Sorted, by source. New ones are merged in only when needed, as they come one by one."""
        while self._opened:
            source, more = self._opened.popitem()
            self._merged[source] = np.unique(
                np.concatenate([self._merged.get(source, NONE.starts), *more])
            )
        return self._merged

    def close(self, records: Iterable[tuple[str | None, int]]) -> None:
        """Settle open records without writing anything."""
        ranges = ({s or "": Ranges(np.array([p]), np.array([p + 1]))} for s, p in records)
        self._closed.append(union(ranges))
        self._forget_open(self._closed[-1])

    def _forget_open(self, settled: Positions) -> None:
        for source in settled.keys() & self._open.keys():
            self._open[source] = self._open[source][~settled[source].has(self._open[source])]

    def _less_open(self, positions: Positions) -> Positions:
        return {
            source: ranges.without(self._open[source]) if source in self._open else ranges
            for source, ranges in positions.items()
        }

    @staticmethod
    def among(records: Records, known: Positions) -> Vector:
        """The sequence numbers of the rows whose own positions are in the set."""
        found = (e.sequence[known[s].has(e.position)] for s, e in records.own.items() if s in known)
        return np.concatenate([NONE.starts, *found])

    def settled(self, *, resuming: str | None = None) -> list[Positions]:
        """Sets whose union is all that the database records as settled."""
        if resuming is not None:
            self._resumed.add(resuming)
        return [self._summary, *(entry.positions for entry in self._entries)]

    def marker(self, number: int, records: Records, sequence: Vector) -> Marker:
        slot = self._slots[number]
        positions = self._less_open(covered(records.own, sequence))
        slot.closing = covered(records.settling, sequence)
        slot.sending = _entry(union([positions, slot.closing]) if slot.closing else positions)
        texts = [entry.text for entry in slot.entries]
        given_up = _row(slot.step, texts, ',"given_up":true')
        return Marker(number, slot.step, _row(slot.step, [*texts, slot.sending.text]), given_up)

    def marked(self, marker: Marker, *, with_rows: bool) -> None:
        slot = self._slots[marker.slot]
        slot.step += 1
        if with_rows and slot.sending:
            slot.entries.append(slot.sending)
            self._entries.append(slot.sending)
            self._forget_open(slot.closing)
            long = len(marker.text) > _MOST_SLOT_TEXT
            self.summary_due |= long or len(self._entries) >= _MOST_ENTRIES

    def refused(self, records: Records, sequence: Vector, *, at: float | None) -> None:
        """`at` is the time for the refusal of a group, and None for one that the handler gets."""
        positions = covered(records.own, sequence)
        if at is None:
            self._owed.append(positions)
        elif positions:
            self._refusals.append((at, self._less_open(positions)))

    def forget_refusals(self) -> bool:
        """Their callers have heard of them, so they are simply settled. Says if there were any."""
        heard = [positions for _, positions in self._refusals if positions]
        self._closed, self._refusals = [*self._closed, *heard], []
        return bool(heard)

    def take_owed(self) -> list[Positions]:
        owed, self._owed = self._owed, []
        return owed

    def summarize(self, jobs: Jobs, owed: Sequence[Positions]) -> Job[Status | None]:
        """Record all that is settled, with refused rows that the handler has by now made safe."""
        self.summary_due = False
        refusals = [(jobs.now if at is None else at, each) for at, each in self._refusals]
        self._refusals = [each for each in refusals if jobs.now - each[0] < _REFUSAL_MEMORY]
        old = [each for at, each in refusals if jobs.now - at >= _REFUSAL_MEMORY]
        closed, self._closed, entries = self._closed, [], len(self._entries)
        settled = [*self.settled(), *map(self._less_open, owed), *closed, *old]
        slot, refused = self._slots[SUMMARY_SLOT], [each for _, each in self._refusals]
        summary, text = yield Compute(partial(_summary, slot.step, settled, refused))
        marker = Marker(SUMMARY_SLOT, slot.step, text, "")
        status: Status | None = yield from jobs.call(RecordProgress(marker), "record progress")
        if status is None:
            slot.step += 1
            summarized = set(map(id, self._entries[:entries]))
            self._summary, self._entries = summary, self._entries[entries:]
            for each in self._slots.values():
                each.entries = [entry for entry in each.entries if id(entry) not in summarized]
        return status


def _entry(positions: Positions) -> _Entry:
    steps = {source: ranges.steps() for source, ranges in positions.items() if len(ranges.starts)}
    return _Entry(positions, json.dumps(steps, separators=(",", ":")))


def _row(step: int, entries: Sequence[str], more: str = "") -> str:
    return f'{{"version":{VERSION},"step":{step},"settled":[{",".join(entries)}]{more}}}'


def _summary(
    step: int, settled: Sequence[Positions], refused: Sequence[Positions]
) -> tuple[Positions, str]:
    entry = _entry(union(settled))
    return entry.positions, _row(step, [entry.text], f',"refused":{_entry(union(refused)).text}')


def _parse(text: str) -> tuple[list[Positions], Positions]:
    row = json.loads(text)
    if row["version"] != VERSION:
        raise ConfigurationError(
            f"The progress of this name has format version {row['version']}, and this release "
            f"reads only version {VERSION}: upgrade spanner-sink"
        )
    sets = [*row["settled"], row.get("refused", {})]
    parsed = [{source: Ranges.from_steps(steps) for source, steps in each.items()} for each in sets]
    return list(parsed[:-1]), parsed[-1]
