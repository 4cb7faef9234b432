"""Debezium change events in JSON, one a line, with or without their schemas."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from spanner_sink.files.batch import Batch, Unparsed
from spanner_sink.files.formats import Format, jsonl
from spanner_sink.files.formats._debezium_values import decode, is_unavailable
from spanner_sink.files.settings import Binary, InputError, Settings
from spanner_sink.files.source import Source
from spanner_sink.files.target import Target
from spanner_sink.files.text import json_lines
from spanner_sink.files.text.json_text import JsonError

_Change = tuple[dict[str, Any], bool]
"""A row, and whether it is deleted."""


def read(source: Source, target: Target, after: int) -> Iterator[Batch]:
    settings = replace(target.settings, embedded_json=True, binary=Binary.BASE64)
    events = _Events(target, settings, source.name)
    for block in json_lines.blocks(source, settings, after):
        changes: list[tuple[int, _Change]] = []
        unparsed: list[Unparsed] = []
        skipped: list[int] = []
        for index, line, record in json_lines.parse_lines(block, unparsed):
            try:
                event, schema = events.unwrap(record, line)
                if event is None or event["op"] == "m":  # A tombstone, or a message.
                    skipped.append(line)
                elif event["op"] == "t":
                    batch = _batch(target, changes, line, settings)
                    yield replace(batch, unparsed=unparsed[:], skipped=skipped, truncates=True)
                    changes, skipped, unparsed[:] = [], [], []
                else:
                    changes += [(line, change) for change in events.changes(event, schema, line)]
            except JsonError as error:
                unparsed.append(Unparsed(line, str(error), block.text(index)))
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
                reason = "not a well-formed Debezium change event"
                unparsed.append(Unparsed(line, reason, block.text(index)))
        batch = _batch(target, changes, block.last_line, settings)
        yield replace(batch, unparsed=unparsed, skipped=skipped)


def _batch(
    target: Target, changes: list[tuple[int, _Change]], end: int, settings: Settings
) -> Batch:
    batch = Batch(np.array([line for line, _ in changes], np.int64), end, target=target)
    batch.deletes = np.array([deleted for _, (_, deleted) in changes], bool)
    batch.add_objects([row for _, (row, _) in changes], settings)
    return batch


class _Events:
    def __init__(self, target: Target, settings: Settings, source: str) -> None:
        self._table, self._settings, self._source = target.table, settings, source
        self._target, self._keys = target, jsonl.Keys(target)
        self._origin: Any = None
        self._checked = False

    def unwrap(self, record: Any, line: int) -> tuple[Any, Any]:
        """The event and its schema, either of which may be None."""
        wrapped = isinstance(record, dict) and "payload" in record and "op" not in record
        event, schema = (record["payload"], record.get("schema")) if wrapped else (record, None)
        origin = (event and event.get("source")) or {}
        if origin.get("table") and event["op"] != "m":
            name = [origin.get(part) for part in ("db", "schema", "table")]
            self._origin = self._origin or name
            if name != self._origin:
                raise InputError(
                    f"{self._source}, line {line}: changes of a second source table; "
                    "split the file into one for each table"
                )
        return event, schema

    def changes(self, event: dict[str, Any], schema: Any, line: int) -> list[_Change]:
        operation = event["op"]
        if operation not in ("c", "r", "u", "d"):
            raise ValueError
        if operation == "d":
            key = self._key(event, schema, line)
            if key is None:
                raise JsonError("a delete whose `before` lacks the table's key")
            return [(key, True)]

        row, complete = self._row(event, "after", schema, line)
        if complete and not self._checked:
            self._target.require(row, f"{self._source}, line {line}")
            self._checked = True
        old = self._key(event, schema, line) if operation == "u" else None
        moved = old is not None and any(row.get(name, old[name]) != old[name] for name in old)
        if not complete and (moved or operation != "u"):
            raise JsonError("a new row with a value that the source marks as unavailable")
        if any(
            name not in row and not self._table.column(name).generated for name in self._table.key
        ):
            raise JsonError("a change whose `after` lacks the table's key")
        return [(old, True), (row, False)] if old and moved else [(row, False)]

    def _key(self, event: dict[str, Any], schema: Any, line: int) -> dict[str, Any] | None:
        """The key of the row as it was. Sources null the columns that they do not log."""
        if event.get("before") is None:
            return None
        row, _ = self._row(event, "before", schema, line)
        known = all(row.get(name) is not None for name in self._table.key)
        return row if known else None

    def _row(
        self, event: dict[str, Any], side: str, schema: Any, line: int
    ) -> tuple[dict[str, Any], bool]:
        """One side's values by column, and whether none was left out as unavailable."""
        record, row, complete = event[side], {}, True
        if not isinstance(record, dict):
            raise TypeError
        fields = _fields(_fields(schema).get(side))
        for key, column in self._keys.match(record, line):
            if side == "before" and column.name not in self._table.key:
                continue
            if is_unavailable(record[key]):
                complete = False
            else:
                field = fields.get(key, {})
                row[column.name] = decode(record[key], column.type.kind, field, self._settings)
        return row, complete


def _fields(schema: Any) -> dict[str, Any]:
    return {field["field"]: field for field in schema["fields"]} if schema else {}


FORMAT = Format(extensions=(), unit="line", read=read, ragged=True)
