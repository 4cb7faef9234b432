"""Decides whose fault a refusal is.

A row is blamed only when it was refused alone, or a read shows why it must be, and only after
what would refuse any row has been ruled out.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from spanner_sink.encoding import arrays
from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.identity import Key
from spanner_sink.errors import RpcError, SchemaError
from spanner_sink.mutation import FailedMutation, Operation
from spanner_sink.rpc import statuses
from spanner_sink.rpc.reads import Reads
from spanner_sink.scheduling.effects import Effects
from spanner_sink.scheduling.request import Request, Status
from spanner_sink.schema import Index, Table

# Below this many rows, halving finds the bad ones about as fast as reading would.
_WORTH_A_READ = 8


class Ruling(NamedTuple):
    rows: Vector
    """The positions that are at fault, as far as is known."""
    failures: list[FailedMutation]


class _Condition(NamedTuple):
    """Mutations are refused if their values in `columns` are, or are not, a key of `target`."""

    columns: tuple[str, ...]
    target: Table
    through: Index | None
    refused_if_found: bool
    message: str
    rows: Vector


def needs_fresh_schema(requests: Sequence[Request]) -> bool:
    return any(each.refusal and each.refusal.code not in statuses.ROW_CODES for each in requests)


class Judge:
    """Good for one round of refusals, after the schema has been found unchanged."""

    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        self._empty_writes: dict[str, Status | None] = {}

    def rule(self, request: Request, status: Status) -> Ruling:
        if statuses.names_missing_object(status):
            raise SchemaError(status.message)
        if len(request.rows) == 1:
            sure = statuses.blames_a_row(status) or status[:2] == request.refused_alone
            if not sure:
                # What refused it may have passed since, so it is also given a second chance.
                self._rule_out_the_database(request, status)
                request.refused_alone = status[:2]
            messages = {int(request.rows[0]): status.message} if sure else {}
        else:
            request.examined |= {status.code}
            messages = self._diagnose(request, status) if len(request.rows) >= _WORTH_A_READ else {}
        rows = np.array(sorted(messages), np.int64)
        failures = [
            chunk.given.failure(
                index,
                status=status.code,
                reason=statuses.reason(status._replace(message=messages[position])),
                message=messages[position],
                possible_replay=bool(request.window.maybe_written[position]),
            )
            for chunk, positions, indices in request.window.by_chunk(rows)
            for position, index in zip(positions.tolist(), indices.tolist(), strict=True)
        ]
        return Ruling(rows, failures)

    def _rule_out_the_database(self, request: Request, status: Status) -> None:
        """If a write of no rows is refused in the same words, the row is not the cause."""
        table = request.window.shapes[request.window.shape_of[request.rows[0]]].table_name
        if table not in self._empty_writes:
            self._empty_writes[table] = self._reads.write_without_rows(request)
        answer = self._empty_writes[table]
        if answer and answer[:2] == status[:2]:
            message = f"Spanner refuses a write of no rows as well: {answer.code}: {answer.message}"
            raise RpcError(message, answer.code)

    def _diagnose(self, request: Request, status: Status) -> dict[int, str]:
        """Find by reading the rows that must fail, as halving would take a request for each.

        All that the request waited for is settled, so the database is as its first mutations
        would meet it. A later one of a component is judged only if all before it fail too.
        """
        window = request.window
        messages: dict[int, str] = {}
        for chunk, positions, indices in window.by_chunk(request.rows):
            if chunk.shape.table and not chunk.shape.form.key:
                effects = Effects(chunk.take(indices), chunk.shape.table, window.schema, positions)
                for condition in _conditions(effects, status):
                    failing = positions[self._failing(effects, condition)].tolist()
                    messages |= dict.fromkeys(failing, condition.message)
        passes = ~np.isin(request.rows, list(messages))
        passed, groups = passes.cumsum(), window.component[request.rows]
        first = groups.searchsorted(groups)
        certain = ~passes & (passed == passed[first] - passes[first])
        return {position: messages[position] for position in request.rows[certain].tolist()}

    def _failing(self, effects: Effects, condition: _Condition) -> Vector:
        target, rows = condition.target, condition.rows.nonzero()[0]
        names = condition.through.key if condition.through else target.key
        keys = effects.written(condition.columns).key.encoded(condition.rows)
        found = self._reads.lookup(target, condition.through, keys, names) if len(rows) else None
        if not found:
            return rows[:0]
        count = len(found[names[0]])
        existing = Key([*map(target.column, names)], found, count).encoded(np.ones(count, bool))
        return rows[arrays.true(pc.is_in(keys, existing)) == condition.refused_if_found]  # type: ignore[no-any-return]


def _conditions(chunk: Effects, status: Status) -> Iterator[_Condition]:
    table, schema, operation = chunk.table, chunk.schema, chunk.operation
    if status.code == "ALREADY_EXISTS" and operation is Operation.INSERT:
        message = f"Table {table.name} already has a row with this key"
        yield _Condition(table.key, table, None, True, message, chunk.named)
    elif status.code == "NOT_FOUND" and operation is Operation.UPDATE:
        message = f"Table {table.name} has no row with this key"
        yield _Condition(table.key, table, None, False, message, chunk.named)
    elif status.code == "NOT_FOUND" and table.parent_required:
        parent = chunk.lineage[-2]
        message = f"Parent table {parent.name} has no row for this one"
        yield _Condition(table.key[: len(parent.key)], parent, None, False, message, chunk.named)
    elif statuses.reason(status) == statuses.FOREIGN_KEY_VIOLATED:
        for key in table.foreign_keys:
            parent = schema.table(key.parent)
            index = next((i for i in parent.indexes if i.unique and i.key == key.referenced), None)
            # A row may refer to itself, and so supply what is not there yet.
            if parent is not table and (index or key.referenced == parent.key):
                message = f"Foreign key {key.name} refers to a row that {parent.name} does not have"
                known, _ = chunk.values(key.columns, nulls=False)
                yield _Condition(key.columns, parent, index, False, message, known)
