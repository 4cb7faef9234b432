"""Lists of (mutation, resource) pairs, the raw material of locks and hazards."""

from typing import NamedTuple

import numpy as np

from spanner_sink.encoding.arrays import Vector


class Entry(NamedTuple):
    rows: Vector
    resource: Vector | int
    """A hash for each row, or one that they all share."""
    flags: int
    value: Vector | int


class Entries:
    def __init__(self) -> None:
        self.all: list[Entry] = []

    def add(
        self,
        rows: Vector,
        resource: Vector | int,
        flags: int,
        only: Vector | None = None,
        value: Vector | int = 0,
    ) -> None:
        if only is not None and not only.all():
            rows, resource, value = rows[only], _select(resource, only), _select(value, only)
        if len(rows):
            self.all.append(Entry(rows, resource, flags, value))

    def shared_by_all(self, flag: int) -> set[int]:
        """The resources given as one number that some entry holds with this flag."""
        return {e.resource for e in self.all if isinstance(e.resource, int) and e.flags & flag}


def _select(values: Vector | int, mask: Vector) -> Vector | int:
    return values if isinstance(values, int) else values[mask]


def spread(values: Vector | int, count: int) -> Vector:
    return np.full(count, values, np.uint64) if isinstance(values, int) else values


def run_starts(values: Vector) -> Vector:
    """Whether each value differs from the one before it."""
    starts = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def flags_by_resource(resources: Vector, flags: Vector) -> Vector:
    """For entries sorted by resource: all the flags on each one's resource, or 0 if it is alone."""
    starts = run_starts(resources).nonzero()[0]
    if len(starts) == len(resources):
        return np.zeros(len(resources), flags.dtype)
    counts = np.diff(starts, append=len(resources))
    return np.repeat(np.bitwise_or.reduceat(flags, starts) * (counts > 1), counts)
