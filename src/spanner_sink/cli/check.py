"""`spanner-sink check`: whether a writer would work, found without writing."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from spanner_sink.cli import flags
from spanner_sink.errors import RpcError, SchemaError, SpannerSinkError
from spanner_sink.options import SpannerWriterOptions

if TYPE_CHECKING:
    from spanner_sink.rpc.client import Client, Reader
    from spanner_sink.rpc.connection import Connection

_IMPATIENT = SpannerWriterOptions(
    batch_write_timeout=10, recovery_max_attempts=2, recovery_initial_backoff=0.2
)
_TO_WRITE = [
    "spanner.sessions.create",
    "spanner.databases.select",
    "spanner.databases.read",
    "spanner.databases.write",
    "spanner.databases.beginOrRollbackReadWriteTransaction",
]
_TO_TAKE_A_ROLE = ["spanner.databases.useRoleBasedAccess"]
_TO_MAKE_TABLES = ["spanner.databases.updateDdl"]
_ADVICE = {
    "UNAUTHENTICATED": "Run `gcloud auth application-default login`, or give a key that is valid.",
    "NOT_FOUND": "Check the project, instance and database in --database.",
    "UNAVAILABLE": "Check the network, any proxy, and that the endpoint is listening.",
    "DEADLINE_EXCEEDED": "Check the network, any proxy, and the instance's load.",
}


class Finding(NamedTuple):
    verdict: str
    """ok, note or FAILED."""
    topic: str
    text: str
    advice: str = ""


def check(
    *,
    database: flags.Database,
    emulator_endpoint: flags.EmulatorEndpoint = None,
    service_account_key_file: flags.ServiceAccountKeyFile = None,
    database_role: flags.DatabaseRole = None,
    universe_domain: flags.UniverseDomain = None,
    table: Annotated[
        list[str] | None, flags.value(flags.TABLES, "NAME", "A table to look for. Repeatable.")
    ] = None,
) -> None:
    """Test the credentials, permissions and catalog, and say what to grant. Changes nothing.

    Exits with 1 if a writer would not work.
    """
    from spanner_sink.rpc.connection import Connection

    connection = Connection(
        database,
        emulator_endpoint=emulator_endpoint,
        key_file=service_account_key_file,
        database_role=database_role,
        universe_domain=universe_domain,
    )
    failed = False
    for verdict, topic, text, advice in _findings(connection, table or []):
        failed |= verdict == "FAILED"
        typer.echo(f"{verdict:<8}{topic:<14}{text}")
        for line in advice.splitlines():
            typer.echo(f"{'':<8}{line}")
    raise typer.Exit(int(failed))


def _findings(connection: "Connection", tables: Sequence[str]) -> Iterator[Finding]:
    from spanner_sink.rpc.client import Client

    try:
        client = Client(connection, _IMPATIENT)
    except SpannerSinkError as error:
        yield Finding("FAILED", "credentials", str(error))
        return
    steps: dict[str, Callable[[], Iterator[Finding]]] = {
        "permissions": lambda: _permissions(client),
        "catalog": lambda: _catalog(client, tables),
        "transactions": lambda: _transactions(client),
    }
    with client:
        for topic, step in steps.items():
            try:
                yield from step()
            except RpcError as error:
                denied = error.status == "PERMISSION_DENIED"
                advice = _grant(connection) if denied else _ADVICE.get(error.status, "")
                topic = "credentials" if error.status == "UNAUTHENTICATED" else topic
                yield Finding("FAILED", topic, str(error), advice)
                return  # The steps after it would say the same.


def _permissions(client: "Client") -> Iterator[Finding]:
    connection = client.connection
    needed = _TO_TAKE_A_ROLE if connection.database_role else _TO_WRITE
    try:
        granted = client.permissions([*needed, *_TO_MAKE_TABLES])
    except RpcError as error:
        # Google's emulator has no IAM, and a token for data alone may not ask about it.
        if error.status not in ("UNIMPLEMENTED", "PERMISSION_DENIED"):
            raise
        yield Finding("note", "permissions", f"not tested: asking about them gave {error.status}")
        return
    yield Finding("ok", "credentials", "accepted")
    if missing := [each for each in needed if each not in granted]:
        yield Finding("FAILED", "permissions", f"missing {', '.join(missing)}", _grant(connection))
    elif connection.database_role:
        yield Finding("note", "permissions", "may take a role; its right to write is not tested")
    else:
        yield Finding("ok", "permissions", "may read and write")
    if not set(_TO_MAKE_TABLES) <= set(granted):
        text = f"missing {', '.join(_TO_MAKE_TABLES)}, needed only to make tables and columns"
        yield Finding("note", "permissions", text)


def _catalog(client: "Client", names: Sequence[str]) -> Iterator[Finding]:
    schema, role = client.schema(), client.connection.database_role
    yield Finding("ok", "dialect", "PostgreSQL" if schema.postgres else "GoogleSQL")
    count = sum(1 for _ in schema)
    yield Finding("ok", "catalog", f"{count:,} {'table' if count == 1 else 'tables'}")
    for name in names:
        try:
            table = schema.table(name)
        except SchemaError as error:
            grantee = role if schema.postgres else f"ROLE {role}"
            grant = f"GRANT SELECT, INSERT, UPDATE, DELETE ON TABLE {name} TO {grantee}"
            advice = f"If it exists, the role cannot see it:\n  {grant}" if role else ""
            yield Finding("FAILED", "table", str(error), advice)
        else:
            key = ", ".join(table.key)
            yield Finding("ok", "table", f"{table.name}: {len(table.columns)} columns, key ({key})")


def _transactions(client: "Client") -> Iterator[Finding]:
    def only_read(transaction: "Reader") -> tuple[()]:
        transaction.query("SELECT 1")
        return ()

    client.transact(only_read)
    yield Finding("ok", "transactions", "began one and rolled it back")


def _grant(connection: "Connection") -> str:
    _, project, _, instance, _, database = connection.database.split("/")
    binding = (
        f"  gcloud spanner databases add-iam-policy-binding {database} --instance={instance} "
        f"--project={project} --member=MEMBER --role=roles/spanner."
    )
    lines = [f"{binding}databaseUser"]
    if role := connection.database_role:
        kind = 'resource.type == "spanner.googleapis.com/DatabaseRole"'
        only = f'({kind} && resource.name.endsWith("/{role}"))'
        lines = [
            f"{binding}fineGrainedAccessUser --condition=None",
            f"{binding}databaseRoleUser --condition='expression={only},title={role}'",
        ]
    return "\n".join(["To grant it, with user:EMAIL or serviceAccount:EMAIL as MEMBER:", *lines])
