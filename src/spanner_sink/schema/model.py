"""Tables and the ties between them, as far as a writer needs to know."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Generic, TypeVar

from spanner_sink.errors import SchemaError
from spanner_sink.schema.types import ColumnType


@dataclass(frozen=True)
class Column:
    name: str
    type: ColumnType
    nullable: bool = True
    has_default: bool = False
    generated: bool = False
    allows_commit_timestamp: bool = False

    @property
    def required(self) -> bool:
        """Whether every insert, upsert and replace must give it a value."""
        return not (self.nullable or self.has_default or self.generated)


@dataclass(frozen=True)
class Index:
    name: str
    key: tuple[str, ...]
    stored: tuple[str, ...] = ()
    unique: bool = False
    null_filtered: bool = False


@dataclass(frozen=True)
class ForeignKey:
    """An enforced foreign key: `columns` of `table` must match `referenced` of `parent`."""

    name: str
    table: str
    columns: tuple[str, ...]
    parent: str
    referenced: tuple[str, ...]
    cascade: bool = False


@dataclass(frozen=True)
class Table:
    name: str
    """As mutations spell it: `schema.table` outside the default schema."""
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    parent: str | None = None
    """The table it is interleaved in."""
    parent_required: bool = False
    indexes: tuple[Index, ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    has_checks: bool = False

    @cached_property
    def _names(self) -> "_Names[Column]":
        return _Names(self.columns)

    def find(self, name: str) -> Column | None:
        return self._names.find(name)

    def column(self, name: str) -> Column:
        return self._names.get(name, f"Table {self.name} has no column")


_Named = TypeVar("_Named", Column, Table)


class _Names(Generic[_Named]):
    """Lookup that ignores case, as Spanner does for the names in a mutation in both dialects."""

    def __init__(self, items: Iterable[_Named]) -> None:
        self.items: dict[str, _Named] = {item.name.lower(): item for item in items}

    def find(self, name: str) -> _Named | None:
        return self.items.get(name.lower())

    def get(self, name: str, complaint: str) -> _Named:
        if item := self.find(name):
            return item
        near = get_close_matches(name.lower()[:200], self.items, n=1)
        hint = f"; the nearest is {self.items[near[0]].name!r}" if near else ""
        raise SchemaError(f"{complaint} {name!r:.200}{hint}")


class Schema:
    """One reading of the catalog. It hashes by identity, so it is cheap as a cache key."""

    def __init__(self, tables: Iterable[Table]) -> None:
        self._names = _Names(tables)
        self._children: dict[str, list[Table]] = {}
        self._references: dict[str, list[ForeignKey]] = {}
        for table in self:
            if table.parent:
                self._children.setdefault(table.parent, []).append(table)
            for key in table.foreign_keys:
                self._references.setdefault(key.parent, []).append(key)

    def __iter__(self) -> Iterator[Table]:
        return iter(self._names.items.values())

    def same_as(self, other: "Schema") -> bool:
        return self._names.items == other._names.items

    def find(self, name: str) -> Table | None:
        return self._names.find(name)

    def table(self, name: str) -> Table:
        return self._names.get(name, "The database has no table")

    def lineage(self, table: Table) -> list[Table]:
        """The table and those it is interleaved in, outermost first."""
        parent = self.find(table.parent) if table.parent else None
        return [*self.lineage(parent), table] if parent else [table]

    def children(self, table: Table) -> Sequence[Table]:
        """The tables interleaved directly in this one."""
        return self._children.get(table.name, ())

    def references(self, table: Table) -> Sequence[ForeignKey]:
        """The foreign keys that point at this table."""
        return self._references.get(table.name, ())

    def compared_columns(self, table: Table) -> set[str]:
        """Those by which one row is told from, or tied to, another."""
        return set(table.key).union(
            *(index.key for index in table.indexes if index.unique),
            *(key.columns for key in table.foreign_keys),
            *(key.referenced for key in self.references(table)),
        )
