"""From encoded chunks to a window of batches and their waits."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding import arrays
from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.chunk import Chunk
from spanner_sink.options import OrderingMode, SpannerWriterOptions, WriteMethod
from spanner_sink.scheduling import batching, ledger
from spanner_sink.scheduling.effects import Effects, unique_indexes
from spanner_sink.scheduling.entries import Entries
from spanner_sink.scheduling.hazards import Hazards, mark_conflicts, mark_hazards
from spanner_sink.scheduling.locks import EVERYTHING, EXCLUSIVE, take_locks
from spanner_sink.scheduling.unique import Lookup, claim_unique_values
from spanner_sink.scheduling.window import Window
from spanner_sink.schema import Schema


def plan(
    chunks: Sequence[Chunk],
    schema: Schema,
    options: SpannerWriterOptions,
    pending: Iterable[Window],
    lookup: Lookup,
) -> Window:
    """`pending` must have every window that was unfinished before the call."""
    places = np.concatenate([chunk.given.sequence for chunk in chunks]).argsort(kind="stable")
    count, table = len(places), chunks[0].shape.table
    unordered = options.ordering is OrderingMode.NONE
    if unordered or (count == 1 and not (table and any(unique_indexes(table)))):
        window = Window(schema, chunks, places, np.zeros(count, np.int64))
        window.batches = batching.cut(window, options)
        if not unordered:
            # A lone mutation has nothing to be sorted against, and needs locks only in company.
            window.ledger = cache(lambda: _ledger_of_one(chunks[0], schema))
        return window

    locks, effects = _effects(chunks, schema, _inverse(places))
    taken = (owners for window in pending for owners in window.unique_values)
    claims, unique_values = claim_unique_values(effects, taken, lookup)
    for each in effects:
        take_locks(locks, each, claims[each])
    held, conflicts = ledger.sort_locks(locks)

    # `order` lists the mutations, numbered as received, by position.
    order, component = _by_key(effects, count), np.arange(count)
    if len(conflicts.rows):
        words = ledger.components(conflicts, _inverse(order)) << ledger.ROW_BITS | np.arange(count)
        words.sort()
        order, component = words & (1 << ledger.ROW_BITS) - 1, words >> ledger.ROW_BITS
    position = _inverse(order)

    window = Window(schema, chunks, places[order], component)
    window.batches = batching.cut(window, options)
    batch_of = np.repeat(np.arange(len(window.batches)), [*map(len, window.batches)])[position]
    window.ledger = cache(partial(ledger.Ledger, locks, held, batch_of))
    window.unique_values = unique_values
    if len(conflicts.rows):
        window.waits = list(set(ledger.waits_within(conflicts, batch_of)))
        hazards = Entries()
        if options.effective_write_method is WriteMethod.BATCH_WRITE:
            mark_conflicts(hazards, conflicts)
        else:
            for each in effects:
                mark_hazards(hazards, each, claims[each])
        linked = np.bincount(component)[component] > 1
        window.hazards = Hazards.of(hazards, position, linked[position])
    return window


def _effects(
    chunks: Sequence[Chunk], schema: Schema, received: Vector
) -> tuple[Entries, list[Effects]]:
    """The locks of the chunks whose table is unlisted, and the effects of the others."""
    locks, effects, start = Entries(), [], 0
    for chunk in chunks:
        rows = received[start : (start := start + len(chunk))]
        if chunk.shape.table:
            effects.append(Effects(chunk, chunk.shape.table, schema, rows))
        else:
            locks.add(rows, EVERYTHING, EXCLUSIVE)
    return locks, effects


def _ledger_of_one(chunk: Chunk, schema: Schema) -> ledger.Ledger:
    first = np.zeros(1, np.int64)
    locks, effects = _effects([chunk], schema, first)
    for each in effects:
        take_locks(locks, each, ())
    return ledger.Ledger(locks, ledger.sort_locks(locks)[0], first)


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
    if len(columns) == 1 and columns[0].type == pa.int64():
        return arrays.raw(columns[0], np.int64).argsort()
    names = [str(at) for at in range(len(columns))]
    batch = pa.RecordBatch.from_arrays(list(columns), names)
    return arrays.raw(pc.sort_indices(batch, [(name, "ascending") for name in names]), np.int64)
