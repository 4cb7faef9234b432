"""What a row should become, and how a later change of the row supersedes an earlier one."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from spanner_sink.mutation import FailedMutation, Mutation, Operation
from spanner_sink.replication.keys import INVALID, Key, canonical_rows
from spanner_sink.replication.rules import Rules

# What Python spends on a held change and on each of its values, apart from long text.
_CHANGE_BYTES, _VALUE_BYTES = 700, 70


class Origin(NamedTuple):
    source: str | None
    position: int


class Blocker(NamedTuple):
    """Why a change cannot be applied, in the terms of a `FailedMutation`."""

    status: str
    reason: str
    message: str
    final: bool = False
    """Waiting cannot help."""
    missing_parent: bool = False
    """Whether a cascade from its parent would explain it."""
    column: str | None = None


@dataclass(eq=False, slots=True)
class Change:
    table: str
    operation: Operation
    row: dict[str, Any]
    """Values as given, by the schema's names. For a delete, the key."""
    sequence: int
    """Its place among all that the writer has received."""
    origin: Origin
    key: Key | None = None
    """None if the row has no name until it is stored."""
    after: Key | None = None
    """For the old half of a key change, the key of the new half, which must commit first."""
    size: int = 0
    records: int = 1
    """How many received records it stands for: none, if it is one row of a truncate."""
    superseded: list[Origin] = field(default_factory=list)
    """Under `exactly_once`, the earlier records that are settled along with it."""
    previous: "Change | None" = None
    """What it superseded, to fall back on if its own values prove bad."""
    first_sequence: int = -1
    held_at: float = 0.0
    """When its row was first held, by the real clock."""
    waiting_since: float = 0.0
    """When this version was held, by the clock that stops during an outage."""
    tried: bool = False
    waited: bool = False
    """Whether it was ever refused or found blocked, and not merely postponed."""
    refusals: int = 0
    """Commits of it that were refused although no read showed why."""
    expired: bool = False
    lost_parent: bool = False
    """Whether a parent of its row was deleted, cascading, after this change was received."""

    def __post_init__(self) -> None:
        self.size = _CHANGE_BYTES + sum(map(_size, self.row.values()))
        if self.first_sequence < 0:
            self.first_sequence = self.sequence

    @property
    def deletes(self) -> bool:
        return self.operation is Operation.DELETE

    @property
    def origins(self) -> list[Origin]:
        return [*self.superseded, self.origin] if self.records else []

    def failure(self, blocker: Blocker) -> FailedMutation:
        columns = () if self.deletes else tuple(self.row)
        return FailedMutation(
            mutation=Mutation(self.operation, self.table, columns, tuple(self.row.values())),
            status=blocker.status,
            reason=blocker.reason,
            message=blocker.message,
            column=blocker.column,
            source=self.origin.source,
            position=self.origin.position,
        )


def _size(value: Any) -> int:
    if type(value) is int:
        return _VALUE_BYTES
    if isinstance(value, str | bytes):
        return _VALUE_BYTES + len(value)
    if isinstance(value, list | dict):
        return _VALUE_BYTES + sum(map(_size, value if isinstance(value, list) else value.values()))
    return _VALUE_BYTES + int(getattr(value, "nbytes", 0))


def supersede(rules: Rules, earlier: Change, later: Change, *, keep_origins: bool) -> Change:
    """One change with the effect of both, neither of which has been applied."""
    operation, row = later.operation, later.row
    if earlier.deletes and operation is Operation.UPDATE:
        operation, row = earlier.operation, earlier.row
    elif earlier.deletes and operation is not Operation.DELETE:
        # The stored row is still there, and must not show through.
        row = _blanks(rules, row) | row
        operation = operation if operation is Operation.REPLACE else Operation.INSERT_OR_UPDATE
    elif operation in (Operation.UPDATE, Operation.INSERT_OR_UPDATE):
        row = earlier.row | row
        if earlier.operation is not Operation.UPDATE:
            replaces = earlier.operation is Operation.REPLACE
            operation = Operation.REPLACE if replaces else Operation.INSERT_OR_UPDATE
    earlier.previous = None
    if keep_origins and earlier.records:
        earlier.superseded.append(earlier.origin)  # Shared, since a copy would be quadratic.
    merged = replace(
        later,
        operation=operation,
        row=row,
        records=earlier.records + later.records,
        superseded=earlier.superseded,
        previous=earlier,
        first_sequence=earlier.first_sequence,
        held_at=earlier.held_at,
        waited=earlier.waited or later.waited,
    )
    merged.size *= 2
    return merged


def fall_back(change: Change) -> Change | None:
    """What the change superseded, as it was."""
    previous = change.previous
    if previous and previous.superseded[-1:] == [previous.origin]:
        previous.superseded.pop()
    return previous


def remainder(
    rules: Rules, held: Change, operation: Operation, columns: Collection[str]
) -> Change | None:
    """What is left to do of a held change, once a later one of its row has been written."""
    if operation not in (Operation.UPDATE, Operation.INSERT_OR_UPDATE):
        return None
    if held.deletes and operation is Operation.UPDATE:
        return held
    resets = held.operation in (Operation.DELETE, Operation.REPLACE)
    row = _blanks(rules, ()) | held.row if resets else held.row
    naming = {*rules.key, *rules.table.key}
    left = {
        name: value
        for name, value in row.items()
        if name in naming or not (name in columns or rules.table.column(name).generated)
    }
    if left.keys() <= naming:
        return None
    return replace(held, operation=Operation.UPDATE, row=left, previous=None, after=None)


def repeats(earlier: Change, later: Operation) -> bool:
    """Whether the later change inserts a row that the earlier one would have made."""
    return later is Operation.INSERT and earlier.operation not in (
        Operation.DELETE,
        Operation.UPDATE,
    )


def waiting_may_help(failure: FailedMutation) -> bool:
    """Whether another row could be the cause. Only the status is a guide: the wording varies."""
    codes = ("ALREADY_EXISTS", "FAILED_PRECONDITION", "NOT_FOUND")
    about_one_row = failure.operation is not Operation.DELETE_RANGE
    return failure.status in codes and failure.column is None and about_one_row


def bad_key(rules: Rules, row: dict[str, Any]) -> Blocker:
    [key] = canonical_rows(rules.key_columns, [[row[name] for name in rules.key]])
    column = rules.key[key.index(INVALID)] if INVALID in key else None
    reason = "a key that its column cannot hold"
    return Blocker("INVALID_ARGUMENT", reason, reason, final=True, column=column)


def no_row(table: str) -> Blocker:
    message = f"Table {table} has no row with this key"
    return Blocker("NOT_FOUND", "the row does not exist", message, missing_parent=True)


def duplicate(table: str) -> Blocker:
    message = f"Table {table} already has a row with this key"
    return Blocker("ALREADY_EXISTS", "a row with that key exists", message, final=True)


def _blanks(rules: Rules, given: Collection[str]) -> dict[str, None]:
    """NULL for the columns that a new row would have NULL in."""
    return {
        column.name: None
        for column in rules.table.columns
        if column.nullable
        and not (column.has_default or column.generated)
        and column.name not in (*given, *rules.key, *rules.table.key)
    }
