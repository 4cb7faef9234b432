"""`spanner-sink demo`: run a Flink job into Spanner, and check what arrived."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from spanner_sink.cli.flags import EmulatorEndpoint, ServiceAccountKeyFile
from spanner_sink.cli.flink_runtime import local_flink
from spanner_sink.errors import ConfigurationError, RpcError, SchemaError, SpannerSinkError

_ENGINES = {
    "emulator": "Google's Spanner emulator",
    "embedded": "the embedded stand-in for Spanner",
}


def demo(
    database: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Your own database, as projects/P/instances/I/databases/D, with the tables "
            "DemoOrders and DemoCustomers. By default, a temporary one on this machine.",
        ),
    ] = None,
    emulator_endpoint: EmulatorEndpoint = None,
    service_account_key_file: ServiceAccountKeyFile = None,
) -> None:
    """Run a PyFlink job that writes a changelog to Spanner, and check the result."""
    if not database and (emulator_endpoint or service_account_key_file):
        raise ConfigurationError("An endpoint or a key file needs --database")
    with local_flink(), ExitStack() as stack:
        from spanner_sink.flink import SpannerSink
        from spanner_sink.flink import demo as job
        from spanner_sink.testing import LocalSpanner

        if database:
            endpoint = emulator_endpoint or os.environ.get("SPANNER_EMULATOR_HOST")
            where = f"{database} at {endpoint}" if endpoint else f"{database} on Cloud Spanner"
        else:
            local = stack.enter_context(LocalSpanner(job.DDL))
            database, endpoint, where = local.database, local.endpoint, _ENGINES[local.engine]
        sink = SpannerSink(
            database, emulator_endpoint=endpoint, service_account_key_file=service_account_key_file
        )

        typer.echo(f"Writing to {where}")
        typer.echo(f"PyFlink, parallelism {job.PARALLELISM}: {job.EVENTS:,} order events...")
        started = time.monotonic()
        try:
            job.run_job(sink)
        except SchemaError as error:
            error.add_note(f"The demo writes these two tables; create them first:\n{job.DDL}")
            raise
        typer.echo(f"The job finished in {time.monotonic() - started:.0f} s")

        found = _read(database, endpoint, service_account_key_file, job.COLUMNS)
        for table, expected in job.expected_rows().items():
            if differing := len(set(found[table]) ^ set(expected)):
                raise SpannerSinkError(f"{table} differs from the expected in {differing:,} rows")
            typer.echo(f"  {table:<14}{len(expected):>6,} rows")
        typer.echo("OK: Google's client read back exactly what plain Python computes")


def _read(
    database: str, endpoint: str | None, key_file: Path | None, tables: Mapping[str, Sequence[str]]
) -> dict[str, list[tuple[Any, ...]]]:
    from google.api_core.exceptions import GoogleAPICallError
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.spanner_v1 import Client, KeySet, _helpers

    # Or the client asks the metadata server for its region, even with its metrics off.
    _helpers._cloud_region = "global"
    _, project, _, instance, _, name = database.split("/")
    settings: dict[str, Any] = {"project": project, "disable_builtin_metrics": True}
    if endpoint:
        options = {"api_endpoint": endpoint}
        client = Client(credentials=AnonymousCredentials(), client_options=options, **settings)
    elif key_file:
        client = Client.from_service_account_json(key_file, **settings)
    else:
        client = Client(**settings)
    try:
        with client.instance(instance).database(name).snapshot(multi_use=True) as snapshot:
            return {
                table: [tuple(row) for row in snapshot.read(table, columns, KeySet(all_=True))]
                for table, columns in tables.items()
            }
    except GoogleAPICallError as error:
        raise RpcError(f"The job ran, but reading its result failed: {error.message}") from error
