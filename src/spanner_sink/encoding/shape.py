"""What all rows with the same table, operation and columns have in common on the wire."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from spanner_sink.encoding import wire
from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.checks import Invalid
from spanner_sink.errors import ConfigurationError, SchemaError
from spanner_sink.mutation import Mutation, Operation
from spanner_sink.schema import Column, ColumnType, Kind, Schema, Table

OPERATION_FIELDS = {
    Operation.INSERT: 1,
    Operation.UPDATE: 2,
    Operation.INSERT_OR_UPDATE: 3,
    Operation.REPLACE: 4,
    Operation.DELETE: 5,
    Operation.DELETE_RANGE: 5,
}
COMMIT_MUTATIONS = 4  # CommitRequest.mutations
DELETES = (Operation.DELETE, Operation.DELETE_RANGE)


class Form(NamedTuple):
    """A mutation without its values, in the caller's own spelling."""

    operation: Operation
    table: str
    columns: tuple[str, ...]
    key: tuple[Any, ...] = ()
    """For a delete, the key's length; for a range, each bound's length and whether it is closed."""
    wrong_width: int | None = None
    """How many values a write has, if that is not one for each column."""
    sparse: bool = False
    """Whether a row may lack some of the columns. See `sparse`."""

    @classmethod
    def of(cls, mutation: Mutation) -> "Form":
        operation, table, columns, values = mutation
        if operation == Operation.DELETE:
            return cls(Operation.DELETE, table, (), (len(values),))
        if operation == Operation.DELETE_RANGE:
            bounds = len(values[0]), len(values[1]), *values[2:]
            return cls(Operation.DELETE_RANGE, table, (), bounds)
        if not all(isinstance(name, str) for name in (table, *columns)):
            raise ConfigurationError("The names of a mutation's table and columns must be text")
        wrong_width = None if len(values) == len(columns) else len(values)
        return cls(Operation(operation), table, columns, (), wrong_width)

    @property
    def width(self) -> int:
        """How many values each row has."""
        return sum(self.key[:2]) if self.key else len(self.columns)


class Fault(NamedTuple):
    """Why the writer refuses a row without asking Spanner."""

    reason: str
    column: str | None = None

    def cause(self) -> dict[str, Any]:
        """The fields of a `FailedMutation` that say why."""
        status = "INVALID_ARGUMENT" if isinstance(self.reason, Invalid) else "FAILED_PRECONDITION"
        reason = str(self.reason)
        return {"status": status, "reason": reason, "message": reason, "column": self.column}


@dataclass(frozen=True, eq=False)
class Shape:
    """A form resolved against the schema."""

    form: Form
    table: Table | None
    """None for a name that can be read though the catalog does not list it."""
    columns: dict[int, Column]
    """The columns that are sent, by their place in the input."""
    header: bytes
    cells: int
    fault: Fault | None
    """What is wrong with every row of this shape."""
    random_keys: tuple[Column, ...] = ()
    """Key columns left to default to a random UUID. The writer makes those and sends them last."""

    @property
    def operation(self) -> Operation:
        """As it is sent. A row with a new random key is upserted, so that a repeat is harmless."""
        return Operation.INSERT_OR_UPDATE if self.random_keys else self.form.operation

    @property
    def table_name(self) -> str:
        return self.table.name if self.table else self.form.table

    def prefix(self, number: int, size: int) -> bytes:
        """All that precedes `size` bytes of rows, in a Mutation that is field `number`."""
        if self.form.sparse:
            return b""  # Its rows are whole fields already.
        operation = self.operation
        head = self.header + wire.prefix(2, size) if operation in DELETES else self.header
        head = wire.prefix(OPERATION_FIELDS[operation], len(head) + size) + head
        return wire.prefix(number, len(head) + size) + head


class Run(NamedTuple):
    """Rows of one shape that go on the wire as one Mutation message."""

    shape: Shape
    rows: Vector
    prefix: bytes
    """What makes the body a field of the request, or of a BatchWrite's group."""
    body: memoryview


@lru_cache(maxsize=4096)
def resolve(form: Form, schema: Schema) -> Shape:
    """Raises `SchemaError` for a table or column that is not there, or a column that is needed."""
    unlisted = schema.unlisted.get(form.table.lower())
    table = None if unlisted else schema.table(form.table)
    header = wire.field(1, (table.name if table else form.table).encode())
    if form.operation in DELETES:
        columns, fault = _key_columns(form, table)
        cells = 1 + (len(table.indexes) if table else 0)
        return Shape(form, table, dict(enumerate(columns)), header, cells, fault)
    given = [*map((unlisted or schema.table(form.table)).column, form.columns)]
    if fault := _write_fault(form, [column.name for column in given]):
        return Shape(form, table, {}, header, 0, fault)
    if table is None:
        header += b"".join(wire.field(2, column.name.encode()) for column in given)
        return Shape(form, None, dict(enumerate(given)), header, len(given), None)
    if missing := missing_column(table, form.operation, form.columns):
        kind = "key" if missing.name in table.key else "NOT NULL"
        raise SchemaError(
            f"Table {table.name}, column {missing.name}: no value for a {kind} column"
        )
    # Spanner computes generated columns itself, but an update finds its row by them.
    needed = table.key if form.operation is Operation.UPDATE else ()
    sent = {at: each for at, each in enumerate(given) if not each.generated or each.name in needed}
    random_keys = tuple(c for c in map(table.column, table.key) if c.random_uuid and c not in given)
    names = [column.name for column in (*sent.values(), *random_keys)]
    header += b"".join(wire.field(2, name.encode()) for name in names)
    return Shape(form, table, sent, header, _cells(table, form.operation, names), None, random_keys)


def missing_column(table: Table, operation: Operation, names: Collection[str]) -> Column | None:
    """The first column that the operation needs and is not given, if there is one.

    Every key column that Spanner does not fill is needed, even one that may be NULL: leaving it
    out would make all the rows one.
    """
    given = {name.lower() for name in names}
    for column in table.columns:
        if operation in DELETES:
            needed = column.name in table.key
        elif operation is Operation.UPDATE:
            needed = column.name in table.key and not column.generated
        else:
            filled = column.has_default or column.generated
            needed = not filled and (column.name in table.key or not column.nullable)
        if needed and column.name.lower() not in given:
            return column
    return None


def _cells(table: Table, operation: Operation, names: Sequence[str]) -> int:
    """As Spanner counts mutations: with index entries, and with what it fills in itself."""
    creates = operation is not Operation.UPDATE
    filled = [
        column.name
        for column in table.columns
        if column.name not in names and (column.generated or (creates and column.has_default))
    ]
    written = [*names, *filled]
    entries = sum(
        name in (*index.key, *index.stored) for index in table.indexes for name in written
    )
    return len(written) + entries + (len(table.key) if filled else 0)


def _untyped(name: str) -> Column:
    return Column(name, ColumnType(Kind.UNKNOWN))


def _key_columns(form: Form, table: Table | None) -> tuple[list[Column], Fault | None]:
    lengths = form.key[:2]
    if table is None:
        return [_untyped(f"key part {at + 1}") for n in lengths for at in range(n)], None
    whole = form.operation is Operation.DELETE
    if max(lengths) > len(table.key) or (whole and lengths[0] < len(table.key)):
        return [], Fault(Invalid(f"the key has {len(table.key)} columns"))
    return [table.column(name) for n in lengths for name in table.key[:n]], None


def _write_fault(form: Form, names: Sequence[str]) -> Fault | None:
    if form.wrong_width is not None:
        return Fault(Invalid(f"{form.wrong_width} values for {len(names)} columns"))
    if not names:
        return Fault(Invalid("no column to write"))
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        return Fault(Invalid("given twice"), twice)
    return None
