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
from spanner_sink.encoding.identity import Key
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
    """Whether every foreign key on the way says CASCADE. Some emulators never say so."""


@lru_cache(maxsize=1024)
def _removals(schema: Schema, name: str) -> tuple[Removal, ...]:
    found = [Removal(schema.table(name), None, True, True)]
    for table, _, direct, declared in found:
        reached = [Removal(child, None, direct, declared) for child in schema.children(table)]
        for key in schema.references(table):
            reached.append(Removal(schema.table(key.table), key, False, declared and key.cascade))
        found += [each for each in reached if each not in found]
    return tuple(found)


class Effects:
    def __init__(self, chunk: Chunk, table: Table, schema: Schema, rows: Vector) -> None:
        self.chunk, self.table, self.schema = chunk, table, schema
        self.rows = rows
        """Each mutation's place in its window, in the order received."""
        self.operation = chunk.shape.operation
        self.deletes = self.operation in DELETES
        self.creates = not self.deletes and self.operation is not Operation.UPDATE
        self.lineage = schema.lineage(table)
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
        resets = self.operation in _WHOLE_ROW or column.name in self.table.key
        return resets and not (column.has_default or column.generated)

    def hashes(self, names: tuple[str, ...], *space: str) -> Vector:
        if (*names, "", *space) not in self._hashes:
            self._hashes[*names, "", *space] = self.written(names).key.hashes(*space)
        return self._hashes[*names, "", *space]

    @property
    def named(self) -> Vector:
        """Whether the writer can tell which row each mutation is for."""
        return self.written(self.table.key).known

    def row_hashes(self, of: Table | None = None) -> Vector:
        """Each mutation's row, or that row's ancestor in the given table."""
        of = of or self.table
        return self.hashes(self.table.key[: len(of.key)], "row", of.name)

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

    def _leaves_null(self, names: Sequence[str]) -> bool:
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
        if self._leaves_null(names):
            known = ~none
        return known if nulls else known & ~key.has_null(), ~known

    @cached_property
    def removals(self) -> tuple[Removal, ...]:
        removes = self.deletes or self.operation is Operation.REPLACE
        return _removals(self.schema, self.table.name) if removes else ()


def unique_indexes(table: Table) -> Iterator[Index]:
    """Those that can be broken: one that holds the whole primary key cannot."""
    return (each for each in table.indexes if each.unique and not set(table.key) <= set(each.key))
