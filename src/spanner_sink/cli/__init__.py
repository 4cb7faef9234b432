"""The `spanner-sink` command. Each subcommand imports Arrow, gRPC or Flink only once it runs."""

from importlib import import_module
from importlib.util import find_spec
from typing import Annotated

import typer

from spanner_sink.errors import SpannerSinkError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    # Rich's help takes longer to draw than all the rest, and its tracebacks can show row values.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"spanner-sink {version('spanner-sink')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Write to Google Cloud Spanner: in order, at least once, fast."""


for _name in ("load", "replay", "sql", "serve", "demo"):
    if find_spec(f"{__name__}.{_name}"):
        app.command()(getattr(import_module(f"{__name__}.{_name}"), _name))


def main() -> None:
    try:
        app(prog_name="spanner-sink")
    except (SpannerSinkError, OSError) as error:
        for line in (f"Error: {error}", *getattr(error, "__notes__", ())):
            typer.echo(line, err=True)
        raise SystemExit(1) from None
