"""Which writes take a unique value from another row.

A write does not say which unique value it gives up, so any write could be the one that frees a
value for a later one. Ordering them all would mean one row a commit. Instead the index is asked
who holds each value that a window writes: a value that is free, or the row's own, and that no
other pending row writes, can be written at any time. The rest are contested, and rare.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.identity import Key, label
from spanner_sink.scheduling.effects import Effects, unique_indexes
from spanner_sink.scheduling.entries import run_starts
from spanner_sink.schema import Index, Table


class Lookup(Protocol):
    def __call__(
        self, table: Table, index: Index | None, keys: pa.Array, columns: Sequence[str]
    ) -> dict[str, pa.Array] | None:
        """These columns of the rows with these keys, in normal form; None if it cannot be read."""


class Owners(NamedTuple):
    """Hashes of unique values, each beside that of a row that holds or writes it."""

    values: Vector
    rows: Vector


class Claim(NamedTuple):
    """What one chunk's mutations ask of one unique index. All but `values` are masks."""

    unique: Index
    values: Vector
    known: Vector
    contested: Vector
    """The value is, or for all the writer knows may be, another row's."""
    opaque: Vector
    """Spanner computes the value, or would not say who holds it."""


def claim_unique_values(
    chunks: Sequence[Effects], pending: Iterable[Owners], lookup: Lookup
) -> tuple[dict[Effects, list[Claim]], list[Owners]]:
    """Each chunk's claims, and the values that the window writes."""
    writers: dict[tuple[str, Index], list[Effects]] = defaultdict(list)
    for chunk in chunks:
        for index in unique_indexes(chunk.table):
            writers[chunk.table.name, index].append(chunk)
    claims: dict[Effects, list[Claim]] = defaultdict(list)
    written, pending = [], list(pending)
    for (_, index), some in writers.items():
        own, made = _claim(index, some, pending, lookup)
        written += own
        for chunk, claim in zip(some, made, strict=True):
            claims[chunk].append(claim)
    return claims, written


def _claim(
    index: Index, chunks: Sequence[Effects], pending: Sequence[Owners], lookup: Lookup
) -> tuple[list[Owners], list[Claim]]:
    table = chunks[0].table
    computed = any(c.generated or c.allows_commit_timestamp for c in map(table.column, index.key))
    parts = [(c, *c.values(index.key, nulls=not index.null_filtered)) for c in chunks]
    own = [Owners(_values(c, index)[known], _owners(c)[known]) for c, known, _ in parts]
    # A write of part of a value may make up any value at all, so while one is pending every
    # value is contested. It is recorded as a value of its own that has two owners.
    anything = np.full(2, label("any value", table.name, index.name), np.uint64)
    if not computed and any(unknown.any() for _, _, unknown in parts):
        own.append(Owners(anything, np.arange(2, dtype=np.uint64)))
    keys = pa.concat_arrays([c.written(index.key).key.encoded(known) for c, known, _ in parts])
    held = _holders(table, index, keys, lookup) if len(keys) else own[0]
    shared = _with_several_owners([*own, *pending, held or own[0]])
    claims = []
    for chunk, known, unknown in parts:
        values = _values(chunk, index)
        taken = np.isin(values, shared) | (anything[0] in shared)
        contested = known & taken | unknown & (not computed)
        opaque = unknown & computed | known & (held is None)
        claims.append(Claim(index, values, known, contested, opaque))
    return own, claims


def _values(chunk: Effects, index: Index) -> Vector:
    return chunk.hashes(index.key, "unique", chunk.table.name, index.name)


def _owners(chunk: Effects) -> Vector:
    """A row that cannot be named is unlike every other."""
    return np.where(chunk.named, chunk.row_hashes(), chunk.chunk.given.sequence.astype(np.uint64))


def _holders(table: Table, index: Index, keys: pa.Array, lookup: Lookup) -> Owners | None:
    found = lookup(table, index, keys, list(dict.fromkeys([*index.key, *table.key])))
    if found is None:
        return None
    count = len(found[index.key[0]])
    values, rows = (Key([*map(table.column, of)], found, count) for of in (index.key, table.key))
    return Owners(values.hashes("unique", table.name, index.name), rows.hashes("row", table.name))


def _with_several_owners(owners: Sequence[Owners]) -> Vector:
    values = np.concatenate([each.values for each in owners])
    order = values.argsort()
    values, rows = values[order], np.concatenate([each.rows for each in owners])[order]
    return values[~run_starts(values) & run_starts(rows)]  # type: ignore[no-any-return]
