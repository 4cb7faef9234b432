"""`spanner-sink replay`."""

from pathlib import Path
from typing import Annotated

import typer

from spanner_sink.cli import flags
from spanner_sink.cli.report import reporting
from spanner_sink.files.summary import Summary
from spanner_sink.options import SpannerWriterOptions


@flags.writer_flags
def replay(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A directory of dead letters.")],
    *,
    database: flags.Database,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the rows against the schema; change nothing.")
    ] = False,
    as_json: flags.JsonSummary = False,
    emulator_endpoint: flags.EmulatorEndpoint = None,
    service_account_key_file: flags.ServiceAccountKeyFile = None,
    options: SpannerWriterOptions,
) -> None:
    """Write dead letters again, keeping those that are refused again.

    Exits with 0 if every row was written, 3 if some remain, and 1 if the replay stopped.
    """
    summary = Summary()

    def advice(finished: bool) -> str | None:
        return f"The refused rows remain in {directory}." if summary.refused else None

    with reporting(summary, as_json=as_json, dry_run=dry_run, advice=advice) as report:
        from spanner_sink.files.replay import Replay
        from spanner_sink.writer import SpannerWriter

        job = Replay(directory, summary, dry_run=dry_run)
        with SpannerWriter(
            database,
            options=options,
            emulator_endpoint=emulator_endpoint,
            service_account_key_file=service_account_key_file,
            on_failure=job,
            dry_run=dry_run,
        ) as writer:
            job.run(writer, report)
