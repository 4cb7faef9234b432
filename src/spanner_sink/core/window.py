"""A sealed window, from its rows as received until each is written, refused or skipped."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spanner_sink.core.accumulator import Group, Received
from spanner_sink.core.positions import Records
from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.checks import Invalid
from spanner_sink.encoding.chunk import Chunk, encode
from spanner_sink.encoding.rows import Rows
from spanner_sink.encoding.shape import Fault
from spanner_sink.mutation import FailedMutation
from spanner_sink.options import MIB, SpannerWriterOptions, WriteMethod
from spanner_sink.ordering.draft import Draft
from spanner_sink.ordering.plan import NO_GROUP, Plan
from spanner_sink.ordering.unique import Owners
from spanner_sink.schema import Schema

MOST_CELLS, _MOST_BYTES = 80_000, 100 * MIB
TOO_LARGE = Fault(Invalid("a group larger than one commit can hold (80,000 cells or 100 MiB)"))
_NOTHING = np.zeros(0, np.int64)


class Refusal(NamedTuple):
    sequence: int
    failure: FailedMutation


class Encoded(NamedTuple):
    chunks: list[Chunk]
    refusals: list[Refusal]
    """The other members of their groups are left out of the chunks too."""
    draft: Draft | None


@dataclass(eq=False)
class Window:
    number: int
    count: int
    size: int
    received: Received | None
    groups: Sequence[Group]
    records: Records | None
    """Under exactly-once delivery, what its rows are known by."""

    remaining: list[Rows] = field(default_factory=list)
    """What is to be planned, once `received` has been taken apart."""
    doubtful: Vector = field(default_factory=lambda: _NOTHING)
    """The sequence numbers that an attempt of unknown outcome carried."""
    owners: Sequence[Owners] = ()
    plan: Plan | None = None
    settled: Vector = field(default_factory=lambda: _NOTHING)
    """By position in the plan."""

    @cached_property
    def _group_bounds(self) -> tuple[Vector, Vector]:
        starts = np.array([group.first for group in self.groups])
        return starts, starts + [group.count for group in self.groups]

    def group_of(self, sequence: Vector) -> Vector:
        """For each sequence number, an index into `groups`, or NO_GROUP."""
        if not self.groups:
            return np.full(len(sequence), NO_GROUP)
        starts, ends = self._group_bounds
        at = starts.searchsorted(sequence, "right") - 1
        return np.where((at >= 0) & (sequence < ends[at]), at, NO_GROUP)

    def groups_among(self, sequence: Vector) -> list[Group]:
        found = set(self.group_of(sequence).tolist()) - {NO_GROUP} if self.groups else ()
        return [self.groups[at] for at in sorted(found)]

    def whole_groups(self, sequence: Vector) -> Vector:
        """These sequence numbers, and those of the other members of their groups."""
        members = (np.arange(g.first, g.first + g.count) for g in self.groups_among(sequence))
        together: Vector = np.unique(np.concatenate([sequence, *members]))
        return together

    def drop_plan(self) -> None:
        """Go back to rows as received, to be encoded and ordered under another schema."""
        if self.plan:
            left = self.plan.by_chunk((~self.settled).nonzero()[0])
            self.remaining = [chunk.given.take(np.sort(at)) for chunk, _, at in left]
        self.plan, self.owners = None, ()

    def encode(self, schema: Schema, options: SpannerWriterOptions, skipped: Vector) -> Encoded:
        """Changes nothing, so it can run beside the machine."""
        received, chunks = self.received, []
        refusals: list[Refusal] = []
        for given in received.by_form() if received else self.remaining:
            if len(skipped):
                given = given.take((~np.isin(given.sequence, skipped)).nonzero()[0])
            if not len(given):
                continue
            chunk, failures = encode(given, schema, rounding=options.round_numbers)
            chunks += [chunk] if chunk else []
            if failures:
                bad = np.setdiff1d(given.sequence, chunk.given.sequence if chunk else _NOTHING)
                refusals += map(Refusal, bad.tolist(), failures)
        if self.groups:
            refusals += self._oversized(chunks)
            if refusals:
                refusals = self._one_for_each_group(refusals)
                gone = self.whole_groups(np.array([each.sequence for each in refusals]))
                kept = (c.take((~np.isin(c.given.sequence, gone)).nonzero()[0]) for c in chunks)
                chunks = [chunk for chunk in kept if len(chunk)]
        refusals.sort(key=lambda each: each.sequence)
        return Encoded(chunks, refusals, self._draft(chunks, schema, options) if chunks else None)

    def _draft(self, chunks: list[Chunk], schema: Schema, options: SpannerWriterOptions) -> Draft:
        # Only Commit can keep a promise about a group or about progress.
        plain = not self.groups and self.records is None
        batch_write = plain and options.effective_write_method is WriteMethod.BATCH_WRITE
        group = self.group_of(np.concatenate([chunk.given.sequence for chunk in chunks]))
        return Draft(chunks, schema, options, group, batch_write=batch_write)

    def _oversized(self, chunks: Sequence[Chunk]) -> Iterator[Refusal]:
        if (
            self.size < MIB
            and sum(chunk.shape.cells * len(chunk) for chunk in chunks) <= MOST_CELLS
        ):
            return
        cells, sizes = np.zeros((2, len(self.groups) + 1))  # The last is for NO_GROUP.
        for chunk in chunks:
            groups = self.group_of(chunk.given.sequence)
            np.add.at(cells, groups, chunk.cells())
            np.add.at(sizes, groups, chunk.sizes())
        over = ((cells > MOST_CELLS) | (sizes > _MOST_BYTES))[:-1].nonzero()[0]
        for chunk in chunks if len(over) else ():
            groups, rows = np.unique(self.group_of(chunk.given.sequence), return_index=True)
            for row in rows[np.isin(groups, over)].tolist():
                failure = chunk.given.failure(row, **TOO_LARGE.cause())
                yield Refusal(int(chunk.given.sequence[row]), failure)

    def _one_for_each_group(self, refusals: list[Refusal]) -> list[Refusal]:
        refusals = sorted(refusals, key=lambda each: each.sequence)
        groups = self.group_of(np.array([each.sequence for each in refusals])).tolist()
        earlier = [NO_GROUP, *groups]
        triples = zip(refusals, groups, earlier, strict=False)
        return [each for each, group, before in triples if group == NO_GROUP or group != before]

    def refusal(self, position: int, **cause: str) -> Refusal:
        """Of the mutation at this position of the plan, or of the group that it starts."""
        assert self.plan
        [(chunk, _, at)] = self.plan.by_chunk(np.array([position]))
        sequence = int(chunk.given.sequence[at[0]])
        failure = chunk.given.failure(
            int(at[0]), possible_replay=sequence in self.doubtful, **cause
        )
        for group in self.groups_among(np.array([sequence])):
            if group.count > 1:
                where = f", in one of the {group.count} mutations of the group that starts here"
                failure = replace(failure, reason=failure.reason + where)
        return Refusal(sequence, failure)
