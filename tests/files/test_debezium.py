"""A Debezium changelog leaves the table as its source was, and nothing is guessed."""

import base64
from datetime import UTC, date, datetime
from decimal import Decimal

from tests.files.support import KEEP, json_lines, letters

UNAVAILABLE = "__debezium_unavailable_value"


def event(op, before=None, after=None, table="source"):
    return {"before": before, "after": after, "op": op, "source": {"table": table}}


def load(db, table, *events, flags=(), code=0):
    files = {f"{table}.json": json_lines(*events)}
    return db.load(files, "--format", "debezium", *flags, code=code)


def person(number, name="a", note=None):
    return {"id": number, "name": name, "note": note}


def test_changes_apply_in_order(db):
    result = load(
        db,
        "people",
        event("r", after=person(9)),
        event("t"),
        *(event("c", after=person(number)) for number in (1, 2, 3)),
        event("u", after=person(1, "b")),
        event("d", before={"id": 2, "name": None}),
        None,
        {"schema": None, "payload": None},
        {"payload": event("u", person(3), person(4, "moved"))},
    )
    assert result.counts == (11, 9, 0, 2)
    assert db.rows("People", "Id,Name") == [(1, "b"), (4, "moved")]
    load(db, "people", event("d", before={"id": 1}))
    assert db.rows("People", "Id") == [(4,)]


def test_an_update_does_not_cascade_to_children(db):
    db.load({"people.csv": "Id,Name\n1,a", "pets.csv": "Id,Pet\n1,1"})
    load(db, "people", event("u", person(1), person(1, "b")))
    assert db.rows("Pets") == [(1, 1)]


def test_an_unavailable_value_is_left_as_it_is(db):
    load(
        db,
        "people",
        *(event("c", after=person(number, "a", "long")) for number in (1, 2, 3)),
        event("u", after=person(1, "b", UNAVAILABLE)),
        event("u", after=person(2, UNAVAILABLE, "new")),
        event("u", person(3), person(4, "b", UNAVAILABLE)),
        event("d", before={"id": None}),
        event("x"),
        [],
        flags=KEEP,
        code=3,
    )
    assert db.rows("People", "Name,Note") == [("b", "long"), ("a", "new"), ("a", "long")]
    assert [each.position for each in letters()] == [6, 7, 8, 9]


def test_a_schema_tells_the_encodings(db):
    fields = [
        {"field": "Id", "type": "int64"},
        {"field": "Name", "name": "io.debezium.time.MicroTime"},
        {"field": "Day", "name": "io.debezium.time.Date"},
        {"field": "Seen", "name": "io.debezium.time.MicroTimestamp"},
        {"field": "Ratio", "name": "io.debezium.data.VariableScaleDecimal"},
        {"field": "Doc", "name": "io.debezium.data.Json"},
        {"field": "Tags", "type": "array", "items": {"name": "io.debezium.time.Date"}},
        {
            "field": "Amount",
            "name": "org.apache.kafka.connect.data.Decimal",
            "parameters": {"scale": "9"},
        },
    ]
    unscaled = (1 - 10**38).to_bytes(16, signed=True)
    row = {
        "Id": 1,
        "Name": 3_723_500_000,
        "Day": -1,
        "Seen": 1_709_547_630_000_001,
        "Ratio": {"scale": 2, "value": "AJY="},
        "Doc": '{"a":1}',
        "Tags": [1],
        "Amount": base64.b64encode(unscaled).decode(),
    }
    schema = {"fields": [{"field": "after", "fields": fields}]}
    load(db, "items", {"schema": schema, "payload": event("c", after=row)})
    assert db.rows("Items", ",".join(row)) == [
        (
            *(1, "01:02:03.5", date(1969, 12, 31), datetime(2024, 3, 4, 10, 20, 30, 1, UTC), 1.5),
            *('{"a":1}', ["1970-01-02"], Decimal("-" + "9" * 29 + "." + "9" * 9)),
        )
    ]


def test_without_a_schema_units_and_scales_must_be_given(db):
    events = [
        event("c", after={"Id": 1, "Amount": "1234", "Seen": None}),
        event("c", after={"Id": 2, "Amount": "1.5", "Seen": 1_709_547_630_000}),
    ]
    load(db, "items", *events, flags=KEEP, code=3)
    decimal, timestamp = letters()
    assert "--decimal-strings" in decimal.reason
    assert "--epoch-unit" in timestamp.reason
    load(db, "items", *events, flags=["--decimal-strings", "--epoch-unit", "ms"])
    assert db.rows("Items", "Amount,Seen") == [
        (1234, None),
        (Decimal("1.5"), datetime(2024, 3, 4, 10, 20, 30, 0, UTC)),
    ]


def test_another_tables_events_are_never_applied(db):
    db.load({"people.csv": "Id,Name\n1,a"})
    events = event("c", after=person(2)), event("t", table="other")
    assert "line 2: changes of a second" in load(db, "people", *events, code=1).err
    assert db.rows("People", "Id") == [(1,)]
