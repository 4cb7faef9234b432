"""Sets of source positions, as ranges, and the positions that a window's rows stand for."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from spanner_sink.encoding.arrays import Vector


class Ranges(NamedTuple):
    """Sorted half-open ranges that neither overlap nor touch."""

    starts: Vector
    stops: Vector

    @classmethod
    def of(cls, starts: Vector, stops: Vector) -> "Ranges":
        if len(starts) < 2:
            return cls(starts, stops)
        order = starts.argsort(kind="stable")
        starts, reach = starts[order], np.maximum.accumulate(stops[order])
        apart = (starts[1:] > reach[:-1]).nonzero()[0]
        return cls(starts[np.append(0, apart + 1)], reach[np.append(apart, -1)])

    @classmethod
    def from_steps(cls, steps: Sequence[int]) -> "Ranges":
        bounds = np.array(steps, np.int64).cumsum()
        return cls(bounds[::2], bounds[1::2])

    def steps(self) -> list[int]:
        """As stored: by turns, how many positions are outside the set and how many inside."""
        steps: list[int] = np.diff(np.column_stack(self).ravel(), prepend=0).tolist()
        return steps

    def has(self, positions: Vector) -> Vector:
        found: Vector = self.starts.searchsorted(positions, "right") > self.stops.searchsorted(
            positions, "right"
        )
        return found

    def without(self, positions: Vector) -> "Ranges":
        """`positions` are sorted."""
        if not len(self.starts):
            return self
        near = positions[slice(*positions.searchsorted([self.starts[0], self.stops[-1]]))]
        holes = near[self.has(near)]
        starts, stops = (
            np.sort(np.append(self.starts, holes + 1)),
            np.sort(np.append(self.stops, holes)),
        )
        return Ranges(starts[starts < stops], stops[starts < stops])

    def first_missing(self) -> int:
        return int(self.stops[0]) if len(self.starts) and self.starts[0] == 0 else 0


NONE = Ranges(np.zeros(0, np.int64), np.zeros(0, np.int64))
Positions: TypeAlias = Mapping[str, Ranges]
"""By source."""


def union(sets: Iterable[Positions]) -> Positions:
    by_source: dict[str, list[Ranges]] = {}
    for positions in sets:
        for source, ranges in positions.items():
            by_source.setdefault(source, []).append(ranges)
    return {
        source: Ranges.of(*map(np.concatenate, zip(*some, strict=True))) if some[1:] else some[0]
        for source, some in by_source.items()
    }


class Labels(NamedTuple):
    """Rows of one source, by sequence number, each with its position.

    A row also stands for the unused positions before its own, from `start`, so that the settled
    positions form few ranges even where a source's have gaps.
    """

    sequence: Vector
    start: Vector
    position: Vector

    def among(self, sequence: Vector) -> Vector:
        """The indices of the labels that these rows have. One row may have several."""
        if len(self.sequence) < len(sequence):
            return np.isin(self.sequence, sequence).nonzero()[0]
        first, last = (self.sequence.searchsorted(sequence, side) for side in ("left", "right"))
        counts = last - first
        indices: Vector = np.repeat(last - counts.cumsum(), counts) + np.arange(counts.sum())
        return indices


class Records(NamedTuple):
    """What a window's rows are known by, for each source."""

    own: Mapping[str, Labels]
    settling: Mapping[str, Labels]
    """Positions that were kept open, each on the first row of the group that settles it."""


def covered(labels: Mapping[str, Labels], sequence: Vector) -> dict[str, Ranges]:
    """The positions that these rows stand for."""
    found = ((source, each, each.among(sequence)) for source, each in labels.items())
    return {
        source: Ranges.of(each.start[at], each.position[at] + 1)
        for source, each, at in found
        if len(at)
    }
