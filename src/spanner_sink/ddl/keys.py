"""A table's primary key: the one that is given, or else a generated UUID, and never a guess.

A column that is unique in today's rows may repeat in tomorrow's, which would then overwrite them.
"""

from collections.abc import Sequence
from dataclasses import replace

from spanner_sink.ddl.names import legal_names, quote, quote_table
from spanner_sink.ddl.types import UUID_TEXT
from spanner_sink.errors import ConfigurationError, SchemaError
from spanner_sink.schema import Column, ColumnType, Kind, Table

GENERATED_KEY = "row_id"
_MAX_COLUMNS, _MAX_KEY_COLUMNS = 1024, 16


def can_be_key(type: ColumnType, postgres: bool) -> bool:
    barred = (Kind.JSON, Kind.FLOAT32, Kind.PG_NUMERIC, Kind.NUMERIC if postgres else None)
    return not type.array and type.kind not in barred


def with_key(
    name: str, columns: Sequence[Column], key: Sequence[str] = (), *, postgres: bool = False
) -> Table:
    """The definition of a table. Raises `ConfigurationError` for one that Spanner would refuse."""
    quote_table(name, postgres=postgres)
    check_distinct([column.name for column in columns], f"Table {name}")
    check_distinct(key, f"The key of {name}")
    for column in columns:
        quote(column.name, postgres=postgres)
    if not columns:
        raise ConfigurationError(f"Table {name} would have no columns")
    if not key:
        key = legal_names([*(each.name for each in columns), GENERATED_KEY], postgres=postgres)[-1:]
        columns = [Column(key[0], UUID_TEXT, has_default=True), *columns]
    if len(columns) > _MAX_COLUMNS or len(key) > _MAX_KEY_COLUMNS:
        raise ConfigurationError(
            f"Table {name} would have {len(columns):,} columns, {len(key)} of them in its key; "
            f"Spanner allows {_MAX_COLUMNS:,} and {_MAX_KEY_COLUMNS}"
        )
    table = Table(name, tuple(columns), ())
    try:
        key = tuple(table.column(part).name for part in key)
    except SchemaError as error:
        # The first name shows at a glance when a title was taken for the header.
        raise SchemaError(
            f"Cannot make the key. {error}. Its first is {columns[0].name!r}"
        ) from None
    keyed = (_key_column(name, each, postgres) if each.name in key else each for each in columns)
    return Table(name, tuple(keyed), key)


def _key_column(table: str, column: Column, postgres: bool) -> Column:
    """NOT NULL, since rows whose keys are missing would all be one row."""
    type = ColumnType(Kind.FLOAT64) if column.type == ColumnType(Kind.FLOAT32) else column.type
    if not can_be_key(type, postgres):
        raise ConfigurationError(f"Column {column.name} of {table} is {type}, which no key can be")
    return replace(column, type=type, nullable=False)


def check_distinct(names: Sequence[str], where: str) -> None:
    seen = set()
    for name in names:
        if name.lower() in seen:
            raise ConfigurationError(f"{where} has the name {name!r:.200} twice, ignoring case")
        seen.add(name.lower())
