"""From locks to waits: which mutations belong together, and which batch waits for which."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spanner_sink.encoding.arrays import Vector
from spanner_sink.ordering.entries import Entries, flags_by_resource, run_starts, spread
from spanner_sink.ordering.locks import EXCLUSIVE

# A lock is packed as resource, row, exclusive in one word, since plain words sort fastest.
ROW_BITS = 20
_LOW_BITS = np.uint64(ROW_BITS + 1)
_SIEVE_BITS = 17


class Locks(NamedTuple):
    """Locks sorted by resource, then by the order in which their mutations were received."""

    resources: Vector
    rows: Vector
    exclusive: Vector

    def select(self, mask: Vector) -> "Locks":
        return Locks(*(column[mask] for column in self))


def sort_locks(entries: Entries) -> tuple[Locks, Locks]:
    """The locks that may matter within the window, and those of them that are in conflict.

    A resource that every row shares and none takes exclusively, as most of the wide ones are,
    is left out: it would double the work.
    """
    contested = entries.shared_by_all(EXCLUSIVE)
    packed = [
        spread(resource, len(rows)) << _LOW_BITS | (rows << 1 | exclusive).view(np.uint64)
        for rows, resource, exclusive, _ in entries.all
        if not isinstance(resource, int) or resource in contested
    ]
    words = np.concatenate(packed)
    words.sort()
    tail = words.view(np.int64) & (2 << ROW_BITS) - 1
    locks = Locks(words >> _LOW_BITS, tail >> 1, (tail & 1).astype(bool))
    return locks, locks.select(flags_by_resource(locks.resources, locks.exclusive))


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

    def __init__(self, entries: Entries, locks: Locks, batch_of: Vector) -> None:
        held_by, exclusive = batch_of[locks.rows], locks.exclusive
        self._exclusive = locks.resources[exclusive], held_by[exclusive]
        self._shared = locks.resources[~exclusive], held_by[~exclusive]
        self._batch_of = batch_of
        self._taken = np.zeros(1 << _SIEVE_BITS, bool)
        self._taken[_sieve(self._exclusive[0])] = True
        self._contested = entries.shared_by_all(EXCLUSIVE)
        self._left_out = [
            (resource, rows)
            for rows, resource, _, _ in entries.all
            if isinstance(resource, int) and resource not in self._contested
        ]

    def waits_for(self, earlier: "Ledger") -> Waits:
        for ours in (self._exclusive, *self._shared_with(earlier)):
            yield from _distinct(*earlier._meet(*ours, last=True))
        for theirs in earlier._shared_with(self):
            yield from _distinct(*reversed(self._meet(*theirs, last=False)))

    def _shared_with(self, other: "Ledger") -> Iterator[tuple[Vector, Vector]]:
        yield self._shared
        for resource, rows in self._left_out:
            if resource in other._contested:
                batches = np.unique(self._batch_of[rows])
                yield spread(resource, len(batches)) << _LOW_BITS >> _LOW_BITS, batches

    def _meet(self, wanted: Vector, batches: Vector, *, last: bool) -> tuple[Vector, Vector]:
        """The batches of the locks that meet an exclusive one here, and its first or last batch."""
        maybe = self._taken[_sieve(wanted)].nonzero()[0]
        (resources, holders), wanted, batches = self._exclusive, wanted[maybe], batches[maybe]
        if not len(maybe):
            return batches, holders[:0]
        at = resources.searchsorted(wanted, "right") - 1 if last else resources.searchsorted(wanted)
        found = resources.take(at, mode="clip") == wanted
        return batches[found], holders[at[found]]


def _sieve(resources: Vector) -> Vector:
    """Their leading bits. Most locks meet none, and a table of these says so without a search."""
    return resources.view(np.int64) >> (63 - ROW_BITS - _SIEVE_BITS)


def _distinct(later: Vector, earlier: Vector) -> Waits:
    for pair in np.unique(later << ROW_BITS | earlier).tolist() if len(later) else ():
        yield divmod(pair, 1 << ROW_BITS)
