"""`spanner-sink schema` and `spanner-sink check`."""

import socket

import pytest

from spanner_sink.testing import LocalSpanner
from tests.files.support import run
from tests.helpers import KV, blocks, writes

ORDERS = "id,zip,total,Placed at\n1,10115,5,2024-02-29 10:00:00\n2,02134,19.90,\n"


def where(local):
    return "--database", local.database, "--emulator-endpoint", local.endpoint


@pytest.fixture
def orders(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (path := tmp_path / "orders.csv").write_text(ORDERS)
    return path


def test_schema_prints_what_the_manual_shows(orders):
    result = run("schema", orders, "--key", "id")
    assert result.out == blocks("docs/tables.md", "console")[0].partition("\n")[2]
    assert "Placed at is named Placed_at" in result.err


@pytest.mark.parametrize("dialect", ["googlesql", "postgresql"])
def test_the_printed_schema_takes_the_file(orders, dialect):
    with LocalSpanner(run("schema", orders, "--dialect", dialect).out, dialect=dialect) as local:
        assert run("load", orders, *where(local)).code == 0
        assert sorted(local.rows("orders", ["id", "zip"])) == [(1, "10115"), (2, "02134")]


def test_what_postgresql_prints_keeps_its_type(tmp_path):
    rows = ["ok\ttags\tsizes\traw", 't\t{007,"b c"}\t{1,NULL}\t\\\\x00ff', "f\t{}\t{2.5}\t\\N"]
    (path := tmp_path / "t.tsv").write_text("\n".join(rows) + "\n")
    printed = run("schema", path, "--style", "postgres", "--header").out
    for column in ("ok` BOOL", "tags` ARRAY<STRING(MAX)>", "sizes` ARRAY<NUMERIC>", "raw` BYTES"):
        assert column in printed


@pytest.mark.parametrize("dialect", ["GoogleSQL", "PostgreSQL"])
def test_check_passes(dialect):
    ddl = KV if dialect == "GoogleSQL" else "CREATE TABLE t (id bigint PRIMARY KEY, v bigint)"
    with LocalSpanner(ddl, dialect=dialect.lower()) as local:
        result = run("check", *where(local), "--table", "T")
    assert result.code == 0
    assert f"dialect       {dialect}\n" in result.out
    assert "t: 2 columns, key (id)" in result.out.lower()


@pytest.fixture
def local():
    with LocalSpanner(f"{KV} CREATE ROLE loader", engine="embedded") as local:
        yield local
        assert writes(local) == []


@pytest.mark.parametrize(
    "permission",
    [
        "sessions.create",
        "databases.select",
        "databases.write",
        "databases.beginOrRollbackReadWriteTransaction",
    ],
)
def test_check_names_a_missing_permission_and_its_role(local, permission):
    local.faults.deny(f"spanner.{permission}")
    result = run("check", *where(local))
    assert result.code == 1
    assert f"missing spanner.{permission}\n" in result.out
    assert "--role=roles/spanner.databaseUser" in result.out


def test_check_only_notes_that_tables_cannot_be_made(local):
    local.faults.deny("spanner.databases.updateDdl")
    result = run("check", *where(local))
    assert result.code == 0
    assert "only to make tables" in result.out


def test_check_with_a_role(local):
    arguments = "check", *where(local), "--table", "T", "--database-role"
    unknown, ungranted = run(*arguments, "nobody"), run(*arguments, "loader")
    assert (unknown.code, ungranted.code) == (1, 1)
    assert "roles/spanner.databaseRoleUser" in unknown.out
    [grant] = [line for line in ungranted.out.splitlines() if "GRANT" in line]
    local.update_ddl(grant)
    assert run(*arguments, "loader").code == 0


def test_check_names_what_cannot_be_reached(local, tmp_path):
    wrong = run("check", "--database", f"{local.database}x", *where(local)[2:])
    assert (wrong.code, "Check the project, instance and database" in wrong.out) == (1, True)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"127.0.0.1:{closed.getsockname()[1]}"
        away = run("check", *where(local)[:2], "--emulator-endpoint", endpoint)
    assert (away.code, "Check the network" in away.out) == (1, True)


def test_check_names_a_key_that_cannot_be_read(tmp_path, monkeypatch):
    monkeypatch.delenv("SPANNER_EMULATOR_HOST", raising=False)
    database = "projects/p/instances/i/databases/d"
    result = run("check", "--database", database, "--service-account-key-file", tmp_path / "none")
    assert result.code == 1
    assert result.out.startswith("FAILED  credentials   Cannot read")
