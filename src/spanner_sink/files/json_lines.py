"""JSON Lines: one object a line, its keys naming columns."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from spanner_sink.files import cells, columns, json_text
from spanner_sink.files.batch import Batch, Unparsed
from spanner_sink.files.json_text import JsonError
from spanner_sink.files.records import Block, Text
from spanner_sink.files.settings import InputError, Settings
from spanner_sink.files.source import Source
from spanner_sink.schema import NUMBERS, Column, Kind, Table

_NATIVE = {Kind.INT64: pa.int64(), Kind.BOOL: pa.bool_()}


class Keys:
    """Renames objects' keys to columns, matching each distinct set of keys once."""

    def __init__(self, table: Table, settings: Settings, source: str) -> None:
        self._table, self._settings, self._source = table, settings, source
        self._matched: dict[tuple[str, ...], list[tuple[str, Column]]] = {}

    def match(self, record: dict[str, Any], line: int) -> list[tuple[str, Column]]:
        keys = tuple(record)
        if keys not in self._matched:
            found = columns.match(keys, self._table, self._settings, f"{self._source}, line {line}")
            self._matched[keys] = [(keys[index], column) for index, column in found.items()]
        return self._matched[keys]

    def rename(self, record: dict[str, Any], line: int) -> dict[str, Any]:
        return {column.name: record[key] for key, column in self.match(record, line)}


def parse_lines(block: Block, unparsed: list[Unparsed]) -> Iterator[tuple[int, int, Any]]:
    """Each record's index, line and value. Those that are not JSON go to `unparsed`."""
    lines = block.lines.tolist()
    for index, raw in enumerate(block.data.splitlines()):
        if text := raw.decode().strip():
            try:
                yield index, lines[index], json_text.parse(text)
            except JsonError as error:
                reason = str(error)
                if text.endswith((",", ",}", ", }")):
                    reason += "; a line must hold one whole object, with no trailing comma"
                elif text.startswith(("#", "//", "```")):
                    reason += "; remove the comment or fence, or pass --skip-lines"
                unparsed.append(Unparsed(lines[index], reason, text))


def blocks(source: Source, settings: Settings, after: int) -> Iterator[Block]:
    with source.open() as stream:
        for number, block in enumerate(Text(stream, source.name, settings).blocks(after)):
            if number == 0 and re.match(rb"\s*(\[|\{\s*\n)", block.data):
                raise InputError(
                    f"{source.name} is a JSON array or is indented, not one object a line; "
                    "convert it with jq -c '.[]' or jq -c ."
                )
            yield block


def read(source: Source, table: Table, settings: Settings, after: int) -> Iterator[Batch]:
    checked = False
    for block in blocks(source, settings, after):
        keys = Keys(table, settings, source.name)
        if not checked:
            _reject_changelog(block, table, source.name)
        batch = _read_flat(block, keys, table, settings) or _read_any(block, keys, table, settings)
        if not checked and len(batch.positions):
            columns.require(batch.values, table, settings, source.name)
            checked = True
        yield batch


def _first_object(block: Block) -> dict[str, Any]:
    try:
        first = json_text.parse(block.text(0))
    except JsonError:
        return {}
    return first if isinstance(first, dict) else {}


def _reject_changelog(block: Block, table: Table, name: str) -> None:
    first = _first_object(block)
    for envelope in ({"op", "after"}, {"op", "before"}, {"schema", "payload"}):
        if envelope <= first.keys() and not all(map(table.find, envelope)):
            raise InputError(f"{name} looks like a Debezium changelog; pass --format debezium")


def _read_any(block: Block, keys: Keys, table: Table, settings: Settings) -> Batch:
    rows, lines = [], []
    unparsed: list[Unparsed] = []
    for index, line, record in parse_lines(block, unparsed):
        if not isinstance(record, dict):
            unparsed.append(Unparsed(line, "not a JSON object", block.text(index)))
        elif row := keys.rename(record, line):
            rows.append(row)
            lines.append(line)
        else:
            unparsed.append(Unparsed(line, "no key names a column", block.text(index)))
    batch = Batch(table, np.array(lines, np.int64), block.last_line, unparsed=unparsed)
    batch.add_objects(rows, settings)
    for name in batch.values:
        if table.column(name).type.kind is Kind.JSON and not settings.embedded_json:
            strings = (value for row in rows if isinstance(value := row.get(name), str))
            if count := sum(value.startswith(("{", "[")) for value in strings):
                remark = "a string was loaded as a JSON string; --embedded-json reads it as JSON"
                batch.notes[name, remark] += count
    return batch


def _read_flat(block: Block, keys: Keys, table: Table, settings: Settings) -> Batch | None:
    """By Arrow's parser, if every line is a flat object with the keys of the first; else None.

    That parser cannot tell an absent key from a null, nor keep a number as text, so the first is
    ruled out by counting and the second is got round by quoting the numbers that need it.
    """
    first = _first_object(block)
    matched = keys.match(first, int(block.lines[0]))
    respelled = settings.decimal_mark or settings.thousands_mark or settings.null
    if not first or len(matched) < len(first) or respelled:
        return None
    types, exact = {}, []
    for key, column in matched:
        kind = column.type.kind
        if column.type.array or kind is Kind.JSON or not re.fullmatch(r"\w+", key, re.ASCII):
            return None
        types[key] = pa.string() if type(first[key]) is str else _NATIVE.get(kind, pa.string())
        if kind in NUMBERS and types[key] == pa.string():
            exact.append(key)
    records = block.records
    if not pc.all(pc.match_substring_regex(records, r"^\{[^\n]*\}[ \r\n]*$")).as_py():
        return None

    whole = pa.array([block.data], pa.binary())
    if exact:
        number = r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?"
        member = rf'([{{,] ?"(?:{"|".join(exact)})": ?)({number})'
        whole = pc.replace_substring_regex(whole, member, r'\1"\2"')
    data = whole[0].as_buffer()
    try:
        parsed = arrow_json.read_json(
            pa.BufferReader(data),
            arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            arrow_json.ParseOptions(pa.schema(types), unexpected_field_behavior="error"),
        ).combine_chunks()
        parsed.validate(full=True)
    except pa.ArrowInvalid:
        return None
    nulls = sum(column.null_count for column in parsed.columns)
    if len(parsed) != len(records) or (
        nulls and nulls != pc.count_substring_regex(whole, r'\w": ?null')[0].as_py()
    ):
        return None

    batch = Batch(table, block.lines, block.last_line)
    for key, column in matched:
        values = parsed[key].chunk(0)
        if values.type == pa.string():
            batch.add(column.name, values, cells.convert(values, column.type, settings, csv=False))
        else:
            batch.values[column.name] = values
    return batch
