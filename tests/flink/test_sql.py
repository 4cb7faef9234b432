"""SQL with a WITH clause, through execute_sql and the command."""

import subprocess
import sys

import pytest
from pyflink.common import Row, RowKind, Types
from pyflink.table import ChangelogMode, EnvironmentSettings, Schema, TableEnvironment

from spanner_sink import ConfigurationError, DeadLetters, SchemaError, SpannerWriter
from spanner_sink.cli.flink_runtime import local_flink
from spanner_sink.errors import SpannerSinkError
from spanner_sink.flink import execute_sql
from tests.flink import pristine
from tests.flink.jobs import (
    cancel,
    change,
    debezium_table,
    has_conflict_strategies,
    items,
    wait_until,
    with_clause,
)

pytestmark = pytest.mark.flink

COLUMNS = "(Id BIGINT, Qty BIGINT, PRIMARY KEY (Id) NOT ENFORCED)"


def test_a_statement_set_with_hints_column_lists_and_another_sink(t_env, local_spanner, tmp_path):
    local = local_spanner(
        items("Items", "Hinted")
        + "CREATE TABLE Partial (Id INT64, Note STRING(9) DEFAULT ('unset'), Qty INT64)"
        " PRIMARY KEY (Id)"
    )
    execute_sql(
        t_env,
        f"""
        -- Random, so that the sinks agree only if they share one reading of the source.
        CREATE TABLE source (Id INT, Qty INT)
          WITH ('connector' = 'datagen', 'number-of-rows' = '5');
        CREATE TEMPORARY TABLE items {COLUMNS}
          {with_clause(local, "Items", **{"sink.parallelism": 3})};
        CREATE TABLE listed (Twice AS Qty * 2, Id BIGINT, Note STRING, Qty BIGINT,
                             PRIMARY KEY (Id) NOT ENFORCED) {with_clause(local, "Partial")};
        CREATE TABLE files (Id INT, Qty INT)
          WITH ('connector' = 'filesystem', 'path' = '{tmp_path}', 'format' = 'csv');
        EXECUTE STATEMENT SET BEGIN
          INSERT INTO files SELECT * FROM source;
          INSERT INTO items SELECT * FROM source;
          INSERT INTO items /*+ OPTIONS('table' = 'Hinted') */ SELECT Id, 7 FROM source;
          INSERT INTO listed (Qty, Id) SELECT Qty, Id FROM source;
        END;
        """,
    ).wait()

    lines = [line for path in tmp_path.iterdir() for line in path.read_text().split()]
    rows = sorted(tuple(map(int, line.split(","))) for line in lines)
    assert len(rows) == 5
    assert local.rows("Items") == rows
    assert local.rows("Hinted") == [(key, 7) for key, _ in rows]
    assert local.rows("Partial") == [(key, "unset", qty) for key, qty in rows]


@pytest.mark.usefixtures("env")
def test_the_java_connectors_ddl_runs_and_without_a_key_it_inserts(local_spanner, tmp_path):
    local = local_spanner(
        "CREATE SCHEMA sales; CREATE TABLE sales.orders (id bigint PRIMARY KEY, doc jsonb)",
        dialect="postgresql",
    )
    options = {
        "schema": '"sales"',
        "dialect": "POSTGRESQL",
        "schema.json-field-paths": "doc",
        "sink.buffer-flush.max-size": "2 mb",
        "sink.buffer-flush.max-commit-delay": "5 ms",
        "sink.rpc-priority": "LOW",
        "sink.retry.max-attempts": 20,
        "scan.index": "by_total",
        "lookup.cache": "PARTIAL",
        "sink.dead-letters.directory": tmp_path,
    }
    # Bounded inserts run one after the other, so the second finds the first's row.
    execute_sql(
        TableEnvironment.create(EnvironmentSettings.in_batch_mode()),
        f"""CREATE TABLE orders (id BIGINT, doc STRING) {with_clause(local, "orders", **options)};
        INSERT INTO orders VALUES (1, '"first"');
        BEGIN STATEMENT SET;
        INSERT INTO orders VALUES (1, '"again"');
        INSERT INTO orders VALUES (2, '"a;b"');
        END""",
    ).wait()

    assert local.rows("sales.orders") == [(1, '"first"'), (2, '"a;b"')]
    assert [(each.values["id"], each.status) for each in DeadLetters(tmp_path)] == [
        (1, "ALREADY_EXISTS")
    ]


def test_unbounded_inserts_run_side_by_side_and_any_failure_is_raised(
    t_env, local_spanner, tmp_path
):
    local = local_spanner(items("First", "Second").replace("Qty INT64", "Qty INT64 NOT NULL", 1))
    (tmp_path / "good").write_text("1,1\n")
    result = execute_sql(
        t_env,
        f"""SET 'parallelism.default' = '1';
        CREATE TABLE inbox (Id BIGINT, Qty BIGINT)
        WITH ('connector' = 'filesystem', 'format' = 'csv',
          'path' = '{tmp_path}', 'source.monitor-interval' = '50 ms', 'csv.null-literal' = 'NA');
        CREATE TABLE a {COLUMNS} {with_clause(local, "First")};
        CREATE TABLE b {COLUMNS} {with_clause(local, "Second")};
        INSERT INTO a SELECT * FROM inbox;
        INSERT INTO b SELECT * FROM inbox;""",
    )
    try:
        wait_until(lambda: local.rows("First") == local.rows("Second") == [(1, 1)])
        (tmp_path / ".bad").write_text("2,NA\n")
        (tmp_path / ".bad").rename(tmp_path / "bad")
        with pytest.raises(Exception, match="Refused insert_or_update on table First"):
            result.wait(60_000)
    finally:
        cancel(result.get_job_client())


def test_on_conflict_is_honoured(t_env, local_spanner, tmp_path):
    if not has_conflict_strategies():
        pytest.skip("ON CONFLICT is new in Flink 2.3")
    local = local_spanner(items("First", "Last"))
    (tmp_path / "rows").write_text("1,10,2024-01-01 00:00:01\n1,20,2024-01-01 00:00:02\n")
    execute_sql(
        t_env,
        f"""SET 'parallelism.default' = '1';
        CREATE TABLE source (Id BIGINT, Qty BIGINT, t TIMESTAMP(3), WATERMARK FOR t AS t)
          WITH ('connector' = 'filesystem', 'format' = 'csv', 'path' = '{tmp_path}');
        CREATE TABLE a {COLUMNS} {with_clause(local, "First")};
        CREATE TABLE b {COLUMNS} {with_clause(local, "Last")};
        EXECUTE STATEMENT SET BEGIN
          INSERT INTO a SELECT Id, Qty FROM source ON CONFLICT DO NOTHING;
          INSERT INTO b SELECT Id, Qty FROM source ON CONFLICT DO DEDUPLICATE;
        END""",
    ).wait()
    assert (local.rows("First"), local.rows("Last")) == ([(1, 10)], [(1, 20)])


def test_inserts_keep_no_rows_in_state_and_a_change_of_key_removes_the_old_row(
    t_env, local_spanner, tmp_path
):
    local = local_spanner(items("Appended", "Moved"))
    rows = [None, {"Id": 1, "Qty": 5}, {"Id": 2, "Qty": 5}]
    debezium_table(t_env, "moves", COLUMNS[1:-1], tmp_path, map(change, rows, rows[1:]))
    t_env.get_config().set("table.exec.sink.require-on-conflict", "false")
    for name in ("Appended", "Moved"):
        execute_sql(t_env, f"CREATE TABLE {name} {COLUMNS} {with_clause(local, name)}")
    assert "upsertMaterialize" not in t_env.explain_sql(
        "INSERT INTO Appended VALUES (1, 1), (1, 2)"
    )
    t_env.execute_sql("INSERT INTO Moved SELECT * FROM moves").wait()
    assert local.rows("Moved") == [(2, 5)]


def test_upsert_mode_a_role_and_exclusion_from_change_streams(env, t_env, local_spanner):
    role = "CREATE ROLE loader; GRANT SELECT, INSERT, UPDATE, DELETE ON TABLE Items TO ROLE loader"
    local = local_spanner(items() + role, engine="embedded")
    with SpannerWriter(local.database, emulator_endpoint=local.endpoint) as writer:
        writer.write_rows("Items", ["Id"], [(1,)])
    local.requests.clear()
    changes = env.set_parallelism(1).from_collection(
        [Row.of_kind(RowKind.DELETE, 1, None), Row.of_kind(RowKind.UPDATE_AFTER, 2, 2)],
        Types.ROW_NAMED(["Id", "Qty"], [Types.LONG(), Types.LONG()]),
    )
    keyed = Schema.new_builder().column("Id", "BIGINT NOT NULL").column("Qty", "BIGINT")
    upserts = t_env.from_changelog_stream(
        changes, keyed.primary_key("Id").build(), ChangelogMode.upsert()
    )
    options = {
        "sink.changelog-mode": "upsert",
        "database-role": "loader",
        "sink.exclude-from-change-streams": "true",
    }
    execute_sql(t_env, f"CREATE TABLE items {COLUMNS} {with_clause(local, 'Items', **options)}")
    upserts.execute_insert("items").wait()

    sessions = local.requests.messages("CreateSession")
    assert {each.session.creator_role for each in sessions} == {"loader"}
    begun = local.requests.messages("BeginTransaction")
    assert {each.options.exclude_txn_from_change_streams for each in begun} == {True}
    # Older Flinks keep the rows in state anyway, and drop the delete of one that they never saw.
    assert local.rows("Items")[not has_conflict_strategies() :] == [(2, 2)]


def test_mistakes_fail_before_any_job(t_env, local_spanner):
    local = local_spanner(items(), engine="embedded")
    clause = with_clause(local, "Items")
    execute_sql(
        t_env,
        f"""CREATE TABLE items {COLUMNS} {clause};
        CREATE TABLE keyless (Id BIGINT, Qty BIGINT) {clause};
        CREATE TABLE misspelt (Id BIGINT, Qtty BIGINT) {clause}""",
    )
    counts = "SELECT Id, COUNT(*) FROM (VALUES (1)) AS v (Id) GROUP BY Id"
    for statement, error, message in [
        ("INSERT INTO items VALUES (1)", Exception, "Different number of columns"),
        (
            "INSERT INTO items VALUES (1, 'x')",
            Exception,
            "Incompatible types for sink column 'Qty'",
        ),
        ("INSERT INTO misspelt VALUES (1, 2)", SchemaError, "the nearest is 'Qty'"),
        (f"INSERT INTO keyless {counts}", ConfigurationError, "needs the table's primary key"),
        ("INSERT OVERWRITE items VALUES (1, 2)", Exception, "INSERT OVERWRITE requires"),
        (
            "INSERT INTO items /*+ OPTIONS('sink.ordering' = 'none') */ VALUES (1, 2)",
            ConfigurationError,
            "the nearest is 'sink.ordering-mode'",
        ),
        ("BEGIN STATEMENT SET; INSERT INTO items VALUES (1, 2)", ConfigurationError, "no END"),
        ("-- nothing", ConfigurationError, "no statement"),
    ]:
        with pytest.raises(error, match=message):
            execute_sql(t_env, statement)
    assert not list(local.requests.messages("Commit"))


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("\n\nSELECT FROM;", "FROM. at line 1, column 8"),
        ("\n\nSELECT * FROM absent;", "Object 'absent' not found"),
    ],
)
def test_flinks_errors_come_without_their_stack_traces(t_env, monkeypatch, script, message):
    monkeypatch.setenv("_python_worker_execution_mode", "loopback")
    with pytest.raises(SpannerSinkError, match=message) as caught, local_flink():
        execute_sql(t_env, script)
    assert "\tat " not in str(caught.value)
    assert caught.value.__notes__ == ["In the SELECT statement at line 3."]


def test_the_command_runs_a_script_and_names_a_refusal(local_spanner, tmp_path):
    local = local_spanner(items().replace("Qty INT64", "Qty INT64 NOT NULL"))
    script = tmp_path / "script.sql"
    # As an editor on Windows saves it. Only batch mode can sort like this.
    script.write_text(
        f"""SET 'execution.runtime-mode' = 'batch';
        CREATE TABLE items {COLUMNS} {with_clause(local, "Items")};
        SHOW TABLES;
        INSERT INTO items SELECT * FROM (VALUES (2, 2), (1, 1)) AS v (Id, Qty) ORDER BY Qty;
        INSERT INTO items VALUES (3, CAST(NULL AS INT));""",
        encoding="utf-8-sig",
        newline="\r\n",
    )
    command = [sys.executable, "-m", "spanner_sink", "sql", script, "-D", "parallelism.default=1"]
    done = subprocess.run(
        command, capture_output=True, text=True, env=pristine.ENVIRONMENT, cwd=pristine.DIRECTORY
    )

    assert local.rows("Items") == [(1, 1), (2, 2)], done.stderr
    assert "items" in done.stdout
    assert done.returncode == 1
    assert "Stopped. Read " in done.stdout
    [line] = done.stderr.splitlines()
    assert line.startswith("Error: Refused insert_or_update on table Items, column Qty")
