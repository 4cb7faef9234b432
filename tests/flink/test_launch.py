"""No way of starting a job leaves the sink out in silence."""

import pytest
from pyflink.table import StreamTableEnvironment, Table

from spanner_sink import ConfigurationError, Mutation
from spanner_sink.flink import execute_sql, launch
from tests.flink.jobs import items, sink_for

pytestmark = pytest.mark.flink

OTHER = "CREATE TABLE other (Id INT, Qty INT) WITH ('connector' = 'blackhole')"
INSERT = "INSERT INTO other VALUES (1, 2)"
LAUNCHES = {
    "execute_insert": lambda t_env, rows: rows.execute_insert("other"),
    "execute": lambda t_env, rows: rows.execute(),
    "to_pandas": lambda t_env, rows: rows.to_pandas(),
    "INSERT": lambda t_env, rows: t_env.execute_sql(INSERT),
    "SELECT": lambda t_env, rows: t_env.execute_sql("SELECT 1"),
    "STATEMENT SET": lambda t_env, rows: t_env.execute_sql(
        f"EXECUTE STATEMENT SET BEGIN {INSERT}; END"
    ),
    "CREATE TABLE AS": lambda t_env, rows: t_env.execute_sql(
        "CREATE TABLE copied WITH ('connector' = 'blackhole') AS SELECT 1 AS Id"
    ),
    "statement set": lambda t_env, rows: (
        t_env.create_statement_set().add_insert_sql(INSERT).execute()
    ),
    "our execute_sql": lambda t_env, rows: execute_sql(t_env, INSERT),
}
if hasattr(Table, "insert_into"):  # New in Flink 2.1.
    LAUNCHES["insert_into"] = lambda t_env, rows: rows.insert_into("other").execute()


def test_a_table_side_launch_is_refused_while_a_sink_waits(env, t_env, local_spanner):
    local = local_spanner(items())
    rows = t_env.sql_query("SELECT 1 AS Id, 2 AS Qty")
    sink_for(local).write_table(rows, "Items")

    for each in (t_env, StreamTableEnvironment.create(env)):
        each.execute_sql(OTHER)  # Statements that start no job still run.
        for start in LAUNCHES.values():
            with pytest.raises(ConfigurationError, match="without the sink 'Spanner Items'"):
                start(each, each.sql_query("SELECT 1 AS Id, 2 AS Qty"))

    # The way that the message gives, after which the Table API is free again.
    t_env.create_statement_set().add_insert_sql(INSERT).attach_as_datastream()
    env.execute_async().get_job_execution_result().result()
    assert local.rows("Items") == [(1, 2)]
    assert [tuple(row) for row in rows.execute().collect()] == [(1, 2)]


def test_collecting_another_stream_runs_the_sink_too(env, local_spanner):
    local = local_spanner(items())
    sink_for(local).write_stream(
        env.from_collection([1]), lambda key: Mutation.insert("Items", {"Id": key})
    )
    with env.from_collection([7]).execute_and_collect() as collected:
        assert list(collected) == [7]
    assert local.rows("Items") == [(1, None)]


def test_a_sink_that_was_never_started_is_reported_at_exit(env, local_spanner, capsys):
    sink_for(local_spanner(items())).write_stream(env.from_collection([1]), lambda _: None)
    env.get_execution_plan()
    launch._report_unstarted()
    assert "Nothing was written by the sink 'Spanner'" in capsys.readouterr().err
