"""What the database's catalog says about its tables."""

from spanner_sink.schema.model import Column, ForeignKey, Index, Schema, Table
from spanner_sink.schema.types import NUMBERS, ColumnType, Kind, parse_type

__all__ = [
    "NUMBERS",
    "Column",
    "ColumnType",
    "ForeignKey",
    "Index",
    "Kind",
    "Schema",
    "Table",
    "parse_type",
]
