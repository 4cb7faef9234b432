"""Runs the encoder on one column, and reads the bytes back with Google's classes."""

import base64
from datetime import date
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
from google.cloud.spanner_v1 import types

from spanner_sink import Operation
from spanner_sink.encoding import arrays, streams
from spanner_sink.encoding.chunk import encode
from spanner_sink.encoding.copying import Copier
from spanner_sink.encoding.rows import ArrowRows, ObjectRows
from spanner_sink.encoding.shape import Form, resolve
from spanner_sink.schema import Column, Kind, Schema, Table, parse_type

FORM = Form(Operation.INSERT, "T", ("V",))


class Refusal(str):
    """Stands in the result for a row that the encoder refused; the text is the reason."""


def instant(text):
    """Nanoseconds since 1970, which Python's datetime cannot hold."""
    assert text.endswith("Z")
    whole, _, fraction = text[:-1].partition(".")
    return int(np.datetime64(whole, "s").astype(int)) * 10**9 + int(fraction.ljust(9, "0"))


READERS = {
    Kind.INT64: int,
    Kind.FLOAT32: float,
    Kind.FLOAT64: float,
    Kind.NUMERIC: Decimal,
    Kind.PG_NUMERIC: Decimal,
    Kind.BYTES: lambda text: base64.b64decode(text, validate=True),
    Kind.DATE: date.fromisoformat,
    Kind.TIMESTAMP: lambda text: text if text.startswith("spanner.") else instant(text),
    Kind.UUID: UUID,
}


def _read(value, kind):
    field = value.WhichOneof("kind")
    if field == "list_value":
        return [_read(element, kind) for element in value.list_value.values]
    if field == "string_value":
        return READERS.get(kind, str)(value.string_value)
    assert field != "number_value" or np.isfinite(value.number_value)
    return None if field == "null_value" else getattr(value, field)


def _inputs(values, schema):
    if isinstance(values, list):
        rows, _ = Copier(resolve(FORM, schema)).many([(value,) for value in values])
        yield ObjectRows(FORM, np.arange(len(rows)), rows, {})
        return
    start = 0
    for batch in streams.open_stream(pa.table({"V": values}))[1]:
        if len(batch):
            columns, _ = streams.next_slice(batch, len(batch), 2**30)
            yield ArrowRows(FORM, np.arange(start, start := start + len(batch)), columns)


def round_trip(type_name, values):
    """What Spanner would be sent for each value of a list or an Arrow array."""
    kind = parse_type(type_name, postgres=type_name.islower())
    schema = Schema([Table("T", (Column("V", kind),), ())])
    results = {}
    for given in _inputs(values, schema):
        chunk, failures = encode(given, schema)
        assert all((each.table, each.column) == ("T", "V") for each in failures)
        results |= {each.position: Refusal(each.reason) for each in failures}
        if chunk:
            body = arrays.content(chunk.encoded).tobytes()
            data = chunk.shape.prefix(4, len(body)) + body
            request = types.CommitRequest.pb().FromString(data)
            assert request.ByteSize() == len(data)
            [mutation] = request.mutations
            assert (mutation.insert.table, list(mutation.insert.columns)) == ("T", ["V"])
            for at, row in zip(chunk.given.sequence, mutation.insert.values, strict=True):
                [value] = row.values
                results[at] = _read(value, kind.kind)
    return [results[at] for at in range(len(values))]
