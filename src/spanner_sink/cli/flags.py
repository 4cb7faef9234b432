"""Flags that several commands share."""

import functools
import inspect
from collections.abc import Callable, Mapping
from datetime import timedelta
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer
import typer.core

from spanner_sink.errors import ConfigurationError
from spanner_sink.files import formats
from spanner_sink.files.settings import Binary, DateOrder, EpochUnit, Settings, Style
from spanner_sink.options import OPTIONS, Option, SpannerWriterOptions

CONNECTION, RUN, TABLES, READING, VALUES, TUNING = TOPICS = (
    "Connection",
    "The run",
    "Tables and columns",
    "Reading files",
    "Reading values",
    "Speed and retries",
)
_Command = Callable[..., None]


def value(topic: str, metavar: str, text: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=topic, **more)


def switch(topic: str, name: str, text: str) -> Any:
    return typer.Option(name, help=text, rich_help_panel=topic)


def _choice(topic: str, kind: type[Enum], text: str) -> Any:
    return value(topic, "|".join(each.value for each in kind), text, case_sensitive=False)


# fmt: off
Database = Annotated[str, value(
    CONNECTION, "NAME", "The database, as projects/P/instances/I/databases/D.")]
EmulatorEndpoint = Annotated[str | None, value(
    CONNECTION, "HOST:PORT",
    "Write to an emulator, without credentials. Defaults to $SPANNER_EMULATOR_HOST.")]
ServiceAccountKeyFile = Annotated[Path | None, value(
    CONNECTION, "FILE", "A key to use in place of application default credentials.")]
DatabaseRole = Annotated[str | None, value(
    CONNECTION, "NAME", "The role to act as, under fine-grained access control.")]
UniverseDomain = Annotated[str | None, value(
    CONNECTION, "DOMAIN", "The domain of a sovereign cloud. Default: googleapis.com.")]
JsonSummary = Annotated[bool, switch(RUN, "--json", "Print the summary as JSON.")]
Files = Annotated[list[str], typer.Argument(
    metavar="FILE",
    help="Files, directories, quoted patterns, gs:// or s3:// URLs, or - for standard input.")]
Table = Annotated[str | None, value(
    TABLES, "NAME", "The table for every file. Default: the file's name, or its directory's.")]

_READING = {
    "key": Annotated[list[str] | None, value(
        TABLES, "[TABLE=]A,B", "The primary key of a new table; for Debezium, of the source's. "
        "Repeatable. Default: the export's own, or else a generated UUID.")],
    "rename": Annotated[list[str] | None, value(
        TABLES, "OLD=NEW", "Load a file's column under another name. Repeatable.")],
    "select": Annotated[list[str] | None, value(
        TABLES, "A,B", "Load only these columns. TABLE.A applies to one table.")],
    "exclude": Annotated[list[str] | None, value(
        TABLES, "A,B", "Load without these columns.")],
    "format": Annotated[str | None, value(
        READING, "NAME", f"{', '.join(formats.NAMES)}. Default: by extension; csv for a pipe.")],
    "style": Annotated[Style | None, _choice(
        READING, Style, "Whose escapes and NULLs the text has; plain has none.")],
    "sheet": Annotated[str | None, value(
        READING, "NAME", "The one sheet of a workbook to load. Default: every visible one.")],
    "encoding": Annotated[str | None, value(
        READING, "NAME", "The encoding of text files, such as cp1252 or utf-16. Default: UTF-8.")],
    "skip_lines": Annotated[int, value(
        READING, "N", "Lines to pass over at the top of each file or sheet.", min=0)],
    "delimiter": Annotated[str | None, value(
        READING, "CHAR", "One character, or tab. Default: the one of , ; | or tab that fits.")],
    "columns": Annotated[str | None, value(
        READING, "A,B", "The columns of a file or sheet that has no header.")],
    "header": Annotated[bool, switch(
        READING, "--header", "Under --style, the first line names the columns.")],
    "no_quotes": Annotated[bool, switch(
        READING, "--no-quotes", "Read quotes in CSV or TSV as ordinary characters.")],
    "null": Annotated[list[str] | None, value(
        VALUES, "TEXT", "Another spelling of NULL; in CSV, only if unquoted. Repeatable.")],
    "trim": Annotated[bool, switch(
        VALUES, "--trim", "Remove the spaces around text values.")],
    "date_order": Annotated[DateOrder | None, _choice(
        VALUES, DateOrder, "How to read a date such as 03/04/2024.")],
    "epoch_unit": Annotated[EpochUnit | None, _choice(
        VALUES, EpochUnit, "Read numbers given for times as counts of this unit since 1970.")],
    "decimal_mark": Annotated[str | None, value(
        VALUES, "CHAR", "A point (the default) or a comma.")],
    "thousands_mark": Annotated[str | None, value(
        VALUES, "CHAR", "What separates thousands: a comma, point, space, ' or _.")],
    "binary": Annotated[Binary | None, value(
        VALUES, "NAME", f"How bytes are written as text: {', '.join(Binary)}.",
        case_sensitive=False)],
    "embedded_json": Annotated[bool, switch(
        VALUES, "--embedded-json", "A JSON string given for a JSON column holds JSON text.")],
    "decimal_strings": Annotated[bool, switch(
        VALUES, "--decimal-strings", "Debezium events without schemas hold decimals as digits.")],
    "debezium": Annotated[list[str] | None, value(
        READING, "NAME=VALUE",
        "A setting for Debezium events, such as tables=public.orders=Orders. Repeatable.")],
}
# fmt: on


def reading_flags(command: _Command) -> _Command:
    """Give a command the flags about reading files, in place of its `settings` parameter."""

    def build(given: dict[str, Any]) -> Settings:
        if given["delimiter"] in ("tab", "\\t"):
            given["delimiter"] = "\t"
        given["format"] = given["format"] and given["format"].lower()
        given |= {name: tuple(given[name] or ()) for name in given if defaults[name] == ()}
        return Settings(**given)

    defaults = {name: getattr(Settings, name) for name in _READING}
    flags = [_keyword(name, _READING[name], None if d == () else d) for name, d in defaults.items()]
    return _expanded(command, "settings", flags, build)


def option_flags(
    parameter: str,
    kind: Any,
    options: Mapping[str, Option],
    *,
    prefix: str = "",
    **defaults: Any,
) -> Callable[[_Command], _Command]:
    """Give a command one flag for each option, in place of the parameter that takes a `kind`."""

    def build(given: dict[str, Any]) -> Any:
        texts = {name: given[prefix + name] for name in options if given[prefix + name] is not None}
        chosen = {name: _read(prefix + name, options[name], text) for name, text in texts.items()}
        return kind(**defaults | chosen)

    flags = [
        _parameter(prefix + name, option, defaults.get(name, getattr(kind, name)))
        for name, option in options.items()
    ]
    return lambda command: _expanded(command, parameter, flags, build)


def _expanded(
    command: _Command,
    replaced: str,
    flags: list[inspect.Parameter],
    build: Callable[[dict[str, Any]], Any],
) -> _Command:
    signature = inspect.signature(command)
    parameters = [each for each in signature.parameters.values() if each.name != replaced] + flags

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        built = build({flag.name: arguments.pop(flag.name) for flag in flags})
        command(**arguments, **{replaced: built})

    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _keyword(name: str, annotation: Any, default: Any = None) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _read(name: str, option: Option, text: str | bool) -> Any:
    if isinstance(text, bool):
        return text
    # Flink reads a bare number as milliseconds and the library as seconds: neither is assumed.
    if option.kind is timedelta and text.strip().isdigit() and text.strip("0 "):
        raise ConfigurationError(f"{_flag(name)} needs a unit, as in {text}ms or {text}s")
    return option.check(_flag(name), text)


def _parameter(name: str, option: Option, default: Any) -> inspect.Parameter:
    if option.kind is bool:
        topic = VALUES if name.startswith("round") else RUN
        return _keyword(name, Annotated[bool | None, switch(topic, _flag(name), option.help)])
    if issubclass(option.kind, Enum):
        metavar = "|".join(option.kind)
    else:
        metavar = "SIZE" if option.size else {timedelta: "TIME", str: "TEXT"}.get(option.kind, "N")
    if isinstance(default, timedelta):
        milliseconds = default // timedelta(milliseconds=1)
        default = f"{milliseconds}ms" if milliseconds % 1000 else f"{milliseconds // 1000}s"
    text = option.help if default is None else f"{option.help} Default: {default}."
    flag = typer.Option(_flag(name), metavar=metavar, help=text, rich_help_panel=TUNING)
    return _keyword(name, Annotated[str | None, flag])


writer_flags = option_flags("options", SpannerWriterOptions, OPTIONS)


class ByTopic(typer.core.TyperCommand):
    """Groups the flags in plain help as Typer does only in Rich's, which is slow to draw."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[Any]] = {name: [] for name in ("Arguments", *TOPICS, "Options")}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
                groups[getattr(parameter, "rich_help_panel", None) or usual].append(record)
        for name, records in groups.items():
            if records:
                with formatter.section(name):
                    formatter.write_dl(records)
