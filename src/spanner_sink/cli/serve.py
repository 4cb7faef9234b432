"""`spanner-sink serve`: a local Spanner that runs until it is interrupted."""

import signal
import threading
from pathlib import Path
from typing import Annotated

import typer

from spanner_sink.errors import ConfigurationError


def serve(
    ddl: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="UTF-8 file of DDL statements."),
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="Port on 127.0.0.1; 0 picks a free one.")
    ] = 9010,
    engine: Annotated[
        str, typer.Option(help="emulator, embedded, or auto: the emulator if it is installed.")
    ] = "auto",
    dialect: Annotated[str, typer.Option(help="googlesql or postgresql.")] = "googlesql",
    database: Annotated[
        str, typer.Option(help="The name under which to serve the database.")
    ] = "projects/local/instances/local/databases/local",
) -> None:
    """Run a throwaway Spanner database on this machine, until Ctrl-C."""
    from spanner_sink.testing import LocalSpanner

    try:
        script = ddl.read_text(encoding="utf-8") if ddl else ""
    except UnicodeDecodeError:
        raise ConfigurationError(f"{ddl} is not UTF-8 text: save it as UTF-8") from None

    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    with LocalSpanner(
        script, engine=engine, dialect=dialect, port=port, database=database
    ) as local:
        if local.engine == "embedded":
            local.requests.enabled = False
        typer.echo(
            f"Serving on the {local.engine} engine until Ctrl-C. The data is not kept.\n"
            f"  --database {local.database} --emulator-endpoint {local.endpoint}"
        )
        # A timeout, because the signal may go to one of gRPC's threads and not wake this one.
        while not stop.wait(0.2):
            pass
