"""An update never reaches Spanner as a delete and an insert that would take other data with it."""

import pytest

from spanner_sink import SpannerWriter
from spanner_sink.replication import HoldOptions
from tests.flink.jobs import change, debezium_table, items, sink_for

pytestmark = pytest.mark.flink

FAMILY = """
CREATE TABLE {0} (Id INT64 NOT NULL, Qty INT64) PRIMARY KEY (Id);
CREATE TABLE {0}Parts (Id INT64 NOT NULL, Part INT64 NOT NULL) PRIMARY KEY (Id, Part),
  INTERLEAVE IN PARENT {0} ON DELETE CASCADE;
"""


@pytest.fixture
def sources(t_env, tmp_path):
    """Rows 1 and 2 are inserted, row 1 is updated ten times, and row 2 is deleted."""
    lines = [change(None, {"Id": key, "Qty": 0}) for key in (1, 2)]
    lines += [change({"Id": 1, "Qty": n}, {"Id": 1, "Qty": n + 1}) for n in range(10)]
    lines += [change({"Id": 2, "Qty": 0}, None)]
    columns = "Id BIGINT, Qty BIGINT"
    debezium_table(t_env, "unkeyed", columns, tmp_path, lines)
    debezium_table(t_env, "keyed", f"{columns}, PRIMARY KEY (Id) NOT ENFORCED", tmp_path, lines)


def with_children(local_spanner, *names):
    local = local_spanner("".join(map(FAMILY.format, names)))
    with SpannerWriter(local.database, emulator_endpoint=local.endpoint) as writer:
        for name in names:
            writer.write_rows(name, ["Id", "Qty"], [(1, -1), (2, -1)])
            writer.write_rows(f"{name}Parts", ["Id", "Part"], [(1, 1), (2, 1)])
    return local


@pytest.mark.usefixtures("sources")
def test_children_outlive_updates_and_go_with_a_true_delete(env, t_env, local_spanner):
    local = with_children(local_spanner, "Keyed", "Ignoring", "Counted", "Latest")
    # Batches of one, so that no pair of changes can share a batch.
    sink = sink_for(local, batch_rows=1, parallelism=1, hold=HoldOptions(cascade="at-once"))
    events = "(VALUES (1, 1), (1, 2), (1, 3), (2, 4)) AS v (Id, Qty)"
    latest = f"""SELECT Id, Qty FROM (
        SELECT *, ROW_NUMBER() OVER (PARTITION BY Id ORDER BY Qty DESC) AS r FROM {events})
        WHERE r = 1"""

    sink.write_table(t_env.from_path("keyed"), "Keyed")
    sink.write_table(t_env.from_path("unkeyed"), "Ignoring", ignore_deletes=True)
    sink.write_table(
        t_env.sql_query(f"SELECT Id, COUNT(*) Qty FROM {events} GROUP BY Id"), "Counted"
    )
    sink.write_table(t_env.sql_query(latest), "Latest")
    env.execute()

    assert (local.rows("Keyed"), local.rows("KeyedParts")) == ([(1, 10)], [(1, 1)])
    assert local.rows("Ignoring") == [(1, 10), (2, 0)]
    assert local.rows("Counted") == [(1, 3), (2, 1)]
    assert local.rows("Latest") == [(1, 3), (2, 4)]
    for name in ("Ignoring", "Counted", "Latest"):
        assert local.rows(f"{name}Parts") == [(1, 1), (2, 1)]


@pytest.mark.usefixtures("sources")
def test_plans_that_split_updates_keep_children_and_other_columns(env, t_env, local_spanner):
    local = with_children(local_spanner, "Retracted", "Joined")
    local.update_ddl("CREATE TABLE Noted (Id INT64, Qty INT64, Note STRING(9)) PRIMARY KEY (Id)")
    with SpannerWriter(local.database, emulator_endpoint=local.endpoint) as writer:
        writer.write_rows("Noted", ["Id", "Note"], [(1, "kept"), (2, "gone")])
    sink = sink_for(local, batch_rows=1, parallelism=1, hold=HoldOptions(timeout=3))
    join = "SELECT a.Id, a.Qty FROM keyed a LEFT JOIN keyed b ON a.Qty = b.Id"

    sink.write_table(t_env.from_path("unkeyed"), "Retracted")
    sink.write_table(t_env.sql_query(join), "Joined")
    sink.write_table(t_env.from_path("unkeyed"), "Noted")
    env.execute()

    for name in ("Retracted", "Joined"):
        assert (local.rows(name), local.rows(f"{name}Parts")) == ([(1, 10)], [(1, 1)])
    assert local.rows("Noted") == [(1, 10, "kept")]


@pytest.mark.usefixtures("sources")
def test_a_split_update_is_joined_again_within_a_batch(env, t_env, local_spanner):
    local = local_spanner(items(), engine="embedded")
    env.set_parallelism(1)
    sink_for(local, batch_interval=600).write_table(t_env.from_path("unkeyed"), "Items")
    env.execute()

    mutations = [each for commit in local.requests.messages("Commit") for each in commit.mutations]
    deleted = [key.values[0].string_value for each in mutations for key in each.delete.key_set.keys]
    assert (deleted, local.rows("Items")) == (["2"], [(1, 10)])
