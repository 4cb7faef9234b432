"""Spanner's types and values, in results and in query parameters."""

import base64
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

from google.protobuf import struct_pb2

from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.column import encode_column
from spanner_sink.errors import ConfigurationError
from spanner_sink.rpc import messages
from spanner_sink.schema import Column, ColumnType, Kind

Parameters = Mapping[str, tuple[ColumnType, Any]]
"""Each parameter's type and value. PostgreSQL's `$1` is named `p1`."""

_ARRAY, _PG_NUMERIC, _PG_JSONB = 8, 2, 3
_CODES = {
    Kind.BOOL: 1,
    Kind.INT64: 2,
    Kind.FLOAT64: 3,
    Kind.TIMESTAMP: 4,
    Kind.DATE: 5,
    Kind.STRING: 6,
    Kind.BYTES: 7,
    Kind.NUMERIC: 10,
    Kind.JSON: 11,
    Kind.FLOAT32: 15,
    Kind.UUID: 17,
}
_PROTO, _ENUM = 13, 14
_KINDS = {code: kind for kind, code in _CODES.items()} | {_PROTO: Kind.BYTES, _ENUM: Kind.INT64}
_DECODERS: dict[Kind, Callable[[Any], Any]] = {
    Kind.INT64: int,
    Kind.FLOAT32: float,
    Kind.FLOAT64: float,
    Kind.NUMERIC: Decimal,
    Kind.PG_NUMERIC: Decimal,
    Kind.BYTES: base64.b64decode,
    Kind.DATE: date.fromisoformat,
}


class Result(NamedTuple):
    """A whole result. Timestamps stay text, which keeps their nanoseconds, and so does JSON."""

    columns: list[Column]
    values: list[list[Any]]
    """For each column, its Python values."""
    transaction_id: bytes
    """Of the transaction that the request began, if it did."""
    precommit_token: Any

    def rows(self) -> list[tuple[Any, ...]]:
        return list(zip(*self.values, strict=True))


def read_result(stream: Sequence[bytes]) -> Result:
    parts = [messages.parse("PartialResultSet", data) for data in stream]
    metadata = parts[0].metadata if parts else messages.make("ResultSetMetadata")
    columns = [Column(each.name, _column_type(each.type_)) for each in metadata.row_type.fields]
    cells: list[Any] = []
    continued = False
    for part in parts:
        new = list(map(_plain, part.values))
        if continued and new:
            cells[-1] = _join(cells[-1], new.pop(0))
        cells += new
        continued = part.chunked_value or (continued and not part.values)
    values = [_decode(cells[at :: len(columns)], each.type) for at, each in enumerate(columns)]
    carriers = (metadata.transaction, *parts)
    tokens = [each.precommit_token for each in carriers if each.HasField("precommit_token")]
    return Result(columns, values, metadata.transaction.id, newest(tokens))


def newest(tokens: Sequence[Any]) -> Any:
    """The precommit token that a commit must carry, or None."""
    return max(filter(None, tokens), key=lambda token: token.seq_num, default=None)


def _plain(value: Any) -> Any:
    kind = value.WhichOneof("kind")
    if kind == "list_value":
        return list(map(_plain, value.list_value.values))
    return None if kind in ("null_value", None) else getattr(value, kind)


def _join(head: Any, tail: Any) -> Any:
    """A value that was cut between two messages. A list is cut inside its last text."""
    if isinstance(head, list) and head and tail and isinstance(head[-1], str):
        return [*head[:-1], head[-1] + tail[0], *tail[1:]] if type(tail[0]) is str else head + tail
    return tail if head is None else head + tail


def _decode(cells: list[Any], kind: ColumnType) -> list[Any]:
    decoder = _DECODERS.get(kind.kind)
    if decoder is None:
        return cells
    if kind.array:
        return [cell and _decode(cell, ColumnType(kind.kind)) for cell in cells]
    return [cell if cell is None else decoder(cell) for cell in cells]


def _column_type(message: Any) -> ColumnType:
    element = message.array_element_type if message.code == _ARRAY else message
    numeric = element.type_annotation == _PG_NUMERIC
    kind = Kind.PG_NUMERIC if numeric else _KINDS.get(element.code, Kind.UNKNOWN)
    return ColumnType(kind, message.code == _ARRAY, jsonb=element.type_annotation == _PG_JSONB)


def parameter_fields(parameters: Parameters) -> dict[str, Any]:
    """The fields of an ExecuteSqlRequest that carry these."""
    values, types = struct_pb2.Struct(), []
    for name, (kind, value) in parameters.items():

        def reject(rows: Vector, reason: str, name: str = name) -> None:
            if len(rows):
                raise ConfigurationError(f"Query parameter {name}: {reason}")

        cell = encode_column([value], Column(name, kind), reject).cells.join()[0].as_py()
        values.fields[name].CopyFrom(struct_pb2.ListValue.FromString(cell).values[0])
        scalar = {"code": _CODES.get(kind.kind)}
        if kind.kind is Kind.PG_NUMERIC:
            scalar = {"code": _CODES[Kind.NUMERIC], "type_annotation": _PG_NUMERIC}
        elif kind.jsonb:
            scalar["type_annotation"] = _PG_JSONB
        array = {"code": _ARRAY, "array_element_type": scalar}
        types.append({"key": name, "value": array if kind.array else scalar})
    return {"params": values, "param_types": types} if parameters else {}
