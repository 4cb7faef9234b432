"""The loader's part in reading Debezium events: files, flags, lines and resuming."""

import json
from decimal import Decimal

import pytest

from tests.debezium.expected import differences
from tests.debezium.support import EVENTS, UNAVAILABLE, event, real
from tests.files.support import KEEP, Database, letters

FORMAT = ("--format", "debezium")


def load(db, name, *events, flags=(), code=0):
    return db.load({f"{name}.json": "".join(f"{e}\n" for e in events)}, *FORMAT, *flags, code=code)


def person(number, name="a", note=None):
    return {"id": number, "name": name, "note": note}


@pytest.mark.parametrize("identity", ["default-identity", "full-identity"])
@pytest.mark.parametrize("layout", ["a file a table", "one file"])
def test_a_real_shop_ends_as_postgresql_did_however_often_it_is_loaded(
    local_spanner, identity, layout
):
    local = local_spanner((EVENTS / "spanner-shop.sql").read_text())
    tables = ("order_lines", "orders", "customers")
    files = [EVENTS / identity / f"{table}.json" for table in tables]
    if layout == "one file":
        files = {"shop.json": b"\n".join(e for t in tables for e in real(f"{identity}/{t}"))}
    lines = (EVENTS / "shop-expected.jsonl").read_text().splitlines()
    expected = [json.loads(line, parse_float=Decimal) for line in lines]
    for _ in range(2):
        Database(local).load(files, *FORMAT)
        for table in tables:
            rows = [each["row"] for each in expected if each["table"] == table]
            assert differences(local, table, rows, documents=["prefs"]) == ([], [])


def test_changes_apply_in_order(db):
    result = load(
        db,
        "people",
        event("r", after=person(9)),
        event("t"),
        *(event("c", after=person(number)) for number in (1, 2, 3)),
        event("u", after=person(1, "b")),
        event("d", before={"id": 2, "name": None}),
        "null",
        "",
        event("u", person(3), person(4, "moved")),
    )
    assert (result.summary["read"], result.summary["refused"]) == (10, 0)
    assert db.rows("People", "Id,Name") == [(1, "b"), (4, "moved")]


def test_an_update_does_not_cascade_to_children(db):
    db.load({"people.csv": "Id,Name\n1,a", "pets.csv": "Id,Pet\n1,1"})
    load(db, "people", event("u", person(1), person(1, "b")))
    assert db.rows("Pets") == [(1, 1)]


def test_bad_events_are_refused_by_line(db):
    events = event("c", after=person(1)), "", event("d", before={"id": None}), "[]"
    load(db, "people", *events, event("c", after=person(2, "far too long")), flags=KEEP, code=3)
    assert [(each.position, each.column) for each in letters()] == [
        (3, None),
        (4, None),
        (5, "Name"),
    ]
    assert letters()[1].input == "[]"


def test_flags_reach_the_decoder(db):
    row = {"no": 1, "Amount": "1234", "Seen": 0, "Data": "00ff", "Day": 86_400_000, "secret": 1}
    events = event("c", after=row, table="goods"), event("c", after=row, table="audit")
    flags = ["--decimal-strings", "--epoch-unit", "ms", "--binary", "hex", "--key", "no"]
    flags += ["--rename", "no=Id", "--exclude", "secret", "--debezium", "types=goods.Day=Timestamp"]
    flags += ["--debezium", "tables=goods=Items", "--debezium", "tables=audit="]
    assert load(db, "all", *events, flags=flags).counts == (2, 1, 0, 1)
    [(amount, seen, data, day)] = db.rows("Items", "Amount,Seen,Data,Day")
    assert (amount, seen.timestamp(), data, str(day)) == (1234, 0, b"\0\xff", "1970-01-02")


def test_a_new_column_is_added_on_request_but_not_in_a_dry_run(embedded):
    message = event("c", after=person(1) | {"age": 7})
    assert (
        "line 1: Source table T has a column 'age'" in load(embedded, "people", message, code=1).err
    )
    load(embedded, "people", message, flags=["--add-columns", "--dry-run"])
    load(embedded, "people", message, code=1)
    load(embedded, "people", message, flags=["--add-columns"])
    assert embedded.rows("People", "age") == [(7,)]


def test_a_file_named_after_a_table_holds_one_source_table(db):
    first, second = event("c", after=person(1)), event("c", after=person(2), table="other")
    assert "line 2: changes of a second" in load(db, "people", first, second, code=1).err
    assert db.rows("People") == []
    db.load({"a.json": first, "b.json": second}, *FORMAT, "--table", "People")
    assert db.rows("People", "Id") == [(1,), (2,)]


def test_a_key_change_may_span_two_files(db):
    files = {
        "a.json": f"{event('c', after=person(1, 'a', 'long'))}\n{event('d', {'id': 1}, lsn=1)}",
        "b.json": event("c", after=person(2, "a", UNAVAILABLE), lsn=1),
    }
    db.load(files, *FORMAT, "--table", "People")
    assert db.rows("People", "Id,Note") == [(2, "long")]


@pytest.mark.parametrize("flag", ["--dry-run", "--exactly-once"])
def test_events_that_are_not_written_raise_no_doubt_about_the_key(embedded, flag):
    embedded.load({"people.csv": "Id,Name\n1,a"})
    pet = {"id": 1, "pet": 0}
    events = event("c", after=pet), event("u", after=pet), event("d", pet)
    for _ in range(2):
        load(embedded, "pets", *events, flags=[flag])
    assert embedded.rows("Pets") == []
