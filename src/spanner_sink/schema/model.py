"""Tables and the ties between them, as far as a writer needs to know."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Generic, TypeVar

from spanner_sink.errors import SchemaError
from spanner_sink.schema.types import ColumnType

_RANDOM_UUID = re.compile(
    r"[(\s]*(spanner\.)?(generate_uuid|new_uuid|gen_random_uuid)\s*\(\s*\)[)\s]*", re.IGNORECASE
)
_NEXT_VALUE = re.compile(
    r"[(\s]*(get_next_sequence_value|nextval)\s*\([^()]*\)[)\s]*", re.IGNORECASE
)


@dataclass(frozen=True)
class Column:
    name: str
    type: ColumnType
    nullable: bool = True
    has_default: bool = False
    generated: bool = False
    allows_commit_timestamp: bool = False
    expression: str | None = None
    """The text of the default value, or of a generated column's formula."""
    identity: bool = False

    @property
    def random_uuid(self) -> bool:
        """Whether its default is a random UUID and nothing more."""
        return self.has_default and bool(_RANDOM_UUID.fullmatch(self.expression or ""))

    @property
    def from_sequence(self) -> bool:
        """Whether its default is the next value of a sequence and nothing more."""
        drawn = self.has_default and bool(_NEXT_VALUE.fullmatch(self.expression or ""))
        return self.identity or drawn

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
    cascade: bool = False
    """Whether deleting a row of `parent` deletes its rows here."""

    @cached_property
    def _names(self) -> "_Names[Column]":
        return _Names(self.columns)

    def find(self, name: str) -> Column | None:
        return self._names.find(name)

    def column(self, name: str) -> Column:
        return self._names.get(name, f"Table {self.name} has no column")

    def is_derived(self, name: str) -> bool:
        """Whether the column is generated from plain key columns alone, as a shard number is."""
        column = self.column(name)
        used = [*filter(None, map(self.find, re.findall(r"\w+", column.expression or "")))]
        plain = all(each.name in self.key and not each.generated for each in used)
        return column.generated and bool(used) and plain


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
    """One reading of the catalog, or of some tables and all those tied to them.

    It hashes by identity, so it is cheap as a cache key.
    """

    def __init__(
        self,
        tables: Iterable[Table],
        *,
        postgres: bool = False,
        synonyms: Mapping[str, str] | None = None,
        unlisted: Iterable[Table] = (),
        hides_cascades: bool = False,
    ) -> None:
        self.postgres = postgres
        self.synonyms = {name.lower(): table for name, table in (synonyms or {}).items()}
        self.unlisted = {table.name.lower(): table for table in unlisted}
        """Names that can be read though the catalog omits them. Only their columns are known."""
        self.hides_cascades = hides_cascades
        """Whether the catalog may say NO ACTION of a foreign key that cascades."""
        self._names = _Names(tables)
        self._identities: dict[str, tuple[str, ...]] = {}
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
        return self.extends(other) and other.extends(self)

    def extends(self, older: "Schema") -> bool:
        """Whether all that the older reading said still holds. This one may know more tables."""
        return (
            older.synonyms.items() <= self.synonyms.items()
            and older.unlisted.items() <= self.unlisted.items()
            and all(
                self.find(table.name) == table
                and self.children(table) == older.children(table)
                and self.references(table) == older.references(table)
                for table in older
            )
        )

    def plus(self, other: "Schema") -> "Schema":
        """With the tables of a reading that has none in common with this one."""
        return Schema(
            [*self, *other],
            postgres=other.postgres,
            synonyms=self.synonyms | other.synonyms,
            unlisted=(self.unlisted | other.unlisted).values(),
            hides_cascades=self.hides_cascades or other.hides_cascades,
        )

    def knows(self, name: str) -> bool:
        return bool(self.find(name)) or name.lower() in self.unlisted

    def find(self, name: str) -> Table | None:
        return self._names.find(self.synonyms.get(name.lower(), name))

    def table(self, name: str) -> Table:
        return self.find(name) or self._names.get(name, "The database has no table")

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

    def identity(self, table: Table) -> tuple[str, ...]:
        """The key, less the columns that follow from the rest of it."""
        if table.name not in self._identities:
            derived: list[bool] = []
            for each in self.lineage(table):  # The outermost table that has a key part decides.
                derived += map(each.is_derived, each.key[len(derived) :])
            pairs = zip(table.key, derived, strict=True)
            self._identities[table.name] = tuple(name for name, left_out in pairs if not left_out)
        return self._identities[table.name]

    def compared_columns(self, table: Table) -> set[str]:
        """Those by which one row is told from, or tied to, another."""
        return set(table.key).union(
            *(index.key for index in table.indexes if index.unique),
            *(key.columns for key in table.foreign_keys),
            *(key.referenced for key in self.references(table)),
        )
