"""What a Table sink writes, and whether the live schema can take it safely.

The check runs on the client before the job starts, and again on every worker as it opens.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from spanner_sink.errors import ConfigurationError, SchemaError
from spanner_sink.flink.columns import Family, Field
from spanner_sink.mutation import Operation
from spanner_sink.schema import NUMBERS, ColumnType, Kind, Schema, Table
from spanner_sink.writer.bulk import row_operation

_FITS: dict[Family, Set[Kind]] = {
    Family.BOOLEAN: {Kind.BOOL},
    Family.INT: NUMBERS | {Kind.NAMED},
    Family.BIGINT: NUMBERS | {Kind.NAMED},
    Family.FLOAT: NUMBERS,
    Family.DOUBLE: NUMBERS,
    Family.DECIMAL: NUMBERS,
    Family.BIG_DECIMAL: NUMBERS,
    Family.STRING: set(Kind) - {Kind.BYTES, Kind.NAMED},
    Family.BYTES: {Kind.BYTES, Kind.NAMED},
    Family.DATE: {Kind.DATE},
    Family.TIME: {Kind.STRING},
    Family.TIMESTAMP: {Kind.TIMESTAMP},
    Family.NANO_TIMESTAMP: {Kind.TIMESTAMP},
    Family.DOCUMENT: {Kind.JSON, Kind.STRING},
}


def _fits(field: Field, column: ColumnType) -> bool:
    if field.family is Family.NULL or column.kind is Kind.UNKNOWN:
        return True
    return field.array == column.array and column.kind in _FITS[field.family]


@dataclass(frozen=True, kw_only=True)
class Target:
    table: str
    fields: tuple[Field, ...] = ()
    key: tuple[str, ...] = ()
    """The fields that Flink takes for the primary key."""
    operation: Operation = Operation.INSERT_OR_UPDATE
    updating: bool = False
    """Whether the input is a changelog."""
    splits_updates: str | None = None
    """The part of the plan that can turn an update into a delete and an insert, if one can."""
    ignore_deletes: bool = False
    allow_column_reset: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.table, str):
            raise ConfigurationError("The Spanner table's name must be text")
        object.__setattr__(self, "operation", row_operation(self.operation))

    def find_key(self, names: Sequence[str], schema: Schema | None) -> tuple[str, ...]:
        """The key as `names` spell it: the one given, or else Spanner's if it is among them."""
        spelled = {name.lower(): name for name in names}
        for name in self.key:
            if name.lower() not in spelled:
                raise ConfigurationError(
                    f"The primary key names {name!r:.200}, but the columns are {', '.join(names)}"
                )
        key = self.key
        if schema and not key:
            table = schema.table(self.table)
            key = tuple(name for name in table.key if not table.column(name).generated)
        if not all(name.lower() in spelled for name in key):
            return ()
        return tuple(spelled[name.lower()] for name in key)

    def check(self, schema: Schema) -> None:
        table = schema.table(self.table)
        self._check_columns(table)
        if self.updating:
            self._check_changelog(table)
        if self.splits_updates and not self.ignore_deletes:
            self._check_split_updates(schema, table)

    def _check_columns(self, table: Table) -> None:
        given = {table.column(field.name): field for field in self.fields}
        if len(given) < len(self.fields):
            raise SchemaError(f"Two input columns name one column of table {table.name}")
        for column, field in given.items():
            if not column.generated and not _fits(field, column.type):
                remedy = "cast it"
                if column.type.kind is Kind.JSON:
                    array = column.type.array
                    remedy = "give an ARRAY<STRING> of JSON texts" if array else "use JSON_STRING"
                raise SchemaError(
                    f"Column {column.name} of table {table.name} is {column.type}, "
                    f"and Flink's is {field}: {remedy}"
                )
        needed = [each for each in table.columns if each.required]
        if self.operation is Operation.DELETE:
            needed = list(map(table.column, table.key))
        elif self.operation is Operation.UPDATE:
            needed = [each for each in needed if each.name in table.key]
        if missing := [each.name for each in needed if each not in given]:
            raise SchemaError(f"Table {table.name} requires {', '.join(missing)}")

    def _check_changelog(self, table: Table) -> None:
        # With another key, Flink would route and retract rows that Spanner takes for different.
        ours, theirs = (
            {column for column in map(table.column, key) if not column.generated}
            for key in (self.key, table.key)
        )
        if ours != theirs:
            raise SchemaError(
                f"The primary key of table {table.name} is ({', '.join(table.key)}), "
                f"but the changelog's is ({', '.join(self.key)})"
            )

    def _check_split_updates(self, schema: Schema, table: Table) -> None:
        cause = (
            f"Cannot write this query to table {table.name}: {self.splits_updates} can turn an "
            "update into a delete followed by an insert"
        )
        remedy = (
            "Write a changelog whose source declares the table's primary key, "
            "or set ignore_deletes ('sink.ignore-deletes')"
        )
        children = [
            each.name
            for each in schema
            if (each.parent == table.name and each.parent_required)
            or any(key.parent == table.name for key in each.foreign_keys)
        ]
        if children:
            raise ConfigurationError(
                f"{cause}, and the delete would cascade to, or be blocked by, the rows of "
                f"{', '.join(children)}. {remedy}."
            )
        given = {table.column(field.name) for field in self.fields}
        unwritten = [
            each.name for each in table.columns if not each.generated and each not in given
        ]
        if unwritten and not self.allow_column_reset:
            raise ConfigurationError(
                f"{cause}, which would reset the columns it does not write: "
                f"{', '.join(unwritten)}. {remedy}, or allow_column_reset "
                "('sink.allow-column-reset')."
            )
