"""One round of trying held changes: plan, commit what can be, and say what stopped the rest."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, combinations, groupby
from typing import NamedTuple, Protocol, TypeVar

from spanner_sink.mutation import FailedMutation
from spanner_sink.options import SpannerWriterOptions
from spanner_sink.replication.change import Blocker, Change, waiting_may_help
from spanner_sink.replication.graph import strongly_connected
from spanner_sink.replication.keys import Key
from spanner_sink.replication.planner import plan
from spanner_sink.replication.rules import Rulebook
from spanner_sink.replication.survey import Reader, Step

_T = TypeVar("_T")
Unit = list[Step]

# Beyond this many, trying every pair of rows whose unique values cannot be read is too slow.
_MOST_TO_PAIR = 20


class Store(Reader, Protocol):
    def commit(self, steps: Sequence[Step]) -> FailedMutation | None:
        """Apply the steps together, or say why not."""

    def transact(self, work: Callable[[Reader], Sequence[Step]]) -> FailedMutation | None:
        """As `commit`, for the steps that `work` chooses, in the transaction that it read in.

        `work` may be called again, and then its last answer counts.
        """

    def each(self, task: Callable[[_T], object], items: Sequence[_T]) -> None:
        """Run the task for every item, perhaps several at once."""


class Blocked(NamedTuple):
    by: Blocker | None
    """None if it waits only for other held changes, or lost a race that it may win next time."""
    needs: dict[Change, Blocker]


@dataclass
class Outcome:
    committed: list[Change] = field(default_factory=list)
    blocked: dict[Change, Blocked] = field(default_factory=dict)
    """Apart from circles, each comes after those that it needs."""


class Round:
    def __init__(
        self,
        book: Rulebook,
        store: Store,
        options: SpannerWriterOptions,
        held: Callable[[str, Key], Change | None],
    ) -> None:
        self._book, self._store, self._options, self._held = book, store, options, held
        self._committed: dict[Change, None] = {}

    def run(self, changes: Sequence[Change], thorough: bool) -> Outcome:
        # Most postponed changes are deletes with no children left, and need no plan but their own.
        deletes = [[change] for change in changes if change.deletes and not change.tried]
        self._store.each(self._plan_and_commit, list(map(_flat, self._batches(deletes, _itself))))
        rest = [change for change in changes if change not in self._committed]
        if not thorough and all(change.deletes for change in rest):
            return Outcome(list(self._committed), dict.fromkeys(rest, Blocked(None, {})))
        units, blocked = plan(rest, self._book, self._store, self._is_held)
        self._store.each(self._commit_in_order, self._lanes(units))
        self._try_unexplained(units)
        left = (step for step in chain(*units, blocked) if step.change not in self._committed)
        return Outcome(
            list(self._committed),
            {
                step.change: Blocked(step.blocker, {s.change: b for s, b in step.needs.items()})
                for step in left
            },
        )

    def _is_held(self, table: str, key: Key) -> bool:
        change = self._held(table, key)
        return change is not None and change not in self._committed

    def _batches(
        self, groups: Iterable[list[_T]], change_of: Callable[[_T], Change]
    ) -> Iterator[list[list[_T]]]:
        """Successive groups, as many at a time as the batch limits allow."""
        options = self._options
        indexes = cache(lambda table: len(self._book[table].table.indexes))
        batch: list[list[_T]] = []
        rows = cells = size = 0
        for group in groups:
            for change in map(change_of, group):
                rows += 1
                cells += len(change.row) + indexes(change.table)
                size += change.size
            batch.append(group)
            if (
                rows >= options.max_batch_mutations
                or cells >= options.max_batch_cells
                or size >= 2 * options.max_batch_bytes  # Sizes count memory, not bytes on the wire.
            ):
                yield batch
                batch, rows, cells, size = [], 0, 0, 0
        if batch:
            yield batch

    def _lanes(self, units: Sequence[Unit]) -> list[list[Unit]]:
        """Lists of units in order, such that no list needs another."""
        tied: dict[Step, list[Step]] = defaultdict(list)
        for step in chain(*units):
            for need in step.needs:
                tied[step].append(need)
                tied[need].append(step)
        place = {unit[0]: at for at, unit in enumerate(units)}
        groups = strongly_connected(chain(*units), lambda step: tied.get(step, ()))
        return [
            [units[at] for at in sorted(place[step] for step in _flat(batch) if step in place)]
            for batch in self._batches(groups, _change)
        ]

    def _commit_in_order(self, lane: list[Unit]) -> None:
        for _, alike in groupby(lane, lambda unit: any(step.reads_matter for step in unit)):
            for batch in self._batches(alike, _change):
                self._commit_or_split(batch)

    def _commit_or_split(self, units: Sequence[Unit]) -> None:
        included: set[Step] = set()
        ready = []
        for unit in units:
            included.update(unit)
            needs = (need for step in unit for need in step.needs)
            if all(need in included or need.change in self._committed for need in needs):
                ready.append(unit)
            else:
                included.difference_update(unit)
        failure = self._commit(_flat(ready)) if ready else None
        if failure and len(ready) > 1:
            self._commit_or_split(ready[: len(ready) // 2])
            self._commit_or_split(ready[len(ready) // 2 :])
        elif failure:
            final = len(ready[0]) == 1 and not waiting_may_help(failure)
            for step in ready[0]:
                step.change.refusals += 1
                step.blocker = Blocker(
                    failure.status, failure.reason, failure.message, final, column=failure.column
                )

    def _commit(self, steps: Sequence[Step]) -> FailedMutation | None:
        if any(step.reads_matter for step in steps):
            return self._plan_and_commit([step.change for step in steps])
        failure = self._store.commit(steps)
        if not failure:
            self._committed.update(dict.fromkeys(step.change for step in steps))
        return failure

    def _plan_and_commit(self, changes: Sequence[Change]) -> FailedMutation | None:
        chosen: list[Step] = []

        def work(transaction: Reader) -> Sequence[Step]:
            chosen[:] = chain(*plan(changes, self._book, transaction, self._is_held).units)
            return chosen

        failure = self._store.transact(work)
        if not failure:
            self._committed.update(dict.fromkeys(step.change for step in chosen))
        return failure

    def _try_unexplained(self, units: Sequence[Unit]) -> None:
        """Rows that swap a generated unique value look free, and are refused one by one."""
        refused = [
            unit
            for unit in units
            if (blocker := unit[0].blocker) and blocker.status == "ALREADY_EXISTS"
        ]
        groups: Iterable[Sequence[Unit]] = [refused]
        if 2 < len(refused) <= _MOST_TO_PAIR and any(unit[0].change.expired for unit in refused):
            all_but_one = combinations(refused, len(refused) - 1)
            groups = chain(groups, all_but_one, combinations(refused, 2))
        for group in groups:
            steps = _flat(group)
            if len(group) > 1 and not any(step.change in self._committed for step in steps):
                self._commit(steps)


def _flat(groups: Iterable[Sequence[_T]]) -> list[_T]:
    return list(chain.from_iterable(groups))


def _change(step: Step) -> Change:
    return step.change


def _itself(change: Change) -> Change:
    return change
