"""Make tables for data: infer types that lose no value, print the DDL, and apply it.

A definition is a `spanner_sink.schema.Table`. Nothing here drops or alters what exists.
"""

from spanner_sink.ddl.changes import add_columns, apply, plan
from spanner_sink.ddl.data import create_table, define_table
from spanner_sink.ddl.keys import with_key
from spanner_sink.ddl.names import legal_name, legal_names, quote
from spanner_sink.ddl.statements import create_statement, create_statements
from spanner_sink.ddl.survey import Survey, column_type

__all__ = [
    "Survey",
    "add_columns",
    "apply",
    "column_type",
    "create_statement",
    "create_statements",
    "create_table",
    "define_table",
    "legal_name",
    "legal_names",
    "plan",
    "quote",
    "with_key",
]
