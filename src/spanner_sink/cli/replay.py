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
        bool, flags.switch(flags.RUN, "--dry-run", "Check the rows; change nothing.")
    ] = False,
    overwrite: Annotated[
        bool, flags.switch(flags.RUN, "--overwrite", "Write superseded rows too, undoing changes.")
    ] = False,
    as_json: flags.JsonSummary = False,
    emulator_endpoint: flags.EmulatorEndpoint = None,
    service_account_key_file: flags.ServiceAccountKeyFile = None,
    database_role: flags.DatabaseRole = None,
    universe_domain: flags.UniverseDomain = None,
    options: SpannerWriterOptions,
) -> None:
    """Write dead letters again, keeping those that are refused again.

    A letter whose row has changed since it was refused is superseded: it is kept, and not written.

    Exits with 0 if every row was written, 3 if some remain, and 1 if the replay stopped.
    """
    summary = Summary()

    def advice(finished: bool) -> str | None:
        if not summary.refused:
            return None
        superseded = any(cause.reason.startswith("superseded") for cause in summary.causes.values())
        remedy = " To write superseded rows all the same, pass --overwrite." * superseded
        return f"The refused rows remain in {directory}.{remedy}"

    with reporting(summary, as_json=as_json, dry_run=dry_run, advice=advice) as report:
        from spanner_sink.files.replay import Replay
        from spanner_sink.writer import SpannerWriter

        job = Replay(directory, summary, dry_run=dry_run, overwrite=overwrite)
        with SpannerWriter(
            database,
            options=options,
            emulator_endpoint=emulator_endpoint,
            service_account_key_file=service_account_key_file,
            database_role=database_role,
            universe_domain=universe_domain,
            on_failure=job,
            dry_run=dry_run,
        ) as writer:
            job.run(writer, report)
