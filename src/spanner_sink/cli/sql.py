"""`spanner-sink sql`: run a Flink SQL script that writes to Spanner."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from spanner_sink.cli.flink_runtime import local_flink
from spanner_sink.errors import ConfigurationError

_MAX_SCRIPT_BYTES = 16 << 20
_RUNTIME_MODE = "execution.runtime-mode"
# The counts come with the heartbeats.
_DEFAULTS = {"heartbeat.interval": "500 ms"}


def sql(
    script: Annotated[Path, typer.Argument(help="The script, or - for standard input.")],
    define: Annotated[
        list[str] | None,
        typer.Option("--define", "-D", metavar="KEY=VALUE", help="Set a Flink option."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
) -> None:
    """Run a Flink SQL script, with Spanner tables, until its jobs end."""
    from spanner_sink.cli.report import reporting
    from spanner_sink.files.summary import Summary

    text = _read(script)
    settings = {}
    for definition in define or ():
        key, equals, value = definition.partition("=")
        if not equals:
            raise ConfigurationError(f"-D takes KEY=VALUE, not {definition!r:.80}")
        settings[key.strip()] = value
    summary = Summary()

    def advice(finished: bool) -> str | None:
        return "The refused rows are in the dead letters." if summary.refused else None

    with reporting(summary, as_json=as_json, dry_run=False, advice=advice) as report, local_flink():
        from spanner_sink.cli.flink_progress import WatchedSession

        session = WatchedSession(_environment(text, _DEFAULTS | settings), summary, report)
        session.run_script(text)
        session.wait_for_all(session.jobs)


def _read(script: Path) -> str:
    with sys.stdin.buffer if str(script) == "-" else script.open("rb") as file:
        data = file.read(_MAX_SCRIPT_BYTES + 1)
    if len(data) > _MAX_SCRIPT_BYTES:
        raise ConfigurationError(f"{script} is over {_MAX_SCRIPT_BYTES >> 20} MiB")
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise ConfigurationError(f"{script} is not UTF-8 (byte {error.start})") from None


def _environment(script: str, settings: dict[str, str]) -> Any:
    """An environment in the runtime mode that the script sets, which cannot change later."""
    from pyflink.common import Configuration
    from pyflink.table import TableEnvironment

    from spanner_sink.flink import execute_sql
    from spanner_sink.flink.script import split_script

    def create(values: dict[str, str]) -> Any:
        configuration = Configuration()
        for key, value in values.items():
            configuration.set_string(key, value)
        return TableEnvironment.create(configuration)

    probe = create(settings)
    for statement in split_script(script):
        if statement.keyword == "SET" and _RUNTIME_MODE in statement.text:
            execute_sql(probe, statement.text)
            return create(settings | {_RUNTIME_MODE: probe.get_config().get(_RUNTIME_MODE, "")})
    return probe
