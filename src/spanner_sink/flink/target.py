"""What a Table sink writes, and whether the live schema can take it safely.

The check runs on the client before the job starts, and again on every worker as it opens.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from spanner_sink.encoding.shape import missing_column
from spanner_sink.errors import ConfigurationError, SchemaError
from spanner_sink.flink.columns import Family, Field
from spanner_sink.mutation import ROW_OPERATIONS, Operation
from spanner_sink.schema import NUMBERS, ColumnType, Kind, Schema

_FITS: dict[Family, Set[Kind]] = {
    Family.BOOLEAN: {Kind.BOOL},
    Family.INT: NUMBERS | {Kind.NAMED},
    Family.FLOAT: NUMBERS,
    Family.DOUBLE: NUMBERS,
    Family.DECIMAL: NUMBERS | {Kind.STRING},
    Family.BIG_DECIMAL: NUMBERS,
    Family.STRING: set(Kind) - {Kind.BYTES, Kind.NAMED},
    Family.BYTES: {Kind.BYTES, Kind.NAMED},
    Family.DATE: {Kind.DATE},
    Family.TIME: {Kind.STRING},
    Family.TIMESTAMP: {Kind.TIMESTAMP},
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
    ignore_deletes: bool = False
    allow_column_reset: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.table, str):
            raise ConfigurationError("The Spanner table's name must be text")
        if self.operation not in ROW_OPERATIONS:
            raise ConfigurationError(f"operation must be one of {', '.join(ROW_OPERATIONS)}")
        object.__setattr__(self, "operation", Operation(self.operation))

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
        # A delete, like an update, may leave out the generated parts of its key.
        operation = Operation.UPDATE if self.operation is Operation.DELETE else self.operation
        if missing := missing_column(table, operation, [column.name for column in given]):
            raise SchemaError(f"Table {table.name} requires {missing.name}")

    def check_changelog(self, schema: Schema | None) -> None:
        """Raise unless the input may hold updates and deletes."""
        if not self.key or self.operation is not Operation.INSERT_OR_UPDATE:
            raise ConfigurationError(
                f"The query for table {self.table} updates its rows, so it needs the table's "
                "primary key, and the operation insert_or_update"
            )
        if schema is None:
            return
        # With another key, Flink would route and retract rows that Spanner takes for different.
        table = schema.table(self.table)
        ours, theirs = (
            {column for column in map(table.column, key) if not column.generated}
            for key in (self.key, table.key)
        )
        if ours != theirs:
            raise SchemaError(
                f"The primary key of table {table.name} is ({', '.join(table.key)}), "
                f"but the changelog's is ({', '.join(self.key)})"
            )

    def loses_data_by_delete(self, schema: Schema, *, cascades_at_once: bool) -> bool:
        """Whether deleting a row and writing it again would not put everything back."""
        table = schema.table(self.table)
        given = {table.column(field.name) for field in self.fields}
        resets = any(not each.generated and each not in given for each in table.columns)
        cascades = cascades_at_once and bool(schema.children(table) or schema.references(table))
        return cascades or (resets and not self.allow_column_reset)
