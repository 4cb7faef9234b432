"""The answers of a Flink catalog: a Spanner database's tables, with Flink's types.

The default schema is the Flink database that has the Spanner database's name, and each named
schema is another.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from spanner_sink import ddl
from spanner_sink.ddl.keys import GENERATED_KEY
from spanner_sink.errors import ConfigurationError
from spanner_sink.flink.columns import Family, Field, FlinkType, fields_of
from spanner_sink.flink.with_clause import settings_from
from spanner_sink.schema import Column, ColumnType, Kind, Table

_FLINK_TYPES = {
    Kind.BOOL: "BOOLEAN",
    Kind.INT64: "BIGINT",
    Kind.FLOAT32: "FLOAT",
    Kind.FLOAT64: "DOUBLE",
    Kind.NUMERIC: "DECIMAL(38, 9)",
    Kind.BYTES: "BYTES",
    Kind.NAMED: "BYTES",
    Kind.DATE: "DATE",
    Kind.TIMESTAMP: "TIMESTAMP_LTZ(9)",
}
"""The rest are STRING, PostgreSQL's numeric included: no DECIMAL holds all its values."""
_SPANNER_KINDS = {
    Family.BOOLEAN: Kind.BOOL,
    Family.INT: Kind.INT64,
    Family.FLOAT: Kind.FLOAT32,
    Family.DOUBLE: Kind.FLOAT64,
    Family.BYTES: Kind.BYTES,
    Family.DATE: Kind.DATE,
    Family.TIMESTAMP: Kind.TIMESTAMP,
    Family.DOCUMENT: Kind.JSON,
}


class Catalog:
    def __init__(self, options: Mapping[str, str]) -> None:
        self._options = {key: value for key, value in options.items() if key != "type"}
        for key in self._options.keys() & {"table", "schema", "named-schema", "connector"}:
            raise ConfigurationError(f"A Spanner catalog takes no option {key!r}")
        self._client = settings_from(self._options).connect()
        self._default = self._options["database"]

    def _name(self, database: str, table: str) -> str:
        return table if database == self._default else f"{database}.{table}"

    def _paths(self) -> list[tuple[str, str]]:
        names = (table.name.rpartition(".") for table in self._client.schema())
        return sorted((schema or self._default, name) for schema, _, name in names)

    def list_databases(self) -> list[str]:
        return sorted({self._default, *(database for database, _ in self._paths())})

    def list_tables(self, database: str) -> list[str]:
        return [table for schema, table in self._paths() if schema == database]

    def get_table(self, database: str, table: str) -> dict[str, Any] | None:
        name = self._name(database, table)
        found = self._client.schema([name]).find(name)
        if found is None:
            return None
        key = _flink_key(found)
        return {
            "columns": [
                (each.name, _flink_type(each) + " NOT NULL" * (each.name in key))
                for each in found.columns
                if not each.generated and not (each.name == GENERATED_KEY and each.has_default)
            ],
            "key": key,
            "options": self._options | {"table": found.name},
        }

    def create_table(
        self, database: str, table: str, options: Mapping[str, str], row: FlinkType, key: list[str]
    ) -> bool:
        """Whether the table is new. With no key, it gets one that Spanner generates."""
        if options:
            raise ConfigurationError(
                "A table in a Spanner catalog keeps no options: give them to the catalog, or in a "
                "hint. For a table of another connector, use CREATE TEMPORARY TABLE"
            )
        postgres = self._client.schema([]).postgres
        columns = [
            Column(field.name, _column_type(field, postgres), nullable=kind["nullable"])
            for field, kind in zip(fields_of(row), row["children"], strict=True)
        ]
        definition = ddl.with_key(self._name(database, table), columns, key, postgres=postgres)
        return bool(ddl.apply(self._client, [definition]))


def _column_type(field: Field, postgres: bool) -> ColumnType:
    if field.family is Family.DECIMAL:
        scalar = ddl.column_type(pa.decimal128(*field.digits), postgres=postgres)
        return replace(scalar, array=field.array)
    return ColumnType(_SPANNER_KINDS.get(field.family, Kind.STRING), array=field.array)


def _flink_type(column: Column) -> str:
    scalar = _FLINK_TYPES.get(column.type.kind, "STRING")
    return f"ARRAY<{scalar}>" if column.type.array else scalar


def _flink_key(table: Table) -> list[str]:
    """None if Spanner can make part of the key, since Flink would insist on being given it."""
    key = [column for column in map(table.column, table.key) if not column.generated]
    return [] if any(column.has_default for column in key) else [column.name for column in key]
