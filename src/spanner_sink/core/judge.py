"""Decides whose fault a refusal is.

A mutation or group is blamed only when it was refused alone, or a read shows why it must be, and
only after what would refuse any row has been ruled out.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from spanner_sink.core.actions import CommitNothing, Compute, ReadRows
from spanner_sink.core.jobs import Job, Jobs
from spanner_sink.core.outcomes import Cause, Status
from spanner_sink.core.request import Findings, Request
from spanner_sink.core.scheduler import stopping_error
from spanner_sink.core.schema_watch import SchemaWatch
from spanner_sink.core.window import Refusal
from spanner_sink.encoding import arrays
from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.identity import Key
from spanner_sink.errors import RpcError, SchemaError
from spanner_sink.mutation import Operation
from spanner_sink.ordering.effects import Effects
from spanner_sink.ordering.unique import Found, Lookup
from spanner_sink.schema import Index, Table

# Below this many rows, halving finds the bad ones about as fast as reading would.
_WORTH_A_READ = 8


class Ruling(NamedTuple):
    rows: Vector
    """The positions that are at fault, as far as is known. The others are to be sent again."""
    refusals: list[Refusal]
    findings: Findings


class _Condition(NamedTuple):
    """The mutations at `positions` are refused if their keys are found, or if they are not."""

    lookup: Lookup
    positions: Vector
    refused_if_found: bool
    cause: Cause
    message: str

    def failing(self, found: Found) -> Vector:
        if not found:
            return self.positions[:0]
        table, _, keys, names = self.lookup
        count = len(found[names[0]])
        existing = Key([*map(table.column, names)], found, count).encoded(np.ones(count, bool))
        failing: Vector = self.positions[
            arrays.true(pc.is_in(keys, existing)) == self.refused_if_found
        ]
        return failing


def rule(request: Request, jobs: Jobs, watch: SchemaWatch) -> Job[Ruling]:
    """If the schema turns out to have changed, the job is cancelled before it rules."""
    status, findings, rows = request.refusal, request.findings, request.rows
    assert status
    lone = len(request.plan.group_starts(rows)) == 1
    if not lone and status.code in findings.examined:
        return Ruling(rows[:0], [], findings)
    about_a_row = status.cause in (Cause.ROW, Cause.FOREIGN_KEY)
    if about_a_row:
        yield from watch.confirm((shape.table_name, status.code) for shape in request.plan.shapes)
    else:
        yield from watch.reread()
    if status.cause is Cause.MISSING_NAME:
        raise SchemaError(status.message)
    if not lone:
        findings = replace(findings, examined=findings.examined | {status.code})
        worth = len(rows) >= _WORTH_A_READ and status.cause is not Cause.WHOLE_CALL
        return (
            (yield from _diagnose(request, status, findings, jobs))
            if worth
            else Ruling(rows[:0], [], findings)
        )
    if about_a_row or findings.refused_alone == status[:2]:
        # Of a table that the catalog does not list, too little is known to rule it out.
        unlisted = not all(chunk.shape.table for chunk, _, _ in request.plan.by_chunk(rows))
        if status.cause is Cause.WHOLE_CALL or (unlisted and not about_a_row):
            raise stopping_error(status)
        return Ruling(rows, [_refusal(request, int(rows[0]), status)], findings)
    answer = yield from jobs.call(CommitNothing(), "commit")
    if isinstance(answer, Status):
        message = f"Spanner refuses a write of no rows as well: {answer.code}: {answer.message}"
        raise RpcError(message, answer.code)
    # What refused it may have passed since, so it is given a second chance.
    return Ruling(rows[:0], [], replace(findings, refused_alone=status[:2]))


def _refusal(request: Request, position: int, status: Status) -> Refusal:
    cause = {"status": status.code, "reason": status.reason, "message": status.message}
    return request.window.refusal(position, **cause)


def _diagnose(request: Request, status: Status, findings: Findings, jobs: Jobs) -> Job[Ruling]:
    """Find by reading the rows that must fail, as halving would take a request for each."""
    answers = []
    for condition in (yield Compute(lambda: list(_conditions(request, status)))):
        found = yield from jobs.call(ReadRows(condition.lookup), "look up refused rows")
        answers.append((condition, None if isinstance(found, Status) else found))
    rows, refusals = yield Compute(partial(_certain, request, status, answers))
    return Ruling(rows, refusals, findings)


def _certain(
    request: Request, status: Status, answers: list[tuple[_Condition, Found]]
) -> tuple[Vector, list[Refusal]]:
    """All that the request waited for is settled, so the database is as its first mutations would
    meet it. A later one of a component is judged only if all before it fail too.
    """
    rows, plan = request.rows, request.plan
    causes = {
        position: status._replace(message=condition.message, cause=condition.cause)
        for condition, found in answers
        for position in condition.failing(found).tolist()
    }
    # In a group of several, a later member may supply what an earlier one needs.
    starts = plan.group_starts(rows)
    single = np.zeros(len(rows), bool)
    single[starts[np.diff(starts, append=len(rows)) == 1]] = True
    passes = ~(np.isin(rows, list(causes)) & single)
    passed, components = passes.cumsum(), plan.component[rows]
    first = components.searchsorted(components)
    certain = rows[~passes & (passed == passed[first] - passes[first])]
    return certain, [_refusal(request, position, causes[position]) for position in certain.tolist()]


def _conditions(request: Request, status: Status) -> Iterator[_Condition]:
    plan = request.plan
    for chunk, positions, indices in plan.by_chunk(request.rows):
        if chunk.shape.table and not chunk.shape.form.key:
            effects = Effects(chunk.take(indices), chunk.shape.table, plan.schema, positions)
            yield from (each for each in _of_chunk(effects, status) if len(each.positions))


def _of_chunk(effects: Effects, status: Status) -> Iterator[_Condition]:
    table, schema, operation = effects.table, effects.schema, effects.operation

    def keys_in(
        target: Table, index: Index | None, columns: tuple[str, ...], known: Vector
    ) -> tuple[Lookup, Vector]:
        keys = effects.written(columns).key.encoded(known)
        return Lookup(target, index, keys, index.key if index else target.key), effects.rows[known]

    own_keys = partial(keys_in, table, None, table.key, effects.written(table.key).known)
    if status.code == "ALREADY_EXISTS" and operation is Operation.INSERT:
        message = f"Table {table.name} already has a row with this key"
        yield _Condition(*own_keys(), True, Cause.ROW, message)
    elif status.code == "NOT_FOUND" and operation is Operation.UPDATE:
        message = f"Table {table.name} has no row with this key"
        yield _Condition(*own_keys(), False, Cause.ROW, message)
    elif status.code == "NOT_FOUND" and table.parent_required:
        parent = effects.lineage[-2]
        prefix = table.key[: len(parent.key)]
        keys = keys_in(parent, None, prefix, effects.written(prefix).known)
        message = f"Parent table {parent.name} has no row for this one"
        yield _Condition(*keys, False, Cause.ROW, message)
    elif status.code == "FAILED_PRECONDITION":
        for key in table.foreign_keys:
            parent = schema.table(key.parent)
            index = next((i for i in parent.indexes if i.unique and i.key == key.referenced), None)
            # A row may refer to itself, and so supply what is not there yet.
            if parent is not table and (index or key.referenced == parent.key):
                keys = keys_in(
                    parent, index, key.columns, effects.values(key.columns, nulls=False)[0]
                )
                message = f"Foreign key {key.name} refers to a row that {parent.name} does not have"
                yield _Condition(*keys, False, Cause.FOREIGN_KEY, message)
