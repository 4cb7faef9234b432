"""INFORMATION_SCHEMA, as SQLite tables that are filled from the schema model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from spanner_sink.testing.embedded.model import Column, Index, Schema, Table, quote
from spanner_sink.testing.embedded.status import invalid
from spanner_sink.testing.embedded.storage import Storage
from spanner_sink.testing.embedded.values import Type

_TABLE = "table_catalog table_schema table_name"
_CONSTRAINT = "constraint_catalog constraint_schema constraint_name"
VIEWS = {
    "database_options": "catalog_name schema_name option_name option_type option_value",
    "tables": f"{_TABLE} table_type parent_table_name on_delete_action interleave_type "
    "spanner_state",
    "columns": f"{_TABLE} column_name ordinal_position column_default is_nullable spanner_type "
    "is_generated generation_expression is_stored is_identity is_hidden spanner_state",
    "column_options": f"{_TABLE} column_name option_name option_type option_value",
    "indexes": f"{_TABLE} index_name index_type parent_table_name is_unique is_null_filtered "
    "index_state spanner_is_managed",
    "index_columns": f"{_TABLE} index_name index_type column_name ordinal_position "
    "column_ordering is_nullable spanner_type",
    "table_constraints": f"{_CONSTRAINT} {_TABLE} constraint_type is_deferrable "
    "initially_deferred enforced",
    "referential_constraints": f"{_CONSTRAINT} unique_constraint_catalog unique_constraint_schema "
    "unique_constraint_name match_option update_rule delete_rule spanner_state",
    "key_column_usage": f"{_CONSTRAINT} {_TABLE} column_name ordinal_position "
    "position_in_unique_constraint",
    "check_constraints": f"{_CONSTRAINT} check_clause spanner_state",
    "constraint_column_usage": f"{_TABLE} column_name {_CONSTRAINT}",
    "column_column_usage": f"{_TABLE} column_name dependent_column",
    "table_synonyms": f"{_TABLE} synonym_catalog synonym_schema synonym_table_name",
    "schemata": "catalog_name schema_name",
}
_FILTERED = {"tables", "columns", "column_options", "indexes", "index_columns", "key_column_usage"}
"""The views that show a role only the tables on which it has a privilege."""
_FLAGS = {"is_unique", "is_null_filtered", "spanner_is_managed", "is_hidden"}
_POSTGRESQL_NAMES = {
    "BOOL": "boolean",
    "INT64": "bigint",
    "FLOAT32": "real",
    "FLOAT64": "double precision",
    "PG_NUMERIC": "numeric",
    "STRING": "character varying",
    "BYTES": "bytea",
    "DATE": "date",
    "TIMESTAMP": "timestamp with time zone",
    "PG_JSONB": "jsonb",
    "UUID": "uuid",
}

Entry = tuple[str, tuple[Any, ...]]


class Catalog:
    """Fills a view when a query needs it, with what that query's role may see."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._rows: defaultdict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self._filled: set[str] = set()
        self._made_for: tuple[int, str] | None = None

    def prepare(self, name: str, role: str) -> None:
        storage, view = self._storage, name.lower().partition(".")[2]
        if view not in VIEWS:
            raise invalid(f"Table not found: {name}")
        if self._made_for != (len(storage.statements), role):
            self._made_for = len(storage.statements), role
            self._rows.clear()
            self._filled.clear()
            for each, row in _Entries(storage.schema).visible_to(role):
                self._rows[each].append(row)
        if view not in self._filled:
            self._filled.add(view)
            table = _own_tables(storage.schema)[view]
            columns = [storage.declare(c.name, c.type) for c in table.columns.values()]
            with storage.atomic():
                storage.execute(f"CREATE TABLE IF NOT EXISTS {quote(name)} ({', '.join(columns)})")
                storage.execute(f"DELETE FROM {quote(name)}")
                # Backwards, to catch a query that counts on an order that it did not ask for.
                insert = f"INSERT INTO {quote(name)} VALUES ({', '.join('?' * len(columns))})"
                storage.connection.executemany(insert, reversed(self._rows[view]))


def _own_tables(schema: Schema) -> dict[str, Table]:
    def column(name: str) -> Column:
        flag = name in _FLAGS and not schema.postgresql
        return Column(
            spell(name), Type("INT64" if "position" in name else "BOOL" if flag else "STRING")
        )

    spell = str.lower if schema.postgresql else str.upper
    views = dict(VIEWS)
    if schema.postgresql:
        views["table_synonyms"] = views["table_synonyms"].replace(
            _TABLE, "catalog schema table_name"
        )
    return {
        view: Table(spell(f"information_schema.{view}"), {n: column(n) for n in names.split()})
        for view, names in views.items()
    }


def _yes(flag: object) -> str:
    return "YES" if flag else "NO"


class _Entries:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.postgresql = schema.postgresql
        self.default_schema = "public" if schema.postgresql else ""

    def place(self, path: str) -> tuple[str, str, str]:
        namespace, _, name = path.rpartition(".")
        return "", namespace or self.default_schema, name

    def visible_to(self, role: str) -> Iterator[Entry]:
        option = ("character varying", "POSTGRESQL")
        option = option if self.postgresql else ("STRING", "GOOGLE_STANDARD_SQL")
        yield "database_options", ("", self.default_schema, "database_dialect", *option)
        for name in (self.default_schema, *sorted(self.schema.namespaces)):
            yield "schemata", ("", name)
        for view in _own_tables(self.schema).values():
            yield "tables", (*self.place(view.name), "VIEW", None, None, None, None)
            yield from self.columns(view)
        for table in self.schema.tables.values():
            seen = self.schema.roles.sees(role, table.name)
            yield from (entry for entry in self.table(table) if seen or entry[0] not in _FILTERED)

    def table(self, table: Table) -> Iterator[Entry]:
        parent = self.place(table.parent.name)[2] if table.parent else None
        interleave = parent and ("IN PARENT" if table.on_delete else "IN")
        about = ("BASE TABLE", parent, table.on_delete, interleave, "COMMITTED")
        yield "tables", (*self.place(table.name), *about)
        if table.synonym:
            yield "tables", (*self.place(table.synonym), "SYNONYM", None, None, None, "COMMITTED")
            yield "table_synonyms", (*self.place(table.name), *self.place(table.synonym))
        yield from self.columns(table)
        yield from self.index(table, Index("PRIMARY_KEY", table.key, unique=True))
        for index in table.indexes:
            yield from self.index(table, index)
        yield from self.constraints(table)

    def type_name(self, column: Column) -> str:
        type_, vector = column.type, column.type.vector_length
        if self.postgresql:
            name = _POSTGRESQL_NAMES[type_.kind] + (f"({type_.length})" if type_.length else "")
            return name + "[]" * type_.array + (f" vector length {vector}" if vector else "")
        name = f"`{type_.proto_name}`" if type_.proto_name else type_.kind
        name += f"({type_.length or 'MAX'})" if type_.kind in ("STRING", "BYTES") else ""
        name = f"ARRAY<{name}>" if type_.array else name
        return name + (f"(vector_length=>{vector})" if vector else "")

    def columns(self, table: Table) -> Iterator[Entry]:
        for position, column in enumerate(table.columns.values(), 1):
            place = (*self.place(table.name), column.name)
            default = column.default.text if column.default and not column.identity else None
            generation: tuple[Any, ...] = ("NEVER", None, None)
            if column.generated:
                generation = ("ALWAYS", column.generated.text, _yes(column.stored))
            stamped = column.commit_timestamp and self.postgresql
            type_name = "spanner.commit_timestamp" if stamped else self.type_name(column)
            about = (position, default, _yes(column.nullable), type_name)
            flags = (_yes(column.identity), (_yes if self.postgresql else bool)(column.hidden))
            yield "columns", (*place, *about, *generation, *flags, "COMMITTED")
            for source in table.inputs(column.generated) if column.generated else ():
                yield "column_column_usage", (*place[:3], source.name, column.name)
            if column.commit_timestamp and not self.postgresql:
                yield "column_options", (*place, "allow_commit_timestamp", "BOOL", "TRUE")

    def index(self, table: Table, index: Index) -> Iterator[Entry]:
        primary = index.parts is table.key
        flag = _yes if self.postgresql else bool
        kind = "PRIMARY_KEY" if primary else "INDEX"
        place = (*self.place(table.name), self.place(index.name)[2], kind)
        about = (self.place(index.parent)[2], flag(index.unique), flag(index.null_filtered))
        yield "indexes", (*place, *about, None if primary else "READ_WRITE", flag(index.managed))
        for position, (column, descending, nulls_last) in enumerate(index.parts, 1):
            order = "DESC" if descending else "ASC"
            if self.postgresql and nulls_last == descending:
                order += " NULLS LAST" if nulls_last else " NULLS FIRST"
            shape = (_yes(column.nullable and column not in index.required), self.type_name(column))
            yield "index_columns", (*place, column.name, position, order, *shape)
        for column in index.storing:
            shape = (_yes(column.nullable), self.type_name(column))
            yield "index_columns", (*place, column.name, None, None, *shape)

    def constraints(self, table: Table) -> Iterator[Entry]:
        place = self.place(table.name)

        def constraint(
            name: str, kind: str, columns: Sequence[Column] = (), enforced: bool = True
        ) -> Iterator[Entry]:
            names = (*place[:2], name, *place)
            yield "table_constraints", (*names, kind, "NO", "NO", _yes(enforced))
            for position, column in enumerate(columns, 1):
                target = position if kind == "FOREIGN KEY" else None
                yield "key_column_usage", (*names, column.name, position, target)
            if kind != "FOREIGN KEY":
                yield from uses(name, table, columns)

        def uses(name: str, owner: Table, columns: Sequence[Column]) -> Iterator[Entry]:
            for column in columns:
                used = (*self.place(owner.name), column.name)
                yield "constraint_column_usage", (*used, *place[:2], name)

        def check(name: str, clause: str, columns: Sequence[Column]) -> Iterator[Entry]:
            yield from constraint(name, "CHECK")
            yield "check_constraints", (*place[:2], name, clause, "COMMITTED")
            yield from uses(name, table, columns)

        yield from constraint(f"PK_{place[2]}", "PRIMARY KEY", table.key_columns)
        for column in table.columns.values():
            if not column.nullable:
                name = f"CK_IS_NOT_NULL_{place[2]}_{column.name}"
                yield from check(name, f"{column.name} IS NOT NULL", [column])
        for name, expression in table.checks.items():
            yield from check(name, expression.text, table.inputs(expression))
        for index in table.indexes:
            if index.managed and index.unique:
                yield from constraint(self.place(index.name)[2], "UNIQUE", index.columns)
        for key in table.foreign_keys:
            yield from constraint(key.name, "FOREIGN KEY", key.columns, key.enforced)
            yield from uses(key.name, key.referenced, key.referenced_columns)
            *target, name = self.place(key.referenced.name)
            unique = [self.place(index.name)[2] for index in key.indexes if index.unique]
            names = (*place[:2], key.name, *target, unique[0] if unique else f"PK_{name}")
            rules = ("NO ACTION", "CASCADE" if key.cascade else "NO ACTION", "COMMITTED")
            match = "NONE" if self.postgresql else "SIMPLE"
            yield "referential_constraints", (*names, match, *rules)
