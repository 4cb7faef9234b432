"""Which writes take a unique value from another row.

A write does not say which unique value it gives up, so any write could be the one that frees a
value for a later one. Ordering them all would mean one row a commit. Instead the index is asked
who holds each value that a window writes: a value that is free, or the row's own, and that no
other pending row writes, can be written at any time. The rest are contested, and rare.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.identity import Key, label
from spanner_sink.ordering.effects import Effects, unique_indexes
from spanner_sink.ordering.entries import run_starts
from spanner_sink.schema import Index, Table

_SEVERAL = np.uint64(0)


class Lookup(NamedTuple):
    """A read of some columns of the rows with these keys, in the table or one of its indexes."""

    table: Table
    through: Index | None
    keys: pa.Array
    columns: Sequence[str]


Found = Mapping[str, pa.Array] | None
"""The answer to a lookup, in normal form. None if Spanner would not say."""


class Owners(NamedTuple):
    """Sorted hashes of unique values, each beside that of the row that holds or writes it."""

    values: Vector
    rows: Vector

    @classmethod
    def of(cls, values: Vector, rows: Vector) -> "Owners":
        order = values.argsort()
        values, rows = values[order], rows[order]
        first = run_starts(values)
        distinct, owners = values[first], rows[first]
        owners[distinct.searchsorted(values[~first & run_starts(rows)])] = _SEVERAL
        return cls(distinct, owners)

    def disputed_by(self, other: "Owners") -> Vector:
        """Whether the other names a different row for each of these values."""
        if not len(other.values):
            return np.zeros(len(self.values), bool)
        at = np.minimum(other.values.searchsorted(self.values), len(other.values) - 1)
        disputed: Vector = (other.values[at] == self.values) & (other.rows[at] != self.rows)
        return disputed


class Claim(NamedTuple):
    """What one chunk's mutations ask of one unique index. All but `values` are masks."""

    unique: Index
    values: Vector
    known: Vector
    contested: Vector
    """The value is, or for all the writer knows may be, another row's."""
    opaque: Vector
    """Spanner computes the value, or would not say who holds it."""


class IndexWrites:
    """All that one window writes under one unique index."""

    def __init__(self, index: Index, all_effects: Sequence[Effects]) -> None:
        self._index, self._table, self._schema = index, all_effects[0].table, all_effects[0].schema
        table = self._table
        columns = [*map(table.column, index.key)]
        self._computed = any(c.generated or c.allows_commit_timestamp for c in columns)
        self._parts = [
            (c, *c.values(index.key, nulls=not index.null_filtered)) for c in all_effects
        ]
        values = [self._values(effects)[known] for effects, known, _ in self._parts]
        rows = [_owners(effects)[known] for effects, known, _ in self._parts]
        # A write of part of a value may make up any value at all, so while one is pending every
        # value is contested. That is recorded as a value of its own, which every window lists.
        self._anything = np.full(1, label("any value", table.name, index.name), np.uint64)
        partial = not self._computed and any(unknown.any() for _, _, unknown in self._parts)
        marker = np.full(1, _SEVERAL if partial else 1, np.uint64)
        self.owners = Owners.of(
            np.concatenate([*values, self._anything]), np.concatenate([*rows, marker])
        )

    def lookup(self) -> Lookup | None:
        index, table = self._index, self._table
        keys = [effects.written(index.key).key.encoded(known) for effects, known, _ in self._parts]
        columns = list(dict.fromkeys([*index.key, *table.key]))
        return (
            Lookup(table, index, pa.concat_arrays(keys), columns) if any(map(len, keys)) else None
        )

    def claims(self, found: Found, pending: Iterable[Owners]) -> Iterator[tuple[Effects, Claim]]:
        disputed = self.owners.rows == _SEVERAL
        for other in (*pending, *([self._holders(found)] if found else ())):
            disputed |= self.owners.disputed_by(other)
        shared = self.owners.values[disputed]
        for effects, known, unknown in self._parts:
            values = self._values(effects)
            taken = np.isin(values, shared) | (self._anything[0] in shared)
            contested = known & taken | unknown & (not self._computed)
            opaque = unknown & self._computed | known & (found is None)
            yield effects, Claim(self._index, values, known, contested, opaque)

    def _values(self, effects: Effects) -> Vector:
        return effects.hashes(self._index.key, "unique", self._table.name, self._index.name)

    def _holders(self, found: Mapping[str, pa.Array]) -> Owners:
        table, index = self._table, self._index
        values, rows = (
            Key([*map(table.column, names)], found, len(found[index.key[0]]))
            for names in (index.key, self._schema.identity(table))
        )
        hashes = values.hashes("unique", table.name, index.name)
        return Owners.of(hashes, rows.hashes("row", table.name))


def index_writes(all_effects: Sequence[Effects]) -> list[IndexWrites]:
    writers: dict[tuple[str, Index], list[Effects]] = defaultdict(list)
    for effects in all_effects:
        for index in unique_indexes(effects.table):
            writers[effects.table.name, index].append(effects)
    return [IndexWrites(index, some) for (_, index), some in writers.items()]


def _owners(effects: Effects) -> Vector:
    """A row that cannot be named is unlike every other."""
    unlike_any = (effects.chunk.given.sequence + 1).astype(np.uint64)
    return np.where(effects.named, effects.row_hashes(), unlike_any)
