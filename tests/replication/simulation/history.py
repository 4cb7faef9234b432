"""Random transactions on a source, and the changelog of each of its tables."""

from contextlib import suppress
from typing import NamedTuple

from spanner_sink import Mutation, Operation
from tests.replication.simulation.database import SCHEMA, SOURCE_KEYS, Database, Refused

FAMILIES = [
    ["Customers", "Orders", "Lines"],
    ["Customers", "Orders", "Lines"],
    ["Customers", "Orders", "Lines", "Notes"],
    ["Customers"],
    ["Staff"],
    ["Teams", "People"],
    ["Products", "Offers"],
]
FEW = (1, 2, 3)
BAD = 90
"""Bad rows have keys and values from here up, which no transaction uses."""


class Event(NamedTuple):
    operation: Operation
    row: dict


class History(NamedTuple):
    logs: dict[str, list[Event]]
    final: dict
    bad: set[tuple[str, int]]
    """The table and position of each event that must be refused."""


def source_key(table):
    return tuple(SOURCE_KEYS.get(table, SCHEMA.table(table).key))


def make_history(rng):
    tables = rng.choice(FAMILIES)
    source, logs, bad = Database(tables), {name: [] for name in tables}, set()
    for version in range(rng.randint(15, 40) * len(tables)):
        before = source.rows
        with suppress(Refused):
            source.commit(_propose(rng, before, version))
            for name in tables:
                logs[name] += _events(rng, name, before[name], source.rows[name])
        if rng.random() < 0.01:
            name = rng.choice(tables)
            bad.add((name, len(logs[name])))
            logs[name].append(Event(Operation.INSERT_OR_UPDATE, _bad_row(rng, name, BAD + version)))
    return History(logs, source.rows, bad)


def _propose(rng, rows, version):
    """A transaction, which the source may well refuse."""
    name = rng.choice(list(rows))
    table, stored = SCHEMA.table(name), list(rows[name].values())
    kind = rng.random()
    if kind < 0.2 and len(stored) > 1:  # A swap, or a rotation of three.
        some = rng.sample(stored, rng.randint(2, min(3, len(stored))))
        column = table.columns[len(table.key)].name
        return [
            Mutation.update(name, row | {column: other[column]})
            for row, other in zip(some, some[1:] + some[:1], strict=True)
        ]
    mutations = []
    for name in [name, *rng.choices(list(rows), k=rng.choice([0, 0, 1, 2]))]:  # noqa: B020
        table = SCHEMA.table(name)
        row = {c.name: rng.choice([*FEW, None] if c.nullable else FEW) for c in table.columns}
        if table.parent and rows[table.parent]:
            [row["Id"]] = rng.choice(list(rows[table.parent]))
        if name in SOURCE_KEYS:
            mutations += [Mutation.delete(name, k) for k in rows[name] if k[1] == row["Note"]]
        if rng.random() < 0.2:
            mutations.append(Mutation.delete(name, tuple(row[part] for part in table.key)))
        else:
            mutations.append(Mutation.insert_or_update(name, row | {"V": rng.choice([0, version])}))
    return mutations


def _events(rng, name, before, after):
    key = source_key(name)
    old, new = ({tuple(r[c] for c in key): r for r in rows.values()} for rows in (before, after))
    events = []
    for identity in old.keys() - new.keys():
        events.append([Event(Operation.DELETE, old[identity])])
    for identity, row in new.items():
        was, kind = old.get(identity), rng.random()
        if was == row:
            continue
        if was and kind < 0.25:  # Only what changed, as when a large value is left out.
            changed = {c: value for c, value in row.items() if c in key or value != was[c]}
            events.append([Event(Operation.UPDATE, changed)])
        elif was and kind < 0.4:  # A retraction, as in Flink.
            events.append([Event(Operation.DELETE, was), Event(Operation.INSERT_OR_UPDATE, row)])
        else:
            events.append([Event(Operation.INSERT_OR_UPDATE, row)])
    rng.shuffle(events)
    return [event for some in events for event in some]


def _bad_row(rng, name, number):
    """An orphan, or a row that breaks the CHECK."""
    table = SCHEMA.table(name)
    orphan = (table.parent or table.foreign_keys) and rng.random() < 0.7
    row = {c.name: number if c.name in table.key else None for c in table.columns}
    if orphan:
        return row | {link.columns[0]: number + 1000 for link in table.foreign_keys}
    return row | {"V": -1}
