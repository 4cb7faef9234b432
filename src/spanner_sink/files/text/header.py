"""Reads the top of a delimited file, which settles its delimiter, its NULLs and its columns."""

import csv
import re
from typing import NamedTuple

from spanner_sink.errors import SchemaError
from spanner_sink.files.settings import EmptyFileError, InputError, Settings, Style
from spanner_sink.files.source import Source
from spanner_sink.files.target import Target
from spanner_sink.files.text.escapes import Escaped
from spanner_sink.files.text.quoting import Dialect
from spanner_sink.files.text.records import Text
from spanner_sink.schema import Column

EXPORTS = (Style.POSTGRES, Style.MYSQL, Style.SPARK)
"""These write no header unless asked to, and no line that is not a row."""

_LINES_SEARCHED = 30
_EXCEL_HINT = re.compile(r'"?sep=([\t -~])"?', re.IGNORECASE)


class Header(NamedTuple):
    dialect: Dialect
    nulls: tuple[str, ...]
    """How the style spells NULL."""
    names: list[str]
    columns: dict[int, Column]
    line: str | None


class _Split(NamedTuple):
    known: int
    """How many of the names are those of columns."""
    delimiter: str
    names: list[str]


def read_header(text: Text, source: Source, settings: Settings, target: Target | None) -> Header:
    """With no target there is no table yet, and no column is matched."""
    tabs = settings.format == "tsv" or source.extension in (".tsv", ".tab", ".copy")
    if settings.style in (Style.POSTGRES, Style.MYSQL):
        tabs = tabs or (settings.format != "csv" and source.extension != ".csv")
    delimiters = settings.delimiter or ("\t,;|" if tabs else ",;\t|")
    if settings.style in EXPORTS and not settings.delimiter:
        delimiters = "\t" if tabs else delimiters
    first = text.peek()
    line: str | None = None
    if settings.columns is not None:
        names, where = settings.columns.split(","), "--columns"
        if source.extension != ".csv":  # Values hold commas far more often than tabs.
            delimiters = "".join(sorted(delimiters, key=lambda each: each != "\t"))
        fitting = (d for d in delimiters if len(_fields(_decoded(first), d)) == len(names))
        delimiter = next(fitting, settings.delimiter or ("\t" if tabs else ","))
    elif settings.style in EXPORTS and not _has_header(first, delimiters, source, settings, target):
        assert target is not None
        delimiter, where = delimiters[0], source.name
        names = _in_table_order(source, target)
    else:
        line, delimiters = _first_line(text, source, delimiters, settings)
        _, delimiter, names = _split(line, delimiters, target)
        where = f"{source.name}, line {text.line}"

    try:
        columns = _match(names, target, where) if target else {}
    except SchemaError:
        if target and line is not None:
            _diagnose(text, line, delimiters, target, where)
        raise
    # A header that puts a space after every delimiter shows that its rows do so too.
    top = line or ""
    padded = delimiter not in " \t" and 0 < top.count(delimiter) == top.count(delimiter + " ")
    style, quotes = settings.style, not settings.no_quotes
    dialect = Dialect(delimiter, quotes, padded)
    nulls: tuple[str, ...] = () if style is Style.PLAIN else ("",)
    if style is Style.SPARK:
        dialect = Escaped(delimiter, quotes, style=style)
    elif style is Style.POSTGRES and tabs:
        dialect, nulls = Escaped(delimiter, False, style=style), ("\\N",)
    elif style is Style.MYSQL:
        keeps_cr = line is None or not first.endswith(b"\r\n")
        dialect = Escaped(delimiter, quotes and not tabs, style=style, keeps_cr=keeps_cr)
        # The client writes a header, and NULL as a word; the server writes neither.
        nulls = ("\\N",) if line is None else ("\\N", "NULL")
    return Header(dialect, nulls, names, columns, line)


def _first_line(text: Text, source: Source, delimiters: str, settings: Settings) -> tuple[str, str]:
    while (line := text.readline()) is not None:
        if hint := _EXCEL_HINT.fullmatch(line):
            delimiters = settings.delimiter or hint[1]
        elif line.strip(delimiters + " \t"):
            return line, delimiters
    raise EmptyFileError(f"{source.name} is empty: it has no header line")


def _has_header(
    first: bytes, delimiters: str, source: Source, settings: Settings, target: Target | None
) -> bool:
    if settings.header:
        return True
    if target is None and not first:
        raise EmptyFileError(f"{source.name} is empty")
    known, _, names = _split(_decoded(first), delimiters, target)
    if target is None or 0 < 2 * known <= len(names):
        raise InputError(
            f"{source.name}: pass --header if the first line names the columns, "
            "or else name them with --columns"
        )
    return known > 0


def _in_table_order(source: Source, target: Target) -> list[str]:
    """An export leaves out generated columns, and those that its directories are named after."""
    table, given = target.table, target.partition
    note = f"{table.name}: text with no header was read in the order of the table's columns"
    target.summary.notes[note] = 0
    return [each.name for each in table.columns if not each.generated and each.name not in given]


def _match(names: list[str], target: Target, where: str) -> dict[int, Column]:
    named = [index for index, name in enumerate(names) if name.strip()]
    matched = target.match([names[index] for index in named], where)
    target.require([column.name for column in matched.values()], where)
    return {named[index]: column for index, column in matched.items()}


def _decoded(line: bytes) -> str:
    return line[:1_000_000].decode(errors="replace").rstrip("\r\n")


def _fields(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line[:1_000_000]], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [line]


def _split(line: str, delimiters: str, target: Target | None) -> _Split:
    """By the delimiter that yields the most of the table's columns, or failing that, of fields."""
    splits = []
    for delimiter in delimiters:
        names = _fields(line, delimiter)
        splits.append(_Split(sum(map(target.knows, names)) if target else 0, delimiter, names))
    return max(splits, key=lambda split: (split.known, len(split.names)))


def _diagnose(text: Text, line: str, delimiters: str, target: Target, where: str) -> None:
    """Raises if the line is no header at all, in which case its text may be a row's values."""
    table, known = target.table, _split(line, delimiters, target).known
    for _ in range(_LINES_SEARCHED):
        later = text.readline()
        if later is None:
            break
        if _split(later, delimiters, target).known > known:
            raise InputError(
                f"{where}: this looks like a title, for the header is on line {text.line}; "
                f"pass --skip-lines {text.line - 1}"
            ) from None
    if known:
        return
    if line.lstrip().startswith(("{", "[")):
        advice = "it looks like JSON; pass --format json"
    elif "\0" in line:
        advice = "it holds NUL bytes; pass --encoding utf-16-le, or the right --format"
    else:
        advice = (
            "check --table and --delimiter, or if the file has no header name its fields with "
            f"--columns {','.join(column.name for column in table.columns[:4])},... or its "
            "writer with --style postgres, mysql or spark"
        )
    raise InputError(f"{where}: no column of table {table.name} is named here; {advice}") from None
