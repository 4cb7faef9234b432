"""The simulation's histories over gRPC, with real threads, which checks its model of Spanner."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from spanner_sink import Mutation, Operation
from spanner_sink.replication import routing
from tests.replication.simulation.database import SCHEMA, SOURCE_KEYS
from tests.replication.simulation.history import make_history
from tests.replication.support import replica


def ddl(names):
    tables, rest = [], []
    for table in map(SCHEMA.table, names):
        columns = ", ".join(f"{column.name} INT64" for column in table.columns)
        parent = f", INTERLEAVE IN PARENT {table.parent} ON DELETE CASCADE" if table.parent else ""
        key = ", ".join(table.key)
        tables.append(
            f"CREATE TABLE {table.name} ({columns}, CHECK (V >= 0)) PRIMARY KEY ({key}){parent}"
        )
        rest += [
            f"CREATE UNIQUE NULL_FILTERED INDEX {index.name} ON {table.name} ({index.key[0]})"
            for index in table.indexes
            if index.unique
        ]
        rest += [
            f"ALTER TABLE {table.name} ADD FOREIGN KEY ({link.columns[0]}) REFERENCES {link.parent}"
            f" ({link.referenced[0]}){' ON DELETE CASCADE' * link.cascade}"
            for link in table.foreign_keys
        ]
    return ";".join(tables + rest)


def feed(writer, rng, logs, starts, stops):
    cursors = {name: starts[name] for name in logs}
    while unread := [name for name in logs if cursors[name] < stops[name]]:
        name = rng.choice(unread)
        (operation, row), origin = (
            logs[name][cursors[name]],
            {"source": name, "position": cursors[name]},
        )
        cursors[name] += 1
        if operation is Operation.DELETE:
            writer.delete_row(name, row, **origin)
        else:
            writer.write(Mutation(operation, name, tuple(row), tuple(row.values())), **origin)
        if rng.random() < 0.05:
            writer.checkpoint()


def replicate(local_spanner, seed):
    rng = random.Random(seed)
    logs, final, bad = make_history(rng)
    local, refused = local_spanner(ddl(logs)), []
    groups = {}
    for name, route in routing(SCHEMA, logs, SOURCE_KEYS).items():
        groups.setdefault(route.group, {})[name] = logs[name]
    ends = {name: len(log) for name, log in logs.items()}
    saved = {name: rng.randint(0, end) for name, end in ends.items()}
    crashed = {name: rng.randint(saved[name], end) for name, end in ends.items()}

    def subtask(group):
        own = random.Random(f"{seed} {group}")
        name = group if seed % 3 == 0 else None
        first, second = (
            replica(local, refused.append, source_keys=SOURCE_KEYS, exactly_once=name)
            for _ in range(2)
        )
        feed(first, own, groups[group], dict.fromkeys(logs, 0), saved)
        state = first.checkpoint()
        feed(first, own, groups[group], saved, crashed)
        first.close(flush=False)
        second.restore(state)
        feed(second, own, groups[group], saved, ends)
        second.checkpoint()
        return second

    with ThreadPoolExecutor(len(groups)) as pool:
        writers = list(pool.map(subtask, groups))
    # A chain of waits may cross from one writer to another, once for each table.
    for writer in writers * len(logs):
        writer._ready().keeper.cycle(thorough=True)
    for writer in writers:
        writer.end_input()
        writer.close()
    for name, rows in final.items():
        columns = [column.name for column in SCHEMA.table(name).columns]
        assert local.rows(name, columns) == [tuple(map(rows[k].get, columns)) for k in sorted(rows)]
    assert {(failure.source, failure.position) for failure in refused} == bad


@pytest.mark.parametrize("seed", range(6))
def test_a_history_with_a_restart(local_spanner, seed):
    replicate(local_spanner, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6, 100))
def test_more_histories(local_spanner, seed):
    replicate(local_spanner, seed)
