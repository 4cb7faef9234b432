"""Reads by key set and simple SELECTs, and the stream of chunks that carries their rows."""

import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple

from spanner_sink.testing.embedded import catalog
from spanner_sink.testing.embedded.dialect import translate
from spanner_sink.testing.embedded.keysets import Condition, equal, order_by, parse_key_set, within
from spanner_sink.testing.embedded.model import quote
from spanner_sink.testing.embedded.status import invalid, lacks, not_found
from spanner_sink.testing.embedded.storage import ROW_ID, Storage, present
from spanner_sink.testing.embedded.values import Type, parser, to_wire
from spanner_sink.testing.lexer import tokenize
from spanner_sink.testing.protos import TypeCode, pb

CHUNK_CHARACTERS = 1 << 18  # At most 1 MiB of UTF-8, well within gRPC's default message limit.

_INFERRED = {int: "INT64", float: "FLOAT64", str: "STRING", bytes: "BYTES"}


class Result(NamedTuple):
    fields: list[tuple[str, Type]]
    rows: list[Any]


def read(storage: Storage, request: Any) -> Result:
    table = storage.schema.table(request.table)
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


def query(storage: Storage, request: Any) -> Result:
    schema = storage.schema

    def table_name(name: str) -> str | None:
        namespace, _, view = name.lower().partition(".")
        if namespace == "information_schema":
            if view not in catalog.VIEWS:
                raise invalid(f"Table not found: {name}")
            return name
        table = schema.find(name.removeprefix("public.") if schema.postgresql else name)
        return table.name if table else None

    tokens = list(tokenize(request.sql.rstrip("; \n"), schema.postgresql))
    if not tokens or tokens[0].text.upper() not in ("SELECT", "WITH"):
        raise lacks("SQL other than SELECT")
    pieces = translate(tokens, schema.postgresql, table_name)
    parameters = {
        name.lower(): _parameter(value, request.param_types.get(name))
        for name, value in request.params.fields.items()
    }
    storage.execute("PRAGMA query_only = ON")
    try:
        cursor = storage.execute(" ".join(pieces), parameters)
        rows = cursor.fetchall()
    except (sqlite3.Error, ValueError, ArithmeticError) as error:
        message = str(error).replace("no such table", "Table not found")
        raise invalid(f"{message} (the embedded engine runs simple SELECTs, on SQLite)") from None
    finally:
        storage.execute("PRAGMA query_only = OFF")

    declared = _declared_types(storage, pieces)
    fields, kept = [], []
    for i, (name, *_) in enumerate(cursor.description):
        if name != ROW_ID.strip("`"):
            sample = next((row[i] for row in rows if row[i] is not None), 0)
            type_ = declared.get(i) or Type(_INFERRED[type(sample)])
            fields.append((name if name.isidentifier() else "", type_))
            kept.append(i)
    return Result(fields, [[row[i] for i in kept] for row in rows])


def _parameter(value: Any, type_: Any) -> Any:
    if type_ is None:
        field = value.WhichOneof("kind")
        if field in ("list_value", "struct_value"):
            raise lacks("array and struct parameters")
        return None if field in ("null_value", None) else getattr(value, field)
    if type_.code in (TypeCode.ARRAY, TypeCode.STRUCT, TypeCode.INTERVAL, 0):
        raise lacks(f"{TypeCode(type_.code).name} parameters")
    return parser(Type(TypeCode(type_.code).name), "parameter")(value)


def _declared_types(storage: Storage, pieces: list[str]) -> dict[int, Type]:
    """The types of the result columns that are a table's columns, or their MIN, MAX or SUM."""
    # SQLite tells such types only for a view, and only for a bare column.
    bare = [
        "NULL" if piece.startswith(":") else piece
        for piece, after in zip(pieces, [*pieces[1:], ""], strict=True)
        if not (piece.upper() in ("MIN", "MAX", "SUM") and after == "(")
    ]
    try:
        storage.execute(f"CREATE TEMP VIEW `result types` AS {' '.join(bare)}")
        columns = storage.execute("PRAGMA table_info(`result types`)").fetchall()
    except sqlite3.Error:
        raise lacks("this query") from None
    finally:
        storage.execute("DROP VIEW IF EXISTS temp.`result types`")
    return {i: storage.declared[name] for i, _, name, *_ in columns if name in storage.declared}


def stream(result: Result, transaction: Any) -> Iterator[Any]:
    """PartialResultSets. As on Spanner, a message may end within a row, a string or an array."""
    fields = [{"name": name, "type_": type_.proto()} for name, type_ in result.fields]
    part = pb.PartialResultSet(metadata={"row_type": {"fields": fields}})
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
