"""INFORMATION_SCHEMA, as SQLite tables that are filled from the schema model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from spanner_sink.testing.embedded.model import Column, Index, Schema, Table, quote
from spanner_sink.testing.embedded.storage import Storage
from spanner_sink.testing.embedded.values import Type

_TABLE = "table_catalog table_schema table_name"
_CONSTRAINT = "constraint_catalog constraint_schema constraint_name"
VIEWS = {
    "database_options": "catalog_name schema_name option_name option_type option_value",
    "tables": f"{_TABLE} table_type parent_table_name on_delete_action interleave_type "
    "spanner_state",
    "columns": f"{_TABLE} column_name ordinal_position column_default is_nullable spanner_type "
    "is_generated generation_expression is_stored is_identity spanner_state",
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
}
_FLAGS = {"is_unique", "is_null_filtered", "spanner_is_managed"}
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


def refresh(storage: Storage) -> None:
    schema = storage.schema
    rows = defaultdict(list)
    for view, row in _Catalog(schema).entries():
        rows[view].append(row)
    with storage.atomic():
        for view, table in _own_tables(schema).items():
            name = quote(f"information_schema.{view}")
            columns = [storage.declare(c.name, c.type) for c in table.columns.values()]
            storage.execute(f"CREATE TABLE IF NOT EXISTS {name} ({', '.join(columns)})")
            storage.execute(f"DELETE FROM {name}")
            # Backwards, to catch a query that counts on an order that it did not ask for.
            insert = f"INSERT INTO {name} VALUES ({', '.join('?' * len(columns))})"
            storage.connection.executemany(insert, reversed(rows[view]))


def _own_tables(schema: Schema) -> dict[str, Table]:
    def column(name: str) -> Column:
        flag = name in _FLAGS and not schema.postgresql
        return Column(
            spell(name), Type("INT64" if "position" in name else "BOOL" if flag else "STRING")
        )

    spell = str.lower if schema.postgresql else str.upper
    return {
        view: Table(spell(f"information_schema.{view}"), {n: column(n) for n in names.split()})
        for view, names in VIEWS.items()
    }


def _yes(flag: object) -> str:
    return "YES" if flag else "NO"


class _Catalog:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.postgresql = schema.postgresql
        self.default_schema = "public" if schema.postgresql else ""

    def place(self, path: str) -> tuple[str, str, str]:
        namespace, _, name = path.rpartition(".")
        return "", namespace or self.default_schema, name

    def entries(self) -> Iterator[Entry]:
        option = ("character varying", "POSTGRESQL")
        option = option if self.postgresql else ("STRING", "GOOGLE_STANDARD_SQL")
        yield "database_options", ("", self.default_schema, "database_dialect", *option)
        for view in _own_tables(self.schema).values():
            yield "tables", (*self.place(view.name), "VIEW", None, None, None, None)
            yield from self.columns(view)
        for table in self.schema.tables.values():
            parent = self.place(table.parent.name)[2] if table.parent else None
            interleave = parent and ("IN PARENT" if table.on_delete else "IN")
            about = ("BASE TABLE", parent, table.on_delete, interleave, "COMMITTED")
            yield "tables", (*self.place(table.name), *about)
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
            yield "columns", (*place, *about, *generation, _yes(column.identity), "COMMITTED")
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

        yield from constraint(f"PK_{place[2]}", "PRIMARY KEY", table.key_columns)
        for column in table.columns.values():
            if not column.nullable:
                yield from constraint(f"CK_IS_NOT_NULL_{place[2]}_{column.name}", "CHECK")
        for name in table.checks:
            yield from constraint(name, "CHECK")
        for index in table.indexes:
            if index.managed and index.unique:
                yield from constraint(self.place(index.name)[2], "UNIQUE", index.columns)
        for key in table.foreign_keys:
            yield from constraint(key.name, "FOREIGN KEY", key.columns, key.enforced)
            *target, name = self.place(key.referenced.name)
            unique = [self.place(index.name)[2] for index in key.indexes if index.unique]
            names = (*place[:2], key.name, *target, unique[0] if unique else f"PK_{name}")
            rules = ("NO ACTION", "CASCADE" if key.cascade else "NO ACTION", "COMMITTED")
            match = "NONE" if self.postgresql else "SIMPLE"
            yield "referential_constraints", (*names, match, *rules)
