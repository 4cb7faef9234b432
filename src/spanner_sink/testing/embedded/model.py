"""The schema: what DDL builds and everything else reads. Names are found ignoring case."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from spanner_sink.testing.embedded.roles import Roles
from spanner_sink.testing.embedded.status import not_found
from spanner_sink.testing.embedded.values import Type

Row = dict[str, Any]
"""Stored values by column name."""


def quote(name: str) -> str:
    # Not double quotes: SQLite reads an unknown name in those as a string.
    return "`" + name.replace("`", "``") + "`"


class Expression(NamedTuple):
    text: str
    sql: str
    words: frozenset[str]
    """Every name in it, in lower case."""


@dataclass(eq=False)
class Column:
    name: str
    type: Type
    nullable: bool = True
    default: Expression | None = None
    generated: Expression | None = None
    stored: bool = False
    identity: bool = False
    hidden: bool = False
    commit_timestamp: bool = False
    parse: Callable[[Any], Any] = field(init=False, repr=False)


class KeyPart(NamedTuple):
    column: Column
    descending: bool = False
    nulls_last: bool = False


@dataclass(eq=False)
class Index:
    name: str
    parts: list[KeyPart]
    unique: bool = False
    null_filtered: bool = False
    required: list[Column] = field(default_factory=list)
    """A row is left out of the index if one of these is NULL."""
    storing: list[Column] = field(default_factory=list)
    parent: str = ""
    managed: bool = False

    @property
    def columns(self) -> list[Column]:
        return [part.column for part in self.parts]


@dataclass(eq=False)
class ForeignKey:
    name: str
    table: "Table"
    columns: list[Column]
    referenced: "Table"
    referenced_columns: list[Column]
    cascade: bool
    enforced: bool
    indexes: list[Index] = field(default_factory=list)
    """Its backing indexes, on either table."""


@dataclass(eq=False)
class Table:
    name: str
    """With its schema and a dot in front, unless that is the default one."""
    columns: dict[str, Column] = field(default_factory=dict)
    key: list[KeyPart] = field(default_factory=list)
    parent: "Table | None" = None
    on_delete: str | None = None
    """CASCADE or NO ACTION where the parent row must exist, else None."""
    children: list["Table"] = field(default_factory=list)
    indexes: list[Index] = field(default_factory=list)
    checks: dict[str, Expression] = field(default_factory=dict)
    foreign_keys: list[ForeignKey] = field(default_factory=list)
    referenced_by: list[ForeignKey] = field(default_factory=list)
    synonym: str | None = None

    @property
    def key_columns(self) -> list[Column]:
        return [part.column for part in self.key]

    def column(self, name: str) -> Column:
        if column := self.columns.get(name.lower()):
            return column
        raise not_found(f"Column not found in table {self.name}: {name}")

    def inputs(self, expression: Expression) -> list[Column]:
        return [self.columns[word] for word in sorted(expression.words) if word in self.columns]


@dataclass
class Schema:
    postgresql: bool
    tables: dict[str, Table] = field(default_factory=dict)
    synonyms: dict[str, Table] = field(default_factory=dict)
    index_tables: dict[str, Table] = field(default_factory=dict)
    namespaces: set[str] = field(default_factory=set)
    proto_bundle: dict[str, str] = field(default_factory=dict)
    """PROTO or ENUM, by full name."""
    roles: Roles = field(default_factory=Roles)

    def find(self, name: str) -> Table | None:
        return self.tables.get(name.lower()) or self.synonyms.get(name.lower())

    def table(self, name: str) -> Table:
        if table := self.find(name):
            return table
        raise not_found(f"Table not found: {name}")


def pick(row: Row, columns: Iterable[Column]) -> tuple[Any, ...]:
    return tuple([row[column.name] for column in columns])
