"""Which Spanner table each source table goes to, and by which columns its rows are known."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from spanner_sink import ddl
from spanner_sink.debezium import values
from spanner_sink.debezium.events import DebeziumError, Field, Origin
from spanner_sink.debezium.settings import Debezium, find
from spanner_sink.errors import SchemaError
from spanner_sink.rpc.client import Client
from spanner_sink.schema import Column, Table

_LOGS_WHOLE_ROWS = ("mysql", "mariadb")


class Catalog(Protocol):
    """What decoding needs of a writer."""

    @property
    def client(self) -> Client: ...

    def table(self, name: str) -> Table: ...


Rename = Callable[[str, str], str | None]
"""Given a Spanner table and a source column, the column to write, or None to leave it out."""


@dataclass(frozen=True)
class Context:
    settings: Debezium
    catalog: Catalog
    rename: Rename


class Target:
    """One source table and its Spanner table."""

    def __init__(self, origin: Origin, table: Table, context: Context) -> None:
        self._settings, self._catalog, self._rename = (
            context.settings,
            context.catalog,
            context.rename,
        )
        self._listed = self.table = table
        self.names = origin.names()
        self.logs_whole_rows = origin.connector in _LOGS_WHOLE_ROWS
        self.layouts: dict[tuple[Any, ...], Any] = {}
        self.source_key: tuple[str, ...] | None = None
        """As Spanner's columns, once a setting or a message key has told it."""
        self.key = tuple(name for name in table.key if not table.column(name).generated)
        """The source's key, or else the guess that it is the same as Spanner's."""
        self.proven: set[str] = set()
        """The columns of that guess which the source has been seen to log for a delete."""
        self._declared = False
        for key in find(self._settings.keys, [*self.names, table.name, "*"])[:1]:
            self.learn_key(key)
            self._declared = True

    def __str__(self) -> str:
        return self.names[-1] if self.names else self.table.name

    def refresh(self) -> None:
        """Follow the writer's reading of the catalog."""
        if (listed := self._catalog.table(self.table.name)) is not self._listed:
            self._listed = self.table = listed
            self.layouts.clear()

    def learn_key(self, names: Sequence[str]) -> None:
        if not self._declared:
            try:
                key = [(self._find(name) or self.table.column(name)).name for name in names]
            except SchemaError as error:
                raise SchemaError(f"The key of source table {self}: {error}") from None
            self.key = self.source_key = tuple(key)

    def unproven(self, columns: Iterable[str]) -> tuple[str, ...]:
        if self.source_key or self.logs_whole_rows:
            return ()
        return tuple(name for name in columns if name not in self.proven)

    def key_needed(self, problem: str) -> DebeziumError:
        return DebeziumError(
            f"Cannot tell which row of {self.table.name} an event means: {problem}. Give the "
            f"primary key of source table {self} in `keys` (--key {self}=COLUMNS), or pass the "
            "message keys"
        )

    def match(
        self, fields: dict[str, Field], row: dict[str, Any]
    ) -> tuple[dict[str, Column], list[str]]:
        """Each field's column; and the fields to add once a value tells their type."""
        untyped: list[str] = []
        ignores = self._settings.ignore_unknown_columns and not self._settings.add_columns
        if not ignores and self._unknown(fields):
            untyped = self._grow(fields, row)
        matched = {name: column for name in fields if (column := self._find(name))}
        columns = [column.name for column in matched.values()]
        if twice := [name for name in columns if columns.count(name) > 1]:
            raise SchemaError(f"Two columns of source table {self} go to column {twice[0]}")
        if not matched:
            raise SchemaError(f"No column of source table {self} is in table {self.table.name}")
        return matched, untyped

    def _spelled(self, name: str) -> str | None:
        """The name of a source column in Spanner, or None if it is to be left out."""
        names = [f"{table}.{name}" for table in (*self.names, self.table.name)]
        chosen = next(iter(find(self._settings.columns, names)), name)
        chosen = chosen and self._rename(self.table.name, chosen)
        return chosen and ddl.legal_name(chosen)

    def _find(self, name: str) -> Column | None:
        spelled = self._spelled(name)
        return self.table.find(spelled) if spelled else None

    def _unknown(self, names: Iterable[str]) -> dict[str, str]:
        spellings = ((name, self._spelled(name)) for name in names)
        return {name: each for name, each in spellings if each and not self.table.find(each)}

    def _grow(self, fields: dict[str, Field], row: dict[str, Any]) -> list[str]:
        client = self._catalog.client
        # The column may have been added since the writer last looked.
        schema = client.schema([self.table.name])
        self.table = schema.table(self.table.name)
        new = self._unknown(fields)
        if new and not self._settings.add_columns:
            raise SchemaError(
                f"Source table {self} has a column {next(iter(new))!r:.200} that table "
                f"{self.table.name} lacks. Add it, or set add_columns (--add-columns) or "
                "ignore_unknown_columns (--ignore-unknown-columns)"
            )
        types = {n: values.column_type(fields[n], row[n], postgres=schema.postgres) for n in new}
        if added := {new[name]: type for name, type in types.items() if type}:
            ddl.add_columns(client, self.table, added)
            self.table = client.schema([self.table.name]).table(self.table.name)
        return [name for name, type in types.items() if type is None]


class Targets:
    def __init__(self, context: Context) -> None:
        self._context, self._settings, self._catalog = context, context.settings, context.catalog
        self._targets: dict[tuple[str | None, ...], Target | None] = {}
        self._claimed: dict[str, str] = {}

    def refresh(self) -> None:
        for target in filter(None, self._targets.values()):
            target.refresh()

    def forget(self) -> None:
        """Let other source tables go where those seen so far have gone."""
        self._claimed.clear()

    def of(self, origin: Origin | None) -> Target | None:
        """None for a table that is to be skipped."""
        origin = origin or Origin()
        name = origin.db, origin.schema, origin.table
        if name not in self._targets:
            table = self._route(origin)
            self._targets[name] = Target(origin, table, self._context) if table else None
        return self._targets[name]

    def _route(self, origin: Origin) -> Table | None:
        names = origin.names()
        for chosen in find(self._settings.tables, names):
            return None if chosen is None else self._catalog.table(chosen)
        if self._settings.table is not None:
            table = self._catalog.table(self._settings.table)
        elif origin.table:
            table = self._namesake(origin.schema or origin.db, origin.table)
        else:
            raise DebeziumError("An event names no source table; give its `table` (--table)")
        # Merged by accident, one table's deletes and truncates would remove the other's rows.
        if names and (first := self._claimed.setdefault(table.name, names[0])) != names[0]:
            raise DebeziumError(
                f"changes of a second source table, {names[0]}, would go to table {table.name} "
                f"with those of {first}. Say where each goes in `tables`"
            )
        return table

    def _namesake(self, schema: str | None, name: str) -> Table:
        legal = ddl.legal_name(name)
        if schema and schema != "public":
            with suppress(SchemaError):
                return self._catalog.table(f"{ddl.legal_name(schema)}.{legal}")
        try:
            return self._catalog.table(legal)
        except SchemaError as error:
            raise SchemaError(
                f"{error}. Create it, or say in `tables` where source table {name!r:.200} goes "
                "or that it is skipped"
            ) from None
