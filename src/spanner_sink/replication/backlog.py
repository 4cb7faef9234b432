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
from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto
from typing import Any

import numpy as np

from spanner_sink.mutation import FailedMutation, Operation
from spanner_sink.replication import change as changes
from spanner_sink.replication.change import Change, Origin
from spanner_sink.replication.held import Held
from spanner_sink.replication.journal import (
    ALIAS,
    Block,
    Entry,
    Records,
    Refusals,
    Run,
    as_received,
)
from spanner_sink.replication.keys import Key
from spanner_sink.replication.layout import Layout, layout_of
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
        self._reserved: dict[str, set[Key]] = {}
        """Held rows that the last full round had to leave out. They stay claimed for the next."""
        self._arrived: deque[tuple[str, FailedMutation]] = deque()
        self._refusals: dict[str, Refusals] = defaultdict(lambda: defaultdict(dict))

    @property
    def idle(self) -> bool:
        return not (self._journal or self._arrived)

    @property
    def full(self) -> bool:
        return self.held.size + self.postponed_bytes >= self.held.options.max_bytes

    def route(self, layout: Layout, values: Sequence[Any]) -> Way:
        rules = layout.rules
        if not (layout.postponed or self.held.exactly_once or rules.name in self._claimed):
            return Way.SEND
        if (key := layout.key(values)) is None:
            return Way.SEND
        if layout.postponed:
            return Way.POSTPONE
        if not self._is_taken(rules, key):
            if self.held.exactly_once:
                self._unsettled[rules.name].add(key)
            return Way.SEND
        cascades = rules.children and layout.operation in (Operation.DELETE, Operation.REPLACE)
        return Way.SEND_ALONE if cascades else Way.POSTPONE

    def _is_taken(self, rules: Rules, key: Key) -> bool:
        return any(key in keys for keys in self._taken(rules))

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

    def held_or_claimed(self, layout: Layout, values: Sequence[Any]) -> Key | None:
        """The row's key if an earlier change of it is being retried, or may come to be.

        This is for part of an atomic group, which cannot be postponed by itself.
        """
        key = layout.key(values)
        return key if key and self._is_taken(layout.rules, key) else None

    def restore(self, change: Change) -> None:
        change.sequence = change.first_sequence = self.sequence
        self.sequence += 1
        self.held.add(change)

    def needs_alias(self, table: str, source: str | None, first: int, last: int) -> bool:
        """Whether rows with these rising positions could be mistaken for others in a refusal."""
        stream = table, source
        if first <= self._last_position.get(stream, -1):
            return True
        self._last_position[stream] = last
        return False

    def label_block(self, block: Block) -> None:
        positions = block.positions
        span = int(positions[0]), int(positions[-1])
        rising = bool((positions[1:] > positions[:-1]).all())
        block.aliased = not rising or self.needs_alias(block.rules.name, block.source, *span)

    def note_sent(
        self, layout: Layout, values: Sequence[Any], source: str | None, position: int
    ) -> Records:
        """Returns the run, whose last record this now is."""
        name = layout.rules.name
        if (run := self._open.get(name)) is None:
            run = self._open[name] = Records(layout.rules)
            self._journal.append(run)
        run.layouts.append(layout)
        run.values.append(values)
        run.sequences.append(self.sequence)
        run.sources.append(source)
        run.positions.append(position)
        self.sequence += 1
        return run

    def note_block(self, block: Block) -> None:
        self._open.pop(block.rules.name, None)
        self._journal.append(block)
        self.sequence += len(block)
        self.postponed_bytes += sum(change.size for change in block.postponed.values())

    def postpone(self, layout: Layout, change: Change) -> None:
        if self.held.exactly_once and change.key:
            self._unsettled[change.table].add(change.key)
        run = self.note_sent(layout, tuple(change.row.values()), *change.origin)
        run.postponed[run.last] = change
        self.postponed_bytes += change.size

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
            self.postponed_bytes -= sum(change.size for change in run.postponed.values())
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
        sent: dict[str, set[Key]] = defaultdict(set)
        for run in self._journal:
            if mine := keys.get(run.rules.name):
                found = run.rows_with(mine).items()
                sent[run.rules.name].update(key for row, key in found if row not in run.postponed)
        if thorough:
            # Or a row that changes all the time would never be free to commit with its partners.
            self._reserved = {table: some for table, some in sent.items() if some}
        for table, some in self._reserved.items():
            keys[table] |= some
        self._claimed = dict(keys)
        return [change for change in wanted if change.key not in sent.get(change.table, ())]

    def release(self) -> None:
        self._claimed = self._reserved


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


def _reported_at_once(failure: FailedMutation) -> bool:
    return failure.source != ALIAS and not changes.waiting_may_help(failure)


def _refused(rules: Rules, failure: FailedMutation, entry: Entry) -> Change | None:
    mutation = failure.mutation
    if mutation is None or not entry.columns:
        return None
    row = dict(zip(layout_of(rules, mutation).names, mutation.values, strict=True))
    change = Change(rules.name, entry.operation, row, entry.sequence, entry.origin, entry.key)
    change.tried = change.waited = True
    return change
