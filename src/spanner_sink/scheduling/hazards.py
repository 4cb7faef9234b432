"""Where ordered mutations must not share a commit.

If a shared commit fails it is split, so that is only slow. The danger is one that succeeds.
Spanner checks foreign keys, unique indexes and CHECK constraints when the commit ends, so a
mutation that would be refused alone (a RISK) could be let in by a later one that repairs or hides
the violation (a MEND). A new commit starts at each MEND that follows a RISK on the same resource
with a different value. The same rule keeps apart the pairs that Spanner is known to refuse.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.identity import label, mix
from spanner_sink.mutation import Operation
from spanner_sink.scheduling.effects import Effects, unique_indexes
from spanner_sink.scheduling.entries import Entries, run_starts, spread
from spanner_sink.scheduling.ledger import Locks
from spanner_sink.scheduling.locks import foreign_key, referenced, unique_index
from spanner_sink.scheduling.unique import Claim
from spanner_sink.schema import ForeignKey, Table

RISK, MEND = 1, 2
SETTLES = 4
"""On a MEND: later RISKs on this resource, in the same commit, are sure to be met."""


def mark_hazards(hazards: Entries, chunk: Effects, claims: Sequence[Claim]) -> None:
    _same_row(hazards, chunk)
    _foreign_keys(hazards, chunk)
    rows, table = chunk.rows, chunk.table
    for index, values, known, contested, _ in claims:
        hazards.add(rows, unique_index(table, index), RISK, contested, value=1)
        if chunk.overwrites(index.key):
            hazards.add(rows, unique_index(table, index), MEND)
        # Replayed after a lost session, the first owner's write would be refused.
        hazards.add(rows, values, RISK | MEND, known, value=chunk.row_hashes())
        for key in chunk.schema.references(table):
            if set(key.referenced) == set(index.key):
                hazards.add(rows, foreign_key(key), MEND, contested)
    for removal in chunk.removals:
        if removal.declared:
            for index in unique_indexes(removal.table):
                hazards.add(rows, unique_index(removal.table, index), MEND)
            own_row = removal is chunk.removals[0]
            hazards.add(rows, _any_row(removal.table), MEND, ~chunk.named if own_row else None)


def mark_conflicts(hazards: Entries, conflicts: Locks) -> None:
    """For BatchWrite, whose groups are applied in any order: no request may hold a conflict."""
    resources, rows, exclusive = conflicts
    for kind, holders, opponents in ((0, exclusive, None), (1, ~exclusive, exclusive)):
        held = mix(resources, np.uint64(kind))
        hazards.add(rows, held, RISK, holders, value=1)
        hazards.add(rows, held, MEND, opponents)


def _any_row(table: Table) -> int:
    return label("any row", table.name)


def _any_parent(key: ForeignKey) -> int:
    return label("any parent", key.table, key.name)


def _unlike_any(chunk: Effects) -> Vector:
    return (chunk.rows + 2).astype(np.uint64)


def _same_row(hazards: Entries, chunk: Effects) -> None:
    """A later mutation of a row hides what was wrong with an earlier one."""
    rows, table, operation = chunk.rows, chunk.table, chunk.operation

    def mark(topic: str, flags: int, value: Vector | int = 0, only: Vector | None = None) -> None:
        hazards.add(rows, mix(chunk.row_hashes(), np.uint64(label(topic))), flags, only, value)

    unlike_any = _unlike_any(chunk)
    checked = table.has_checks
    for key in table.foreign_keys:
        if chunk.deletes:
            mark(key.name, MEND)
        elif chunk.sets(key.columns):
            checked = True
            values = chunk.hashes(key.columns, *referenced(key))
            _, unknown = chunk.values(key.columns, nulls=False)
            mark(key.name, RISK | MEND, np.where(unknown, unlike_any, values))
    if table.has_checks:
        # Writes of the same columns may share a commit: whichever fails, the last one stands.
        mark("check", MEND | RISK * (not chunk.deletes), label(*map(str, chunk.chunk.shape.form)))
    if checked and not chunk.deletes:
        hazards.add(rows, _any_row(table), RISK, value=1)
        hazards.add(rows, _any_row(table), MEND, ~chunk.named & (operation is not Operation.INSERT))

    # With a commit timestamp in the key, two upserts are two rows only in two commits.
    stamped = chunk.written(table.key).key.has_commit_timestamp()
    if operation is Operation.INSERT:
        mark("insert", RISK | MEND, unlike_any, chunk.named)
    mark("stamp", RISK | MEND, unlike_any, stamped)
    if any(key.cascade for key in chunk.schema.references(table)):
        mark("cascade", RISK | MEND, int(chunk.deletes), chunk.named)
    if chunk.schema.children(table) and chunk.removals:
        # Replayed after a lost session, this would be refused for the children written after it.
        mark("removal", MEND)
    elif chunk.schema.children(table):
        mark("removal", RISK, 1)


def _foreign_keys(hazards: Entries, chunk: Effects) -> None:
    rows, table, schema = chunk.rows, chunk.table, chunk.schema
    for key in table.foreign_keys:
        known, unknown = chunk.values(key.columns, nulls=False)
        hazards.add(rows, chunk.hashes(key.columns, *referenced(key)), RISK, known, value=1)
        hazards.add(rows, _any_parent(key), RISK, unknown, value=1)
        if chunk.overwrites(key.columns):
            hazards.add(rows, foreign_key(key), MEND)

    for key in schema.references(table):
        known, unknown = chunk.values(key.referenced, nulls=False)
        values = chunk.hashes(key.referenced, *referenced(key))
        sets = chunk.sets(key.referenced)
        if sets:
            hazards.add(rows, _any_parent(key), MEND)
            hazards.add(rows, _any_row(schema.table(key.table)), MEND, unknown)
        if set(key.referenced) <= set(table.key):
            hazards.add(rows, values, MEND | SETTLES, known)
            hazards.add(rows, foreign_key(key), MEND * sets)
            continue
        # The referenced value can change, stranding its children, and change back.
        overwrites = chunk.overwrites(key.referenced)
        hazards.add(rows, values, MEND, known)
        hazards.add(rows, foreign_key(key), RISK * overwrites, value=1)
        own_value = mix(chunk.row_hashes(), np.uint64(foreign_key(key)))
        values = np.where(unknown, _unlike_any(chunk), values)
        hazards.add(rows, own_value, RISK * overwrites | MEND * sets, value=values)

    for removal in chunk.removals:
        # A replaced row is back before anything is checked.
        if removal.declared and (chunk.deletes or removal is not chunk.removals[0]):
            for key in schema.references(removal.table):
                hazards.add(rows, foreign_key(key), RISK, value=1)
                hazards.add(rows, _any_parent(key), RISK, value=1)
            for key in removal.table.foreign_keys:
                if key is not removal.through:
                    hazards.add(rows, foreign_key(key), MEND)


def _mended_after_a_risk(resources: Vector, flags: Vector, positions: Vector) -> Vector:
    """For entries sorted by resource: whether each one's resource has a MEND after a RISK."""
    starts = run_starts(resources).nonzero()[0]
    first_risk = np.minimum.reduceat(np.where(flags & RISK, positions, positions.max()), starts)
    last_mend = np.maximum.reduceat(np.where(flags & MEND, positions, 0), starts)
    return np.repeat(first_risk < last_mend, np.diff(starts, append=len(resources)))


class Hazards(NamedTuple):
    """The entries that could matter in one window, sorted by the mutation's planned position."""

    positions: Vector
    resources: Vector
    flags: Vector
    values: Vector

    @classmethod
    def of(cls, entries: Entries, position: Vector, linked: Vector) -> "Hazards | None":
        """`position` and `linked` (whether its component has others) are by received order."""
        both = entries.shared_by_all(RISK) & entries.shared_by_all(MEND)
        live = Entries()
        for rows, resource, flags, value in entries.all:
            if flags and (not isinstance(resource, int) or resource in both):
                live.add(rows, resource, flags, linked[rows], value)
        if not live.all:
            return None
        resources = np.concatenate([spread(e.resource, len(e.rows)) for e in live.all])
        marks = np.concatenate([np.full(len(e.rows), e.flags, np.uint8) for e in live.all])
        positions = position[np.concatenate([e.rows for e in live.all])]
        order = resources.argsort()
        order = order[_mended_after_a_risk(resources[order], marks[order], positions[order])]
        if not len(order):
            return None
        order = order[positions[order].argsort()]
        values = np.concatenate([spread(e.value, len(e.rows)) for e in live.all])
        return cls(positions[order], resources[order], marks[order], values[order])

    def rounds(self, rows: Vector, component: Vector) -> list[Vector]:
        """The rows as successive commits, as few as will do. Components do not delay each other."""
        low, high = self.positions.searchsorted([rows[0], rows[-1] + 1])
        mine = np.arange(low, high)
        if rows[-1] - rows[0] >= len(rows):
            mine = mine[np.isin(self.positions[low:high], rows)]
        by_row: dict[int, list[tuple[int, int, int]]] = {}
        for position, *entry in zip(*(column[mine].tolist() for column in self), strict=True):
            by_row.setdefault(position, []).append(entry)  # type: ignore[arg-type]
        cuts, current = [], -1
        risks: dict[int, int] = {}
        settled: set[int] = set()
        for (position, entries), group in zip(
            by_row.items(), component[list(by_row)].tolist(), strict=True
        ):
            if group != current:
                current, risks, settled = group, {}, set()
            for resource, flags, value in entries:
                if flags & MEND and risks.get(resource, value) != value:
                    cuts.append(position)
                    risks, settled = {}, set()
                    break
            for resource, flags, _ in entries:
                if flags & SETTLES:
                    settled.add(resource)
            for resource, flags, value in entries:
                if flags & RISK and resource not in settled:
                    risks[resource] = value
        if not cuts:
            return [rows]
        passed = np.searchsorted(cuts, rows, "right")
        groups = component[rows]
        number = passed - passed[groups.searchsorted(groups)]
        order = number.argsort(kind="stable")
        return np.split(rows[order], np.bincount(number).cumsum()[:-1])
