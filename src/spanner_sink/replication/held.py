"""One held change for each row: when they are retried, and when they are given up.

Waiting ends when no held change has settled for the timeout, or when the input has ended. A change
is then **expired**. An expired delete no longer waits for children, and cascades. Other expired
changes are refused, starting with those that are blocked by a stored row, so that none is blamed
which could have been applied once a bad one was out of the way.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

from spanner_sink.mutation import FailedMutation, Operation
from spanner_sink.replication import change as changes
from spanner_sink.replication.change import Blocker, Change, Origin
from spanner_sink.replication.journal import Entry
from spanner_sink.replication.keys import Key, canonical_rows
from spanner_sink.replication.layout import keys_of
from spanner_sink.replication.options import HoldOptions
from spanner_sink.replication.retry import Outcome
from spanner_sink.replication.rules import Rulebook, Rules

# Seconds between rounds. The pause doubles while nothing settles and nothing new is held.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
# A longer gap between rounds is an outage, in which the awaited rows could not be written either.
_LONGEST_COUNTED_GAP = 5.0


class Held:
    def __init__(
        self, book: Rulebook, options: HoldOptions, *, alone: bool, exactly_once: bool
    ) -> None:
        self.book, self.options = book, options
        self.alone, self.exactly_once = alone, exactly_once
        self.size = self.count = self.superseded = 0
        self.written = 0
        """Records that were held, and have been committed or made unnecessary."""
        self._failures: list[FailedMutation] = []
        self._finished: list[Origin] = []
        self.refused_parts = 0
        """Refusals of rows of a truncate, which were never received as records."""
        self._rows: dict[str, dict[Any, Change]] = defaultdict(dict)
        """By table and key. A change with no key is filed under its sequence number."""
        self._deleted: dict[str, dict[Key, int]] = defaultdict(dict)
        """Parents that were deleted since the last round, and the sequence of each delete."""
        self._now = self._clock = self._progressed = self._last_round = self._round_time = 0.0
        self._pause = _SHORTEST_PAUSE
        self._received = 0
        self._untried = self._urgent = self.newly_expired = False

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Change]:
        return (change for rows in self._rows.values() for change in rows.values())

    def keys(self, table: str) -> Collection[Key]:
        return self._rows.get(table, {}).keys()

    def get(self, table: str, key: Key | None) -> Change | None:
        return self._rows.get(table, {}).get(key)

    def tick(self, now: float, received: int) -> None:
        """Tell the time, and how many records of any table have been received."""
        self._clock += min(now - self._now, _LONGEST_COUNTED_GAP)
        self._now = now
        # A lone writer's input may yet bring any row, for as long as it keeps coming.
        if not self.count or (self.alone and received != self._received):
            self._progressed = self._clock
        self._received = received

    def add(self, change: Change) -> None:
        change.held_at, change.waiting_since = change.held_at or self._now, self._clock
        if earlier := self.get(change.table, change.key):
            if changes.repeats(earlier, change.operation):
                self._blame(change, changes.duplicate(change.table))
                return
            self._remove(earlier)
            self.superseded += 1
            rules = self.book[change.table]
            change = changes.supersede(rules, earlier, change, keep_origins=self.exactly_once)
        self._put(change)
        self._untried |= not change.tried
        self._pause = _SHORTEST_PAUSE

    def note_written(self, rules: Rules, entry: Entry) -> None:
        """The writer has committed this change, later than any that is held for its row."""
        if entry.key is None:
            return
        if entry.operation is Operation.DELETE and rules.children:
            self._deleted[rules.name][entry.key] = entry.sequence
        if (earlier := self.get(rules.name, entry.key)) is None:
            return
        self._remove(earlier)
        if changes.repeats(earlier, entry.operation) and earlier.operation is Operation.INSERT:
            self._blame(earlier, changes.duplicate(rules.name))
        elif left := changes.remainder(rules, earlier, entry.operation, entry.columns):
            self._put(left)
        else:
            self._dismiss(earlier)
            if earlier.waited:
                self._note_progress()

    def forget(self, table: str, keys: Iterable[Any] | None = None) -> None:
        """Drop what is held for these rows, or for all, because a delete of them is next."""
        for key in list(self._rows[table] if keys is None else keys):
            if change := self.get(table, key):
                self._remove(change)
                self._dismiss(change)

    def rebind(self, book: Rulebook) -> None:
        """Go on under a new schema or new source keys, which may name the rows differently."""
        renamed = [each for each in self if book[each.table].key != self.book[each.table].key]
        self.book = book
        for change in renamed:
            self._remove(change)
        for change in sorted(renamed, key=lambda change: change.sequence):
            [change.key] = keys_of(book[change.table], [change.row])
            self.add(change)

    def take_ended(self) -> tuple[list[FailedMutation], list[Origin]]:
        """What was refused for good, and the records to settle that no commit will."""
        ended = self._failures, self._finished
        self._failures, self._finished = [], []
        return ended

    def refuse(self, failure: FailedMutation, origins: Iterable[Origin]) -> None:
        self._failures.append(failure)
        self._finished += origins if self.exactly_once else ()

    def _blame(self, change: Change, blocker: Blocker) -> None:
        self.refused_parts += not change.records
        self.written += max(change.records - 1, 0)
        self.refuse(change.failure(blocker), change.origins)

    def _dismiss(self, change: Change) -> None:
        self.superseded += 1
        self.written += change.records
        self._finished += change.origins if self.exactly_once else ()

    def _put(self, change: Change) -> None:
        self._rows[change.table][_slot(change)] = change
        self.size += change.size
        self.count += 1

    def _remove(self, change: Change) -> None:
        del self._rows[change.table][_slot(change)]
        self.size -= change.size
        self.count -= 1

    def _note_progress(self) -> None:
        self._progressed, self._pause = self._clock, _SHORTEST_PAUSE

    def next_round(self) -> float | None:
        """When all held changes should next be tried. Rounds take at most a third of the time."""
        if not self.count:
            return None
        pause = 0 if self._urgent else max(self._pause, 2 * self._round_time)
        return self._last_round + pause

    def candidates(self, thorough: bool) -> list[Change]:
        if thorough or not self.count:
            self.follow_cascades()
        scan, self._untried = thorough or self._untried, False
        return [each for each in self if thorough or not each.tried] if scan else []

    def follow_cascades(self) -> None:
        """Find held rows whose parent was deleted after them, which the source does not log."""
        while deleted := self._deleted:
            self._deleted = defaultdict(dict)
            for table, rows in self._rows.items():
                for parent, columns in self.book.cascades_into(table) if rows else ():
                    if gone := deleted.get(parent):
                        self._follow_cascade(self.book[table], parent, columns, gone)

    def _follow_cascade(
        self, rules: Rules, parent: str, columns: tuple[str, ...], gone: dict[Key, int]
    ) -> None:
        writes = [
            change
            for change in self._rows[rules.name].values()
            if not change.deletes and all(name in change.row for name in columns)
        ]
        values = [[change.row[name] for name in columns] for change in writes]
        keys = canonical_rows([*map(rules.table.column, columns)], values)
        for change, key in zip(writes, keys, strict=True):
            if gone.get(key, -1) > change.sequence:
                change.lost_parent = True
                if not self.book[parent].waits_for:
                    self._cascade(change)

    def _cascade(self, change: Change) -> None:
        """Turn a write into the delete that its parent's delete implies."""
        self._remove(change)
        rules = self.book[change.table]
        if change.key is None:
            self._dismiss(change)
            return
        row = {name: change.row[name] for name in rules.key}
        self._put(replace(change, operation=Operation.DELETE, row=row, previous=None))
        self._deleted[rules.name][change.key] = 1 << 63
        self._urgent = True

    def conclude(self, outcome: Outcome, now: float, thorough: bool) -> None:
        """Take the results of a round, which began at the last tick."""
        unblocked = False
        for change in outcome.committed:
            self._remove(change)
            self.written += change.records
            if change.deletes and change.key and self.book[change.table].children:
                known = self._deleted[change.table]
                known[change.key] = max(change.sequence, known.get(change.key, 0))
            unblocked |= change.waited
            if change.waited and not change.expired:
                self._note_progress()
        for change, blocked in outcome.blocked.items():
            change.tried = change.waited = True
            if blocked.by and blocked.by.final:
                self._give_up(change, blocked.by, fall_back=True)
        if not thorough:
            return
        self._last_round, self._round_time = now, now - self._now
        self._urgent = False
        self.follow_cascades()
        if unblocked:
            self._urgent |= any(change.expired for change in outcome.blocked)
        else:
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            self._refuse_expired(outcome)
            self._expire()

    def _give_up(self, change: Change, blocker: Blocker, *, fall_back: bool = False) -> None:
        self._remove(change)
        if fall_back and (previous := changes.fall_back(change)):
            previous.tried, previous.expired = True, change.expired
            self._put(previous)
            change = replace(change, superseded=[], records=1)
        self._blame(change, blocker)

    def _refuse_expired(self, outcome: Outcome) -> None:
        refused: set[Change] = set()
        for change, blocked in outcome.blocked.items():
            if not change.expired or not self._is_held(change):
                continue
            blocker = blocked.by
            if not change.deletes:  # A delete that loses a held child can cascade into it instead.
                lost = (each for need, each in blocked.needs.items() if need in refused)
                blocker = blocker or next(lost, None)
            if blocker and blocker.missing_parent and change.lost_parent:
                self._cascade(change)
            elif blocker:
                self._give_up(change, blocker)
                refused.add(change)
                self._urgent = True

    def _is_held(self, change: Change) -> bool:
        return self.get(change.table, _slot(change)) is change

    def _expire(self) -> None:
        overdue = self._clock - self.options.timeout.total_seconds()
        if self.size >= self.options.max_bytes:
            # The newest may be waiting for the very next records, which have had no way in.
            if not any(c.expired for c in self) and (self.alone or self._progressed <= overdue):
                oldest = sorted(self, key=lambda change: change.sequence)
                self.expire(oldest[: (len(oldest) + 1) // 2])
                self._progressed = self._clock
        elif self._progressed <= overdue:
            self.expire(change for change in self if change.waiting_since <= overdue)

    def expire(self, some: Iterable[Change]) -> None:
        for change in some:
            if not change.expired:
                change.expired = self.newly_expired = self._urgent = True

    def oldest(self) -> float | None:
        """When the change that has been held longest was first held."""
        return min((change.held_at for change in self), default=None)


def _slot(change: Change) -> Any:
    return change.key or change.sequence
