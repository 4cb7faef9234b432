"""What the mutations of one chunk may do to keys, foreign keys and unique indexes.

A mutation names the values it writes but not those it overwrites, nor the rows that a cascade
takes with it, so some of this is known row by row and the rest only by table.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.chunk import Chunk
from spanner_sink.encoding.identity import Key, mix
from spanner_sink.encoding.shape import DELETES
from spanner_sink.mutation import Operation
from spanner_sink.schema import Column, ForeignKey, Index, Kind, Schema, Table

_WHOLE_ROW = (Operation.INSERT, Operation.REPLACE)


class Written(NamedTuple):
    """The values that some columns have once each mutation is applied."""

    key: Key
    known: Vector
    """False for the rows where Spanner, or the row's earlier state, supplies a part."""


class Removal(NamedTuple):
    """A table that may lose rows to a delete or a replace."""

    table: Table
    through: ForeignKey | None
    """The foreign key it is reached by, if it is neither the target nor interleaved in it."""
    direct: bool
    """Whether the way to it is all interleaving, so that locks on key prefixes cover it."""
    declared: bool
    """Whether every foreign key on the way may cascade."""


@lru_cache(maxsize=1024)
def _removals(schema: Schema, name: str) -> tuple[Removal, ...]:
    found = [Removal(schema.table(name), None, True, True)]
    for table, _, direct, declared in found:
        reached = [Removal(child, None, direct, declared) for child in schema.children(table)]
        for key in schema.references(table):
            cascades = declared and (key.cascade or schema.hides_cascades)
            reached.append(Removal(schema.table(key.table), key, False, cascades))
        found += [each for each in reached if each not in found]
    return tuple(found)


class Effects:
    def __init__(
        self,
        chunk: Chunk,
        table: Table,
        schema: Schema,
        rows: Vector,
        grouped: Vector | None = None,
    ) -> None:
        self.chunk, self.table, self.schema = chunk, table, schema
        self.rows = rows
        """Each mutation's place in its window, in the order received."""
        self.grouped = np.zeros(len(rows), bool) if grouped is None else grouped
        """Whether it is a member of an atomic group."""
        self.operation = chunk.shape.operation
        self.deletes = self.operation in DELETES
        self.creates = not self.deletes and self.operation is not Operation.UPDATE
        self.lineage = schema.lineage(table)
        self._drawn = {
            name
            for name in table.key
            if self.creates and name not in chunk.values and table.column(name).from_sequence
        }
        """The key columns that a sequence will fill, making each row a new one."""
        self._written: dict[tuple[str, ...], Written] = {}
        self._hashes: dict[tuple[str, ...], Vector] = {}

    def written(self, names: tuple[str, ...]) -> Written:
        if names not in self._written:
            columns = [self.table.column(name) for name in names]
            key = Key(columns, self.chunk.values, len(self.rows))
            knowable = self.operation is not Operation.DELETE_RANGE and all(
                map(self._knowable, columns)
            )
            known = ~key.has_commit_timestamp() if knowable else np.zeros(len(self.rows), bool)
            self._written[names] = Written(key, known)
        return self._written[names]

    def _knowable(self, column: Column) -> bool:
        if column.type.kind in (Kind.UNKNOWN, Kind.NAMED):
            return False
        if column.name in self.chunk.values:
            return True
        return self.operation in _WHOLE_ROW and not (column.has_default or column.generated)

    def hashes(self, names: tuple[str, ...], *space: str) -> Vector:
        if (*names, "", *space) not in self._hashes:
            self._hashes[*names, "", *space] = self.written(names).key.hashes(*space)
        return self._hashes[*names, "", *space]

    @cached_property
    def named(self) -> Vector:
        """Whether the writer can tell each mutation's row from every other."""
        return self.written(self._given_identity(self.table)).known

    def _given_identity(self, of: Table) -> tuple[str, ...]:
        identity = self.schema.identity(of)
        pairs = zip(self.table.key, of.key, strict=False)
        return tuple(
            ours for ours, theirs in pairs if theirs in identity and ours not in self._drawn
        )

    def row_hashes(self, of: Table | None = None) -> Vector:
        """Each mutation's row, or that row's ancestor in the given table."""
        of = of or self.table
        hashes = self.hashes(self._given_identity(of), "row", of.name)
        if self._drawn.intersection(self.table.key[: len(of.key)]):
            return mix(hashes, (self.chunk.given.sequence + 1).astype(np.uint64))
        return hashes

    def overwrites(self, names: Sequence[str]) -> bool:
        """Whether an existing row may lose the values it has in these columns."""
        if self.deletes or self.operation is Operation.REPLACE:
            return True
        return self.operation is not Operation.INSERT and any(
            name in self.chunk.values or self.table.column(name).generated
            for name in names
            if name not in self.table.key
        )

    def sets(self, names: Sequence[str]) -> bool:
        """Whether a row may gain values in these columns."""
        return not self.deletes and (self.creates or self.overwrites(names))

    def leaves_null(self, names: Sequence[str]) -> bool:
        """Whether all that an upsert can do to these columns is give a new row a NULL in them."""
        others = [self.table.column(name) for name in names if name not in self.table.key]
        untouched = self.operation is Operation.INSERT_OR_UPDATE and not self.overwrites(names)
        return untouched and bool(others) and not any(column.has_default for column in others)

    def values(self, names: tuple[str, ...], *, nulls: bool) -> tuple[Vector, Vector]:
        """Which mutations give these columns known values, and which unknown ones.

        Unless `nulls` is set, a value with a NULL in it counts as none.
        """
        none = np.zeros(len(self.rows), bool)
        if not self.sets(names):
            return none, none
        key, known = self.written(names)
        if self.leaves_null(names):
            known = ~none
        return known if nulls else known & ~key.has_null(), ~known

    @cached_property
    def removals(self) -> tuple[Removal, ...]:
        removes = self.deletes or self.operation is Operation.REPLACE
        return _removals(self.schema, self.table.name) if removes else ()


def unique_indexes(table: Table) -> Iterator[Index]:
    """Those that can be broken: one that holds the whole primary key cannot."""
    return (each for each in table.indexes if each.unique and not set(table.key) <= set(each.key))
