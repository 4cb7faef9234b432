"""What each mutation must be ordered against.

| Resource                  | Shared by                   | Exclusive to                          |
|---------------------------|-----------------------------|---------------------------------------|
| a row                     | its interleaved descendants | its own mutations                     |
| an interleaved family     | all of its mutations        | rows that cannot be named, cascades   |
| a referenced value        | rows that point at it       | the write that may create it          |
| a foreign key             | writes at either end        | parents removed, values not known     |
| a unique value            |                             | writes of it                          |
| a unique index            | writes and deletes under it | contested or opaque values            |
| everything                | all                         | tables that the catalog does not list |
"""

from collections.abc import Sequence

from spanner_sink.encoding.identity import label
from spanner_sink.ordering.effects import Effects, unique_indexes
from spanner_sink.ordering.entries import Entries
from spanner_sink.ordering.unique import Claim
from spanner_sink.schema import ForeignKey, Index, Schema, Table

SHARED, EXCLUSIVE = 0, 1
EVERYTHING = label("everything")


def foreign_key(key: ForeignKey) -> int:
    return label("foreign key", key.table, key.name)


def unique_index(table: Table, index: Index) -> int:
    return label("unique index", table.name, index.name)


def referenced(key: ForeignKey) -> tuple[str, ...]:
    """The hash space of the values that a foreign key points at."""
    return "referenced", key.parent, *key.referenced


def _family(schema: Schema, table: Table) -> int:
    return label("family", schema.lineage(table)[0].name)


def take_locks(locks: Entries, effects: Effects, claims: Sequence[Claim]) -> None:
    rows, table, schema = effects.rows, effects.table, effects.schema
    locks.add(rows, EVERYTHING, SHARED)
    locks.add(rows, _family(schema, table), SHARED)
    locks.add(rows, _family(schema, table), EXCLUSIVE, ~effects.named)
    for each in effects.lineage:
        locks.add(
            rows, effects.row_hashes(each), EXCLUSIVE if each is table else SHARED, effects.named
        )

    for key in table.foreign_keys:
        if effects.sets(key.columns):
            known, unknown = effects.values(key.columns, nulls=False)
            locks.add(rows, foreign_key(key), SHARED)
            locks.add(rows, foreign_key(key), EXCLUSIVE, unknown)
            locks.add(rows, effects.hashes(key.columns, *referenced(key)), SHARED, known)

    for key in schema.references(table):
        if effects.sets(key.referenced):
            known, unknown = effects.values(key.referenced, nulls=False)
            locks.add(rows, foreign_key(key), int(effects.overwrites(key.referenced)))
            locks.add(rows, foreign_key(key), EXCLUSIVE, unknown)
            locks.add(rows, effects.hashes(key.referenced, *referenced(key)), EXCLUSIVE, known)

    for index, values, known, contested, opaque in claims:
        if effects.sets(index.key):
            locks.add(rows, unique_index(table, index), SHARED)
            locks.add(rows, unique_index(table, index), EXCLUSIVE, contested | opaque)
            locks.add(rows, values, EXCLUSIVE, known)

    for removal in effects.removals:
        if not removal.direct:
            locks.add(rows, _family(schema, removal.table), EXCLUSIVE)
        for key in schema.references(removal.table):
            locks.add(rows, foreign_key(key), EXCLUSIVE)
        for key in removal.table.foreign_keys:
            locks.add(rows, foreign_key(key), SHARED)
        for index in unique_indexes(removal.table):
            locks.add(rows, unique_index(removal.table, index), SHARED)
