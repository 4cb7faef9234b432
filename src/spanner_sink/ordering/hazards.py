"""Where ordered mutations must not share a commit.

If a shared commit fails it is split, so that is only slow. The danger is one that succeeds.
Spanner checks foreign keys, unique indexes and CHECK constraints when the commit ends, so a
mutation that would be refused alone (a RISK) could be let in by a later one that removes or hides
the violation (a REPAIR). A new commit starts at each REPAIR that follows a RISK on the same
resource with a different value. The same rule keeps apart the pairs that Spanner refuses.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.identity import label, mix
from spanner_sink.mutation import Operation
from spanner_sink.ordering.effects import Effects, unique_indexes
from spanner_sink.ordering.entries import Entries, run_starts, spread
from spanner_sink.ordering.ledger import Locks
from spanner_sink.ordering.locks import foreign_key, referenced, unique_index
from spanner_sink.ordering.unique import Claim
from spanner_sink.schema import ForeignKey, Table

RISK, REPAIR = 1, 2
SETTLES = 4
"""On a REPAIR: later RISKs on this resource, in the same commit, are sure to be met."""
_MIXED = -1  # Stands for risks of several values, so that any REPAIR differs from one of them.


def mark_hazards(hazards: Entries, effects: Effects, claims: Sequence[Claim]) -> None:
    _same_row(hazards, effects)
    _foreign_keys(hazards, effects)
    rows, table = effects.rows, effects.table
    for index, values, known, contested, _ in claims:
        hazards.add(rows, unique_index(table, index), RISK, contested, value=1)
        if effects.overwrites(index.key):
            hazards.add(rows, unique_index(table, index), REPAIR)
        # Replayed after a lost session, the first owner's write would be refused.
        takes = REPAIR * (not effects.leaves_null(index.key))
        hazards.add(rows, values, RISK | takes, known, value=effects.row_hashes())
        for key in effects.schema.references(table):
            if set(key.referenced) == set(index.key):
                hazards.add(rows, foreign_key(key), REPAIR, contested)
    for removal in effects.removals:
        if removal.declared:
            for index in unique_indexes(removal.table):
                hazards.add(rows, unique_index(removal.table, index), REPAIR)
            own_row = removal is effects.removals[0]
            hazards.add(rows, _any_row(removal.table), REPAIR, ~effects.named if own_row else None)


def mark_conflicts(hazards: Entries, conflicts: Locks) -> None:
    """For BatchWrite, whose groups are applied in any order: no request may hold a conflict."""
    resources, rows, exclusive = conflicts
    for kind, holders, opponents in ((0, exclusive, None), (1, ~exclusive, exclusive)):
        held = mix(resources, np.uint64(kind))
        hazards.add(rows, held, RISK, holders, value=1)
        hazards.add(rows, held, REPAIR, opponents)


def _any_row(table: Table) -> int:
    return label("any row", table.name)


def _any_parent(key: ForeignKey) -> int:
    return label("any parent", key.table, key.name)


def _unlike_any(effects: Effects) -> Vector:
    return (effects.rows + 2).astype(np.uint64)


def _same_row(hazards: Entries, effects: Effects) -> None:
    """A later mutation of a row hides what was wrong with an earlier one."""
    rows, table, operation = effects.rows, effects.table, effects.operation

    def mark(topic: str, flags: int, value: Vector | int = 0, only: Vector | None = None) -> None:
        hazards.add(rows, mix(effects.row_hashes(), np.uint64(label(topic))), flags, only, value)

    unlike_any = _unlike_any(effects)
    checked = table.has_checks
    for key in table.foreign_keys:
        if effects.deletes:
            mark(key.name, REPAIR)
        elif effects.sets(key.columns):
            checked = True
            values = effects.hashes(key.columns, *referenced(key))
            _, unknown = effects.values(key.columns, nulls=False)
            mark(key.name, RISK | REPAIR, np.where(unknown, unlike_any, values))
    if table.has_checks:
        # Writes of the same columns may share a commit: whichever fails, the last one stands.
        # Not so for a group, whose caller relies on the refusal, and whose other rows would stay.
        form = effects.chunk.shape.form
        alike = np.uint64(label(*map(str, form)))
        columns = np.where(effects.grouped | bool(form.sparse), unlike_any, alike)
        mark("check", REPAIR | RISK * (not effects.deletes), columns)
    if checked and not effects.deletes:
        hazards.add(rows, _any_row(table), RISK, value=1)
        hazards.add(
            rows, _any_row(table), REPAIR, ~effects.named & (operation is not Operation.INSERT)
        )

    # With a commit timestamp in the key, two upserts are two rows only in two commits.
    stamped = effects.written(table.key).key.has_commit_timestamp()
    if operation is Operation.INSERT:
        mark("insert", RISK | REPAIR, unlike_any, effects.named)
    mark("stamp", RISK | REPAIR, unlike_any, stamped)
    if any(
        key.cascade or effects.schema.hides_cascades for key in effects.schema.references(table)
    ):
        mark("cascade", RISK | REPAIR, int(effects.deletes), effects.named)
    if effects.schema.children(table) and effects.removals:
        # Replayed after a lost session, this would be refused for the children written after it.
        mark("removal", REPAIR)
    elif effects.schema.children(table):
        mark("removal", RISK, 1)


def _foreign_keys(hazards: Entries, effects: Effects) -> None:
    rows, table, schema = effects.rows, effects.table, effects.schema
    for key in table.foreign_keys:
        known, unknown = effects.values(key.columns, nulls=False)
        hazards.add(rows, effects.hashes(key.columns, *referenced(key)), RISK, known, value=1)
        hazards.add(rows, _any_parent(key), RISK, unknown, value=1)
        if effects.overwrites(key.columns):
            hazards.add(rows, foreign_key(key), REPAIR)

    for key in schema.references(table):
        known, unknown = effects.values(key.referenced, nulls=False)
        values = effects.hashes(key.referenced, *referenced(key))
        sets = effects.sets(key.referenced)
        if sets:
            hazards.add(rows, _any_parent(key), REPAIR)
            hazards.add(rows, _any_row(schema.table(key.table)), REPAIR, unknown)
        if set(key.referenced) <= set(table.key):
            hazards.add(rows, values, REPAIR | SETTLES, known)
            hazards.add(rows, foreign_key(key), REPAIR * sets)
            continue
        # The referenced value can change, stranding its children, and change back.
        overwrites = effects.overwrites(key.referenced)
        hazards.add(rows, values, REPAIR, known)
        hazards.add(rows, foreign_key(key), RISK * overwrites, value=1)
        own_value = mix(effects.row_hashes(), np.uint64(foreign_key(key)))
        values = np.where(unknown, _unlike_any(effects), values)
        hazards.add(rows, own_value, RISK * overwrites | REPAIR * sets, value=values)

    for removal in effects.removals:
        # A replaced row is back before anything is checked.
        if removal.declared and (effects.deletes or removal is not effects.removals[0]):
            for key in schema.references(removal.table):
                hazards.add(rows, foreign_key(key), RISK, value=1)
                hazards.add(rows, _any_parent(key), RISK, value=1)
            for key in removal.table.foreign_keys:
                if key is not removal.through:
                    hazards.add(rows, foreign_key(key), REPAIR)


def _repaired_after_a_risk(resources: Vector, flags: Vector, positions: Vector) -> Vector:
    """For entries sorted by resource: whether each one's resource has a REPAIR after a RISK."""
    starts = run_starts(resources).nonzero()[0]
    first_risk = np.minimum.reduceat(np.where(flags & RISK, positions, positions.max()), starts)
    last_repair = np.maximum.reduceat(np.where(flags & REPAIR, positions, 0), starts)
    return np.repeat(first_risk < last_repair, np.diff(starts, append=len(resources)))


class Hazards(NamedTuple):
    """The entries that could matter in one window, sorted by the mutation's planned position."""

    positions: Vector
    resources: Vector
    flags: Vector
    values: Vector

    @classmethod
    def of(cls, entries: Entries, position: Vector, linked: Vector) -> "Hazards | None":
        """`position` and `linked` (whether its component has others) are by received order."""
        both = entries.shared_by_all(RISK) & entries.shared_by_all(REPAIR)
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
        order = order[_repaired_after_a_risk(resources[order], marks[order], positions[order])]
        if not len(order):
            return None
        order = order[positions[order].argsort()]
        values = np.concatenate([spread(e.value, len(e.rows)) for e in live.all])
        return cls(positions[order], resources[order], marks[order], values[order])

    def rounds(self, rows: Vector, component: Vector, group_starts: Vector) -> list[Vector]:
        """The rows as successive commits, as few as will do. Components do not delay each other.

        An atomic group is judged as a whole when its commit ends, so its members are taken as one.
        """
        low, high = self.positions.searchsorted([rows[0], rows[-1] + 1])
        mine = np.arange(low, high)
        if rows[-1] - rows[0] >= len(rows):
            mine = mine[np.isin(self.positions[low:high], rows)]
        starts = group_starts[group_starts.searchsorted(self.positions[mine], "right") - 1]
        columns = (column[mine].tolist() for column in self[1:])
        by_group: dict[int, list[tuple[int, int, int]]] = {}
        for position, *entry in zip(starts.tolist(), *columns, strict=True):
            by_group.setdefault(position, []).append(entry)  # type: ignore[arg-type]
        cuts, current = [], -1
        risks: dict[int, int] = {}
        settled: set[int] = set()
        for (position, entries), number in zip(
            by_group.items(), component[list(by_group)].tolist(), strict=True
        ):
            if number != current:
                current, risks, settled = number, {}, set()
            for resource, flags, value in entries:
                if flags & REPAIR and risks.get(resource, value) != value:
                    cuts.append(position)
                    risks, settled = {}, set()
                    break
            for resource, flags, _ in entries:
                if flags & SETTLES:
                    settled.add(resource)
            for resource, flags, value in entries:
                if flags & RISK and resource not in settled:
                    risks[resource] = value if risks.get(resource, value) == value else _MIXED
        if not cuts:
            return [rows]
        passed = np.searchsorted(cuts, rows, "right")
        components = component[rows]
        turn = passed - passed[components.searchsorted(components)]
        return np.split(rows[turn.argsort(kind="stable")], np.bincount(turn).cumsum()[:-1])
