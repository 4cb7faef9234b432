"""Brings a database up to some definitions, only ever by adding."""

import time
from collections.abc import Mapping, Sequence

from spanner_sink.ddl import statements
from spanner_sink.errors import RpcError
from spanner_sink.rpc.client import Client
from spanner_sink.schema import Column, ColumnType, Table

_ATTEMPTS = 8
_SCHEMAS = "SELECT schema_name FROM information_schema.schemata"


def plan(
    client: Client, tables: Sequence[Table], *, create: bool = True, add_columns: bool = False
) -> list[str]:
    """The statements that make the tables, and with `add_columns` the columns, that are missing."""
    names = [table.name for table in tables]
    schema = client.schema([*names, *(name.removeprefix("public.") for name in names)])
    postgres, missing, additions = schema.postgres, [], []
    for table in tables:
        found = schema.find(table.name.removeprefix("public." * postgres))
        if found is None:
            missing += [table] * create
        elif add_columns:
            additions += [
                statements.add_column_statement(found.name, each.name, each.type, postgres=postgres)
                for each in table.columns
                # The generated key is the definition's own, and not in the data.
                if not found.find(each.name) and not each.has_default
            ]
    named = any("." in table.name for table in missing)
    schemas = [name for (name,) in client.query(_SCHEMAS)] if named else []
    return statements.create_statements(missing, postgres=postgres, schemas=schemas) + additions


def apply(
    client: Client, tables: Sequence[Table], *, create: bool = True, add_columns: bool = False
) -> list[str]:
    """Run `plan`'s statements, and return them. Other processes may be doing the same."""
    wanted = pending = plan(client, tables, create=create, add_columns=add_columns)
    attempt = 0
    while pending:
        try:
            client.update_ddl(pending)
            break
        except RpcError as error:
            # A race shows as a name that is taken, or as a refusal to run two changes at once.
            tried, attempt = pending, attempt + 1
            busy = error.status == "ABORTED" or "concurrent" in str(error).lower()
            time.sleep(0.1 * 2**attempt * busy)
            pending = plan(client, tables, create=create, add_columns=add_columns)
            if pending and (attempt == _ATTEMPTS or (pending == tried and not busy)):
                raise
    return wanted


def add_columns(client: Client, table: Table, columns: Mapping[str, ColumnType]) -> list[str]:
    """Add those of the columns that the table still lacks, as `apply` does."""
    wanted = Table(table.name, tuple(Column(*each) for each in columns.items()), ())
    return apply(client, [wanted], create=False, add_columns=True)
