"""Spanner ends equal to the source, however the tables race, and through restarts and rescales."""

import json
import random

import pytest
from pyflink.common import Types
from pyflink.table import StreamTableEnvironment

from spanner_sink import ConfigurationError, DeadLetters, Mutation, SpannerWriter
from spanner_sink.debezium import Debezium
from spanner_sink.flink import execute_sql
from spanner_sink.replication import HoldOptions
from tests.flink.jobs import (
    Inbox,
    cancel,
    change,
    debezium_ddl,
    items,
    sink_for,
    stop_with_savepoint,
    wait_until,
    with_clause,
)

pytestmark = pytest.mark.flink

SHOP = """
CREATE TABLE Orders (Id INT64 NOT NULL, V INT64) PRIMARY KEY (Id);
CREATE TABLE Lines (Id INT64 NOT NULL, N INT64 NOT NULL, V INT64) PRIMARY KEY (Id, N),
  INTERLEAVE IN PARENT Orders ON DELETE CASCADE;
"""
USERS = """
CREATE TABLE Users (Id INT64 NOT NULL, V INT64) PRIMARY KEY (Id);
CREATE UNIQUE INDEX ByV ON Users (V);
"""
TEAMS = """
CREATE TABLE Teams (Id INT64 NOT NULL, V INT64) PRIMARY KEY (Id);
CREATE TABLE People (Id INT64 NOT NULL, V INT64, FOREIGN KEY (V) REFERENCES Teams (Id))
  PRIMARY KEY (Id);
ALTER TABLE Teams ADD FOREIGN KEY (V) REFERENCES People (Id);
"""
CHECKPOINTS = {
    "execution.checkpointing.interval": "1 s",
    "execution.checkpointing.unaligned.enabled": "true",
}
BY_ID = "Id BIGINT, V BIGINT, PRIMARY KEY (Id) NOT ENFORCED"
LINE = "Id BIGINT, N BIGINT, V BIGINT, PRIMARY KEY (Id, N) NOT ENFORCED"


def swaps(rows, count):
    """Pairs of rows exchange their unique values. Returns the changes, and the rows they leave."""
    rng, values = random.Random(3), list(range(rows))
    changes = [(None, {"Id": key, "V": key}) for key in values]
    for _ in range(count):
        a, b = rng.sample(range(rows), 2)
        for key, value in ((a, values[b]), (b, values[a])):
            changes.append(({"Id": key, "V": values[key]}, {"Id": key, "V": value}))
            values[key] = value
    return changes, list(enumerate(values))


def test_racing_parents_children_and_unique_values_in_one_statement_set(
    t_env, local_spanner, tmp_path
):
    """Half the orders are new. The others are deleted with their lines, and inserted again."""
    local = local_spanner(SHOP + USERS)
    with SpannerWriter(local.database, emulator_endpoint=local.endpoint) as writer:
        writer.write_rows("Orders", ["Id", "V"], [(key, 0) for key in range(20)])
        writer.write_rows("Lines", ["Id", "N", "V"], [(key, 1, 0) for key in range(20)])
    moved, users = swaps(50, 100)
    script, inserts = [], []
    for name, columns, key in [
        ("Lines", LINE, {"N": 1}),
        ("Orders", BY_ID, {}),
        ("Users", BY_ID, 0),
    ]:
        changes = moved
        if name != "Users":
            changes = [({"Id": n, "V": 0} | key, None) for n in range(20)]
            changes += [(None, {"Id": n, "V": 1} | key) for n in range(40)]
        (tmp_path / name).write_text("".join(change(*each) for each in changes))
        clause = with_clause(local, name, **{"sink.batch.max-rows": 7})
        script += [debezium_ddl(f"{name}In", columns, tmp_path / name)]
        script += [f"CREATE TABLE {name} ({columns}) {clause}"]
        inserts += [f"INSERT INTO {name} SELECT * FROM {name}In;"]

    execute_sql(
        t_env, f"{';'.join(script)}; EXECUTE STATEMENT SET BEGIN {''.join(inserts)} END"
    ).wait()

    assert local.rows("Orders") == [(key, 1) for key in range(40)]
    assert local.rows("Lines") == [(key, 1, 1) for key in range(40)]
    assert local.rows("Users") == users


def test_a_serializers_rows_meet_whatever_the_streams_key(env, local_spanner, tmp_path):
    local = local_spanner(USERS + TEAMS)
    moved, users = swaps(20, 40)
    records = [("Users", after) for _, after in moved]
    records += [(table, {"Id": n, "V": n}) for table in ("Teams", "People") for n in range(8)]
    records += [("People", {"Id": 99, "V": 99})]
    keyed = env.from_collection(records).key_by(lambda record: (record[0], record[1]["Id"]))

    sink = sink_for(local, on_failure=DeadLetters(tmp_path), hold=HoldOptions(timeout=5))
    sink.write_stream(keyed, lambda record: Mutation.insert_or_update(*record))
    env.execute()

    assert local.rows("Users") == users
    assert local.rows("Teams") == local.rows("People") == [(n, n) for n in range(8)]
    assert [each.values["Id"] for each in DeadLetters(tmp_path)] == [99]


@pytest.mark.parametrize("guarantee", ["at-least-once", "exactly-once"])
def test_held_changes_and_waiting_deletes_survive_a_rescale(
    new_env, local_spanner, tmp_path, guarantee
):
    local = local_spanner(SHOP.replace("N INT64 NOT NULL,", "N INT64 NOT NULL, Note STRING(9),"))
    with SpannerWriter(local.database, emulator_endpoint=local.endpoint) as writer:
        writer.write_rows("Orders", ["Id"], [(100,)])
        writer.write_rows("Lines", ["Id", "N", "Note"], [(100, n, "kept") for n in (1, 2)])
    inbox = Inbox(tmp_path, "changes", LINE, "debezium-json")

    def start(parallelism, settings):
        env = new_env(parallelism, CHECKPOINTS | settings)
        t_env = StreamTableEnvironment.create(env)
        t_env.execute_sql(inbox.ddl)
        sink = sink_for(local, delivery_guarantee=guarantee)
        return sink.write_table(t_env.from_path("changes"), "Lines").execute_async()

    def line(key, n, value):
        return {"Id": key, "N": n, "V": value}

    def wait_for(n):
        wait_until(lambda: any(row[:2] == (100, n) for row in local.rows("Lines")))

    job = start(2, {})
    inbox.add(*(change(None, line(key, 1, 0)) for key in range(30)))
    inbox.add(*(change(line(100, n, 0), None) for n in (1, 2)), change(None, line(100, 3, 0)))
    wait_for(3)
    savepoint = stop_with_savepoint(job, tmp_path / "savepoints")

    # Each change must find the one that it replaces, in whichever subtask that now is.
    inbox.add(
        *(change(line(key, 1, 0), line(key, 1, 1)) for key in range(10)),
        *(change(line(key, 1, 0), None) for key in range(10, 20)),
        *(change(None, line(100, n, 5)) for n in (1, 4)),
    )
    job = start(3, {"execution.state-recovery.path": savepoint})
    try:
        wait_for(4)
        wait_until(lambda: all(row[:2] != (100, 2) for row in local.rows("Lines")))
        with SpannerWriter(local.database, emulator_endpoint=local.endpoint) as writer:
            writer.write_rows("Orders", ["Id"], [(key,) for key in range(30)])
        expected = [(key, 1, None, int(key < 10)) for key in [*range(10), *range(20, 30)]]
        expected += [(100, 1, "kept", 5), (100, 3, None, 0), (100, 4, None, 5)]
        wait_until(lambda: local.rows("Lines") == expected)
    finally:
        cancel(job)


def test_a_refused_row_restarts_the_job_while_a_sibling_sink_is_writing(
    new_env, local_spanner, tmp_path
):
    local = local_spanner(
        items("Busy") + items("Strict").replace("Qty INT64", "Qty INT64 NOT NULL")
    )
    env = new_env(1, {"restart-strategy.type": "fixed-delay"})
    t_env = StreamTableEnvironment.create(env)
    t_env.execute_sql("CREATE TABLE endless (Id BIGINT) WITH ('connector' = 'datagen')")
    sink_for(local).write_table(t_env.from_path("endless"), "Busy")
    attempts = tmp_path / "attempts"

    def refuse(failure):
        with attempts.open("a") as file:
            file.write("x")
        raise OSError("The handler gave up")

    bad = t_env.sql_query("SELECT Id, CAST(NULL AS INT) AS Qty FROM endless")
    sink_for(local, on_failure=refuse).write_table(bad, "Strict")
    with pytest.raises(Exception, match=r"(?s)maxNumberRestartAttempts=1.*The handler gave up"):
        env.execute()
    assert len(attempts.read_text()) >= 2


def event(table, before, after):
    op = "c" if before is None else "d" if after is None else "u"
    source = {"connector": "postgresql", "db": "shop", "schema": "public", "table": table}
    return json.dumps({"before": before, "after": after, "op": op, "source": source})


def test_raw_debezium_events_for_many_tables(env, t_env, local_spanner, tmp_path):
    local, other = local_spanner(SHOP + USERS), local_spanner(TEAMS)
    moved, users = swaps(10, 10)
    events = [("lines", None, {"Id": n, "N": 1, "V": 0}) for n in range(5)]
    events += [("orders", None, {"Id": n, "V": 0}) for n in range(5)]
    events += [("lines", {"Id": 4, "N": 1}, None), ("orders", {"Id": 4}, None)]
    events += [("accounts", *each) for each in moved]
    lines = [{"topic": each[0], "value": event(*each)} for each in events] + [{"topic": "orders"}]
    (tmp_path / "events").write_text("\n".join(map(json.dumps, lines)))
    options = {
        "format": "debezium",
        "debezium.tables": "accounts=Users",
        "debezium.keys": "lines=Id,N; *=Id",
        "sink.parallelism": 2,
    }
    columns = "(topic STRING, `value` STRING)"
    execute_sql(
        t_env,
        f"""CREATE TABLE events {columns}
          WITH ('connector' = 'filesystem', 'format' = 'json', 'path' = '{tmp_path}/events');
        CREATE TABLE spanner {columns} {with_clause(local, None, **options)};
        INSERT INTO spanner SELECT * FROM events""",
    ).wait()
    cycle = [event(table, None, {"Id": 1, "V": 1}) for table in ("teams", "people")]
    stream = env.from_collection(cycle, Types.STRING())
    sink_for(other).write_debezium(stream, Debezium(keys={"*": ["Id"]}))
    env.execute()

    assert local.rows("Orders") == [(n, 0) for n in range(4)]
    assert local.rows("Lines") == [(n, 1, 0) for n in range(4)]
    assert local.rows("Users") == users
    assert other.rows("Teams") == other.rows("People") == [(1, 1)]
    with pytest.raises(ConfigurationError, match="need the column value"):
        sink_for(other).write_debezium(t_env.sql_query("SELECT 'a' AS x, 'b' AS y"))
