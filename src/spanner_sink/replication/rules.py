"""What the schema says about how the rows of a table depend on other rows."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from spanner_sink.errors import SchemaError
from spanner_sink.mutation import Operation
from spanner_sink.schema import Column, Index, Schema, Table

SourceKeys = Mapping[str, Sequence[str]]


class Link(NamedTuple):
    """An interleaving or a foreign key: `columns` of `child` match `referenced` of `parent`."""

    child: str
    columns: tuple[str, ...]
    parent: str
    referenced: tuple[str, ...]
    cascade: bool
    foreign_key: str | None = None
    """The constraint's name; None for an interleaving."""


@dataclass(frozen=True)
class Rules:
    table: Table
    key: tuple[str, ...]
    """The columns that say which row a change is about: the source's key."""
    parents: tuple[Link, ...]
    children: tuple[Link, ...]
    waits_for: frozenset[Link]
    """The links whose child rows a delete must not take with it."""
    depth: int
    """How many tables it is interleaved in."""
    layouts: dict[Any, Any] = field(default_factory=dict, compare=False)
    """A cache for `layout_of`."""

    @cached_property
    def name(self) -> str:
        return self.table.name

    @cached_property
    def key_columns(self) -> list[Column]:
        return [self.table.column(name) for name in self.key]

    @cached_property
    def uniques(self) -> list[Index]:
        return [index for index in self.table.indexes if index.unique]

    @cached_property
    def placed_by(self) -> tuple[str, ...]:
        """The columns that decide a row's key in Spanner."""
        return _inputs(self.table, self.table.key)

    @cached_property
    def moves(self) -> bool:
        """Whether a row can keep its key in the source and yet change its key in Spanner."""
        return not set(self.placed_by) <= set(self.key)

    @cached_property
    def rekeyed(self) -> bool:
        return set(self.key) != set(self.table.key)

    @cached_property
    def constrained(self) -> bool:
        """Whether a change can depend on another row, or on where its own is stored."""
        return bool(self.parents or self.children or self.uniques or self.rekeyed)

    @cached_property
    def compared(self) -> list[Column]:
        """The columns by which its rows are found, or tied to others."""
        names = dict.fromkeys([*self.key, *self.table.key])
        for columns in (
            *(link.columns for link in self.parents),
            *(link.referenced for link in self.children),
            *(index.key for index in self.uniques),
        ):
            names |= dict.fromkeys(columns)
        return [self.table.column(name) for name in names]

    def must_locate(self, operation: Operation, columns: Collection[str]) -> bool:
        """Whether it takes a read to learn the Spanner key of the row that is changed."""
        by_whole_key = operation in (Operation.DELETE, Operation.UPDATE)
        return self.moves or (by_whole_key and not all(name in columns for name in self.table.key))

    def named(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """The row, with its columns as the schema spells them."""
        return {self.table.column(name).name: value for name, value in row.items()}

    def require(self, operation: Operation, columns: Collection[str]) -> None:
        """Raises if no such change could be applied, whatever its values."""
        table = self.table
        if len(set(columns)) < len(columns):
            raise SchemaError(f"Table {table.name}: a column is given twice")
        needed = [*self.key]
        if operation is Operation.DELETE:
            needed = [] if all(name in columns for name in table.key) else needed
        elif operation is not Operation.UPDATE:
            needed += [*self.placed_by, *(each.name for each in table.columns if each.required)]
            needed = [name for name in needed if not _is_filled(table.column(name))]
        for name in needed:
            if name not in columns:
                raise SchemaError(f"Table {table.name}, column {name}: {operation} needs a value")

    def postpones(self, operation: Operation, columns: Collection[str]) -> bool:
        """Whether such a change cannot be sent without reading first."""
        guarded = operation is Operation.DELETE and bool(self.waits_for)
        return guarded or self.must_locate(operation, columns)


class Rulebook:
    """The rules of each table, under one reading of the schema.

    `fed` names the tables whose rows get deletes of their own; None means that any may.
    """

    def __init__(
        self,
        schema: Schema,
        source_keys: SourceKeys | None = None,
        fed: Collection[str] | None = None,
    ) -> None:
        self.schema = schema
        self._source_keys = {name.lower(): key for name, key in (source_keys or {}).items()}
        self._fed = None if fed is None else {name.lower() for name in fed}
        self._rules: dict[str, Rules] = {}

    def __getitem__(self, name: str) -> Rules:
        if name not in self._rules:
            table = self.schema.table(name)
            children = tuple(self._children(table))
            self._rules[name] = Rules(
                table,
                self._key(table),
                tuple(self._parents(table)),
                children,
                frozenset(link for link in children if self._reaches_fed(link, {table.name})),
                len(self.schema.lineage(table)) - 1,
            )
        return self._rules[name]

    def under(self, schema: Schema) -> "Rulebook":
        return Rulebook(schema, self._source_keys, self._fed)

    def cascades_into(self, name: str) -> Iterator[tuple[str, tuple[str, ...]]]:
        """The tables whose deletes cascade into this one, and its columns that hold their keys."""
        for link in self[name].parents:
            ours = dict(zip(link.referenced, link.columns, strict=True))
            own = link.parent, self[link.parent].key
            above = () if link.foreign_key else self.cascades_into(link.parent)
            for parent, columns in [own, *above] if link.cascade else ():
                if all(column in ours for column in columns):
                    yield parent, tuple(ours[column] for column in columns)

    def _key(self, table: Table) -> tuple[str, ...]:
        own = _inputs(table, table.key)
        given = self._source_keys.get(table.name.lower())
        if given is None:
            return own
        key = _inputs(table, [table.column(name).name for name in given])
        if not key:
            raise SchemaError(f"The source's key for table {table.name} has no columns")
        return own if set(key) == set(own) else key

    def _parents(self, table: Table) -> Iterator[Link]:
        if table.parent and table.parent_required:
            parent = self.schema.table(table.parent)
            # Writes carry no generated part, and it is the same function of the rest in both.
            key = _inputs(parent, parent.key)
            key = key if set(key) <= set(parent.key) else parent.key
            ours = tuple(table.key[parent.key.index(name)] for name in key)
            yield Link(table.name, ours, parent.name, key, table.cascade)
        for each in table.foreign_keys:
            yield Link(
                table.name, each.columns, each.parent, each.referenced, each.cascade, each.name
            )

    def _children(self, table: Table) -> Iterator[Link]:
        names = [child.name for child in self.schema.children(table)]
        names += [each.table for each in self.schema.references(table)]
        for name in dict.fromkeys(names):
            links = self._parents(self.schema.table(name))
            yield from (link for link in links if link.parent == table.name)

    def _reaches_fed(self, link: Link, seen: set[str]) -> bool:
        if self._fed is None or link.child.lower() in self._fed:
            return True
        if not link.cascade or link.child in seen:
            return False
        below = self._children(self.schema.table(link.child))
        return any(self._reaches_fed(each, seen | {link.child}) for each in below)


def holds(schema: Schema, table: str, source_keys: SourceKeys | None = None) -> bool:
    """Whether the table has a constraint or a key that can make a change wait."""
    return Rulebook(schema, source_keys)[table].constrained


def _is_filled(column: Column) -> bool:
    return column.has_default or column.generated


def _inputs(table: Table, names: Sequence[str]) -> tuple[str, ...]:
    """The columns, with each generated one replaced by those that it is computed from."""
    found: list[str] = []
    for column in map(table.column, names):
        if column.generated:
            code = re.sub(r"'(?:[^'\\]|\\.)*'", "", column.expression or "")
            words = re.findall(r"\w+\b(?!\s*\()", code)
            sources = [each for each in map(table.find, words) if each and not each.generated]
            found += [each.name for each in sources] or [column.name]
        else:
            found.append(column.name)
    given = [name for name in names if name in found]
    return tuple(dict.fromkeys([*given, *found]))
