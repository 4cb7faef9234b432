"""`spanner-sink load`."""

import os
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from spanner_sink.cli import flags
from spanner_sink.cli.flags import RUN, TABLES, switch, value
from spanner_sink.cli.report import reporting
from spanner_sink.errors import ConfigurationError
from spanner_sink.files.settings import Settings
from spanner_sink.files.summary import Summary
from spanner_sink.mutation import ROW_OPERATIONS, Operation
from spanner_sink.options import MIB, OPTIONS, SpannerWriterOptions
from spanner_sink.replication.options import HOLD_OPTIONS, HoldOptions

_OPERATIONS = {"upsert": Operation.INSERT_OR_UPDATE} | {
    each.replace("_", "-"): each for each in ROW_OPERATIONS
}
# Spanner's advice for bulk loading is a commit of 1 to 5 MB, and its overload can last minutes.
_BULK: dict[str, Any] = {
    "max_batch_mutations": 2_000,
    "max_batch_cells": 20_000,
    "max_batch_bytes": 2 * MIB,
    "recovery_timeout": timedelta(minutes=15),
}


_HOLD = {
    **HOLD_OPTIONS,
    "timeout": replace(
        HOLD_OPTIONS["timeout"], help="In a load from a pipe, how long held rows wait in vain."
    ),
}


# fmt: off
@flags.option_flags("hold", HoldOptions, _HOLD, prefix="hold_")
@flags.option_flags("options", SpannerWriterOptions, OPTIONS, **_BULK)
@flags.reading_flags
def load(
    files: flags.Files,
    *,
    database: flags.Database,
    emulator_endpoint: flags.EmulatorEndpoint = None,
    service_account_key_file: flags.ServiceAccountKeyFile = None,
    database_role: flags.DatabaseRole = None,
    universe_domain: flags.UniverseDomain = None,
    operation: Annotated[str, value(
        RUN, "NAME", "upsert (insert-or-update), insert, update, replace or delete.")] = "upsert",
    dead_letters: Annotated[str | None, value(
        RUN, "DIR", "Keep refused rows here and carry on. Otherwise the first stops the load.",
    )] = None,
    dry_run: Annotated[bool, switch(
        RUN, "--dry-run", "Check every row against the schema and write nothing.")] = False,
    resume: Annotated[bool, switch(
        RUN, "--resume", "Carry on from where the same load was interrupted.")] = False,
    progress_file: Annotated[Path | None, value(
        RUN, "FILE", "Where to save progress. Default: in ~/.local/state/spanner-sink.")] = None,
    exactly_once: Annotated[bool, switch(
        RUN, "--exactly-once",
        "Keep progress in the database: the same command resumes anywhere, and repeats no row.",
    )] = False,
    start_over: Annotated[bool, switch(
        RUN, "--start-over", "With --exactly-once, forget what this command has loaded.")] = False,
    as_json: flags.JsonSummary = False,
    table: flags.Table = None,
    create: Annotated[bool, switch(
        TABLES, "--create", "Make the tables that are missing, to fit the files.")] = False,
    add_columns: Annotated[bool, switch(
        TABLES, "--add-columns", "Add the columns that a table lacks.")] = False,
    ignore_unknown_columns: Annotated[bool, switch(
        TABLES, "--ignore-unknown-columns", "Leave out what the table has no column for.")] = False,
    settings: Settings,
    options: SpannerWriterOptions,
    hold: HoldOptions,
) -> None:
    # fmt: on
    """Load files, or a whole export: CSV, JSON, Parquet, Avro, ORC, Arrow, Excel or Debezium.

    Exits with 0 if every row was loaded, 3 if some were refused, and 1 if the load stopped.

    \b
    Examples:
      spanner-sink load orders.csv customers.parquet --database $DB
      spanner-sink load export/ --create --key orders=id --database $DB
      spanner-sink load dump/ --style postgres --dead-letters refused/ --database $DB
      spanner-sink load 's3://bucket/2024-*/*.jsonl.gz' --table Events --resume --database $DB
    """
    chosen = _OPERATIONS.get(operation.lower().replace("_", "-"))
    if chosen is None:
        raise ConfigurationError(f"--operation must be one of {', '.join(_OPERATIONS)}")
    if start_over and not exactly_once:
        raise ConfigurationError("--start-over needs --exactly-once")
    settings = replace(
        settings,
        operation=chosen,
        create=create,
        add_columns=add_columns,
        ignore_unknown_columns=ignore_unknown_columns,
    )
    summary = Summary()
    job = None

    def advice(finished: bool) -> str | None:
        if finished and summary.refused and dead_letters and not dry_run:
            return f"The refused rows are in {dead_letters}; see `spanner-sink replay --help`."
        if not finished and job and job.name and summary.read:
            return "The same command carries on from where this one stopped."
        if not finished and job and job.resumable:
            return "The same command with --resume carries on from the last saved point."
        return None

    with reporting(summary, as_json=as_json, dry_run=dry_run, advice=advice) as report:
        from spanner_sink.dead_letters import DeadLetters
        from spanner_sink.files.load import Load
        from spanner_sink.replication import ReplicaWriter
        from spanner_sink.writer import SpannerWriter

        job = Load(
            files,
            settings,
            summary,
            table=table,
            dead_letters=None if dead_letters is None else DeadLetters(dead_letters),
            dry_run=dry_run,
            resume=resume,
            progress_file=progress_file,
            once=exactly_once,
        )
        common: dict[str, Any] = {
            "options": options,
            "emulator_endpoint": emulator_endpoint,
            "service_account_key_file": service_account_key_file,
            "database_role": database_role,
            "universe_domain": universe_domain,
            "exactly_once": job.name,
        }
        if start_over and job.name:
            with SpannerWriter(database, **common) as earlier:
                earlier.forget_progress()
        # Only a changelog can bring the deletes of a row's children after the row's own.
        fed = () if not job.is_changelog else None if table is None else [table]
        if not job.piped:  # The end of the files will come, and says when waiting is of no use.
            hold = replace(hold, timeout=HOLD_OPTIONS["timeout"].high)
        writer = ReplicaWriter(
            database,
            hold=hold,
            alone=True,
            fed_tables=fed,
            on_failure=job.refusals,
            dry_run=dry_run,
            **common,
        )
        endpoint = emulator_endpoint or os.environ.get("SPANNER_EMULATOR_HOST")
        try:
            with writer:
                job.run(writer, f"{database} at {endpoint}" if endpoint else database, report)
        finally:
            job.count(writer)
