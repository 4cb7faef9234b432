"""`spanner-sink load`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from spanner_sink.cli import flags
from spanner_sink.cli.report import reporting
from spanner_sink.errors import ConfigurationError
from spanner_sink.files.settings import DateOrder, EpochUnit, Format, Settings
from spanner_sink.files.summary import Summary
from spanner_sink.mutation import ROW_OPERATIONS, Operation
from spanner_sink.options import SpannerWriterOptions

_OPERATIONS = {"upsert": Operation.INSERT_OR_UPDATE} | {
    each.replace("_", "-"): each for each in ROW_OPERATIONS
}


def _value(metavar: str, text: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, **more)


def _switch(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


# fmt: off
@flags.writer_flags
def load(
    files: Annotated[list[str], typer.Argument(
        metavar="FILE...", help="Paths, gs:// URLs, or - for standard input.")],
    *,
    database: flags.Database,
    table: Annotated[str | None, _value(
        "NAME", "The table for every file. Default: each file's name, less its extension.")] = None,
    operation: Annotated[str, _value(
        "NAME", "insert-or-update (or upsert), insert, update, replace or delete.")] = "upsert",
    dead_letters: Annotated[str | None, _value(
        "DIR", "Keep refused rows here and carry on. Otherwise the first stops the load.")] = None,
    dry_run: Annotated[bool, _switch(
        "--dry-run", "Check every row against the schema and write nothing.")] = False,
    resume: Annotated[bool, _switch(
        "--resume", "Carry on from where the same load was interrupted.")] = False,
    progress_file: Annotated[Path | None, _value(
        "FILE", "Where progress is saved. Default: under ~/.local/state/spanner-sink.")] = None,
    as_json: flags.JsonSummary = False,
    emulator_endpoint: flags.EmulatorEndpoint = None,
    service_account_key_file: flags.ServiceAccountKeyFile = None,
    format: Annotated[Format | None, typer.Option(
        case_sensitive=False, help="Default: by the extension, and csv for a pipe.")] = None,
    ignore_unknown_columns: Annotated[bool, _switch(
        "--ignore-unknown-columns", "Leave out what the table has no column for.")] = False,
    encoding: Annotated[str | None, _value(
        "NAME", "The encoding of text files, such as cp1252 or utf-16. Default: UTF-8.")] = None,
    skip_lines: Annotated[int, _value(
        "N", "Lines to pass over at the top of each file.", min=0)] = 0,
    delimiter: Annotated[str | None, _value(
        "CHAR", "One character, or tab. Default: the one of , ; | or tab in the header.")] = None,
    columns: Annotated[str | None, _value(
        "A,B,...", "The columns of a CSV or TSV file that has no header.")] = None,
    no_quotes: Annotated[bool, _switch(
        "--no-quotes", "Read quotes in CSV or TSV as ordinary characters.")] = False,
    null: Annotated[list[str] | None, _value(
        "TEXT", "Another spelling of NULL; unquoted in CSV, for text too. Repeatable.")] = None,
    trim: Annotated[bool, _switch(
        "--trim", "Remove the spaces around text values.")] = False,
    date_order: Annotated[DateOrder | None, typer.Option(
        case_sensitive=False, help="How to read a date such as 03/04/2024.")] = None,
    epoch_unit: Annotated[EpochUnit | None, typer.Option(
        help="Read numbers given for times and dates as counts of this unit since 1970.")] = None,
    decimal_mark: Annotated[str | None, _value(
        "CHAR", "A point (the default) or a comma.")] = None,
    thousands_mark: Annotated[str | None, _value(
        "CHAR", "What separates thousands: a comma, point, space, ' or _.")] = None,
    embedded_json: Annotated[bool, _switch(
        "--embedded-json", "A JSON string given for a JSON column holds JSON text.")] = False,
    decimal_strings: Annotated[bool, _switch(
        "--decimal-strings", "Debezium events without schemas hold decimals as digits.")] = False,
    options: SpannerWriterOptions,
) -> None:
    # fmt: on
    """Load CSV, TSV, JSON Lines, Parquet, Arrow or Debezium files.

    Exits with 0 if every row was loaded, 3 if some were refused, and 1 if the load stopped.
    """
    chosen = _OPERATIONS.get(operation.lower().replace("_", "-"))
    if chosen is None:
        raise ConfigurationError(f"--operation must be one of {', '.join(_OPERATIONS)}")
    settings = Settings(
        operation=chosen,
        format=format,
        ignore_unknown_columns=ignore_unknown_columns,
        encoding=encoding,
        skip_lines=skip_lines,
        delimiter="\t" if delimiter in ("tab", "\\t") else delimiter,
        columns=columns,
        no_quotes=no_quotes,
        null=tuple(null or ()),
        trim=trim,
        date_order=date_order,
        epoch_unit=epoch_unit,
        decimal_mark=decimal_mark,
        thousands_mark=thousands_mark,
        embedded_json=embedded_json,
        decimal_strings=decimal_strings,
    )
    summary = Summary()
    job = None

    def advice(finished: bool) -> str | None:
        if finished and summary.refused and dead_letters and not dry_run:
            return f"The refused rows are in {dead_letters}; see `spanner-sink replay --help`."
        if not finished and job and job.resumable:
            return "The same command with --resume carries on from the last saved point."
        return None

    with reporting(summary, as_json=as_json, dry_run=dry_run, advice=advice) as report:
        from spanner_sink.dead_letters import DeadLetters
        from spanner_sink.files.load import Load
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
        )
        endpoint = emulator_endpoint or os.environ.get("SPANNER_EMULATOR_HOST")
        with SpannerWriter(
            database,
            options=options,
            emulator_endpoint=emulator_endpoint,
            service_account_key_file=service_account_key_file,
            on_failure=job.refusals,
            dry_run=dry_run,
        ) as writer:
            job.run(writer, f"{database} at {endpoint}" if endpoint else database, report)
