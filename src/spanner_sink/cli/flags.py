"""Flags that several commands share."""

import functools
import inspect
from collections.abc import Callable
from datetime import timedelta
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer

from spanner_sink.errors import ConfigurationError
from spanner_sink.options import OPTIONS, Option, SpannerWriterOptions

Database = Annotated[
    str, typer.Option(metavar="NAME", help="The database, as projects/P/instances/I/databases/D.")
]
EmulatorEndpoint = Annotated[
    str | None,
    typer.Option(
        metavar="HOST:PORT",
        help="Write to an emulator, without credentials. Defaults to $SPANNER_EMULATOR_HOST.",
    ),
]
ServiceAccountKeyFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A key to use in place of application default credentials."),
]
JsonSummary = Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")]


def writer_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command one flag per writer option, in place of its `options` parameter."""
    signature = inspect.signature(command)
    own = [parameter for name, parameter in signature.parameters.items() if name != "options"]
    derived = [_parameter(name, option) for name, option in OPTIONS.items()]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = {name: text for name in OPTIONS if (text := arguments.pop(name)) is not None}
        options = SpannerWriterOptions(**{name: _read(name, text) for name, text in given.items()})
        command(**arguments, options=options)

    run.__signature__ = signature.replace(parameters=own + derived)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in own + derived}
    return run


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _read(name: str, text: str | bool) -> Any:
    if isinstance(text, bool):
        return text
    # Flink reads a bare number as milliseconds and the library as seconds: neither is assumed.
    if OPTIONS[name].kind is timedelta and text.strip().isdigit() and text.strip("0 "):
        raise ConfigurationError(f"{_flag(name)} needs a unit, as in {text}ms or {text}s")
    return OPTIONS[name].check(_flag(name), text)


def _parameter(name: str, option: Option) -> inspect.Parameter:
    if option.kind is bool:
        switch = Annotated[bool | None, typer.Option(_flag(name), help=option.help)]
        return inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=switch
        )
    if issubclass(option.kind, Enum):
        metavar = "|".join(option.kind)
    else:
        metavar = "SIZE" if option.size else {timedelta: "TIME", str: "TEXT"}.get(option.kind, "N")
    default = getattr(SpannerWriterOptions, name)
    if isinstance(default, timedelta):
        default = f"{default // timedelta(milliseconds=1)}ms"
    help_text = option.help if default is None else f"{option.help} Default: {default}."
    flag = typer.Option(_flag(name), metavar=metavar, help=help_text)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[str | None, flag]
    )
