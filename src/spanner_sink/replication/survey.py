"""Reads what stands in the way of each held change.

A refusal does not reliably say which row was in the way, so the database is asked instead. Each
change is either blocked by a stored row that no held change touches, or needs some other held
changes to commit no later than itself.

What cannot be read, such as a generated value, is taken to be no obstacle. Spanner has the last
word on every constraint; only the search for children before a cascade must be exact, and that is
why a survey with a delete is made inside the transaction that commits it.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Protocol

from spanner_sink.mutation import COMMIT_TIMESTAMP, Mutation, Operation
from spanner_sink.replication.change import Blocker, Change, duplicate, no_row
from spanner_sink.replication.keys import INVALID, Key, canonical, canonical_rows
from spanner_sink.replication.rules import Link, Rulebook, Rules
from spanner_sink.schema import Index, Table

Row = dict[str, Any]
"""Canonical values of the compared columns. One whose value is not known is absent."""

_SPARE_CHILDREN = 1000


class Reader(Protocol):
    def find(
        self,
        table: Table,
        columns: Sequence[str],
        values: Collection[Key],
        wanted: Sequence[str],
        limit: int | None = None,
    ) -> Sequence[Sequence[Any]]:
        """`wanted` of the rows whose `columns` hold one of `values`.

        `wanted` includes `columns`. With a `limit`, it may stop once it has that many rows.
        """


@dataclass(eq=False, slots=True)
class Step:
    """What applying one change would do."""

    change: Change
    rules: Rules
    before: Sequence[Row] = ()
    """The row as stored, as far as it matters. A source's key may have been stored twice."""
    after: Row | None = None
    vacates: Sequence[Row] = ()
    """The stored rows that it deletes."""
    carried: dict[str, Any] | None = None
    """Values that the change omits and the write needs: those of a row that moves, or its key."""
    needs: dict["Step", Blocker] = field(default_factory=dict)
    """The steps that must commit no later, each with what would block this one without it."""
    blocker: Blocker | None = None
    takes: tuple[object, ...] = ()
    """Unique values; no other step may take the same."""
    requires: tuple[object, ...] = ()
    removes: tuple[object, ...] = ()
    """Referenced values; no step may require what another removes."""
    reads_matter: bool = False
    """Whether Spanner would accept its mutations even if what was read has changed since."""

    def mutations(self) -> Iterable[tuple[tuple[int, int], Mutation]]:
        """Each with its rank in a commit: parents are written first and deleted last."""
        change, table = self.change, self.rules.table
        if not change.deletes:
            moved = self.vacates and change.operation is Operation.UPDATE
            operation = Operation.INSERT_OR_UPDATE if moved else change.operation
            row = self.carried | change.row if self.carried else change.row
            yield (0, self.rules.depth), Mutation(operation, table.name, *_split(row))
        for row in self.vacates:
            key = tuple([row[name] for name in table.key])
            yield (1, -self.rules.depth), Mutation(Operation.DELETE, table.name, (), key)


class Survey:
    """Turns changes into steps, with one read for each constraint that they touch."""

    def __init__(
        self,
        changes: Sequence[Change],
        book: Rulebook,
        reader: Reader,
        is_held: Callable[[str, Key], bool],
    ) -> None:
        self._book, self._reader = book, reader
        self.steps = [Step(change, book[change.table]) for change in changes]
        self._by_table: dict[str, list[Step]] = defaultdict(list)
        self._by_key: dict[tuple[str, Key | None], Step] = {}
        for step in self.steps:
            self._by_table[step.change.table].append(step)
            self._by_key[step.change.table, step.change.key] = step
        tables = [(book[name], steps) for name, steps in self._by_table.items()]
        for rules, steps in tables:
            self._describe(rules, steps)
        for rules, steps in tables:
            for index in rules.uniques:
                self._unique_values(rules, index, steps)
            for link in rules.parents:
                self._parents(link, steps)
            for link in rules.children:
                self._children(rules, link, steps)
        for step in self.steps:
            if (key := step.change.after) and is_held(step.rules.name, key):
                self._wait_for_new_key(step, key)

    def _find(
        self,
        rules: Rules,
        columns: Sequence[str],
        values: Collection[Key],
        wanted: Iterable[str],
        limit: int | None = None,
    ) -> list[Row]:
        names = list(dict.fromkeys([*columns, *wanted]))
        found = self._reader.find(rules.table, columns, values, names, limit) if values else []
        rows = canonical_rows([rules.table.column(name) for name in names], found)
        return [dict(zip(names, row, strict=True)) for row in rows]

    def _step_of(self, rules: Rules, row: Row) -> Step | None:
        return self._by_key.get((rules.name, _pick(row, rules.key)))

    def _describe(self, rules: Rules, steps: Sequence[Step]) -> None:
        """Work out each row before and after its change."""
        given: list[Row] = [{} for _ in steps]
        for column in rules.compared:
            name = column.name
            some = [at for at, step in enumerate(steps) if name in step.change.row]
            values = canonical(column, [steps[at].change.row[name] for at in some])
            for at, value in zip(some, values, strict=True):
                stamp = column.allows_commit_timestamp and value == COMMIT_TIMESTAMP
                if value is not INVALID and not stamp:
                    given[at][name] = value
        needs_stored = cache(partial(_needs_stored, rules))
        keys = {
            change.key
            for change in (step.change for step in steps)
            if change.key and needs_stored(change.operation, tuple(change.row))
        }
        stored = defaultdict(list)
        for row in self._find(rules, rules.key, keys, (each.name for each in rules.compared)):
            stored[_pick(row, rules.key)].append(row)
        for step, row in zip(steps, given, strict=True):
            change = step.change
            step.before = stored[change.key] if change.key in keys else [row] * change.deletes
            if change.deletes:
                step.vacates = step.before
            else:
                self._describe_write(step, row)
        self._carry(rules, [step for step in steps if step.vacates and not step.change.deletes])

    def _describe_write(self, step: Step, given: Row) -> None:
        rules, change = step.rules, step.change
        table, operation = rules.table, change.operation
        if operation is Operation.INSERT and step.before:
            step.blocker = duplicate(table.name)
        elif operation is Operation.UPDATE and change.key and not step.before:
            step.blocker = no_row(table.name)
        placed_by = [name for name in rules.placed_by if name in given]
        for row in step.before:
            if _pick(row, placed_by) != _pick(given, placed_by):
                step.vacates = [*step.vacates, row]
            else:
                lacking = [name for name in table.key if name not in change.row]
                if operation is not Operation.UPDATE:
                    lacking = [name for name in lacking if not table.column(name).generated]
                step.carried = {name: row[name] for name in lacking}
        kept = step.before[0] if step.before and operation is not Operation.REPLACE else None
        step.after = {}
        for column in (each for each in rules.compared if not each.generated):
            if column.name in given:
                step.after[column.name] = given[column.name]
            elif column.name not in change.row and (kept or not column.has_default):
                step.after[column.name] = kept[column.name] if kept else None

    def _carry(self, rules: Rules, moving: Sequence[Step]) -> None:
        """A row that moves is written afresh, so it needs the values that its change omits."""
        table = rules.table
        partial = {
            _pick(step.before[0], table.key) or (): step
            for step in moving
            if len(step.vacates) == len(step.before)
            and step.change.operation is not Operation.REPLACE
        }
        omitted = [
            column.name
            for column in table.columns
            if not column.generated and any(column.name not in s.change.row for s in moving)
        ]
        if partial and omitted:
            width = len(table.key)
            names = [*table.key, *(name for name in omitted if name not in table.key)]
            found = self._reader.find(table, table.key, partial.keys(), names)
            keys = canonical_rows([*map(table.column, table.key)], [row[:width] for row in found])
            for key, row in zip(keys, found, strict=True):
                values = dict(zip(names, row, strict=True))
                partial[key].carried = {name: values[name] for name in omitted}
                partial[key].reads_matter = True

    def _unique_values(self, rules: Rules, index: Index, steps: Sequence[Step]) -> None:
        takers = _by_value(steps, index.key, nulls=not index.null_filtered)
        for value, some in takers.items():
            for step in some:
                step.takes += ((rules.name, index.name, value),)
        message = f"Another row of {rules.name} has this value of index {index.name}"
        taken = Blocker("ALREADY_EXISTS", "another row has that unique value", message)
        for row in self._find(rules, index.key, takers, rules.key):
            value, holder = _pick(row, index.key) or (), self._step_of(rules, row)
            for step in takers[value]:
                if holder and _pick(holder.after, index.key) != value:
                    step.needs[holder] = taken
                elif holder is not step:
                    step.blocker = step.blocker or taken

    def _providers(self, link: Link) -> dict[Key, list[Step]]:
        steps = self._by_table.get(link.parent, ())
        return _by_value(steps, link.referenced, nulls=not link.foreign_key)

    def _parents(self, link: Link, steps: Sequence[Step]) -> None:
        wanted = _by_value(steps, link.columns, nulls=not link.foreign_key)
        found = self._find(self._book[link.parent], link.referenced, wanted, ())
        present = {_pick(row, link.referenced) for row in found}
        providers = self._providers(link)
        for value, some in wanted.items():
            for step in some:
                step.requires += ((link.parent, link.referenced, value),)
                if value not in present and value in providers:
                    step.needs[providers[value][0]] = _no_parent(link)
                elif value not in present:
                    step.blocker = step.blocker or _no_parent(link)

    def _children(self, rules: Rules, link: Link, steps: Sequence[Step]) -> None:
        removers: dict[Key, Step] = {}
        may_cascade = link.cascade or self._book.schema.hides_cascades
        providers = self._providers(link)
        for step in steps:
            for row in step.before:
                value = _pick(row, link.referenced)
                if value is None or (link.foreign_key and None in value):
                    continue
                cascades = may_cascade and row in step.vacates
                if value in providers and not cascades:
                    step.needs[providers[value][0]] = _has_children(link)
                elif row in step.vacates or _pick(step.after, link.referenced) is not None:
                    removers[value] = step
                    step.removes += ((link.parent, link.referenced, value),)
                    step.reads_matter = True
        child = self._book[link.child]
        held = len(self._by_table.get(child.name, ()))
        cascading = {
            value
            for value, step in removers.items()
            if step.change.deletes
            and (step.change.expired or (link.cascade and link not in rules.waits_for))
        }
        # A delete that no longer waits must still let held children move away first.
        for row in self._find(child, link.columns, cascading if held else (), child.key):
            if leaving := self._leaving(child, link, row):
                removers[_pick(row, link.columns) or ()].needs[leaving] = _has_children(link)
        # One child is enough to block a parent, and a parent may have millions.
        unknown = removers.keys() - cascading
        while unknown:
            limit = held + len(unknown) + _SPARE_CHILDREN
            rows = self._find(child, link.columns, unknown, child.key, limit)
            for row in rows:
                value = _pick(row, link.columns) or ()
                step = removers[value]
                if leaving := self._leaving(child, link, row):
                    step.needs[leaving] = _has_children(link)
                else:
                    step.blocker = step.blocker or _has_children(link)
                    unknown.discard(value)
            if len(rows) < limit:
                break

    def _leaving(self, child: Rules, link: Link, row: Row) -> Step | None:
        """The step after which this stored child no longer refers to its parent."""
        step = self._step_of(child, row)
        if step is None or step.after is None:
            return step
        return None if _pick(step.after, link.columns) in (None, _pick(row, link.columns)) else step

    def _wait_for_new_key(self, step: Step, key: Key) -> None:
        reason = "the row is not yet stored under its new key"
        blocker = Blocker("FAILED_PRECONDITION", reason, reason)
        if successor := self._by_key.get((step.rules.name, key)):
            step.needs[successor] = blocker
        else:
            step.blocker = blocker


def _needs_stored(rules: Rules, operation: Operation, columns: tuple[str, ...]) -> bool:
    """Whether the change alone leaves open what it would do. Most do not, which saves a read."""
    if rules.must_locate(operation, columns):
        return True
    if any(not set(link.referenced) <= set(rules.key) for link in rules.children):
        return True
    if operation is Operation.INSERT_OR_UPDATE:
        return any(not c.generated and c.name not in columns for c in rules.compared)
    return operation in (Operation.INSERT, Operation.UPDATE)


def _pick(row: Row | None, columns: Sequence[str]) -> Key | None:
    try:
        return None if row is None else tuple([row[name] for name in columns])
    except KeyError:
        return None


def _split(row: dict[str, Any]) -> tuple[tuple[str, ...], tuple[Any, ...]]:
    return tuple(row), tuple(row.values())


def _by_value(steps: Iterable[Step], columns: Sequence[str], nulls: bool) -> dict[Key, list[Step]]:
    """The steps by what they leave in the columns, where that is known."""
    found: dict[Key, list[Step]] = {}
    for step in steps:
        value = _pick(step.after, columns)
        if value is not None and (nulls or None not in value):
            found.setdefault(value, []).append(step)
    return found


def _no_parent(link: Link) -> Blocker:
    if link.foreign_key:
        message = f"Foreign key {link.foreign_key} refers to a row that {link.parent} does not have"
        reason = "a foreign key is violated"
        return Blocker("FAILED_PRECONDITION", reason, message, missing_parent=True)
    message = f"Parent table {link.parent} has no row for this one"
    return Blocker("NOT_FOUND", "the parent row does not exist", message, missing_parent=True)


def _has_children(link: Link) -> Blocker:
    message = f"Rows of {link.child} still refer to this row of {link.parent}"
    return Blocker("FAILED_PRECONDITION", "other rows refer to it", message)
