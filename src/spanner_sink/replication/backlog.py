"""The changes that are held, and every decision about them. It has no I/O, threads or clock.

A change takes one of two ways in. Most are **sent** to the writer and noted in the journal. Once
the writer has settled them, the journal is folded into the held changes in the order received: a
row refused because of another row is held, and any later change of a held row supersedes it.
Others are **postponed**, which is to be held without being sent: a delete that might cascade, a
change whose stored row must be looked up, and one that would overtake a retry of its row.

Held changes are **claimed** for a round of retries, unless a later change of the row is with the
writer. So the writer and a round never have the same row at once, and order is kept between them.

Under `exactly_once` a change is also postponed while an earlier one of its row is unsettled. The
two are then settled by one commit, and no crash can leave the earlier one to be replayed alone.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from enum import Enum, auto

import numpy as np

from spanner_sink.mutation import FailedMutation, Mutation, Operation
from spanner_sink.replication import change as changes
from spanner_sink.replication.change import Change, Origin
from spanner_sink.replication.held import Held
from spanner_sink.replication.journal import (
    ALIAS,
    Block,
    Entry,
    Record,
    Records,
    Refusals,
    Run,
    as_received,
)
from spanner_sink.replication.keys import Key
from spanner_sink.replication.rules import Rules


class Way(Enum):
    SEND = auto()
    POSTPONE = auto()
    SEND_ALONE = auto()
    """Once all earlier changes are settled, for it can neither overtake them nor be merged."""


class Backlog:
    """Not thread-safe, except for `note_refusal`."""

    def __init__(self, held: Held) -> None:
        self.held = held
        self.sequence = 0
        """How many changes it has been given."""
        self.postponed_bytes = 0
        """Of the postponed changes that are still in the journal."""
        self._journal: list[Run] = []
        self._sealed = 0
        self._open: dict[str, Records] = {}
        self._last_position: dict[tuple[str, str | None], int] = {}
        self._unsettled: dict[str, set[Key]] = defaultdict(set)
        self._unsettled_sealed: dict[str, set[Key]] = {}
        self._claimed: dict[str, set[Key]] = {}
        self._arrived: deque[tuple[str, FailedMutation]] = deque()
        self._refusals: dict[str, Refusals] = defaultdict(lambda: defaultdict(dict))

    @property
    def idle(self) -> bool:
        return not (self._journal or self._arrived)

    @property
    def full(self) -> bool:
        return self.held.size + self.postponed_bytes >= self.held.options.max_bytes

    def route(self, rules: Rules, mutation: Mutation) -> Way:
        operation = mutation.operation
        held_at_once = operation == Operation.DELETE and rules.waits_for
        watched = self.held.exactly_once or rules.name in self._claimed
        if not (held_at_once or rules.rekeyed or watched):
            return Way.SEND
        if (key := _key_of(rules, mutation)) is None:
            return Way.SEND
        columns = changes.columns_of(rules, mutation) or ()
        way = self._way(rules, Operation(operation), columns, key)
        if self.held.exactly_once:
            self._unsettled[rules.name].add(key)
        return way

    def _way(self, rules: Rules, operation: Operation, columns: Collection[str], key: Key) -> Way:
        if rules.postpones(operation, columns):
            return Way.POSTPONE
        if not any(key in keys for keys in self._taken(rules)):
            return Way.SEND
        cascades = rules.children and operation in (Operation.DELETE, Operation.REPLACE)
        return Way.SEND_ALONE if cascades else Way.POSTPONE

    def _taken(self, rules: Rules) -> list[Collection[Key]]:
        """The keys of which no change may be sent now."""
        name, claimed = rules.name, self._claimed.get(rules.name, ())
        if not self.held.exactly_once:
            return [claimed]
        sealed = self._unsettled_sealed.get(name, ())
        return [claimed, self.held.keys(name), self._unsettled[name], sealed]

    def route_block(self, block: Block) -> list[int] | None:
        """The rows to postpone; None if the rows must be routed one at a time."""
        rules, deleted = block.rules, block.deleted
        postponed = np.where(
            deleted,
            rules.postpones(Operation.DELETE, block.columns),
            rules.postpones(block.operation, block.columns),
        )
        late = np.zeros(len(block), bool)
        seen: set[Key] = set()
        if self.held.exactly_once:
            keys = block.keys()
            seen = {key for key in keys if key}
            taken = set().union(
                *(filter(each.__contains__, seen) for each in self._taken(rules) if each)
            )
            for row, key in enumerate(keys) if taken or len(seen) < len(keys) else ():
                if key:
                    late[row] = key in taken
                    taken.add(key)
        elif claimed := self._claimed.get(rules.name):
            late[list(block.rows_with(claimed))] = True
        removes = deleted | (block.operation is Operation.REPLACE)
        if rules.children and (late & removes & ~postponed).any():
            return None
        self._unsettled[rules.name] |= seen
        return (postponed | late).nonzero()[0].tolist()  # type: ignore[no-any-return]

    def held_or_claimed(self, rules: Rules, mutation: Mutation) -> Key | None:
        """The mutation's key if an earlier change of its row is being retried, or may come to be.

        This is for part of an atomic group, which cannot be postponed by itself.
        """
        key = _key_of(rules, mutation)
        return key if any(key in keys for keys in self._taken(rules)) else None

    def restore(self, change: Change) -> None:
        change.sequence = change.first_sequence = self.sequence
        self.sequence += 1
        self.held.add(change)

    def label(self, rules: Rules, origin: Origin, last: int | None = None) -> Origin:
        """The origin under which to send the next change, such that a refusal names only it.

        For a block of rising positions, `last` is the last of them.
        """
        stream = rules.name, origin.source
        if not self.held.exactly_once and origin.position <= self._last_position.get(stream, -1):
            return Origin(ALIAS, self.sequence)
        self._last_position[stream] = origin.position if last is None else last
        return origin

    def label_block(self, block: Block) -> None:
        positions = block.positions
        first = Origin(block.source, int(positions[0]))
        block.aliased = (
            not self.held.exactly_once and bool((positions[1:] <= positions[:-1]).any())
        ) or self.label(block.rules, first, int(positions[-1])) is not first

    def note_sent(self, rules: Rules, record: Record) -> None:
        self._records(rules).records.append(record)
        self.sequence += 1

    def note_block(self, block: Block) -> None:
        self._open.pop(block.rules.name, None)
        self._journal.append(block)
        self.sequence += len(block)
        self._count_postponed(block.postponed.values())

    def postpone(self, rules: Rules, change: Change) -> None:
        if self.held.exactly_once and change.key:
            self._unsettled[rules.name].add(change.key)
        run = self._records(rules)
        run.postponed[len(run.records)] = change
        nameless = Mutation(Operation.UPDATE, rules.name, (), ())
        self.note_sent(rules, Record(nameless, self.sequence, change.origin, None))
        self._count_postponed([change])

    def _count_postponed(self, some: Iterable[Change], sign: int = 1) -> None:
        for change in some:
            self.postponed_bytes += sign * change.size

    def _records(self, rules: Rules) -> Records:
        if (run := self._open.get(rules.name)) is None:
            run = self._open[rules.name] = Records(rules)
            self._journal.append(run)
        return run

    def note_refusal(self, table: str, failure: FailedMutation) -> bool:
        """Returns whether the caller should report it now. If not, it is held or reported later."""
        self._arrived.append((table, failure))
        return _reported_at_once(failure)

    def seal(self) -> None:
        """Mark the journal as it stands, to be folded when the writer has settled all of it."""
        self._sealed = len(self._journal)
        self._open.clear()
        for table, keys in self._unsettled_sealed.items():  # Left by a wait that was interrupted.
            self._unsettled[table] |= keys
        self._unsettled_sealed, self._unsettled = self._unsettled, defaultdict(set)

    def fold(self) -> None:
        while self._arrived:
            table, failure = self._arrived.popleft()
            self._refusals[table][failure.source][failure.position] = failure
        sealed, self._journal = self._journal[: self._sealed], self._journal[self._sealed :]
        self._sealed, self._unsettled_sealed = 0, {}
        for run in sealed:
            self._fold(run)
            self._count_postponed(run.postponed.values(), -1)
        if not self._journal:
            self._last_position.clear()
            # These were written before their table was known to need a journal.
            for failure in self._unmatched():
                if not _reported_at_once(failure):
                    self.held.refuse(failure, [Origin(failure.source, failure.position or 0)])
            self._refusals.clear()

    def _unmatched(self) -> Iterator[FailedMutation]:
        for by_source in self._refusals.values():
            for failures in by_source.values():
                yield from failures.values()

    def _fold(self, run: Run) -> None:
        rules, held = run.rules, self.held
        refusals = self._refusals.get(rules.name)
        refused = run.take_refusals(refusals) if refusals else {}
        arriving = dict(run.postponed)
        for (row, failure), entry in zip(refused.items(), run.entries(list(refused)), strict=True):
            if changes.waiting_may_help(failure) and (change := _refused(rules, failure, entry)):
                arriving[row] = change
            elif not _reported_at_once(failure):
                held.refuse(as_received(failure, entry.origin), [entry.origin])
        keys: Collection[Key] = held.keys(rules.name)
        if arriving:
            keys = _Either(keys, {change.key for change in arriving.values() if change.key})
        written = set(run.rows_with(keys)) if keys else set()
        if rules.children and (held or self._refusals or self.postponed_bytes):
            written.update(run.deletes())
        rows = sorted(written - arriving.keys() - refused.keys())
        entries = dict(zip(rows, run.entries(rows), strict=True))
        for row in sorted([*rows, *arriving]):
            if row in arriving:
                held.add(arriving[row])
            else:
                held.note_written(rules, entries[row])

    def claim(self, thorough: bool) -> list[Change]:
        """The held changes for a round: those never tried, or else all that are free."""
        wanted = self.held.candidates(thorough)
        keys: dict[str, set[Key]] = defaultdict(set)
        for change in wanted:
            if change.key:
                keys[change.table].add(change.key)
        for run in self._journal:
            if mine := keys.get(run.rules.name):
                found = run.rows_with(mine).items()
                mine.difference_update(key for row, key in found if row not in run.postponed)
        self._claimed = {table: some for table, some in keys.items() if some}
        return [each for each in wanted if not each.key or each.key in keys[each.table]]

    def release(self) -> None:
        self._claimed = {}


class _Either(Collection[Key]):
    """The union of two collections, without a copy of the large one."""

    def __init__(self, large: Collection[Key], small: Collection[Key]) -> None:
        self._large, self._small = large, small

    def __contains__(self, key: object) -> bool:
        return key in self._large or key in self._small

    def __iter__(self) -> Iterator[Key]:
        yield from self._large
        yield from self._small

    def __len__(self) -> int:
        return len(self._large) + len(self._small)


def _key_of(rules: Rules, mutation: Mutation) -> Key | None:
    if mutation.operation == Operation.DELETE_RANGE:
        return None
    columns = changes.columns_of(rules, mutation) or ()
    return changes.keys_of(rules, [dict(zip(columns, mutation.values, strict=False))])[0]


def _reported_at_once(failure: FailedMutation) -> bool:
    return failure.source != ALIAS and not changes.waiting_may_help(failure)


def _refused(rules: Rules, failure: FailedMutation, entry: Entry) -> Change | None:
    mutation = failure.mutation
    if mutation is None or (columns := changes.columns_of(rules, mutation)) is None:
        return None
    row = dict(zip(columns, mutation.values, strict=True))
    change = Change(rules.name, entry.operation, row, entry.sequence, entry.origin, entry.key)
    change.tried = change.waited = True
    return change
