"""Keys and key ranges, as SQL conditions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from spanner_sink.testing.embedded.model import Column, KeyPart, quote
from spanner_sink.testing.embedded.status import Code, Refusal, precondition


class Condition(NamedTuple):
    sql: str
    parameters: tuple[Any, ...] = ()


class KeyRange(NamedTuple):
    start: tuple[Any, ...]
    start_closed: bool
    end: tuple[Any, ...]
    end_closed: bool


class KeySet(NamedTuple):
    keys: list[tuple[Any, ...]]
    ranges: list[KeyRange]


def parse_key_set(name: str, parts: Sequence[KeyPart], message: Any) -> KeySet:
    def key(values: Any, whole: bool) -> tuple[Any, ...]:
        if len(values) > len(parts) or (whole and len(values) < len(parts)):
            raise precondition(
                f"Wrong number of key parts for {name}. "
                f"Expected {len(parts)} key parts, found {len(values)} key parts."
            )
        return tuple([p.column.parse(value) for p, value in zip(parts, values, strict=False)])

    ranges = [KeyRange((), True, (), True)] if message.all_ else []
    for span in message.ranges:
        start, end = span.WhichOneof("start_key_type"), span.WhichOneof("end_key_type")
        if not (start and end):
            raise Refusal(Code.INVALID_ARGUMENT, "A key range must have a start and an end.")
        low, high = (key(getattr(span, side).values, whole=False) for side in (start, end))
        ranges.append(KeyRange(low, start == "start_closed", high, end == "end_closed"))
    return KeySet([key(row.values, whole=True) for row in message.keys], ranges)


def exact(column: Column) -> str:
    """Stored values are canonical, so equality can skip the collations written in Python."""
    return f"{quote(column.name)} COLLATE BINARY"


def equal(columns: Sequence[Column]) -> str:
    return " AND ".join(f"{exact(column)} IS ?" for column in columns) or "1"


def _ordered(column: Column) -> str:
    return quote(column.name) if column.type.kind == "NUMERIC" else exact(column)


def order_by(parts: Sequence[KeyPart]) -> str:
    terms = []
    for column, descending, nulls_last in parts:
        direction = f"{'DESC' if descending else 'ASC'} NULLS {'LAST' if nulls_last else 'FIRST'}"
        if column.type.kind == "FLOAT64":
            terms.append(f"{quote(column.name)} != 'NaN' {direction}")
        terms.append(f"{_ordered(column)} {direction}")
    return ", ".join(terms) or "NULL"


def _beyond(part: KeyPart, value: Any, later: bool) -> Condition:
    """The column comes strictly later in key order than `value`, or strictly earlier."""
    name = _ordered(part.column)
    nulls_beyond, greater = part.nulls_last == later, part.descending != later
    if value is None:
        return Condition("0" if nulls_beyond else f"{name} IS NOT NULL")
    sign = ">" if greater else "<"
    condition = Condition(f"{name} {sign} ?", (value,))
    if part.column.type.kind == "FLOAT64":  # NaN is the least.
        condition = Condition(f"({name} != 'NaN', {name}) {sign} (?, ?)", (value != "NaN", value))
    if nulls_beyond and part.column.nullable:
        return Condition(f"({condition.sql} OR {name} IS NULL)", condition.parameters)
    return condition


def _bound(parts: Sequence[KeyPart], key: Sequence[Any], closed: bool, later: bool) -> Condition:
    sql, parameters = "1" if closed else "0", tuple[Any, ...]()
    for part, value in reversed(list(zip(parts, key, strict=False))):
        beyond = _beyond(part, value, later)
        sql = f"({beyond.sql} OR ({equal([part.column])} AND {sql}))"
        parameters = (*beyond.parameters, value, *parameters)
    return Condition(sql, parameters)


def within(parts: Sequence[KeyPart], span: KeyRange) -> Condition:
    shared = 0
    while shared < min(len(span.start), len(span.end)) and span.start[shared] == span.end[shared]:
        shared += 1
    # Stating the shared prefix apart lets SQLite use its index.
    prefix = equal([part.column for part in parts[:shared]])
    start = _bound(parts[shared:], span.start[shared:], span.start_closed, later=True)
    end = _bound(parts[shared:], span.end[shared:], span.end_closed, later=False)
    return Condition(
        f"{prefix} AND {start.sql} AND {end.sql}",
        (*span.start[:shared], *start.parameters, *end.parameters),
    )
