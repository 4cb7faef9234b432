"""From encoded chunks to a plan, in two steps with a read between them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding import arrays
from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.chunk import Chunk
from spanner_sink.encoding.identity import label, mix
from spanner_sink.options import OrderingMode, SpannerWriterOptions
from spanner_sink.ordering import batching, ledger, merging
from spanner_sink.ordering.effects import Effects
from spanner_sink.ordering.entries import Entries
from spanner_sink.ordering.hazards import Hazards, mark_conflicts, mark_hazards
from spanner_sink.ordering.locks import EVERYTHING, EXCLUSIVE, take_locks
from spanner_sink.ordering.plan import NO_GROUP, Plan, Wait
from spanner_sink.ordering.unique import Claim, Found, Owners, index_writes
from spanner_sink.schema import Schema

# Each BatchWrite group is answered by a message of its own, so a group per row would be slow;
# a group is also what fails together, so a request gets a few.
ROWS_PER_GROUP = 100
_NEAR = 64  # So few rows with the same start of a key need no order among themselves.


class Draft:
    """A window that can be planned once its `lookups` are answered."""

    def __init__(
        self,
        chunks: Sequence[Chunk],
        schema: Schema,
        options: SpannerWriterOptions,
        group: Vector,
        *,
        batch_write: bool,
    ) -> None:
        """`group` has the atomic group of each row of the chunks laid end to end."""
        self._chunks, self._schema, self._options = chunks, schema, options
        grouped = group != NO_GROUP
        members = group[grouped]
        # A group of one cannot be split, so the plan need not know of it.
        self._group = group if len(members) and np.bincount(members).max() > 1 else None
        self._rows_per_group = ROWS_PER_GROUP if batch_write else None
        self._sequence = np.concatenate([chunk.given.sequence for chunk in chunks])
        self._places = self._sequence.argsort(kind="stable")
        self._unordered = options.ordering is OrderingMode.NONE
        self._small = batching.fits_one_request(chunks, options)
        self._unlisted: list[Vector] = []
        self._effects: list[Effects] = []
        received, start = _inverse(self._places), 0
        for chunk in () if self._unordered else chunks:
            span = slice(start, start := start + len(chunk))
            if table := chunk.shape.table:
                self._effects.append(Effects(chunk, table, schema, received[span], grouped[span]))
            else:
                self._unlisted.append(received[span])
        self._writes = index_writes(self._effects)
        self.lookups = [each.lookup() for each in self._writes]
        """One for each unique index; None where there is nothing to ask."""
        self.owners = [each.owners for each in self._writes]

    def plan(
        self, found: Sequence[Found], pending: Sequence[Owners], earlier: Iterable[Plan]
    ) -> Plan:
        """`pending` must have the owners of every window that was unfinished before the lookups.

        `earlier` has the plans of the windows that are unfinished now.
        """
        claims: dict[Effects, list[Claim]] = defaultdict(list)
        for writes, holders in zip(self._writes, found, strict=True):
            for chunk, claim in writes.claims(holders, pending):
                claims[chunk].append(claim)
        count = len(self._places)
        if self._unordered or count == 1:
            plan = self._laid_out(self._places, np.zeros(count, np.int64))
            plan.batches = self._batches(plan)
            if not self._unordered:
                # A lone mutation has nothing to be sorted against, and needs locks only in company.
                plan.ledger = cache(partial(self._ledger_of_one, claims))
        else:
            plan = self._ordered(claims)
        for other in earlier:
            if plan.ledger and other.ledger:
                pairs = set(plan.ledger().waits_for(other.ledger()))
                plan.waits += [Wait(*pair, other) for pair in pairs]
        return plan

    def _batches(self, plan: Plan) -> list[Vector]:
        return [np.arange(len(plan))] if self._small else batching.cut(plan, self._options)

    def _laid_out(self, places: Vector, component: Vector) -> Plan:
        group = None if self._group is None else self._group[places]
        return Plan(self._schema, self._chunks, places, component, group, self._rows_per_group)

    def _locks(self, claims: dict[Effects, list[Claim]]) -> Entries:
        locks = Entries()
        for rows in self._unlisted:
            locks.add(rows, EVERYTHING, EXCLUSIVE)
        for each in self._effects:
            take_locks(locks, each, claims[each])
        if self._group is not None:
            # A lock that its members share makes a group part of one component.
            group = self._group[self._places]
            names = mix(group.astype(np.uint64), np.uint64(label("group", str(self._sequence[0]))))
            locks.add(np.arange(len(group)), names, EXCLUSIVE, group != NO_GROUP)
        return locks

    def _ledger_of_one(self, claims: dict[Effects, list[Claim]]) -> ledger.Ledger:
        locks = self._locks(claims)
        return ledger.Ledger(locks, ledger.sort_locks(locks)[0], np.zeros(1, np.int64))

    def _ordered(self, claims: dict[Effects, list[Claim]]) -> Plan:
        count, locks = len(self._places), self._locks(claims)
        held, conflicts = ledger.sort_locks(locks)
        # `order` lists the mutations, numbered as received, by position.
        component = np.arange(count)
        order = component if self._small else _by_key(self._effects, count)
        if len(conflicts.rows):
            words = ledger.components(conflicts, _inverse(order)) << ledger.ROW_BITS | component
            words.sort()
            order, component = words & (1 << ledger.ROW_BITS) - 1, words >> ledger.ROW_BITS
        position = _inverse(order)

        plan = self._laid_out(self._places[order], component)
        if len(conflicts.rows):
            hazards = Entries()
            if self._rows_per_group:
                mark_conflicts(hazards, conflicts)
            else:
                plan.overwritten = merging.overwritten(self._effects, position)
                for each in self._effects:
                    mark_hazards(hazards, each, claims[each])
            linked = np.bincount(component)[component] > 1
            plan.hazards = Hazards.of(hazards, position, linked[position])
        plan.batches = self._batches(plan)
        batch_of = np.repeat(np.arange(len(plan.batches)), [*map(len, plan.batches)])[position]
        plan.ledger = cache(partial(ledger.Ledger, locks, held, batch_of))
        if not self._small:
            plan.waits = [Wait(*pair) for pair in set(ledger.waits_within(conflicts, batch_of))]
        return plan


def _inverse(order: Vector) -> Vector:
    inverse = np.empty(len(order), np.int64)
    inverse[order] = np.arange(len(order))
    return inverse


def _by_key(effects: Sequence[Effects], count: int) -> Vector:
    """The mutations by family and key, so that a commit touches few of Spanner's splits."""
    if sum(len(each.rows) for each in effects) < count:
        return np.arange(count)  # An unlisted table makes the whole window one component.
    families = defaultdict(list)
    for each in effects:
        families[each.lineage[0].name].append(each)
    parts = []
    for members in families.values():
        rows = np.concatenate([each.rows for each in members])
        depth = min(len(each.table.key) for each in members)
        if len({each.table.name for each in members}) > 1:
            depth = min(depth, len(members[0].lineage[0].key))
        keys = [each.written(each.table.key).key.values[:depth] for each in members]
        columns = [parts for parts in zip(*keys, strict=True) if len({p.type for p in parts}) == 1]
        parts.append(rows[_sort([*map(pa.concat_arrays, columns)])] if columns else rows)
    return np.concatenate(parts)


def _sort(columns: Sequence[pa.Array]) -> Vector:
    """Arrow's sort is slow, and is spared where the first column alone keeps a batch together."""
    first, *others = columns
    if first.type == pa.int64():
        leading = arrays.raw(first, np.int64)
    elif others:
        coded = first.dictionary_encode("encode")
        leading = _inverse(_sort([coded.dictionary]))[arrays.raw(coded.indices, np.int32)]
    else:
        return arrays.raw(pc.sort_indices(first), np.int64)
    order = leading.argsort()
    if not others or (leading[order[_NEAR:]] != leading[order[:-_NEAR]]).all():
        return order
    names = [str(at) for at in range(len(columns))]
    batch = pa.RecordBatch.from_arrays([arrays.from_numpy(leading), *others], names)
    return arrays.raw(pc.sort_indices(batch, [(name, "ascending") for name in names]), np.int64)
