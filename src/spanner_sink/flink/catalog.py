"""The answers of a Flink catalog: a Spanner database's tables, with Flink's types.

The default schema is the Flink database that has the Spanner database's name, and each named
schema is another.
"""

from collections.abc import Mapping
from typing import Any

from spanner_sink.errors import ConfigurationError
from spanner_sink.flink.with_clause import settings_from
from spanner_sink.schema import Column, Kind, Table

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


class Catalog:
    def __init__(self, options: Mapping[str, str]) -> None:
        self._options = {key: value for key, value in options.items() if key != "type"}
        for key in self._options.keys() & {"table", "schema", "named-schema", "connector"}:
            raise ConfigurationError(f"A Spanner catalog takes no option {key!r}")
        self._settings = settings_from(self._options)
        self._default = self._options["database"]

    def _name(self, database: str, table: str) -> str:
        return table if database == self._default else f"{database}.{table}"

    def _paths(self) -> list[tuple[str, str]]:
        names = (table.name.rpartition(".") for table in self._settings.read_schema())
        return sorted((schema or self._default, name) for schema, _, name in names)

    def list_databases(self) -> list[str]:
        return sorted({self._default, *(database for database, _ in self._paths())})

    def list_tables(self, database: str) -> list[str]:
        return [table for schema, table in self._paths() if schema == database]

    def get_table(self, database: str, table: str) -> dict[str, Any] | None:
        found = self._settings.read_schema().find(self._name(database, table))
        if found is None:
            return None
        key = _flink_key(found)
        return {
            "columns": [
                (each.name, _flink_type(each) + " NOT NULL" * (each.name in key))
                for each in found.columns
                if not each.generated
            ],
            "key": key,
            "options": self._options | {"table": found.name},
        }


def _flink_type(column: Column) -> str:
    scalar = _FLINK_TYPES.get(column.type.kind, "STRING")
    return f"ARRAY<{scalar}>" if column.type.array else scalar


def _flink_key(table: Table) -> list[str]:
    """None if Spanner can make part of the key, since Flink would insist on being given it."""
    key = [column for column in map(table.column, table.key) if not column.generated]
    return [] if any(column.has_default for column in key) else [column.name for column in key]
