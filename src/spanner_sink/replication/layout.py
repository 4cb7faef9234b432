"""What is the same for all mutations with one table, operation and list of columns."""

from collections.abc import Sequence
from typing import Any

from spanner_sink.mutation import COMMIT_TIMESTAMP, Mutation, Operation
from spanner_sink.replication.keys import INVALID, PYTHON_TYPES, Key, canonical_rows, is_storable
from spanner_sink.replication.rules import Rules

_MOST_LAYOUTS = 4096


class Layout:
    """A delete with no columns has Spanner's key, or if it is not that long, the source's."""

    def __init__(self, rules: Rules, mutation: Mutation) -> None:
        operation, _, columns, values = mutation
        self.rules, self.operation = rules, Operation(operation)
        if columns or self.operation is not Operation.DELETE:
            names = tuple(rules.table.column(name).name for name in columns)
        else:
            names = rules.table.key if len(values) == len(rules.table.key) else rules.key
        self.names = names if len(set(names)) == len(names) == len(values) else ()
        """As the schema spells them. A malformed mutation has none."""
        named = all(name in self.names for name in rules.key)
        self._key_at = [names.index(name) for name in rules.key] if named else None
        self._types = tuple(
            None if column.allows_commit_timestamp else PYTHON_TYPES.get(column.type.kind)
            for column in rules.key_columns
        )
        self.postponed = rules.postpones(self.operation, self.names)

    def key(self, values: Sequence[Any]) -> Key | None:
        if self._key_at is None:
            return None
        key = tuple([values[at] for at in self._key_at])
        if key and tuple(map(type, key)) == self._types and all(map(is_storable, key)):
            return key
        return self.keys([values])[0]

    def keys(self, rows: Sequence[Sequence[Any]]) -> list[Key | None]:
        if self._key_at is None:
            return [None] * len(rows)
        return name_rows(self.rules, canonical_rows(self.rules.key_columns, rows, self._key_at))


def layout_of(rules: Rules, mutation: Mutation) -> Layout:
    """Raises `SchemaError` for a column that the table lacks."""
    form = mutation[0], mutation[2], len(mutation[3])
    layout: Layout | None = rules.layouts.get(form)
    if layout is None:
        if len(rules.layouts) > _MOST_LAYOUTS:
            rules.layouts.clear()
        layout = rules.layouts[form] = Layout(rules, mutation)
    return layout


def keys_of(rules: Rules, rows: Sequence[dict[str, Any]]) -> list[Key | None]:
    """The key of each row. One that omits a part has none."""
    whole = [all(name in row for name in rules.key) for row in rows]
    given = [[row[name] for name in rules.key] for row, ok in zip(rows, whole, strict=True) if ok]
    named = iter(name_rows(rules, canonical_rows(rules.key_columns, given)))
    return [next(named) if ok else None for ok in whole]


def name_rows(rules: Rules, keys: Sequence[Key]) -> list[Key | None]:
    """Of canonical keys, those that name a row."""
    stamped = any(column.allows_commit_timestamp for column in rules.key_columns)
    return [
        None if not key or INVALID in key or (stamped and COMMIT_TIMESTAMP in key) else key
        for key in keys
    ]
