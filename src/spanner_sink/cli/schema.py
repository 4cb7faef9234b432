"""`spanner-sink schema`."""

from collections import Counter
from enum import StrEnum
from typing import Annotated

import typer

from spanner_sink.cli import flags
from spanner_sink.files.settings import Settings


class Dialect(StrEnum):
    GOOGLESQL = "googlesql"
    POSTGRESQL = "postgresql"


_Dialect = Annotated[
    Dialect,
    flags.value(flags.TABLES, "|".join(Dialect), "The database's dialect.", case_sensitive=False),
]


@flags.reading_flags
def schema(
    files: flags.Files,
    *,
    dialect: _Dialect = Dialect.GOOGLESQL,
    table: flags.Table = None,
    settings: Settings,
) -> None:
    """Print the DDL of tables that hold every value in the files. Needs no database.

    These are the tables that `load --create` makes.

    \b
      spanner-sink schema orders.csv --key OrderId
      spanner-sink schema export/ --dialect postgresql > schema.sql
    """
    from spanner_sink import ddl
    from spanner_sink.files.survey import define_tables

    postgres, notes = dialect is Dialect.POSTGRESQL, Counter[str]()
    tables = define_tables(files, settings, table=table, postgres=postgres, notes=notes)
    typer.echo("\n\n".join(f"{each};" for each in ddl.create_statements(tables, postgres=postgres)))
    for note in notes:
        typer.echo(f"Note: {note}", err=True)
