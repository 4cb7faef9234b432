"""DDL text, in either dialect. Every name is checked and quoted."""

from collections.abc import Collection, Iterable

from spanner_sink.ddl.names import quote, quote_table
from spanner_sink.errors import ConfigurationError
from spanner_sink.schema import Column, ColumnType, Kind, Table

_POSTGRES = {
    Kind.BOOL: "boolean",
    Kind.INT64: "bigint",
    Kind.FLOAT32: "real",
    Kind.FLOAT64: "double precision",
    Kind.NUMERIC: "numeric",
    Kind.PG_NUMERIC: "numeric",
    Kind.STRING: "text",
    Kind.BYTES: "bytea",
    Kind.DATE: "date",
    Kind.TIMESTAMP: "timestamptz",
    Kind.JSON: "jsonb",
    Kind.UUID: "uuid",
}


def type_name(type: ColumnType, *, postgres: bool = False) -> str:
    kind, vector = type.kind, type.vector_length
    if kind not in _POSTGRES or (kind is Kind.PG_NUMERIC and not postgres):
        raise ConfigurationError(f"Cannot make a column of type {kind} in this dialect")
    if postgres:
        name = f"varchar({type.length})" if kind is Kind.STRING and type.length else _POSTGRES[kind]
        return name + "[]" * type.array + (f" VECTOR LENGTH {vector}" if vector else "")
    name = f"{kind}({type.length or 'MAX'})" if kind in (Kind.STRING, Kind.BYTES) else kind.value
    if not type.array:
        return name
    return f"ARRAY<{name}>" + (f"(vector_length=>{vector})" if vector else "")


def _column(column: Column, postgres: bool) -> str:
    text = f"{quote(column.name, postgres=postgres)} {type_name(column.type, postgres=postgres)}"
    return text if column.nullable else f"{text} NOT NULL"


def create_statement(table: Table, *, postgres: bool = False) -> str:
    """CREATE TABLE for the columns and key. A key column with a default gets a generated UUID."""
    uuid = " DEFAULT spanner.generate_uuid()" if postgres else " DEFAULT (GENERATE_UUID())"
    lines = [
        _column(column, postgres) + uuid * (column.has_default and column.name in table.key)
        for column in table.columns
    ]
    key = f"PRIMARY KEY ({', '.join(quote(name, postgres=postgres) for name in table.key)})"
    body = ",\n  ".join([*lines, key] if postgres else lines)
    text = f"CREATE TABLE {quote_table(table.name, postgres=postgres)} (\n  {body}\n)"
    return text if postgres else f"{text} {key}"


def create_statements(
    tables: Iterable[Table], *, postgres: bool = False, schemas: Collection[str] = ()
) -> list[str]:
    """Each table's CREATE TABLE, after a CREATE SCHEMA for any that is not among `schemas`."""
    known = {name.lower() for name in (*schemas, "public" if postgres else "")}
    statements = []
    for table in tables:
        owner, dot, _ = table.name.partition(".")
        if dot and owner.lower() not in known:
            known.add(owner.lower())
            statements.append(f"CREATE SCHEMA {quote(owner, postgres=postgres)}")
        statements.append(create_statement(table, postgres=postgres))
    return statements


def add_column_statement(table: str, name: str, type: ColumnType, *, postgres: bool) -> str:
    """The column is nullable, as the rows that are there have no value for it."""
    quoted = quote_table(table, postgres=postgres)
    return f"ALTER TABLE {quoted} ADD COLUMN {_column(Column(name, type), postgres)}"
