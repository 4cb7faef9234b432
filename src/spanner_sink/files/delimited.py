"""CSV and TSV. Every field is read as text, so no type is ever guessed."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from spanner_sink.encoding import arrays
from spanner_sink.errors import SchemaError
from spanner_sink.files import cells
from spanner_sink.files.batch import Batch, Unparsed
from spanner_sink.files.header import Header, read_header
from spanner_sink.files.records import Block, Mask, Text
from spanner_sink.files.settings import InputError, Settings
from spanner_sink.files.source import Source
from spanner_sink.schema import Column, Kind, Table

_NULL_LIKE = {Kind.STRING: ("NA", "NULL", "null", "\\N"), Kind.BYTES: ("NULL", "null")}
_STRAY_QUOTE = "text follows a closing quote; if quotes are ordinary characters, pass --no-quotes"


def read(source: Source, table: Table, settings: Settings, after: int) -> Iterator[Batch]:
    with source.open() as stream:
        text = Text(stream, source.name, settings)
        header = read_header(text, source, table, settings)
        for block in text.blocks(after, header.dialect.find_quoted):
            good, unparsed = _sort_out(block, header, source.name)
            batch = Batch(table, block.lines[good], block.last_line, unparsed=unparsed)
            if good.any():
                fields = _parse(block, good, header, settings)
                _convert(batch, fields, header, settings, source.name)
            yield batch


def _sort_out(block: Block, header: Header, name: str) -> tuple[Mask, list[Unparsed]]:
    """The records that are rows, and those that are malformed. The rest are blank."""
    dialect, width, records = header.dialect, len(header.names), block.records
    counts = np.diff(np.searchsorted(np.flatnonzero(dialect.delimiters(block)), block.bounds)) + 1
    filled = ~_blank(block, dialect.delimiter)
    reasons = {
        index: (
            f"too {'many' if counts[index] > width else 'few'} fields for the {width} columns; "
            "a delimiter within a value needs quotes around the value"
        )
        for index in np.flatnonzero(filled & (counts != width)).tolist()
    }
    if header.line and width > 1:
        repeats = pc.is_in(records, pa.array([header.line + end for end in ("\n", "\r\n", "\r")]))
        reasons |= dict.fromkeys(pc.indices_nonzero(repeats).to_pylist(), "repeats the header")
    for index in dialect.misquoted(block).tolist():
        if "\n" in block.text(index) or "\r" in block.text(index):
            # An unclosed quote has swallowed lines, and there is no telling where rows start.
            raise InputError(f"{name}, line {block.lines[index]}: {_STRAY_QUOTE}")
        reasons[index] = _STRAY_QUOTE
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


def _parse(block: Block, good: Mask, header: Header, settings: Settings) -> list[pa.Array]:
    dialect = header.dialect
    data = block.data
    if not good.all():
        data = bytes(arrays.content(block.records.filter(arrays.from_numpy(good))))
    if dialect.padded:
        data = dialect.unpadded(data)
    names = [str(index) for index in range(len(header.names))]
    parsed = csv.read_csv(
        # The empty line keeps Arrow from taking a leading U+FEFF in a value for a byte-order mark.
        pa.py_buffer(b"\n" + data),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 2),
        csv.ParseOptions(
            delimiter=dialect.delimiter, quote_char=dialect.quotes and '"', newlines_in_values=True
        ),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            check_utf8=False,
            null_values=list(settings.null),
            strings_can_be_null=bool(settings.null),
            quoted_strings_can_be_null=False,
        ),
    )
    return [column.chunk(0) for column in parsed.combine_chunks().columns]


def _convert(
    batch: Batch, fields: list[pa.Array], header: Header, settings: Settings, name: str
) -> None:
    for index, text in enumerate(fields):
        if column := header.columns.get(index):
            batch.add(column.name, text, cells.convert(text, column.type, settings, csv=True))
            _remark(batch, column, text, settings)
        elif not (header.names[index].strip() or settings.ignore_unknown_columns):
            filled = pc.indices_nonzero(pc.binary_length(pc.utf8_trim_whitespace(text)))
            if len(filled):
                raise SchemaError(
                    f"{name}, line {batch.positions[filled[0].as_py()]}: field {index + 1} has a "
                    "value but no name. Pass --ignore-unknown-columns to load without it"
                )


def _remark(batch: Batch, column: Column, text: pa.Array, settings: Settings) -> None:
    """Text is loaded as it stands, so say where the file may have meant NULL."""
    words = None if column.type.array or settings.null else _NULL_LIKE.get(column.type.kind)
    if words:
        for word in text.filter(pc.is_in(text, pa.array(words, pa.string()))).value_counts():
            remark = f"{word[0]} was loaded as a value; --null '{word[0]}' makes it NULL"
            batch.notes[column.name, remark] += word[1].as_py()
