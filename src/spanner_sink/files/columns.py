"""Matches a file's names to a table's columns."""

from collections.abc import Collection, Sequence

from spanner_sink.errors import SchemaError
from spanner_sink.files.settings import Settings
from spanner_sink.mutation import Operation
from spanner_sink.schema import Column, Table


def match(names: Sequence[str], table: Table, settings: Settings, where: str) -> dict[int, Column]:
    """The column that each name stands for, by index, leaving out those not to be sent."""
    matched: dict[int, Column] = {}
    seen = set()
    for index, name in enumerate(names):
        if settings.ignore_unknown_columns and not table.find(name.strip()):
            continue
        try:
            column = table.column(name.strip())
        except SchemaError as error:
            raise SchemaError(
                f"{where}: {error}. Pass --ignore-unknown-columns to load without it"
            ) from None
        if column.name in seen:
            raise SchemaError(f"{where}: column {column.name} is named twice")
        seen.add(column.name)
        needless = column.generated or settings.operation is Operation.DELETE
        if column.name in table.key or not needless:
            matched[index] = column
    return matched


def required(table: Table, operation: Operation) -> list[str]:
    """The columns without which no row can be written.

    A nullable key column is among them: without it, every row would overwrite the one before.
    """
    if operation is Operation.DELETE:
        return list(table.key)
    if operation is Operation.UPDATE:
        return [name for name in table.key if not table.column(name).generated]
    return [
        column.name
        for column in table.columns
        if column.required
        or (column.name in table.key and not (column.has_default or column.generated))
    ]


def require(names: Collection[str], table: Table, settings: Settings, where: str) -> None:
    if lacking := [name for name in required(table, settings.operation) if name not in names]:
        hint = "" if set(lacking) & set(table.key) else "; --operation update would not need it"
        raise SchemaError(
            f"{where}: a required column of table {table.name} is missing: "
            f"{', '.join(lacking)}{hint}"
        )
    if not names:
        raise SchemaError(f"{where}: no name in the file is a column of table {table.name}")
