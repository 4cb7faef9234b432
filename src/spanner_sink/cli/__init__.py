"""The `spanner-sink` command. Each subcommand imports Arrow, gRPC or Flink only once it runs."""

import gc
import os
import sys
import warnings
from typing import Annotated

import typer

from spanner_sink.cli import check, demo, flink_jar, load, replay, schema, serve, sql
from spanner_sink.cli.flags import ByTopic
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
    """Write to Google Cloud Spanner: in order, through any crash, fast."""


for _command in (
    load.load,
    schema.schema,
    replay.replay,
    check.check,
    sql.sql,
    flink_jar.flink_jar,
    serve.serve,
    demo.demo,
):
    app.command(cls=ByTopic)(_command)


def run(arguments: list[str]) -> None:
    """Run a command line. Always ends in SystemExit."""
    try:
        app(arguments, prog_name="spanner-sink")
    except (SpannerSinkError, OSError) as error:
        for line in (f"Error: {error}", *getattr(error, "__notes__", ())):
            typer.echo(line, err=True)
        raise SystemExit(1) from None


class _NoPandas:
    """pyarrow imports pandas wherever it is installed, which would double a small load's time."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def _tune_for_files() -> None:
    """Choices that are a program's to make, and not a library's."""
    sys.meta_path.insert(0, _NoPandas)
    # numpy's idle threads would spin as they start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)
    import pyarrow as pa

    from spanner_sink.encoding.arrays import POOL

    pa.set_memory_pool(POOL or pa.default_memory_pool())


def main() -> None:
    # Google's libraries warn of the old grpcio that Flink pins, which the user cannot change.
    warnings.filterwarnings("ignore", category=FutureWarning, module="google")
    if sys.argv[1:2] in (["load"], ["schema"], ["replay"]):
        _tune_for_files()
    run(sys.argv[1:])
