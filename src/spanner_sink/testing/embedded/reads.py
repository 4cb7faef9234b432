"""Reads by key set, and the stream of chunks that carries the rows of a read or a query."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from spanner_sink.testing.embedded.keysets import Condition, equal, order_by, parse_key_set, within
from spanner_sink.testing.embedded.model import quote
from spanner_sink.testing.embedded.sessions import Session
from spanner_sink.testing.embedded.status import invalid, not_found
from spanner_sink.testing.embedded.storage import ROW_ID, Storage, present
from spanner_sink.testing.embedded.values import Type, to_wire
from spanner_sink.testing.protos import pb

CHUNK_CHARACTERS = 1 << 18  # At most 1 MiB of UTF-8, well within gRPC's default message limit.


class Result(NamedTuple):
    fields: list[tuple[str, Type]]
    rows: list[Any]


def read(storage: Storage, request: Any, session: Session) -> Result:
    table = storage.schema.table(request.table)
    storage.schema.roles.check(session.role, "read", table.name)
    columns = [table.column(name) for name in request.columns]
    parts, order, indexed = table.key, table.key, "1"
    if request.index:
        index = next((i for i in table.indexes if i.name.lower() == request.index.lower()), None)
        if index is None:
            raise not_found(f"Index not found: {request.index}")
        for column in columns:
            if column not in (*index.columns, *index.storing, *table.key_columns):
                raise not_found(
                    f"Index '{index.name}' which indexes '{table.name}' "
                    f"does not have a column named {column.name}."
                )
        parts, order, indexed = index.parts, index.parts + table.key, present(index.required)
    if not columns:
        raise invalid("Missing required field: ReadRequest.columns")
    if not request.HasField("key_set"):
        raise invalid("Missing required field: ReadRequest.key_set")

    key_set = parse_key_set(table.name, parts, request.key_set)
    match = equal([part.column for part in parts])
    conditions = [Condition(match, key) for key in key_set.keys]
    conditions += [within(parts, span) for span in key_set.ranges]
    name = quote(table.name)
    row_ids = {
        row_id
        for sql, parameters in conditions
        for (row_id,) in storage.execute(f"SELECT {ROW_ID} FROM {name} WHERE {sql}", parameters)
    }
    rows = storage.execute(
        f"SELECT {', '.join(quote(column.name) for column in columns)} FROM {name} "
        f"WHERE {ROW_ID} IN (SELECT value FROM json_each(?)) AND {indexed} "
        f"ORDER BY {order_by(order)} LIMIT ?",
        (str(list(row_ids)), request.limit or -1),
    )
    return Result([(column.name, column.type) for column in columns], rows.fetchall())


def stream(result: Result, transaction: Any, token: Any) -> Iterator[Any]:
    """PartialResultSets. As on Spanner, a message may end within a row, a string or an array."""
    fields = [{"name": name, "type_": type_.proto()} for name, type_ in result.fields]
    part = pb.PartialResultSet(metadata={"row_type": {"fields": fields}}, precommit_token=token)
    if transaction is not None:
        part.metadata.transaction.CopyFrom(transaction)
    kinds = [type_.scalar_kind for _, type_ in result.fields]
    room = CHUNK_CHARACTERS
    pending = pb.ListValue()
    for row in result.rows:
        for kind, stored in zip(kinds, row, strict=True):
            value = to_wire(kind, stored)
            while True:
                head, value, used = _cut(value, room)
                pending.append(head)
                room -= used
                if value is None and room > 0:
                    break
                part.values.extend(pending.values)
                part.chunked_value = value is not None
                yield part
                part, pending, room = pb.PartialResultSet(), pb.ListValue(), CHUNK_CHARACTERS
                if value is None:
                    break
    part.values.extend(pending.values)
    yield part


def _cut(value: Any, room: int) -> tuple[Any, Any, int]:
    """What fits in `room`, the rest or None, and the room taken."""
    if isinstance(value, str):
        return value[:room], value[room:] or None, min(len(value), room) + 2
    if not isinstance(value, list):
        return value, None, 3
    used = 2
    for i, element in enumerate(value):
        head, rest, size = _cut(element, max(room - used, 1))
        used += size
        if rest is not None or (used >= room and 0 < i < len(value) - 1):
            # The reader joins the strings that meet at a cut, so a whole one is followed by "".
            joint = [rest or ""] if isinstance(element, str) else []
            return [*value[:i], head], joint + value[i + 1 :], used
    return value, None, used
