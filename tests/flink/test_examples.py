"""The examples, the manual's and the demo all run as they are written."""

import runpy
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from typer.testing import CliRunner

from spanner_sink import ConfigurationError, DeadLetters, SchemaError, SpannerWriter
from spanner_sink.cli import app, flink_runtime
from spanner_sink.flink import demo, with_clause
from spanner_sink.options import OPTIONS
from tests.helpers import blocks

pytestmark = [pytest.mark.flink, pytest.mark.usefixtures("env")]

ROOT = Path(__file__).parents[2]


@pytest.fixture
def command(monkeypatch):
    """Runs spanner-sink in this process, and so in its JVM."""
    monkeypatch.setenv("_python_worker_execution_mode", "loopback")
    return lambda *arguments: CliRunner().invoke(app, arguments, catch_exceptions=False).output


def example(name):
    return runpy.run_path(str(ROOT / "examples" / name))["main"]


def test_the_table_example(capsys):
    example("table.py")()
    assert "Totals: [('c-17', 2, 42), ('c-42', 1, 5)]" in capsys.readouterr().out


def test_the_datastream_example(capsys):
    example("datastream.py")()
    assert capsys.readouterr().out.splitlines() == [
        "Refused: {'type': 'placed', 'order': 3} KeyError: 'customer'",
        "Orders: [(1, 'c-17')]",
        "OrderLines: [(1, 1, 'tea'), (1, 2, 'pot')]",
    ]


def test_the_debezium_example(local_spanner, command, monkeypatch, tmp_path):
    local = local_spanner((ROOT / "examples/debezium/schema.sql").read_text())
    monkeypatch.setenv("SPANNER_EMULATOR_HOST", local.endpoint)
    # The shared JVM keeps the directory that it started in.
    script = (ROOT / "examples/debezium/replicate.sql").read_text()
    (tmp_path / "script").write_text(script.replace("'examples/", f"'{ROOT}/examples/"))
    command("sql", str(tmp_path / "script"))
    assert local.rows("Products") == [
        (1, "green tea", Decimal("4.95"), datetime(2026, 1, 7, 16, 30, 0, 123456, UTC)),
        (3, "mug", None, datetime(2026, 1, 6, 10, 15, tzinfo=UTC)),
    ]


@pytest.mark.slow
def test_the_nycflights_example(capsys):
    example("nycflights.py")("embedded")
    assert capsys.readouterr().out.splitlines()[1:] == [
        "Flights: 336,776 rows, 350,217,607 miles, 8,255 never left",
        "Carriers: 16 rows, 336,776 flights, 350,217,607 miles",
    ]


def test_the_demo_names_its_engine(command, monkeypatch):
    monkeypatch.setenv("SPANNER_SINK_TEST_ENGINE", "embedded")
    lines = command("demo").splitlines()
    assert lines[0] == "Writing to the embedded stand-in for Spanner"
    assert lines[-1].startswith("OK")


def test_the_demo_on_a_users_database_asks_for_its_tables_and_sees_a_wrong_row(
    local_spanner, command
):
    local = local_spanner("")
    arguments = ["demo", "--database", local.database, "--emulator-endpoint", local.endpoint]
    with pytest.raises(SchemaError) as caught:
        command(*arguments)
    local.update_ddl(caught.value.__notes__[0].partition("\n")[2])

    with SpannerWriter(local.database, emulator_endpoint=local.endpoint) as writer:
        writer.write_rows("DemoCustomers", ["Customer"], [("stray",)])
    with pytest.raises(Exception, match="DemoCustomers differs from the expected in 1 rows"):
        command(*arguments)
    assert local.rows("DemoOrders") == demo.expected_rows()["DemoOrders"]


def test_missing_java_or_pyflink_gets_the_command_that_installs_it(command, monkeypatch, tmp_path):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigurationError, match=r"needs Java 11 or later.* install "):
        command("demo")
    monkeypatch.setattr(flink_runtime, "find_spec", lambda name: None)
    with pytest.raises(ConfigurationError, match=r"pip install '\.\[flink\]'"):
        command("demo")


@pytest.fixture
def shop(local_spanner, monkeypatch):
    """The database that the manual's examples write to."""
    ddl = blocks("docs/flink.md", "sql")[0]
    local = local_spanner(ddl, database="projects/my-project/instances/my-instance/databases/shop")
    monkeypatch.setenv("SPANNER_EMULATOR_HOST", local.endpoint)
    return local


def test_the_manuals_python(shop, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in blocks("docs/flink.md", "python"):
        exec(block, names)
    assert shop.rows("Totals") == [("c-17", 42), ("c-42", 5)]
    assert shop.rows("Orders") == [(1, "c-17", 30), (3, "c-42", 7), (4, "c-17", 9)]
    assert [each.values["OrderId"] for each in DeadLetters("refused")] == [5]


def test_the_manuals_sql(shop, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    [script] = blocks("docs/flink-sql.md", "sql")
    (tmp_path / "job.sql").write_text(script)
    exec(blocks("docs/flink-sql.md", "python")[0], names := {})
    names["t_env"].execute_sql("DROP CATALOG spanner")  # Ends its worker.
    assert shop.rows("Totals") == [("c-17", 42), ("c-42", 5)]
    assert shop.rows("Orders") == [(1, "c-17", 30), (2, "c-42", 5), (3, "c-17", 12)]


def test_the_manual_lists_every_key_that_is_not_the_writers():
    page = (ROOT / "docs/flink-sql.md").read_text()
    keys = with_clause.KEYS - {option.key for option in OPTIONS.values()}
    assert [key for key in keys if f"`{key}`" not in page] == []
