"""Avro container files, those of Spanner's own export included."""

import base64
import io
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from itertools import count, takewhile
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from spanner_sink.files import formats, storage
from spanner_sink.files.formats import _typed
from spanner_sink.files.settings import InputError, Settings
from spanner_sink.files.source import Source
from spanner_sink.files.text import records
from spanner_sink.files.text.json_text import Number
from spanner_sink.schema import Kind
from spanner_sink.schema.types import parse_type

_PRIMITIVES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "fixed": pa.binary(),
    "string": pa.string(),
    "enum": pa.string(),
}
_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
_COUNTS = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    **{("long", f"timestamp-{k}"): pa.timestamp(unit, "UTC") for k, unit in _UNITS.items()},
    **{("long", f"local-timestamp-{k}"): pa.timestamp(unit) for k, unit in _UNITS.items()},
}
_AS_TEXT = {("fixed", "uuid"): _typed.uuid_text, ("fixed", "duration"): _typed.interval_text}
_DAMAGE = (
    AttributeError,
    ArithmeticError,
    LookupError,
    RecursionError,
    StopIteration,
    TypeError,
    ValueError,
)
_KEY_COLUMN = re.compile(r'[`"]?(.*?)[`"]?(?: ASC| DESC)?')
_UNREAD = re.compile(r'"logicalType": "(big-decimal|duration|[a-z-]+-nanos)"')
"""The library gives these without their meaning, which only an Arrow type would restore."""
_MOST_ROWS = 1 << 14


class _Avro(_typed.Reader):
    seeks = False

    def __init__(self, file: Any, source: Source, settings: Settings) -> None:
        self._fastavro, self._name = formats.library("fastavro", "avro"), source.name
        self._damage = (*_DAMAGE, self._fastavro.schema.SchemaParseException)
        with storage.reading(self._name, *self._damage):
            self._blocks = self._fastavro.block_reader(_Counted(file))
            self.schema = json.loads(self._blocks.metadata["avro.schema"])
            if not isinstance(self.schema, dict) or "fields" not in self.schema:
                raise InputError(f"{self._name} holds Avro values that are not records")
            self._describe()

    def _describe(self) -> None:
        """Each column's Arrow type, and what Spanner's export says of it."""
        self._named: dict[str, Any] = {}
        _collect_names(self.schema, self._named)
        # An export has the definition of a generated column, but not its values.
        fields = [each for each in self.schema["fields"] if "generationExpression" not in each]
        self.names = [each["name"] for each in fields]
        self.types, self.declared = {}, {}
        self._stored: dict[str, pa.DataType | None] = {}
        self._convert: dict[str, Any] = {}
        self._unread: dict[str, str] = {}
        for each in fields:
            name, leaf = each["name"], self._resolve(each["type"])
            listed = leaf["type"] == "array"
            if listed:
                leaf = self._resolve(leaf["items"])
            logical = (leaf["type"], leaf.get("logicalType"))
            if sql := each.get("sqlType"):
                declared = parse_type(sql, postgres=sql[0].islower())
                if declared.kind not in (Kind.UNKNOWN, Kind.NAMED):
                    self.declared[name] = declared
                if declared.kind is Kind.PG_NUMERIC:
                    self._convert[name] = _pg_numeric_text
                    leaf.pop("logicalType", None)
            if logical in _AS_TEXT:
                self._convert[name] = _AS_TEXT[logical]
            stored = pa.binary() if name in self._convert else self._arrow_type(leaf, ())
            if logical == ("string", "uuid"):
                stored = pa.string()
            if logical in _COUNTS or logical[1] in ("uuid", "duration"):
                # Arrow takes the count itself, faster and over a wider range than Python's types.
                leaf.pop("logicalType", None)
            if stored is None and (odd := _UNREAD.search(json.dumps(each["type"]))):
                self._unread[name] = odd[1]
            self._stored[name] = pa.list_(stored) if listed and stored is not None else stored
            if stored is not None and name not in self._convert:
                self.types[name] = self._stored[name]
        parts = takewhile(bool, (self.schema.get(f"spannerPrimaryKey_{n}") for n in count()))
        key = [found[1] for part in parts if (found := _KEY_COLUMN.fullmatch(part))]
        self.key = tuple(name for name in key if name in self.names)

    def _resolve(self, schema: Any) -> dict[str, Any]:
        """The definition itself, past a name or a union with null."""
        if isinstance(schema, list):
            branches = [each for each in schema if each != "null"] or ["null"]
            return self._resolve(branches[0]) if len(branches) == 1 else {"type": "union"}
        if isinstance(schema, str):
            return self._named.get(schema.rpartition(".")[2]) or {"type": schema}
        found: dict[str, Any] = schema
        return found

    def _arrow_type(self, schema: Any, within: tuple[int, ...]) -> pa.DataType | None:
        """None where Arrow has none: for a union, or a record that holds itself."""
        schema = self._resolve(schema)
        kind, logical = schema["type"], schema.get("logicalType")
        if logical in ("big-decimal", "duration"):
            return None
        if logical == "decimal" and kind in ("bytes", "fixed"):
            digits = schema["precision"]
            decimal = pa.decimal128 if digits <= 38 else pa.decimal256
            return decimal(digits, schema.get("scale", 0)) if digits <= 76 else None
        if kind in _PRIMITIVES:
            return None if logical == "uuid" else _COUNTS.get((kind, logical), _PRIMITIVES[kind])
        if kind == "union" or id(schema) in within:
            return None
        within = (*within, id(schema))
        if kind in ("array", "map"):
            inner = self._arrow_type(schema.get("items") or schema["values"], within)
            if inner is None:
                return None
            return pa.list_(inner) if kind == "array" else pa.map_(pa.string(), inner)
        parts = {each["name"]: self._arrow_type(each["type"], within) for each in schema["fields"]}
        return None if any(part is None for part in parts.values()) else pa.struct(parts)

    def pieces(self, names: list[str], after: int) -> Iterator[_typed.Piece]:
        for name in self._unread.keys() & names:
            raise InputError(
                f"{self._name}: column {name} holds Avro's {self._unread[name]} in a way that "
                "cannot be loaded; --exclude leaves it out"
            )
        with storage.reading(self._name, *self._damage):
            # As an array, a whole block is decoded in one call.
            schema = self._fastavro.parse_schema({"type": "array", "items": self.schema})
            rows: list[dict[str, Any]] = []
            end = size = 0
            for block in self._blocks:
                end += block.num_records
                if end <= after or not block.num_records:
                    continue
                data = io.BytesIO()
                self._fastavro.schemaless_writer(data, "long", block.num_records)
                size += data.write(block.bytes_.getvalue() + b"\0")
                data.seek(0)
                rows += self._fastavro.schemaless_reader(data, schema)
                if len(rows) >= _MOST_ROWS or size >= records.BLOCK_BYTES:
                    yield self._piece(rows, names, end)
                    rows, size = [], 0
            if rows:
                yield self._piece(rows, names, end)

    def _piece(self, rows: list[dict[str, Any]], names: list[str], end: int) -> _typed.Piece:
        columns: dict[str, Any] = {}
        for name in names:
            values = [row[name] for row in rows]
            if (stored := self._stored[name]) is None:
                columns[name] = [_as_json(value) for value in values]
                continue
            columns[name] = pa.array(values, stored)
            if name in self._convert:
                columns[name] = _typed.elementwise(columns[name], self._convert[name])
        return _typed.Piece(np.arange(end - len(rows), end) + 1, columns)


class _Counted:
    """The library asks for its position, which a pipe or a decompressor does not have."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._position = stream, 0

    def read(self, size: int) -> bytes:
        parts, left = [], size
        while left > 0 and (data := self._stream.read(min(left, records.BLOCK_BYTES))):
            parts.append(data)
            left -= len(data)
        self._position += size - left
        return b"".join(parts)

    def tell(self) -> int:
        return self._position


def _collect_names(schema: Any, named: dict[str, Any]) -> None:
    if isinstance(schema, list):
        for each in schema:
            _collect_names(each, named)
    elif isinstance(schema, dict):
        if schema["type"] in ("record", "error", "enum", "fixed"):
            name = schema["name"].rpartition(".")[2]
            # Two types of one name, in different namespaces, are read as a union is.
            named[name] = {"type": "union"} if name in named else dict(schema)
        inner = [schema.get("items"), schema.get("values")]
        _collect_names(inner + [each["type"] for each in schema.get("fields", ())], named)


def _pg_numeric_text(values: pa.Array) -> pa.Array:
    """The export calls these decimals, but writes a mark for NaN, a scale, and then the digits."""

    def spell(stored: bytes) -> str:
        if stored[0] == 1:
            return "NaN"
        scale = int.from_bytes(stored[1:5], signed=True)
        sign, digits, _ = Decimal(int.from_bytes(stored[5:], signed=True)).as_tuple()
        return f"{Decimal((sign, digits, -scale)):f}" if abs(scale) < 1 << 18 else "out of range"

    return pa.array([each and spell(each) for each in values.to_pylist()], pa.string())


def _as_json(value: Any) -> Any:
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, float) and not math.isfinite(value):
        return Number(json.dumps(value))
    if isinstance(value, int | float | Decimal):
        return Number(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, list):
        return [_as_json(each) for each in value]
    if isinstance(value, dict):
        return {key: _as_json(each) for key, each in value.items()}
    return str(value) if isinstance(value, UUID) else value.isoformat()


def divide(source: Source, settings: Settings, notes: Counter[str]) -> list[Source]:
    """Spanner's export has a file for every view, sequence and change stream too."""
    with source.open() as file:
        schema = _Avro(file, source, settings).schema
    if schema.get("googleStorage") != "CloudSpanner":
        return [source]
    if "spannerPrimaryKey" not in schema:
        notes[f"{source.name} describes something other than a table, and was left out"] = 0
        return []
    return [replace(source, stem=schema.get("spannerName", source.stem))]


FORMAT = replace(_typed.format(_Avro, ".avro"), divide=divide)
