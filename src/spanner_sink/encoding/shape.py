"""What all rows with the same table, operation and columns have in common on the wire."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from spanner_sink.encoding import wire
from spanner_sink.encoding.checks import Invalid
from spanner_sink.errors import ConfigurationError
from spanner_sink.mutation import Mutation, Operation
from spanner_sink.schema import Column, ColumnType, Kind, Schema, Table

_FIELDS = {
    Operation.INSERT: 1,
    Operation.UPDATE: 2,
    Operation.INSERT_OR_UPDATE: 3,
    Operation.REPLACE: 4,
    Operation.DELETE: 5,
    Operation.DELETE_RANGE: 5,
}
DELETES = (Operation.DELETE, Operation.DELETE_RANGE)


class Form(NamedTuple):
    """A mutation without its values, in the caller's own spelling."""

    operation: Operation
    table: str
    columns: tuple[str, ...]
    key: tuple[Any, ...] = ()
    """For a delete, the key's length; for a range, each bound's length and whether it is closed."""

    @classmethod
    def of(cls, mutation: Mutation) -> "Form":
        operation, table, columns, values = mutation
        if operation == Operation.DELETE:
            return cls(operation, table, (), (len(values),))
        if operation == Operation.DELETE_RANGE:
            return cls(operation, table, (), (len(values[0]), len(values[1]), *values[2:]))
        if not all(isinstance(name, str) for name in (table, *columns)):
            raise ConfigurationError("The names of a mutation's table and columns must be text")
        return cls(Operation(operation), table, columns)

    @classmethod
    def no_keys(cls, table: str) -> "Form":
        """A delete of nothing, which says no more than the table's name."""
        return cls(Operation.DELETE, table, (), (0,))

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
    """None for a name that the catalog does not list, such as a synonym."""
    columns: dict[int, Column]
    """The columns that are sent, by their place in the input."""
    header: bytes
    cells: int
    fault: Fault | None
    """What is wrong with every row of this shape."""

    @property
    def operation(self) -> Operation:
        return self.form.operation

    @property
    def table_name(self) -> str:
        return self.table.name if self.table else self.form.table

    def prefix(self, number: int, size: int) -> bytes:
        """All that precedes `size` bytes of rows, in a Mutation that is field `number`."""
        head = self.header + wire.prefix(2, size) if self.operation in DELETES else self.header
        head = wire.prefix(_FIELDS[self.operation], len(head) + size) + head
        return wire.prefix(number, len(head) + size) + head


@lru_cache(maxsize=4096)
def resolve(form: Form, schema: Schema) -> Shape:
    """Raises `SchemaError` for a column that a listed table lacks."""
    table = schema.find(form.table)
    header = wire.field(1, (table.name if table else form.table).encode())
    if form.operation in DELETES:
        columns, fault = _key_columns(form, table)
        cells = 1 + (len(table.indexes) if table else 0)
        return Shape(form, table, dict(enumerate(columns)), header, cells, fault)
    given = [table.column(name) if table else _untyped(name) for name in form.columns]
    # Spanner computes generated columns itself, but an update finds its row by them.
    needed = table.key if table and form.operation is Operation.UPDATE else ()
    sent = {at: each for at, each in enumerate(given) if not each.generated or each.name in needed}
    names = [column.name for column in sent.values()]
    header += b"".join(wire.field(2, name.encode()) for name in names)
    indexes = table.indexes if table else ()
    cells = len(names) + sum(name in (*i.key, *i.stored) for i in indexes for name in names)
    return Shape(form, table, sent, header, cells, _write_fault(form.operation, table, names))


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


def _write_fault(operation: Operation, table: Table | None, names: Sequence[str]) -> Fault | None:
    if not names:
        return Fault(Invalid("no column to write"))
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        return Fault(Invalid("given twice"), twice)
    for column in table.columns if table else ():
        needed = operation is not Operation.UPDATE or (table and column.name in table.key)
        if needed and column.required and column.name not in names:
            return Fault("no value for a NOT NULL column", column.name)
    return None
