"""A load as a whole: its order, its checks, its summary and its exit codes."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from spanner_sink.cli import progress
from spanner_sink.files.plan import parents_first
from spanner_sink.options import OPTIONS
from spanner_sink.schema import ForeignKey, Schema, Table
from spanner_sink.testing import LocalSpanner
from tests.files.support import COMMAND, KEEP, Database, letters, run

FAMILY = {
    "visits.csv": "Visit,Person\n1,1\n",
    "pets.csv": "Id,Pet\n1,1\n",
    "people.csv": "Id,Name\n1,a\n",
}
ONE_NULL = {"people.csv": "Id,Name\n1,a\n2,nil\n3,c\n"}


@pytest.mark.parametrize("ordering", ["per-key", "none"])
def test_parents_load_before_children_and_are_deleted_after_them(db, ordering):
    flags = ("--ordering", ordering, "--write-method", "commit")
    assert db.load(FAMILY, *flags).counts == (3, 3, 0, 0)
    assert db.rows("Pets") == db.rows("Visits") == [(1, 1)]
    db.load(["people.csv", "visits.csv"], "--operation", "delete", *flags)
    assert db.rows("People") == db.rows("Visits") == []


def test_tables_that_refer_to_each_other_still_get_an_order():
    child = Table("Child", (), (), parent="Parent")
    parent = Table("Parent", (), (), foreign_keys=(ForeignKey("F", "Parent", (), "Child", ()),))
    for tables in ([child, parent], [parent, child]):
        assert parents_first(tables, Schema(tables)) == ["Parent", "Child"]


def test_a_true_orphan_is_a_dead_letter(db):
    db.load(FAMILY | {"pets.csv": "Id,Pet\n1,1\n2,1\n"}, *KEEP, code=3)
    assert [(each.source, each.position, each.status) for each in letters()] == [
        ("pets.csv", 3, "NOT_FOUND")
    ]


def test_each_operation(db):
    db.load({"a.csv": "Id,Name,Note\n1,a,x\n2,b,y\n"}, "--table", "PEOPLE", "--operation", "insert")
    assert "line 2" in db.load({"people.csv": "Id,Name\n1,a"}, "--operation", "insert", code=1).err
    db.load({"people.csv": "Id,Note\n1,z\n"}, "--operation", "update")
    db.load({"people.csv": "Id,Name\n2,c\n"}, "--operation", "replace")
    assert db.rows("People", "Name,Note") == [("a", "z"), ("c", None)]


def test_a_generated_column_in_the_file_is_not_sent(db):
    db.load({"people.csv": "Id,Name,Low\n1,A,ignored\n"})
    assert db.rows("People", "Low") == [("a",)]


def test_postgresql_and_named_schemas():
    ddl = """CREATE SCHEMA sales;
        CREATE TABLE sales.orders (id bigint PRIMARY KEY, total numeric, tags text[])"""
    with LocalSpanner(ddl, dialect="postgresql") as local:
        Database(local).load({"sales.orders.csv": 'ID,Total,Tags\n1,0.1234567891234,"[""a""]"\n'})
        assert [(i, str(total), t) for i, total, t in local.rows("sales.orders")] == [
            (1, "0.1234567891234", ["a"])
        ]


@pytest.mark.parametrize(
    ("files", "flags", "message"),
    [
        ({"pets.csv": "Id,Pet,Pett\n"}, [], "no column 'Pett'; the nearest is 'Pet'"),
        ({"pets.csv": "Id\n1\n"}, [], "missing: Pet"),
        ({"visits.csv": "Person\n1\n"}, [], "missing: Visit"),
        ({"pets.csv": "Id,Pet,PET\n"}, [], "named twice"),
        ({"cats.csv": "Id\n"}, [], "--table"),
        ({"pets.bin": ""}, [], "--format"),
        ({}, ["absent.csv"], "Cannot read absent.csv: No such file"),
        ({}, ["--dead-letters", "people.csv/below"], "Cannot write dead letters"),
        ({}, ["--progress-file", "people.csv"], "no progress file"),
        ({}, ["--progress-file", "people.csv/below"], "people.csv/below"),
        ({}, ["--max-batch-cells", "80001"], "--max-batch-cells must be"),
        ({}, ["--linger", "5"], "needs a unit"),
        ({}, ["--operation", "merge"], "--operation must be"),
        ({}, ["--encoding", "hex"], "Unknown --encoding"),
        ({}, ["--thousands-mark", "."], "must differ"),
        ({}, ["-"], "Standard input needs --table"),
    ],
)
def test_a_mistake_stops_the_load_before_any_write(db, files, flags, message):
    assert message in db.load({"people.csv": "Id,Name\n1,a\n"} | files, *flags, code=1).err
    assert db.rows("People") == []


def test_with_dead_letters_the_other_rows_land(db):
    result = db.load(ONE_NULL, "--null", "nil", *KEEP, code=3)
    assert (result.summary["status"], result.counts) == ("refused", (3, 2, 1, 0))
    (letter,) = letters()
    assert (letter.source, letter.position, letter.column) == ("people.csv", 3, "Name")
    assert letter.values == {"Id": "2", "Name": None}
    assert "NULL" in letter.reason
    assert db.rows("People", "Id") == [(1,), (3,)]


def test_without_them_a_refused_row_stops_the_process_with_no_traceback_or_value(db):
    Path("items.csv").write_text("Id,Amount\n1,0.123456789012345\n")
    done = subprocess.run(
        [*COMMAND, "load", "items.csv", *db.flags], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "Error: items.csv, line 2, column Amount: " in done.stderr
    assert "Traceback" not in done.stderr
    assert "12345" not in done.stdout + done.stderr


def test_later_loads_keep_the_dead_letters_of_earlier_ones(db):
    for _ in range(2):
        db.load({"people.csv": "Id,Name\nx,a\n", "items.csv": "Id\ny\n"}, *KEEP, code=3)
    assert [each.table for each in letters()] == ["Items", "Items", "People", "People"]


def test_a_frequent_cause_does_not_hide_a_rare_one(db):
    rows = "".join(f"{n},far too long a name\n" for n in range(10_000))
    result = db.load({"people.csv": f"Id,Name\n{rows}x,a\n-1,a\n"}, *KEEP, code=3)
    assert result.counts == (10_002, 1, 10_001, 0)
    causes = result.summary["causes"]
    assert [(each["column"], each["count"]) for each in causes] == [("Name", 10_000), ("Id", 1)]
    assert causes[1]["examples"] == ["people.csv, line 10002"]


def test_a_dry_run_checks_every_row_and_writes_nothing(db):
    files = {"people.csv": "Id,Name\nx,a\n2,b\n3,far too long a name\n"}
    assert db.load(files, "--dry-run", *KEEP, code=3).counts == (3, 0, 2, 1)
    assert "passed 1, refused 2, wrote nothing" in run("load", *files, "--dry-run", *db.flags).out
    assert db.rows("People") == []
    assert os.listdir() == ["people.csv"]


def test_an_outage_is_a_failure_and_blames_no_row(embedded):
    embedded.local.faults.outage(method="write")
    result = embedded.load(
        FAMILY, *KEEP, "--recovery-max-attempts", "1", "--recovery-timeout", "0", code=1
    )
    assert result.summary["status"] == "failed"
    assert letters() == []


def test_every_writer_option_has_a_flag_that_reaches_the_writer(embedded):
    for command in ("load", "replay"):
        text = run(command, "--help").out
        assert all(f"--{name.replace('_', '-')} " in text for name in OPTIONS)
    tagged = embedded.local.faults.next(
        "Commit", 9, when=lambda request: request.request_options.transaction_tag == "backfill"
    ).delay(0)
    embedded.load(ONE_NULL, "--transaction-tag", "backfill", "--max-batch-mutations", "1")
    assert tagged.hits == 3


def test_progress_is_drawn_on_a_terminal_and_not_in_a_pipe(db):
    assert db.load(ONE_NULL).err == ""
    ours, theirs = pty.openpty()
    command = [*COMMAND, "load", "people.csv", *db.flags]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    process = subprocess.Popen(command, stderr=theirs, stdout=subprocess.PIPE, env=environment)
    os.close(theirs)
    drawn = b""
    with suppress(OSError):  # How Linux reports the end of a terminal's output.
        while more := os.read(ours, 1 << 16):
            drawn += more
    os.close(ours)
    assert b"rows/s" in drawn
    assert b"100%" in drawn
    assert process.communicate()[0].startswith(b"Read 3, written 3, refused 0 in ")


def imported(*arguments):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_help_and_loading_import_no_more_than_they_need(db):
    assert not imported("--help") & {"pyarrow", "numpy", "grpc", "rich", "pyflink"}
    Path("people.csv").write_text("Id,Name\n1,a\n")
    assert not imported("load", "people.csv", *db.flags) & {"pandas.core", "rich", "pyflink"}


def test_help_is_grouped_by_topic_and_has_examples():
    text = run("load", "--help").out
    assert "\n    spanner-sink load export/ --create" in text
    assert text.index("Reading files:") < text.index("--skip-lines") < text.index("Reading values:")


def test_a_load_outlasts_an_overload_and_says_that_it_is_waiting(embedded, monkeypatch):
    monkeypatch.setattr(progress, "STALL_SECONDS", 0.3)
    embedded.local.faults.next("Commit", 25).fail("RESOURCE_EXHAUSTED")
    quickly = ("--recovery-initial-backoff", "50ms", "--recovery-max-backoff", "50ms")
    result = embedded.load(ONE_NULL, *quickly)
    assert result.counts == (3, 3, 0, 0)
    assert re.match(r"people.csv: 0 rows, waiting for Spanner .*RESOURCE_EXHAUSTED", result.err)


def test_a_database_role_reaches_the_session(embedded):
    embedded.local.update_ddl(
        "CREATE ROLE loader; GRANT SELECT, INSERT, UPDATE ON TABLE People TO ROLE loader"
    )
    embedded.load(ONE_NULL, "--database-role", "loader")
    assert (
        "Role loader"
        in embedded.load({"items.csv": "Id\n1\n"}, "--database-role", "loader", code=1).err
    )
