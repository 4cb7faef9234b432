"""How `load` and `replay` show their summary and their outcome."""

import json
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict

import typer

from spanner_sink.cli.progress import Report, showing_progress
from spanner_sink.errors import SpannerSinkError
from spanner_sink.files.summary import Summary

ROWS_REFUSED = 3
"""The exit code of a run that finished without some rows. A failure is 1, and bad usage 2."""
INTERRUPTED = 130
TERMINATED = 143


@contextmanager
def reporting(
    summary: Summary, *, as_json: bool, dry_run: bool, advice: Callable[[bool], str | None]
) -> Iterator[Report]:
    """Runs its block under a progress bar, then prints the summary and sets the exit code.

    `advice` is told whether the run finished, and says what the user can do next.
    """
    started = time.monotonic()

    def close(status: str, error: str | None = None) -> None:
        seconds = time.monotonic() - started
        if as_json:
            typer.echo(json.dumps(_as_data(summary, status, error, dry_run, seconds)))
        elif summary.read or status in ("ok", "refused"):
            typer.echo("\n".join(_as_text(summary, status, dry_run, seconds)))
        if error is None and (text := advice(status != "interrupted")):
            typer.echo(text, err=True)

    try:
        with _sigterm_as_interrupt(), showing_progress(summary) as report:
            yield report
    except KeyboardInterrupt as interrupt:
        close("interrupted")
        raise typer.Exit(TERMINATED if interrupt.args else INTERRUPTED) from None
    except (SpannerSinkError, OSError) as error:
        close("failed", str(error))
        if text := advice(False):
            error.add_note(text)
        raise
    refused = summary.refused or summary.earlier_refused
    close("refused" if refused else "ok")
    raise typer.Exit(ROWS_REFUSED if refused else 0)


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    """Containers and job runners stop a process with SIGTERM. Raises KeyboardInterrupt for it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(number: int, frame: object) -> None:
        raise KeyboardInterrupt(number)

    earlier = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _as_data(
    summary: Summary, status: str, error: str | None, dry_run: bool, seconds: float
) -> dict[str, object]:
    counts = ("read", "written", "refused", "skipped", "earlier_read", "earlier_refused")
    return {
        "status": status,
        "error": error,
        "dry_run": dry_run,
        **{name: getattr(summary, name) for name in counts},
        "seconds": round(seconds, 3),
        "causes": [asdict(cause) for cause in summary.ranked_causes()],
        "ignored_columns": summary.ignored,
        "notes": [{"text": text, "count": count} for text, count in summary.notes.items()],
    }


def _as_text(summary: Summary, status: str, dry_run: bool, seconds: float) -> Iterator[str]:
    if summary.earlier_read:
        yield f"Resumed after {summary.earlier_read:,} rows ({summary.earlier_refused:,} refused)."
    if dry_run:
        counts = f"passed {summary.skipped:,}, refused {summary.refused:,}, wrote nothing"
    else:
        counts = f"written {summary.written:,}, refused {summary.refused:,}"
        counts += f", skipped {summary.skipped:,}" if summary.skipped else ""
    opening = {"failed": "Stopped. ", "interrupted": "Interrupted. "}.get(status, "")
    yield f"{opening}Read {summary.read:,}, {counts} in {seconds:.1f} s."
    for cause in summary.ranked_causes():
        subject = ".".join(part for part in (cause.table, cause.column) if part)
        yield f"{cause.count:>9,}  {subject}{': ' if subject else ''}{cause.reason}"
        if cause.examples:
            yield f"{'':11}at {'; '.join(cause.examples)}"
    for table, names in summary.ignored.items():
        yield f"Ignored in {table}: {', '.join(names)}."
    for text, count in summary.notes.items():
        yield f"Note: {text}" + (f" ({count:,} row{'s' * (count > 1)})." if count else ".")
