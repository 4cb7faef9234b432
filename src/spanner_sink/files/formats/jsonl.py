"""JSON Lines: one object a line, its keys naming columns."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from spanner_sink.files.batch import Batch, Unparsed
from spanner_sink.files.formats import Format, Sampler
from spanner_sink.files.settings import InputError
from spanner_sink.files.source import Source
from spanner_sink.files.target import Target
from spanner_sink.files.text import json_lines, json_text
from spanner_sink.files.text.json_text import JsonError
from spanner_sink.files.text.records import Block
from spanner_sink.schema import NUMBERS, Column, Kind, Table

_NATIVE = {Kind.INT64: pa.int64(), Kind.BOOL: pa.bool_()}


class Keys:
    """Renames objects' keys to columns, matching each distinct set of keys once."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._matched: dict[tuple[str, ...], list[tuple[str, Column]]] = {}

    def match(self, record: dict[str, Any], line: int) -> list[tuple[str, Column]]:
        keys = tuple(record)
        if keys not in self._matched:
            found = self._target.match(keys, self._target.source.place(line))
            self._matched[keys] = [(keys[index], column) for index, column in found.items()]
        return self._matched[keys]

    def rename(self, record: dict[str, Any], line: int) -> dict[str, Any]:
        return {column.name: record[key] for key, column in self.match(record, line)}


def read(source: Source, target: Target, after: int) -> Iterator[Batch]:
    return read_blocks(json_lines.blocks(source, target.settings, after), target)


def read_blocks(blocks: Iterable[Block], target: Target) -> Iterator[Batch]:
    checked = False
    for block in blocks:
        keys = Keys(target)
        if not checked:
            _reject_changelog(block, target.table, target.source.name)
        batch = _read_flat(block, keys, target) or _read_any(block, keys, target)
        if not checked and len(batch.positions):
            target.require(batch.values, target.source.name)
            checked = True
        yield batch


def survey(source: Source, sampler: Sampler) -> None:
    survey_blocks(json_lines.blocks(source, sampler.settings, 0), source, sampler)


def survey_blocks(blocks: Iterable[Block], source: Source, sampler: Sampler) -> None:
    for number, block in enumerate(blocks):
        if number == 0:
            _reject_changelog(block, Table("", (), ()), source.name)
        rows = [row for *_, row in json_lines.parse_lines(block, []) if isinstance(row, dict)]
        names = list({name: None for row in rows for name in row})
        for index in sampler.header(names):
            sampler.json(names[index], [row.get(names[index]) for row in rows])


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


def _read_any(block: Block, keys: Keys, target: Target) -> Batch:
    table, settings = target.table, target.settings
    rows, lines = [], []
    unparsed: list[Unparsed] = []
    for index, line, record in json_lines.parse_lines(block, unparsed):
        if not isinstance(record, dict):
            unparsed.append(Unparsed(line, "not a JSON object", block.text(index)))
        elif row := keys.rename(record, line):
            rows.append(row)
            lines.append(line)
        else:
            unparsed.append(Unparsed(line, "no key names a column", block.text(index)))
    batch = Batch(np.array(lines, np.int64), block.last_line, target=target, unparsed=unparsed)
    batch.add_objects(rows, settings)
    for name in batch.values:
        if table.column(name).type.kind is Kind.JSON and not settings.embedded_json:
            strings = (value for row in rows if isinstance(value := row.get(name), str))
            if count := sum(value.startswith(("{", "[")) for value in strings):
                remark = "a string was loaded as a JSON string; --embedded-json reads it as JSON"
                batch.remark(name, remark, count)
    return batch


def _read_flat(block: Block, keys: Keys, target: Target) -> Batch | None:
    """By Arrow's parser, if every line is a flat object with the keys of the first; else None.

    That parser cannot tell an absent key from a null, nor keep a number as text, so the first is
    ruled out by counting and the second is got round by quoting the numbers that need it.
    """
    settings, first = target.settings, _first_object(block)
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

    batch = Batch(block.lines, block.last_line, target=target)
    for key, column in matched:
        values = parsed[key].chunk(0)
        if values.type == pa.string():
            batch.add_text(column, values)
        else:
            batch.values[column.name] = values
    return batch


FORMAT = Format(
    extensions=(".jsonl", ".ndjson"), unit="line", read=read, survey=survey, ragged=True
)
