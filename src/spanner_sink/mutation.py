"""What goes into the writer, and what comes back when Spanner will not take it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Final, NamedTuple, Self

COMMIT_TIMESTAMP: Final = "spanner.commit_timestamp()"
"""Stands for the commit's own time in a column that allows commit timestamps."""


class Operation(StrEnum):
    INSERT = "insert"
    UPDATE = "update"
    INSERT_OR_UPDATE = "insert_or_update"
    REPLACE = "replace"
    DELETE = "delete"
    DELETE_RANGE = "delete_range"


ROW_OPERATIONS = tuple(each for each in Operation if each is not Operation.DELETE_RANGE)
"""Those that can be applied to each row of a table or a file."""


class KeyRange(NamedTuple):
    """Keys from `start` to `end`. Either may be a prefix of the key; () is no bound."""

    start: tuple[Any, ...] = ()
    end: tuple[Any, ...] = ()
    start_closed: bool = True
    end_closed: bool = False


def _key(key: Any) -> tuple[Any, ...]:
    return tuple(key) if isinstance(key, tuple | list) else (key,)


class Mutation(NamedTuple):
    """One change to one row, or the deletion of a range. Build it with the class methods.

    A write pairs `columns` with `values`. A delete has no columns: its values are the primary
    key, in key order, or the four fields of a `KeyRange`.
    """

    operation: Operation
    table: str
    columns: tuple[str, ...]
    values: tuple[Any, ...]

    @classmethod
    def insert(cls, table: str, row: Mapping[str, Any]) -> Self:
        """Add a row; refused if its key exists."""
        return _new(cls, (_INSERT, table, tuple(row), tuple(row.values())))

    @classmethod
    def update(cls, table: str, row: Mapping[str, Any]) -> Self:
        """Change the given columns of a row; refused if its key does not exist."""
        return _new(cls, (_UPDATE, table, tuple(row), tuple(row.values())))

    @classmethod
    def insert_or_update(cls, table: str, row: Mapping[str, Any]) -> Self:
        """Add a row, or change the given columns if its key exists."""
        return _new(cls, (_UPSERT, table, tuple(row), tuple(row.values())))

    @classmethod
    def replace(cls, table: str, row: Mapping[str, Any]) -> Self:
        """Delete the row if it exists, cascading as a delete does, then insert it."""
        return _new(cls, (Operation.REPLACE, table, tuple(row), tuple(row.values())))

    @classmethod
    def delete(cls, table: str, key: Any) -> Self:
        """Delete the row with this primary key: a tuple, or one value for a one-column key."""
        return _new(cls, (Operation.DELETE, table, (), _key(key)))

    @classmethod
    def delete_range(
        cls,
        table: str,
        start: Any = (),
        end: Any = (),
        *,
        start_closed: bool = True,
        end_closed: bool = False,
    ) -> Self:
        """Delete the rows from `start` up to `end`, each a key, a key prefix or () for no bound."""
        start, end = _key(start), _key(end)
        # Every key has the empty prefix, so an open empty bound would match nothing.
        bounds = KeyRange(start, end, start_closed or not start, end_closed or not end)
        return cls(Operation.DELETE_RANGE, table, (), bounds)

    @classmethod
    def delete_all(cls, table: str) -> Self:
        """Delete every row of the table."""
        return cls.delete_range(table)

    def __repr__(self) -> str:
        return f"<Mutation {self.operation} {self.table}, {len(self.values)} values>"


# Mutations are made once per row; these spare each one an enum lookup and a Python-level __new__.
_new = tuple.__new__
_INSERT, _UPDATE, _UPSERT = Operation.INSERT, Operation.UPDATE, Operation.INSERT_OR_UPDATE


@dataclass(frozen=True, kw_only=True)
class FailedMutation:
    """A record that was refused, with all that is needed to find it, mend it and write it again.

    `mutation` is None for a record that never became one (an unparsable line, a serializer's
    exception); `input` then holds the record. `message`, `mutation` and `input` may hold row
    values, so only `summary()` and the repr are fit for a log.
    """

    mutation: Mutation | None
    status: str
    """The name of the gRPC status that Spanner gave, or would give."""
    reason: str
    """The kind of fault in a few words, free of values: the thing to count by."""
    message: str = field(default="", repr=False)
    """The full account: Spanner's own words where it was Spanner that refused."""
    column: str | None = None
    source: str | None = None
    """Where the record came from, such as a file's name, if the caller said."""
    position: int | None = None
    """The caller's number for the record, or else how many the writer had received before it."""
    possible_replay: bool = False
    """An earlier attempt of unknown outcome may have written this very mutation."""
    input: Any = field(default=None, repr=False)

    @property
    def table(self) -> str | None:
        return self.mutation.table if self.mutation else None

    @property
    def operation(self) -> Operation | None:
        return self.mutation.operation if self.mutation else None

    @property
    def values(self) -> dict[str, Any] | tuple[Any, ...] | None:
        """The values as given: by column for a write, the key or `KeyRange` for a delete."""
        if self.mutation is None:
            return None
        _, _, columns, values = self.mutation
        return dict(zip(columns, values, strict=True)) if len(columns) == len(values) else values

    def summary(self) -> str:
        """One line that names the table, column, position and cause, and no value."""
        what = f"{self.operation} on table {self.table}" if self.mutation else "record"
        column = f", column {self.column}" if self.column else ""
        position = f", position {self.position}" if self.position is not None else ""
        source = f" of {self.source}" if self.source else ""
        replay = " (an earlier attempt may have written it)" if self.possible_replay else ""
        return f"Refused {what}{column}{position}{source}: {self.reason} [{self.status}]{replay}"
