"""Reads a delimited file's header, which settles its delimiter and its columns."""

import csv
import re
from typing import NamedTuple

from spanner_sink.errors import SchemaError
from spanner_sink.files import columns
from spanner_sink.files.quoting import Dialect
from spanner_sink.files.records import Text
from spanner_sink.files.settings import Format, InputError, Settings
from spanner_sink.files.source import Source
from spanner_sink.schema import Column, Table

_LINES_SEARCHED = 30
_EXCEL_HINT = re.compile(r'"?sep=([\t -~])"?', re.IGNORECASE)


class Header(NamedTuple):
    dialect: Dialect
    names: list[str]
    columns: dict[int, Column]
    line: str | None


def read_header(text: Text, source: Source, table: Table, settings: Settings) -> Header:
    usual = "\t,;|" if source.format is Format.TSV else ",;\t|"
    delimiters = settings.delimiter or usual
    quotes = not settings.no_quotes
    if settings.columns is not None:
        names = settings.columns.split(",")
        matched = _match(names, table, settings, "--columns")
        return Header(Dialect(delimiters[0], quotes), names, matched, None)

    while (line := text.readline()) is not None:
        if hint := _EXCEL_HINT.fullmatch(line):
            delimiters = settings.delimiter or hint[1]
        elif line.strip(delimiters + " \t"):
            break
    else:
        raise InputError(f"{source.name} is empty: it has no header line")

    where = f"{source.name}, line {text.line}"
    known, delimiter, names = _split(line, delimiters, table)
    try:
        matched = _match(names, table, settings, where)
    except SchemaError:
        _diagnose(text, line, known, delimiters, table, where)
        raise
    # A header that puts a space after every delimiter shows that its rows do so too.
    padded = delimiter not in " \t" and 0 < line.count(delimiter) == line.count(delimiter + " ")
    return Header(Dialect(delimiter, quotes, padded), names, matched, line)


def _match(names: list[str], table: Table, settings: Settings, where: str) -> dict[int, Column]:
    named = [index for index, name in enumerate(names) if name.strip()]
    matched = columns.match([names[index] for index in named], table, settings, where)
    columns.require([column.name for column in matched.values()], table, settings, where)
    return {named[index]: column for index, column in matched.items()}


def _split(line: str, delimiters: str, table: Table) -> tuple[int, str, list[str]]:
    """By the delimiter that yields the most of the table's columns: how many, which, the names."""
    splits = []
    for delimiter in delimiters:
        try:
            names = next(csv.reader([line[:1_000_000]], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            names = [line]
        splits.append((sum(bool(table.find(name.strip())) for name in names), delimiter, names))
    return max(splits, key=lambda split: split[0])


def _diagnose(text: Text, line: str, known: int, delimiters: str, table: Table, where: str) -> None:
    """Raises if the line is no header at all, in which case its text may be a row's values."""
    for _ in range(_LINES_SEARCHED):
        later = text.readline()
        if later is None:
            break
        if _split(later, delimiters, table)[0] > known:
            raise InputError(
                f"{where}: this looks like a title, for the header is on line {text.line}; "
                f"pass --skip-lines {text.line - 1}"
            ) from None
    if known:
        return
    if line.lstrip().startswith(("{", "[")):
        advice = "it looks like JSON; pass --format jsonl"
    elif "\0" in line:
        advice = "it holds NUL bytes; pass --encoding utf-16-le, or the right --format"
    else:
        advice = (
            "check --table and --delimiter, or if the file has no header name its fields with "
            f"--columns {','.join(column.name for column in table.columns[:4])},..."
        )
    raise InputError(f"{where}: no column of table {table.name} is named here; {advice}") from None
