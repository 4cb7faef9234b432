"""Excel workbooks. Each visible sheet is a table, and its first filled row is the header."""

import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import Any

import numpy as np

from spanner_sink.errors import SchemaError
from spanner_sink.files import formats, storage
from spanner_sink.files.formats import _typed
from spanner_sink.files.settings import EmptyFileError, InputError, Settings
from spanner_sink.files.source import Source
from spanner_sink.files.text.json_text import Number

_DAMAGE = (AttributeError, LookupError, SyntaxError, TypeError, ValueError)
_CELLS_PER_PIECE = 1 << 16
_NEVER_CALCULATED = re.compile(
    rb'<c (?![^>]*t="str")[^>]*><f[ >][^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>'
)

_Row = tuple[int, list[Any]]


def _open(file: Any, name: str) -> Any:
    openpyxl = formats.library("openpyxl", "excel")
    if not zipfile.is_zipfile(file):
        raise InputError(
            f"Cannot read {name}: it is damaged, has a password, or is in the format of Excel "
            "2003; save it as .xlsx"
        )
    # It warns of the features that it would lose if it saved the workbook.
    warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
    with storage.reading(name, *_DAMAGE):
        return openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)


def _filled_rows(sheet: Any, name: str, skip: int) -> Iterator[_Row]:
    sheet.reset_dimensions()  # Some programs state them wrongly, and rows would be cut off.
    with storage.reading(name, *_DAMAGE):
        for number, cells in enumerate(sheet.iter_rows(min_row=skip + 1), skip + 1):
            values = [_value(cell) for cell in cells]
            while values and values[-1] is None:
                values.pop()
            if values:
                yield number, values


def _value(cell: Any) -> Any:
    value = cell.value
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, int | float):
        whole = value == int(value) and abs(value) < 2**53
        text = str(int(value) if whole else value)
        # A postal code is often a number that is shown with its leading zeros.
        if whole and value >= 0 and not (shown := cell.number_format).strip("0"):
            return text.zfill(len(shown)) if len(text) < len(shown) else Number(text)
        return Number(text)
    if isinstance(value, timedelta):
        minutes, seconds = divmod(abs(value), timedelta(minutes=1))
        clock = f"{minutes // 60:02}:{minutes % 60:02}:{str(seconds)[5:]}"
        return f"-{clock}" if value < timedelta() else clock
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return value.isoformat() if isinstance(value, date | time) else str(value)


class _Sheet(_typed.Reader):
    embeds_json = True

    def __init__(self, file: Any, source: Source, settings: Settings) -> None:
        self._source, self._lenient = source, settings.ignore_unknown_columns
        workbook = _open(file, source.name)
        self._sheet = workbook[source.sheet]
        self._length = self._sheet.max_row or 1
        self._rows = _filled_rows(self._sheet, source.name, settings.skip_lines)
        if settings.columns is not None:
            header = settings.columns.split(",")
        else:
            number, header = next(self._rows, (0, []))
            if not header:
                raise EmptyFileError(f"{source.name} is empty")
            self._check_header(number, header)
        named = [(str(name), at) for at, name in enumerate(header) if str(name or "").strip()]
        self.names, self._places = [name for name, _ in named], dict(named)

    def _check_header(self, number: int, header: list[Any]) -> None:
        """A title is one cell above a wider row."""
        if sum(name is not None for name in header) == 1:
            below = _filled_rows(self._sheet, self._source.name, number)
            for later, values in islice(below, 10):
                if sum(value is not None for value in values) > 1 and not self._lenient:
                    raise InputError(
                        f"{self._source.place(number)}: this looks like a title; if the header is "
                        f"on row {later}, pass --skip-lines {later - 1}"
                    )

    def pieces(self, names: list[str], after: int) -> Iterator[_typed.Piece]:
        self._check_formulas()
        width = max(self._places.values(), default=0) + 1
        nameless = set(range(width)).difference(self._places.values())
        while rows := list(islice(self._rows, max(1, _CELLS_PER_PIECE // width))):
            for number, values in rows:
                values += [None] * (width - len(values))
                stray = len(values) > width or any(values[at] is not None for at in nameless)
                if stray and not self._lenient:
                    raise SchemaError(
                        f"{self._source.place(number)}: a cell has a value but its column has no "
                        "name. Pass --ignore-unknown-columns to load without it"
                    )
            columns = {name: [row[self._places[name]] for _, row in rows] for name in names}
            fraction = min(1, rows[-1][0] / self._length)
            yield _typed.Piece(np.array([number for number, _ in rows]), columns, fraction)

    def _check_formulas(self) -> None:
        """A formula that a program wrote has no result yet, and would pass for an empty cell."""
        with self._sheet._get_source() as xml:
            tail = b""
            while chunk := xml.read(1 << 20):
                if b"<f" in (data := tail + chunk) and _NEVER_CALCULATED.search(data):
                    raise InputError(
                        f"{self._source.name} has formulas that were never calculated; open it in "
                        "a spreadsheet program and save it"
                    )
                tail = chunk[-(1 << 16) :]


def divide(source: Source, settings: Settings, notes: Counter[str]) -> list[Source]:
    with source.open(seekable=True) as file:
        sheets = _open(file, source.name).worksheets
        if settings.sheet is not None:
            chosen = [each for each in sheets if each.title.lower() == settings.sheet.lower()]
            if not chosen:
                known = ", ".join(each.title for each in sheets)
                raise InputError(f"{source.name} has no sheet {settings.sheet}; it has {known}")
            return [replace(source, sheet=chosen[0].title)]
        filled = [each for each in sheets if next(_filled_rows(each, source.name, 0), None)]
    for sheet in filled:
        if sheet.sheet_state != "visible":
            notes[f"{source.name}: the hidden sheet {sheet.title} was left out; see --sheet"] = 0
    titles = [sheet.title for sheet in filled if sheet.sheet_state == "visible"]
    return [
        replace(source, sheet=title, stem=title if len(titles) > 1 else source.stem)
        for title in titles
    ]


FORMAT = replace(_typed.format(_Sheet, ".xlsx", ".xlsm", ".xls"), divide=divide)
