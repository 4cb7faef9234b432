"""How `load` and `replay` show their progress, their summary and their outcome."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict

import typer

from spanner_sink.errors import SpannerSinkError
from spanner_sink.files.summary import Summary

ROWS_REFUSED = 3
"""The exit code of a run that finished without some rows. A failure is 1, and bad usage 2."""
INTERRUPTED = 130

Report = Callable[[str, float | None], None]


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
        with _progress_bar(summary) as report:
            yield report
    except KeyboardInterrupt:
        close("interrupted")
        raise typer.Exit(INTERRUPTED) from None
    except (SpannerSinkError, OSError) as error:
        close("failed", str(error))
        if text := advice(False):
            error.add_note(text)
        raise
    refused = summary.refused or summary.earlier_refused
    close("refused" if refused else "ok")
    raise typer.Exit(ROWS_REFUSED if refused else 0)


@contextmanager
def _progress_bar(summary: Summary) -> Iterator[Report]:
    if not sys.stderr.isatty():
        yield lambda name, share: None
        return
    from rich import progress
    from rich.console import Console

    started = time.monotonic()
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[counts]}"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task("Connecting", total=None, counts="")

        def report(name: str, share: float | None) -> None:
            rate = summary.read / max(time.monotonic() - started, 0.001)
            counts = f"{summary.read:,} rows, {rate:,.0f} rows/s"
            if summary.refused:
                counts += f", {summary.refused:,} refused"
            if share is not None and bar.tasks[0].total is None:
                # What an earlier run did must not count towards the estimate of the time left.
                bar.reset(task, total=1000, completed=int(share * 1000), counts=counts)
            done = None if share is None else share * 1000
            bar.update(task, description=name[-30:], completed=done, counts=counts)

        yield report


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
        yield f"{'':11}at {'; '.join(cause.examples)}"
    for text, count in summary.notes.items():
        yield f"Note: {text}" + (f" ({count:,} row{'s' * (count > 1)})." if count else ".")
