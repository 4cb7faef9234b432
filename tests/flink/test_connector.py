"""With only the jar, Flink's own ways of running SQL write to Spanner."""

import json
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from pyflink.table import EnvironmentSettings, TableEnvironment
from pyflink.table.catalog import ObjectPath

from spanner_sink import ConfigurationError
from spanner_sink.flink import connector_jar, execute_sql
from spanner_sink.flink.jvm import flink
from tests.flink import pristine
from tests.flink.jobs import catalog_ddl, items, with_clause

pytestmark = [pytest.mark.flink, pytest.mark.usefixtures("env")]

COLUMNS = "(Id BIGINT, Qty BIGINT, PRIMARY KEY (Id) NOT ENFORCED)"


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "spanner_sink", *arguments],
        capture_output=True,
        text=True,
        env=pristine.ENVIRONMENT,
        cwd=pristine.DIRECTORY,
    )


def test_flinks_own_calls_with_a_jar_under_another_identifier(local_spanner):
    local = local_spanner(items())
    t_env = TableEnvironment.create(EnvironmentSettings.in_streaming_mode())
    t_env.get_config().set("parallelism.default", "1")
    jar = command("flink-jar", "--identifier", "spanner-sink").stdout.strip()
    t_env.execute_sql(f"ADD JAR '{jar}'")
    clause = with_clause(local, "Items", connector="spanner-sink")
    t_env.execute_sql(f"CREATE TABLE items {COLUMNS} {clause}")

    t_env.execute_sql("INSERT INTO items VALUES (1, 1), (2, 2)").wait()
    t_env.sql_query("SELECT 3, 3").execute_insert("items").wait()
    both = t_env.create_statement_set().add_insert_sql("INSERT INTO items (Id) VALUES (1)")
    both.add_insert_sql("INSERT INTO items VALUES (2, 7)").execute().wait()

    assert local.rows("Items") == [(1, 1), (2, 7), (3, 3)]
    with pytest.raises(ConfigurationError, match="lower-case letters"):
        connector_jar("../x")


def test_the_sink_tells_its_lineage(t_env, local_spanner):
    local = local_spanner(items(), database="projects/p/instances/main/databases/shop")
    execute_sql(t_env, f"CREATE TABLE items {COLUMNS} {with_clause(local, 'Items')}")
    insert = t_env._j_tenv.getParser().parse("INSERT INTO items VALUES (1, 1)")
    j_sinks = t_env._j_tenv.getPlanner().translate(insert)
    graph = flink().streaming.api.lineage.LineageGraphUtils.convertToLineageGraph(j_sinks)
    [dataset] = graph.sinks()[0].datasets()
    assert dataset.namespace() == "spanner://p:main"


def test_a_catalog_needs_no_ddl(t_env, local_spanner):
    local = local_spanner(
        """CREATE TABLE Orders (Id INT64 NOT NULL, Total NUMERIC, Day DATE, Seen TIMESTAMP,
          Tags ARRAY<STRING(9)>, Twice INT64 AS (Id * 2) STORED) PRIMARY KEY (Id);
        CREATE TABLE Events (Id STRING(36) DEFAULT (GENERATE_UUID()), N INT64) PRIMARY KEY (Id);
        CREATE SCHEMA sales; CREATE TABLE sales.Items (Id INT64, Qty INT64) PRIMARY KEY (Id)"""
    )
    default = local.database.rpartition("/")[2]
    execute_sql(t_env, f"SET 'parallelism.default' = '1'; {catalog_ddl(local)}; USE CATALOG shop")
    try:
        assert t_env.list_databases() == sorted([default, "sales"])
        assert t_env.list_tables() == ["Events", "Orders"]
        schema = t_env.get_catalog("shop").get_table(ObjectPath(default, "Orders"))
        assert "PRIMARY KEY (`Id`)" in str(schema._j_catalog_base_table.getUnresolvedSchema())
        execute_sql(
            t_env,
            """EXECUTE STATEMENT SET BEGIN
            INSERT INTO Orders
              VALUES (1, 9.99, DATE '2024-01-02', TO_TIMESTAMP_LTZ(0, 3), ARRAY['a']);
            INSERT INTO Events (N) VALUES (5), (5);
            INSERT INTO sales.Items VALUES (1, 2);
            END""",
        ).wait()
        with pytest.raises(Exception, match="does not drop a table"):
            t_env.execute_sql("DROP TABLE Orders")
    finally:
        execute_sql(t_env, "USE CATALOG default_catalog; DROP CATALOG shop")

    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    assert local.rows("Orders") == [(1, Decimal("9.99"), date(2024, 1, 2), epoch, ["a"], 2)]
    assert [n for _, n in local.rows("Events")] == [5, 5]
    assert local.rows("sales.Items") == [(1, 2)]


@pytest.mark.parametrize("dialect", ["googlesql", "postgresql"])
def test_a_catalog_creates_tables(t_env, local_spanner, dialect):
    local = local_spanner("", dialect=dialect)
    try:
        execute_sql(
            t_env,
            f"""SET 'parallelism.default' = '1'; {catalog_ddl(local)}; USE CATALOG shop;
            CREATE TABLE prices (id INT, price DECIMAL(9, 2), PRIMARY KEY (id) NOT ENFORCED);
            CREATE TABLE IF NOT EXISTS prices (other INT);
            CREATE TABLE copied AS SELECT 7 AS n, MAP['a', 1] AS doc, ARRAY['x'] AS tags;
            INSERT INTO prices VALUES (1, 9.99)""",
        ).wait()
        with pytest.raises(Exception, match="already exists"):
            t_env.execute_sql("CREATE TABLE prices (other INT)")
        with pytest.raises(ConfigurationError, match="keeps no options"):
            execute_sql(t_env, "CREATE TABLE t (n INT) WITH ('connector' = 'datagen')")
    finally:
        execute_sql(t_env, "USE CATALOG default_catalog; DROP CATALOG shop")

    assert local.rows("prices") == [(1, Decimal("9.99"))]
    [(n, doc, tags)] = local.query("SELECT n, doc, tags FROM copied")
    assert (n, json.loads(doc), tags) == (7, {"a": 1}, ["x"])


def test_the_command_reports_restarts_and_refusals(local_spanner, tmp_path):
    local = local_spanner(
        items().replace("Qty INT64", "Qty INT64, CHECK (Qty < 100)"), engine="embedded"
    )
    local.faults.next("write").fail("PERMISSION_DENIED")
    clause = with_clause(local, "Items", **{"sink.dead-letters.directory": tmp_path / "letters"})
    (tmp_path / "script").write_text(
        f"""SET 'restart-strategy.type' = 'fixed-delay'; SET 'parallelism.default' = '1';
        CREATE TABLE items {COLUMNS} {clause};
        INSERT INTO items VALUES (1, 1), (2, 200), (3, 300)"""
    )
    done = command("sql", tmp_path / "script", "--json")

    assert done.returncode == 3, done.stderr
    assert "Restarting: " in done.stderr
    assert "PERMISSION_DENIED" in done.stderr
    summary = json.loads(done.stdout)
    assert (summary["read"], summary["written"], summary["refused"]) == (3, 1, 2)
    assert [(each["table"], each["count"]) for each in summary["causes"]] == [("Items", 2)]
