"""Delimited text. Every field is read as text, so no type is ever guessed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding import arrays
from spanner_sink.errors import SchemaError
from spanner_sink.files.batch import Batch, Unparsed
from spanner_sink.files.formats import Format, Sampler
from spanner_sink.files.settings import Binary, InputError, Settings, Style
from spanner_sink.files.source import Source
from spanner_sink.files.target import Target
from spanner_sink.files.text import doubts
from spanner_sink.files.text.escapes import Escaped
from spanner_sink.files.text.header import EXPORTS, Header, read_header
from spanner_sink.files.text.records import Block, Integers, Mask, Text
from spanner_sink.files.values.base import Cells, faults_where
from spanner_sink.schema import Column, Kind

_NULL_WORDS = ("NULL", "\\N")
_NULL_LIKE = {Kind.STRING: ("NA", "null"), Kind.BYTES: ("null",)}


@dataclass
class _Rows:
    """The well-formed records of a block."""

    source: Source
    header: Header
    settings: Settings
    data: bytes
    lines: Integers
    last_line: int
    unparsed: list[Unparsed]

    def split(self, nulls: tuple[str, ...]) -> list[pa.Array]:
        if not len(self.lines):
            return []
        return self.header.dialect.split(self.data, len(self.header.names), nulls)

    @cached_property
    def fields(self) -> list[pa.Array]:
        return self.split(self.header.nulls + self.settings.null)

    @cached_property
    def with_empty_strings(self) -> list[pa.Array]:
        return self.split(self.settings.null)

    def text(self, index: int) -> pa.Array:
        """A column that has to be UTF-8."""
        text = self.fields[index]
        if isinstance(self.header.dialect, Escaped):
            try:
                text.validate(full=True)
            except pa.ArrowInvalid:
                raise InputError(
                    f"{self.source.name}, from line {self.lines[0]}: field {index + 1} holds bytes "
                    "that are not UTF-8; its column must be BYTES, or else pass --encoding"
                ) from None
        return text

    def first_filled(self, index: int) -> str | None:
        filled = pc.indices_nonzero(pc.binary_length(pc.ascii_trim_whitespace(self.fields[index])))
        return self.source.place(self.lines[filled[0].as_py()]) if len(filled) else None

    def check_null_words(self, index: int, name: str) -> None:
        """Stops at an unquoted word that databases write for NULL, in a column that can hold it."""
        text = self.fields[index]
        if self.settings.style or self.settings.null:
            return
        words = pc.is_in(text, pa.array(_NULL_WORDS, pa.string()))
        if words.true_count:
            unquoted = pc.indices_nonzero(pc.and_(words, self.split(_NULL_WORDS)[index].is_null()))
            if len(unquoted):
                row = unquoted[0].as_py()
                raise doubts.null_word(self.source.place(self.lines[row]), name, text[row].as_py())


def read(source: Source, target: Target, after: int) -> Iterator[Batch]:
    for rows in _blocks(source, target.settings, target, after):
        batch = Batch(rows.lines, rows.last_line, target=target, unparsed=rows.unparsed)
        for index in range(len(rows.fields)):
            if column := rows.header.columns.get(index):
                _add(batch, column, rows, index)
            elif not (rows.header.names[index].strip() or target.settings.ignore_unknown_columns):  # noqa: SIM102
                if place := rows.first_filled(index):
                    raise _nameless(place, index)
        yield batch


def survey(source: Source, sampler: Sampler) -> None:
    for rows in _blocks(source, sampler.settings, None, 0):
        names = rows.header.names
        wanted = sampler.header(names)
        if not wanted:
            return
        for index in wanted if len(rows.lines) else ():
            rows.check_null_words(index, names[index])
            sampler.text(names[index], rows.text(index))


def _blocks(
    source: Source, settings: Settings, target: Target | None, after: int
) -> Iterator[_Rows]:
    with source.open() as stream:
        text = Text(stream, source.name, settings)
        header = read_header(text, source, settings, target)
        text.checks_utf8 = settings.style is not Style.MYSQL
        empty = True
        for block in text.blocks(after, header.dialect.find_quoted):
            doubts.check(block, header, source, settings)
            good, unparsed = _sort_out(block, header, source, settings)
            data, empty = block.data, False
            if not good.all():
                data = bytes(arrays.content(block.records.filter(arrays.from_numpy(good))))
            lines = block.lines[good]
            yield _Rows(source, header, settings, data, lines, block.last_line, unparsed)
        if empty:
            yield _Rows(source, header, settings, b"", np.empty(0, np.int64), text.line, [])


def _sort_out(
    block: Block, header: Header, source: Source, settings: Settings
) -> tuple[Mask, list[Unparsed]]:
    """The records that are rows, and those that are malformed. The rest are blank."""
    dialect, width, records = header.dialect, len(header.names), block.records
    counts = np.diff(np.searchsorted(np.flatnonzero(dialect.delimiters(block)), block.bounds)) + 1
    if settings.style in EXPORTS:
        # An empty line is a row if there is one column. COPY may mark the end of its data.
        others = [b"\\.\n", b"\\.\r\n"] * (settings.style is Style.POSTGRES)
        others += [b"\n", b"\r\n"] * (width > 1)
        filled = ~arrays.true(pc.is_in(records, arrays.binary(others)))
    else:
        filled = ~_blank(block, dialect.delimiter)
    advice = "a delimiter within a value needs quotes around the value"
    if header.line is None:
        advice += ", and --columns must name every field"
    reasons = {
        index: f"too {'many' if counts[index] > width else 'few'} fields for the {width} columns; "
        + advice
        for index in np.flatnonzero(filled & (counts != width)).tolist()
    }
    if header.line and width > 1:
        repeats = pc.is_in(records, pa.array([header.line + end for end in ("\n", "\r\n", "\r")]))
        reasons |= dict.fromkeys(pc.indices_nonzero(repeats).to_pylist(), "repeats the header")
    for index in dialect.misquoted(block).tolist():
        record = block.text(index)
        if isinstance(dialect, Escaped):
            reason = "a quote with no backslash; if the file doubles its quotes, pass --style plain"
        elif '\\"' in record:
            reason = "a quote escaped by a backslash; pass --style spark or --style mysql"
        else:
            reason = "text follows a closing quote; if quotes are ordinary characters, pass "
            reason += "--no-quotes, or for a database's export --style postgres or mysql"
        if "\n" in record or "\r" in record:
            # An unclosed quote has swallowed lines, and there is no telling where rows start.
            raise InputError(f"{source.place(block.lines[index])}: {reason}")
        reasons[index] = reason
    filled[list(reasons)] = False
    return filled, [
        Unparsed(int(block.lines[index]), reason, block.text(index))
        for index, reason in sorted(reasons.items())
    ]


def _blank(block: Block, delimiter: str) -> Mask:
    """Empty lines, and the rows of bare delimiters that spreadsheets leave."""
    first = np.frombuffer(block.data, np.uint8)[block.bounds[:-1]]
    blank: Mask = np.isin(first, list(f'{delimiter} \t\r\n"'.encode()))
    if blank.any():
        pattern = rf'^(?:(?: *(?:"")?\x{ord(delimiter):02x})+ *(?:"")?)?\s*$'
        blank &= arrays.true(pc.match_substring_regex(block.records, pattern))
    return blank


def _add(batch: Batch, column: Column, rows: _Rows, index: int) -> None:
    settings, kind = rows.settings, None if column.type.array else column.type.kind
    if kind is Kind.BYTES and settings.style is Style.MYSQL:  # noqa: SIM102
        if settings.binary in (None, Binary.RAW):
            _add_blob(batch, column, rows.fields[index], settings)
            return
    text = rows.text(index)
    if kind in _NULL_LIKE:
        rows.check_null_words(index, column.name)
        if not (settings.null or settings.style):
            _remark(batch, column, text)
    if kind is Kind.STRING and text.null_count and not (column.nullable or settings.style):
        text = rows.with_empty_strings[index]
    batch.add_text(column, text, csv=not isinstance(rows.header.dialect, Escaped))


def _add_blob(batch: Batch, column: Column, text: pa.Array, settings: Settings) -> None:
    if settings.encoding:
        raise InputError(
            f"--encoding would change the bytes of column {column.name}; export the table in "
            "utf8mb4, or with its BLOBs in hexadecimal"
        )
    values, faults = text.view(pa.binary()), {}
    if settings.binary is None:
        reason = "bytes that may be hexadecimal or as they stand; pass --binary hex or --binary raw"
        faults = faults_where(pc.match_substring_regex(values, r"^0x([0-9A-F]{2})*$"), reason)
    batch.add(column.name, text, Cells(values, faults))


def _remark(batch: Batch, column: Column, text: pa.Array) -> None:
    """Text is loaded as it stands, so say where the file may have meant NULL."""
    words = pa.array(_NULL_LIKE[column.type.kind], pa.string())
    for word in text.filter(pc.is_in(text, words)).value_counts():
        remark = f"{word[0]} was loaded as a value; --null '{word[0]}' makes it NULL"
        batch.remark(column.name, remark, word[1].as_py())


def _nameless(place: str, index: int) -> SchemaError:
    return SchemaError(
        f"{place}: field {index + 1} has a value but no name. "
        "Pass --ignore-unknown-columns to load without it"
    )


FORMAT = Format(extensions=(".csv", ".txt"), unit="line", read=read, survey=survey)
