"""The rows, in SQLite, and the schema changes that reshape them.

SQLite only stores, finds and computes. It enforces nothing, because its rules for NULL keys and
for when a constraint is checked are not Spanner's.
"""

import graphlib
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from spanner_sink.testing.embedded import dialect
from spanner_sink.testing.embedded.ddl import apply_statement
from spanner_sink.testing.embedded.keysets import Condition, equal, exact
from spanner_sink.testing.embedded.model import Column, Row, Schema, Table, pick, quote
from spanner_sink.testing.embedded.status import Code, Refusal, lacks, precondition
from spanner_sink.testing.embedded.values import Type, computed_value

ROW_ID = "`row id`"  # A user's column may be called rowid, but no name has a space.
_COLLATIONS = {"NUMERIC": "decimal", "PG_NUMERIC": "decimal", "TIMESTAMP": "instant"}


def _affinity(type_: Type) -> str:
    # REAL would lose the sign of zero.
    by_kind = {"INT64": "INT", "ENUM": "INT", "BOOL": "INT", "BYTES": "BLOB", "PROTO": "BLOB"}
    kind = type_.scalar_kind
    return "BLOB" if kind.startswith("FLOAT") else by_kind.get(kind, "TEXT")


def _collation(type_: Type) -> str:
    return f"COLLATE {_COLLATIONS.get(type_.scalar_kind, 'BINARY')}"


class Storage:
    def __init__(self, postgresql: bool) -> None:
        self.schema = Schema(postgresql)
        self.statements: list[str] = []
        self.protos: dict[str, str] = {}
        self.declared: dict[str, Type] = {}
        """Spanner's type for each type name that SQLite was given."""
        # An empty name makes a temporary file, so memory does not grow with the data.
        self.connection = sqlite3.connect(
            "", isolation_level=None, check_same_thread=False, cached_statements=1024
        )
        self.execute = self.connection.execute
        for pragma in ("journal_mode = MEMORY", "synchronous = OFF", "cache_size = -32768"):
            self.execute(f"PRAGMA {pragma}")
        self.now = ""
        """What CURRENT_TIMESTAMP() gives."""
        self.version = 0
        """Rises whenever rows or the schema may have changed."""
        dialect.install(self.connection, lambda: self.now)

    @contextmanager
    def atomic(self) -> Iterator[None]:
        self.version += 1
        self.execute("BEGIN")
        with self.connection:
            yield

    def declare(self, name: str, type_: Type) -> str:
        plain = Type(type_.kind, type_.array, proto_name=type_.proto_name)
        known = {value: key for key, value in self.declared.items()}
        spelling = known.get(plain, f"{_affinity(plain)}_{len(known)}")
        self.declared[spelling] = plain
        return f"{quote(name)} {spelling} {_collation(plain)}"

    def select(self, table: Table, where: Condition) -> list[tuple[int, Row]]:
        names = [column.name for column in table.columns.values()]
        found = self.execute(f"SELECT * FROM {quote(table.name)} WHERE {where.sql}", where[1])
        return [(row[0], dict(zip(names, row[1:], strict=True))) for row in found]

    def exists(self, table: Table, columns: Sequence[Column], values: Sequence[Any]) -> bool:
        sql = f"SELECT 1 FROM {quote(table.name)} WHERE {equal(columns)} LIMIT 1"
        return self.execute(sql, values).fetchone() is not None

    def evaluate(self, expression: Condition, columns: Sequence[Column], row: Row) -> Any:
        """The value of `expression` for a row that need not be stored."""
        inputs = [
            f"{'?' if _affinity(c.type) == 'BLOB' else f'CAST(? AS {_affinity(c.type)})'} "
            f"{_collation(c.type)} AS {quote(c.name)}"
            for c in columns
        ]
        sql = f"SELECT ({expression.sql}) FROM (SELECT {', '.join(inputs) or 'NULL'})"
        try:
            return self.execute(sql, (*expression.parameters, *pick(row, columns))).fetchone()[0]
        except (sqlite3.Error, ValueError, ArithmeticError) as error:
            raise Refusal(Code.OUT_OF_RANGE, f"Cannot evaluate {expression.sql}: {error}") from None

    def compute(self, table: Table, column: Column, row: Row) -> Any:
        """The value of a generated column, or the default of another."""
        expression = column.generated or column.default
        assert expression is not None
        inputs = table.inputs(expression) if column.generated else []
        result = self.evaluate(Condition(expression.sql), inputs, row)
        return column.parse(computed_value(column.type, result))

    def change_schema(self, statement: str, protos: Mapping[str, str]) -> None:
        """Applies one statement wholly, or not at all."""
        self.protos |= protos
        try:
            with self.atomic():
                changed = apply_statement(self.schema, statement, self.protos)
                for table in changed:
                    self._reshape(table)
                for table in changed:
                    if table.name.lower() in self.schema.tables:
                        self._verify(table)
        except (Refusal, sqlite3.Error, ValueError, ArithmeticError) as error:
            self.schema = Schema(self.schema.postgresql)
            for earlier in self.statements:
                apply_statement(self.schema, earlier, self.protos)
            cause = error if isinstance(error, Refusal) else lacks(f"an expression here ({error})")
            opening = " ".join(statement[:400].split())[:80]
            raise Refusal(cause.code, f"{cause}. In the statement: {opening}") from None
        self.statements.append(statement)

    def _reshape(self, table: Table) -> None:
        name = quote(table.name)
        if table.name.lower() not in self.schema.tables:
            self.execute(f"DROP TABLE {name}")
            return
        wanted = {column.name: column for column in table.columns.values()}
        declarations = ", ".join(self.declare(c.name, c.type) for c in wanted.values())
        self.execute(
            f"CREATE TABLE IF NOT EXISTS {name} ({ROW_ID} INTEGER PRIMARY KEY, {declarations})"
        )
        indexes = {f"{index.name} index": index.columns for index in table.indexes}
        indexes[f"{table.name} key"] = table.key_columns
        for _, index, *_ in self.execute(f"PRAGMA index_list({name})").fetchall():
            if indexes.pop(index, None) is None:
                self.execute(f"DROP INDEX {quote(index)}")
        for _, present, spelling, *_ in self.execute(f"PRAGMA table_info({name})").fetchall()[1:]:
            kept = wanted.pop(present, None)
            if kept is None:
                self.execute(f"ALTER TABLE {name} DROP COLUMN {quote(present)}")
            elif kept.type.kind != self.declared[spelling].kind:
                self._convert(table, kept)
        for column in wanted.values():
            self.execute(f"ALTER TABLE {name} ADD COLUMN {self.declare(column.name, column.type)}")
            if column.default or column.generated:
                update = f"UPDATE {name} SET {quote(column.name)} = ? WHERE {ROW_ID} = ?"
                for row_id, row in self.select(table, Condition("1")):
                    self.execute(update, (self.compute(table, column, row), row_id))
        for index, columns in indexes.items():
            if columns:
                listed = ", ".join(map(exact, columns))
                self.execute(f"CREATE INDEX IF NOT EXISTS {quote(index)} ON {name} ({listed})")

    def _convert(self, table: Table, column: Column) -> None:
        """Turns a STRING column into BYTES, or back. It keeps its place among the columns."""
        name = quote(table.name)
        position = list(table.columns.values()).index(column) + 1
        rows = [list(row) for row in self.execute(f"SELECT * FROM {name}")]
        for row in rows:
            if (value := row[position]) is not None:
                try:
                    row[position] = value.encode() if isinstance(value, str) else value.decode()
                except UnicodeDecodeError:
                    message = f"Column {table.name}.{column.name} holds bytes that are not UTF-8"
                    raise precondition(message) from None
        self.execute(f"DROP TABLE {name}")
        self._reshape(table)
        insert = f"INSERT INTO {name} VALUES (?{', ?' * len(table.columns)})"
        self.connection.executemany(insert, rows)

    def _verify(self, table: Table) -> None:
        """Checks that the rows already there obey the schema, and that SQLite can compute it."""
        name = quote(table.name)

        def forbid(clauses: str, message: str, code: Code = Code.FAILED_PRECONDITION) -> None:
            if self.execute(f"SELECT 1 FROM {name} AS t WHERE {clauses} LIMIT 1").fetchone():
                raise Refusal(code, message)

        for column in table.columns.values():
            title = f"{table.name}.{column.name}"
            if expression := column.generated or column.default:
                source = f"FROM {name}" if column.generated else ""
                self.execute(f"SELECT 1 {source} WHERE ({expression.sql}) LIMIT 0")
            if not column.nullable:
                forbid(f"{quote(column.name)} IS NULL", f"Column {title} holds NULL")
            if column.type.length and not column.type.array:
                too_long = f"length({quote(column.name)}) > {column.type.length}"
                forbid(too_long, f"Column {title} holds a longer value")
        generated_order(table)
        for check, expression in table.checks.items():
            message = f"Check constraint `{table.name}`.`{check}` is violated"
            forbid(f"NOT ({expression.sql})", message, Code.OUT_OF_RANGE)
        for index in table.indexes:
            if index.unique:
                groups = ", ".join(map(exact, index.columns))
                clauses = f"{present(index.required)} GROUP BY {groups} HAVING count(*) > 1"
                forbid(clauses, f"Found uniqueness violation on index {index.name}")
        for key in table.foreign_keys:
            if key.enforced:
                pairs = zip(key.referenced_columns, key.columns, strict=True)
                match = " AND ".join(f"r.{exact(a)} = t.{quote(b.name)}" for a, b in pairs)
                target = f"SELECT 1 FROM {quote(key.referenced.name)} AS r WHERE {match}"
                message = f"Foreign key `{key.name}` constraint violation on table `{table.name}`"
                forbid(f"{present(key.columns)} AND NOT EXISTS ({target})", message)


def present(columns: Sequence[Column]) -> str:
    return " AND ".join(f"{quote(column.name)} IS NOT NULL" for column in columns) or "1"


def generated_order(table: Table) -> list[Column]:
    """The generated columns, each after those that it reads."""
    graph = {c: table.inputs(c.generated) for c in table.columns.values() if c.generated}
    try:
        return [c for c in graphlib.TopologicalSorter(graph).static_order() if c.generated]
    except graphlib.CycleError:
        raise precondition(f"The generated columns of {table.name} form a cycle") from None
