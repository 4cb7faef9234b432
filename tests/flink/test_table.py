"""Tables of every changelog mode end as the query's result."""

import base64
import pickle
import re
from datetime import UTC, datetime

import pytest
from pyflink.common import Instant, Row, RowKind, Types
from pyflink.table import ChangelogMode, EnvironmentSettings, Schema, TableEnvironment

from spanner_sink import ConfigurationError, DeadLetters, Operation, SchemaError
from spanner_sink.flink import SpannerSink
from spanner_sink.flink.jvm import flink
from tests.flink.jobs import change, debezium_table, items, random_changes, sink_for

pytestmark = pytest.mark.flink

KEYED = "Id BIGINT, Qty BIGINT, PRIMARY KEY (Id) NOT ENFORCED"
UNKEYED = "Id BIGINT, Qty BIGINT"


def numbers(t_env, count):
    t_env.execute_sql(
        "CREATE TABLE numbers (n BIGINT) WITH ('connector' = 'datagen', 'fields.n.kind' ="
        f" 'sequence', 'fields.n.start' = '0', 'fields.n.end' = '{count - 1}',"
        f" 'number-of-rows' = '{count}')"
    )


def test_append_upsert_and_retract_input(env, t_env, local_spanner, tmp_path):
    local = local_spanner(
        items("Appended", "Counted", "Keyed", "Unkeyed", "Moved", "Rekeyed", "Upserted")
    )
    sink = sink_for(local, parallelism=2, batch_rows=101)
    lines, final = random_changes(range(60), 600, seed=1)
    numbers(t_env, 500)
    moves = [
        change(None, {"Id": 1, "Qty": 5}),
        change({"Id": 1, "Qty": 5}, {"Id": 2, "Qty": 5}),
    ]
    upserts = env.from_collection(
        [
            Row(1, 1),
            Row(2, 2),
            Row.of_kind(RowKind.UPDATE_AFTER, 1, 3),
            Row.of_kind(RowKind.DELETE, 2, None),
        ],
        Types.ROW_NAMED(["Id", "Qty"], [Types.LONG(), Types.LONG()]),
    )
    keyed = Schema.new_builder().column("Id", "BIGINT NOT NULL").column("Qty", "BIGINT")
    tables = {
        "Appended": t_env.sql_query("SELECT n AS id, n * 2 AS QTY FROM numbers"),
        "Counted": t_env.sql_query(
            "SELECT n % 7 AS Id, COUNT(*) AS Qty FROM numbers GROUP BY n % 7"
        ),
        "Keyed": debezium_table(t_env, "keyed", KEYED, tmp_path, lines),
        "Unkeyed": debezium_table(t_env, "unkeyed", UNKEYED, tmp_path, lines),
        "Moved": debezium_table(t_env, "moved", UNKEYED, tmp_path, moves),
        "Rekeyed": debezium_table(t_env, "rekeyed", KEYED, tmp_path, moves),
        "Upserted": t_env.from_changelog_stream(
            upserts, keyed.primary_key("Id").build(), ChangelogMode.upsert()
        ),
    }

    for name, table in tables.items():
        sink.write_table(table, name)
    env.execute()

    assert local.rows("Appended") == [(n, n * 2) for n in range(500)]
    assert local.rows("Counted") == [(k, len(range(k, 500, 7))) for k in range(7)]
    assert local.rows("Keyed") == local.rows("Unkeyed") == final
    assert local.rows("Moved") == local.rows("Rekeyed") == [(2, 5)]
    assert local.rows("Upserted") == [(1, 3)]


def test_a_join_whose_retractions_race_and_a_null_key(env, t_env, local_spanner, tmp_path):
    local = local_spanner(items() + "CREATE TABLE Parity (Odd INT64, N INT64) PRIMARY KEY (Odd)")
    # Each update moves its row to another join key, and so to another subtask of the join.
    lines, final = random_changes(range(200), 1500, seed=2)
    debezium_table(t_env, "changes", KEYED, tmp_path, lines)
    numbers(t_env, 1500)
    sink = sink_for(local)

    sink.write_table(
        t_env.sql_query("SELECT Id, n AS Qty FROM changes JOIN numbers ON Qty = n"), "Items"
    )
    parity = "SELECT NULLIF(n % 2, 0) AS Odd, COUNT(*) AS N FROM numbers GROUP BY NULLIF(n % 2, 0)"
    sink.write_table(t_env.sql_query(parity), "Parity")
    env.execute()

    assert local.rows("Items") == final
    assert local.rows("Parity") == [(None, 750), (1, 750)]


@pytest.mark.usefixtures("env")
def test_batch_mode_and_a_partial_column_list_in_a_plain_table_environment(local_spanner):
    local = local_spanner(
        "CREATE TABLE T (Id INT64, Qty INT64, Note STRING(9), Twice INT64 AS (Qty * 2) STORED)"
        " PRIMARY KEY (Id)"
    )
    t_env = TableEnvironment.create(EnvironmentSettings.in_batch_mode())
    numbers(t_env, 10)
    sink = sink_for(local, parallelism=2)

    sink.write_table(t_env.sql_query("SELECT 0 AS Id, 'kept' AS Note"), "T").execute()
    totals = t_env.sql_query("SELECT n % 2 AS Id, SUM(n) AS Qty FROM numbers GROUP BY n % 2")
    sink.write_table(totals, "T").execute()

    assert local.rows("T") == [(0, 20, "kept", 40), (1, 25, None, 50)]


def test_refused_rows_go_to_dead_letters_or_come_back_as_a_stream(
    env, t_env, local_spanner, tmp_path
):
    table = "CREATE TABLE {} (Id INT64, Qty INT64 NOT NULL, CHECK (Qty < 100)) PRIMARY KEY (Id);"
    local = local_spanner(table.format("Filed") + table.format("Routed"))
    rows = t_env.sql_query(
        "SELECT * FROM (VALUES (1, 1), (2, CAST(NULL AS INT)), (3, 3), (4, 400)) AS v (Id, Qty)"
    )

    sink_for(local, on_failure=DeadLetters(tmp_path)).write_table(rows, "Filed")
    write = sink_for(local).write_table(rows, "Routed", emit_refused=True)
    with write.refused.execute_and_collect() as collected:
        routed = list(collected)

    assert local.rows("Filed") == local.rows("Routed") == [(1, 1), (3, 3)]
    for failures in (DeadLetters(tmp_path), routed):
        assert sorted((each.values["Id"], each.status) for each in failures) == [
            (2, "FAILED_PRECONDITION"),
            (4, "OUT_OF_RANGE"),
        ]


def test_the_users_configuration_is_left_as_it_was(env, t_env, local_spanner):
    local = local_spanner(items())
    t_env.get_config().set("table.local-time-zone", "GMT+08:00")
    t_env.get_config().set("python.fn-execution.bundle.size", "77")
    counts = t_env.sql_query("SELECT Id, COUNT(*) AS Qty FROM (VALUES (1)) v (Id) GROUP BY Id")
    counts.explain()  # Flink copies the table configuration to the environment when it plans.

    def configuration():
        j_env = env._j_stream_execution_environment
        j_table = t_env._j_tenv.getConfig().getConfiguration()
        both = dict(j_env.getConfiguration().toMap()), dict(j_table.toMap())
        ours = ("query-start", "pipeline.jars")
        return [{k: v for k, v in each.items() if not any(o in k for o in ours)} for each in both]

    before = configuration(), t_env.list_temporary_views(), t_env.list_user_defined_functions()
    sink = sink_for(local, batch_rows=5)
    sink.write_table(counts, "Items")
    sink.write_stream(env.from_collection([1]), lambda _: None)
    after = configuration(), t_env.list_temporary_views(), t_env.list_user_defined_functions()
    assert after == before


def test_a_changelog_needs_the_right_key_and_upserts(t_env, local_spanner):
    sink = sink_for(local_spanner(items()))
    counts = t_env.sql_query("SELECT Id, COUNT(*) AS Qty FROM (VALUES (1)) v (Id) GROUP BY Id")
    with pytest.raises(SchemaError, match=r"primary key of table Items is \(Id\)"):
        sink.write_table(counts, "Items", primary_key="Qty")
    with pytest.raises(ConfigurationError, match="names 'Idd', but the columns are Id, Qty"):
        sink.write_table(counts, "Items", primary_key="Idd")
    with pytest.raises(ConfigurationError, match="updates its rows"):
        sink.write_table(counts, "Items", operation=Operation.REPLACE)
    with pytest.raises(SchemaError, match="no table 'Itemz'; the nearest is 'Items'"):
        sink.write_table(counts, "Itemz")


def test_only_the_path_of_a_key_file_enters_the_job_graph(env, t_env, tmp_path, caplog):
    key_file = tmp_path / "key.json"
    name = "projects/p/instances/i/databases/d"
    row = t_env.sql_query("SELECT 1 AS Id")
    # The file is on the workers alone, so the client does not try to connect.
    SpannerSink(name, service_account_key_file=key_file).write_table(row, "Items")
    assert "only the workers will check" in caplog.text

    key_file.write_text('{"private_key": "hunter2"}')
    sink = SpannerSink(name, service_account_key_file=key_file, preflight=False)
    sink.write_table(row, "Items")
    nodes = env._generate_stream_graph(clear_transformations=True).getStreamNodes().toArray()
    serialize = flink().util.InstantiationUtil.serializeObject
    graph = b"".join(serialize(node.getOperatorFactory()) for node in nodes)
    tasks = b"".join(map(base64.b64decode, re.findall(rb"gA[A-Za-z0-9+/]{200,}=*", graph)))
    assert tasks.count(b"key.json") == 2
    assert b"hunter2" not in graph + tasks
    assert pickle.loads(pickle.dumps(sink)) == sink


@pytest.mark.slow
def test_a_thousand_columns_and_values_larger_than_a_batch(env, t_env, local_spanner):
    ddl = ", ".join(f"c{n} {'TIMESTAMP' if n % 2 else 'INT64'}" for n in range(1000))
    local = local_spanner(
        f"CREATE TABLE Wide ({ddl}) PRIMARY KEY (c0);"
        "CREATE TABLE Large (n INT64, Body STRING(MAX)) PRIMARY KEY (n)",
        engine="embedded",
    )
    env.set_parallelism(1)
    numbers(t_env, 3)
    moment = datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC)
    row = Types.ROW_NAMED([f"c{n}" for n in range(1000)], [Types.LONG(), Types.INSTANT()] * 500)
    values = [Instant(int(moment.timestamp()), 0) if n % 2 else n for n in range(1000)]
    sink = sink_for(local)

    sink.write_stream(env.from_collection([0]).map(lambda _: Row(*values), row), table="Wide")
    large = "SELECT n, REPEAT('é', CAST(n AS INT) * 1000000) AS Body FROM numbers"
    sink.write_table(t_env.sql_query(large), "Large")
    env.execute()

    assert local.rows("Wide") == [tuple(moment if n % 2 else n for n in range(1000))]
    assert local.rows("Large") == [(n, "é" * n * 1_000_000) for n in range(3)]


def test_a_sources_computed_columns_are_written(env, t_env, local_spanner):
    local = local_spanner(items())
    t_env.execute_sql(
        "CREATE TABLE source (Id BIGINT, Qty AS Id * 2) WITH ('connector' = 'datagen',"
        " 'fields.Id.kind' = 'sequence', 'fields.Id.start' = '1', 'fields.Id.end' = '2')"
    )
    sink_for(local).write_table(t_env.from_path("source"), "Items")
    env.execute()
    assert local.rows("Items") == [(1, 2), (2, 4)]
