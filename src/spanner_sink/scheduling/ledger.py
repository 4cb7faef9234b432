"""From locks to waits: which mutations belong together, and which batch waits for which."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spanner_sink.encoding.arrays import Vector
from spanner_sink.scheduling.entries import Entries, flags_by_resource, run_starts, spread
from spanner_sink.scheduling.locks import EXCLUSIVE

# A lock is packed as resource, row, exclusive in one word, since plain words sort fastest.
ROW_BITS = 20
_LOW_BITS = np.uint64(ROW_BITS + 1)


class Locks(NamedTuple):
    """Locks sorted by resource, then by the order in which their mutations were received."""

    resources: Vector
    rows: Vector
    exclusive: Vector

    def select(self, mask: Vector) -> "Locks":
        return Locks(*(column[mask] for column in self))


def sort_locks(entries: Entries) -> tuple[Locks, Locks, Vector]:
    """All locks; those in conflict; and the resources shared so widely that they are left out."""
    contested = entries.shared_by_all(EXCLUSIVE)
    packed, wide = [], set()
    for rows, resource, exclusive, _ in entries.all:
        if isinstance(resource, int) and resource not in contested:
            wide.add(resource)
        else:
            low = (rows << 1 | exclusive).view(np.uint64)
            packed.append(spread(resource, len(rows)) << _LOW_BITS | low)
    words = np.concatenate(packed)
    words.sort()
    low = words.view(np.int64) & (2 << ROW_BITS) - 1
    locks = Locks(words >> _LOW_BITS, low >> 1, (low & 1).astype(bool))
    conflicts = locks.select(flags_by_resource(locks.resources, locks.exclusive))
    return locks, conflicts, np.array(list(wide), np.uint64) << _LOW_BITS >> _LOW_BITS


def components(conflicts: Locks, rank: Vector) -> Vector:
    """For each mutation, the lowest rank among those that conflicts connect it to."""
    nodes = rank[conflicts.rows]
    starts = run_starts(conflicts.resources).nonzero()[0]
    counts = np.diff(starts, append=len(nodes))
    lowest = np.arange(len(rank))
    while True:
        roots = lowest[nodes]
        targets = np.repeat(np.minimum.reduceat(roots, starts), counts)
        if (roots == targets).all():
            return lowest[rank]
        np.minimum.at(lowest, roots, targets)
        while not ((jumped := lowest[lowest]) == lowest).all():
            lowest = jumped


Waits = Iterator[tuple[int, int]]
"""Pairs of a batch and one that it waits for."""


def waits_within(conflicts: Locks, batch_of: Vector) -> Waits:
    """Each lock waits for the exclusive one before it, and holds up the exclusive one after it."""
    resources, batches = conflicts.resources, batch_of[conflicts.rows]
    exclusive = conflicts.exclusive.nonzero()[0]
    if not len(exclusive):
        return
    passed = conflicts.exclusive.cumsum()
    before = exclusive[np.maximum(passed - conflicts.exclusive - 1, 0)]
    after = exclusive[np.minimum(passed, len(exclusive) - 1)]
    for other in (before, after):
        mask = (resources[other] == resources) & (batches[other] != batches)
        ours, theirs = batches[mask], batches[other][mask]
        yield from _distinct(np.maximum(ours, theirs), np.minimum(ours, theirs))


class Ledger:
    """The locks of one window, by batch, for later windows to consult."""

    def __init__(self, locks: Locks, wide: Vector, batch_of: Vector, batches: int) -> None:
        held_by, exclusive = batch_of[locks.rows], locks.exclusive
        self._exclusive = locks.resources[exclusive], held_by[exclusive]
        self._shared = (
            np.concatenate([locks.resources[~exclusive], wide.repeat(batches)]),
            np.concatenate([held_by[~exclusive], np.arange(len(wide) * batches) % batches]),
        )

    def waits_for(self, earlier: "Ledger") -> Waits:
        for ours in (self._exclusive, self._shared):
            yield from _distinct(*_meet(ours, earlier._exclusive, last=True))
        theirs, first = _meet(earlier._shared, self._exclusive, last=False)
        yield from _distinct(first, theirs)


def _meet(
    locks: tuple[Vector, Vector], exclusive: tuple[Vector, Vector], *, last: bool
) -> tuple[Vector, Vector]:
    """The batches of the locks that conflict, and the first or last batch each conflicts with."""
    (wanted, batches), (resources, holders) = locks, exclusive
    if not len(resources):
        return batches[:0], holders
    at = resources.searchsorted(wanted, "right") - 1 if last else resources.searchsorted(wanted)
    found = resources.take(at, mode="clip") == wanted
    return batches[found], holders[at[found]]


def _distinct(later: Vector, earlier: Vector) -> Waits:
    for pair in np.unique(later << ROW_BITS | earlier).tolist() if len(later) else ():
        yield divmod(pair, 1 << ROW_BITS)
