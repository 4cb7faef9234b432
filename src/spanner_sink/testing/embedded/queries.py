"""Simple SELECTs, with their parameters, run on SQLite."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from spanner_sink.testing.embedded.catalog import Catalog
from spanner_sink.testing.embedded.dialect import translate
from spanner_sink.testing.embedded.model import quote
from spanner_sink.testing.embedded.reads import Result
from spanner_sink.testing.embedded.sessions import Begun
from spanner_sink.testing.embedded.status import invalid, lacks
from spanner_sink.testing.embedded.storage import ROW_ID, Storage
from spanner_sink.testing.embedded.values import Type, parser
from spanner_sink.testing.lexer import tokenize
from spanner_sink.testing.protos import TypeCode

_INFERRED = {int: "INT64", float: "FLOAT64", str: "STRING", bytes: "BYTES"}


def query(storage: Storage, catalog: Catalog, request: Any, begun: Begun) -> Result:
    schema, role = storage.schema, begun.session.role

    def table_name(name: str) -> str | None:
        if name.lower().startswith("information_schema."):
            if not begun.read_only:
                raise invalid("INFORMATION_SCHEMA cannot be queried in a read-write transaction.")
            catalog.prepare(name, role)
            return name
        table = schema.find(name.removeprefix("public.") if schema.postgresql else name)
        if table:
            schema.roles.check(role, "read", table.name)
        return table.name if table else None

    tokens = list(tokenize(request.sql.rstrip("; \n"), schema.postgresql))
    if not tokens or tokens[0].text.upper() not in ("SELECT", "WITH", "("):
        raise lacks("SQL other than SELECT")
    pieces = translate(tokens, schema.postgresql, table_name)
    with ExitStack() as arrays:
        scalars = {}
        for name, value in request.params.fields.items():
            type_ = request.param_types.get(name)
            if value.HasField("list_value") or (type_ and type_.code == TypeCode.ARRAY):
                arrays.enter_context(_as_table(storage, name, value, type_))
            else:
                scalars[name.lower()] = _scalar(value, type_)
        return _run(storage, pieces, scalars)


def _run(storage: Storage, pieces: list[str], parameters: dict[str, Any]) -> Result:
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


def _type(message: Any) -> Type:
    if message.code in (TypeCode.ARRAY, TypeCode.STRUCT, TypeCode.INTERVAL, 0):
        raise lacks(f"{TypeCode(message.code).name} parameters here")
    kind = TypeCode(message.code).name
    if message.type_annotation:
        kind = {"NUMERIC": "PG_NUMERIC", "JSON": "PG_JSONB"}.get(kind, kind)
    return Type(kind)


def _scalar(value: Any, type_: Any) -> Any:
    if type_ is not None:
        return parser(_type(type_), "parameter")(value)
    field = value.WhichOneof("kind")
    if field in ("list_value", "struct_value"):
        raise lacks("struct parameters without a type")
    return None if field in ("null_value", None) else getattr(value, field)


@contextmanager
def _as_table(storage: Storage, name: str, array: Any, type_: Any) -> Iterator[None]:
    """Holds an array parameter in a table: a column for each field of a struct, else `value`."""
    elements = array.list_value.values
    element = type_.array_element_type if type_ else None
    if element and element.code == TypeCode.STRUCT:
        fields = [(f.name or f"_{i}", f.type_) for i, f in enumerate(element.struct_type.fields)]
        rows = [each.list_value.values for each in elements]
    else:
        fields, rows = [("value", element)], [[each] for each in elements]
    if not fields or any(len(row) != len(fields) for row in rows):
        raise invalid(f"The parameter {name} does not match its type.")
    stored = [[_scalar(v, t) for v, (_, t) in zip(row, fields, strict=True)] for row in rows]
    columns = [storage.declare(n, _type(t)) if t else quote(n) for n, t in fields]
    table = quote(f"@{name}")
    try:
        storage.execute(f"CREATE TEMP TABLE {table} ({', '.join(columns)})")
    except sqlite3.Error as error:
        raise invalid(f"The parameter {name} is not valid: {error}") from None
    try:
        insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})"
        storage.connection.executemany(insert, stored)
        yield
    finally:
        storage.execute(f"DROP TABLE {table}")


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
