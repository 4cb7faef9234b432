"""Events find their rows, whatever PostgreSQL left out of them and however Spanner keys them."""

import json
from decimal import Decimal

import pytest

from spanner_sink import SchemaError
from spanner_sink.debezium import DebeziumError, DebeziumSink
from tests.debezium.support import EVENTS, UNAVAILABLE, apply, event, real, replica, sink

NOTES = "CREATE TABLE T (id INT64 NOT NULL, n INT64, t STRING(MAX) NOT NULL) PRIMARY KEY (id);"
BY_CUSTOMER = """
CREATE TABLE orders (
    customer_id INT64 NOT NULL, id INT64 NOT NULL, status STRING(MAX), total NUMERIC,
    placed TIMESTAMP
) PRIMARY KEY (customer_id, id)
"""
LARGE = """(
    id INT64 NOT NULL, n INT64, t STRING(MAX), j JSON, b BYTES(MAX), ta ARRAY<STRING(MAX)>,
    ia ARRAY<INT64>, la ARRAY<INT64>, ua ARRAY<STRING(36)>, ja ARRAY<JSON>, fa ARRAY<FLOAT64>
) PRIMARY KEY (id)"""
SHOP = {"db": "shopd", "schema": "public"}


def order(customer, status):
    return event(
        "u", after={"id": 10, "customer_id": customer, "status": status}, table="orders", **SHOP
    )


def note(id, t="long", n=0):
    return {"id": id, "n": n, "t": t}


def key_change(old, new, lsn):
    return [
        event("d", {"id": old}, lsn=lsn),
        None,
        event("c", after=note(new, UNAVAILABLE), lsn=lsn),
    ]


def test_every_kind_of_unchanged_large_value_is_kept_also_when_the_key_changes(database):
    local = database(f"CREATE TABLE toast {LARGE}")
    events = real("with-schema/toast")
    # For a float8[], the ninth row, Debezium itself sends null.
    apply(local, events[:8])
    before = local.rows("toast")
    apply(local, events[9:17])
    assert local.rows("toast") == [(id, 1, *rest) for id, _, *rest in before]
    moves = []
    for update in map(json.loads, events[9:17]):
        payload = update["payload"]
        row = payload["after"]
        moves.append(update | {"payload": payload | {"op": "d", "before": {"id": row["id"]}}})
        moves.append(
            update | {"payload": payload | {"op": "c", "after": row | {"id": row["id"] + 100}}}
        )
    apply(local, [json.dumps(each) for each in moves])
    assert local.rows("toast") == [(id + 100, 1, *rest) for id, _, *rest in before]


@pytest.mark.parametrize("cut", [1, 2, 3])
def test_a_key_change_keeps_the_value_across_a_checkpoint(database, cut):
    local = database("CREATE TABLE rekey (id INT64 NOT NULL, t STRING(MAX)) PRIMARY KEY (id)")
    events = real("with-schema/rekey")
    with replica(local) as writer:
        first = DebeziumSink(writer)
        first.write_many(events[:cut])
    with replica(local) as writer:
        second = DebeziumSink(writer)
        second.restore([first.snapshot()])
        second.write_many(events[cut:])
    assert local.rows("rekey") == [(2, "x" * 2100)]


def test_key_changes_can_be_replayed(database):
    local = database(NOTES)
    apply(local, [event("c", after=note(1))])
    for _ in range(2):
        apply(local, [*key_change(1, 2, 10), *key_change(2, 3, 20)])
        assert local.rows("T") == [(3, 0, "long")]


def test_a_value_is_never_taken_from_an_unrelated_row_nor_left_null(database):
    local, refused = database(NOTES.replace("X) NOT NULL", "X)")), []
    events = [
        event("r", after=note(1)),
        event("r", after=note(2, UNAVAILABLE)),
        event("d", {"id": 1}, lsn=1),
        event("c", after=note(3, UNAVAILABLE), lsn=2),
        event("u", after=note(4, UNAVAILABLE)),
    ]
    apply(local, events, on_failure=refused.append)
    assert local.rows("T") == [(2, 0, UNAVAILABLE)]  # A snapshot holds real values only.
    assert sorted(each.position for each in refused) == [3, 4]


def test_one_update_can_change_the_key_and_the_placeholder_can_be_set(database):
    local = database(NOTES)
    events = [event("c", after=note(1)), event("u", {"id": 1}, note(2, "?", 5))]
    apply(local, events, placeholder="hex:3f")
    assert local.rows("T") == [(2, 5, "long")]


@pytest.mark.parametrize("told", ["setting", "message", "message with schema"])
def test_spanners_key_may_differ_from_the_sources(database, told):
    local = database(BY_CUSTOMER)
    events = [*real("default-identity/orders"), order(2, "moved"), order(3, UNAVAILABLE)]
    keys = [{"id": (each["after"] or each["before"])["id"]} for each in map(json.loads, events)]
    if told == "setting":
        apply(local, events, keys={"orders": ["id"]})
    else:
        keys = keys if told == "message" else [{"schema": {}, "payload": key} for key in keys]
        apply(local, events, [json.dumps(key) for key in keys])
    assert local.rows("orders", ["customer_id", "id", "status", "total"]) == [
        (2, 21, "new", 5),
        (3, 10, "moved", Decimal("19.99")),
        (4, 13, "new", Decimal("1.1")),
    ]


def test_without_the_sources_key_such_events_stop_and_ask_for_it(database):
    local, events = database(BY_CUSTOMER), real("default-identity/orders")
    with pytest.raises(DebeziumError, match=r"position 5: .* customer_id.*--key orders=COLUMNS"):
        apply(local, events)
    with pytest.raises(DebeziumError, match=r"position 0: .* may move it.*--key orders=COLUMNS"):
        apply(local, [order(2, "moved")])
    assert local.rows("orders", ["customer_id", "id"]) == [(1, 10), (2, 11), (3, 12), (4, 13)]


def test_full_identity_needs_no_key(database):
    local = database(BY_CUSTOMER)
    moved = event(
        "u",
        {"id": 10, "customer_id": 1},
        {"id": 10, "customer_id": 2},
        table="orders",
        **SHOP | {"db": "shop"},
    )
    apply(local, [*real("full-identity/orders"), moved])
    assert local.rows("orders", ["customer_id", "id"]) == [(2, 10), (2, 21), (4, 13)]


def test_a_zero_that_is_really_in_the_key_is_no_stop(database):
    local = database("CREATE TABLE T (id INT64, line INT64, n INT64) PRIMARY KEY (id, line)")
    rows = [{"id": id, "line": 0, "n": 0} for id in range(3)]
    apply(local, [event("c", after=row) for row in rows])
    apply(local, [event("u", after=rows[2] | {"n": 1}), event("d", rows[0]), event("d", rows[1])])
    assert local.rows("T") == [(2, 0, 1)]


def test_a_generated_key_column_need_not_be_in_the_events(database):
    shard = "shard INT64 NOT NULL AS (MOD(id, 8)) STORED, n INT64"
    local = database(NOTES.replace("n INT64", shard).replace("KEY (id)", "KEY (shard, id)"))
    events = [event("c", after=note(id)) for id in (9, 10, 11)]
    events += [event("d", {"id": 9}), event("u", after=note(10, UNAVAILABLE, 1))]
    apply(local, [*events, *key_change(11, 12, 1)])
    assert local.rows("T", ["shard", "id", "n", "t"]) == [(2, 10, 1, "long"), (4, 12, 0, "long")]


def test_tables_are_found_by_name_or_by_setting(database):
    tables = ("T", "sales.T", "Other")
    local = database(
        "CREATE SCHEMA sales;" + "".join(NOTES.replace(" T ", f" {t} ") for t in tables)
    )
    events = [
        event("c", after=note(1), table="t", schema="public"),
        event("c", after=note(2), table="t", schema="sales"),
        event("c", after=note(3), table="x", schema="public"),
        event("c", after=note(4), table="audit"),
    ]
    apply(local, events, tables={"public.x": "Other", "audit": None})
    assert [local.rows(table, ["id"]) for table in tables] == [[(1,)], [(2,)], [(3,)]]
    with pytest.raises(SchemaError, match="position 2: The database has no table 'x'"):
        apply(local, events)
    with pytest.raises(DebeziumError, match=r"second source table, old\.t"):
        apply(local, [events[0], event("t", table="t", schema="old")])
    assert local.rows("T", ["id"]) == [(1,)]


def test_messages_that_change_no_row_are_skipped(database):
    local = database(NOTES)
    others = [
        {"schema": None, "payload": None},
        {"op": "m", "message": {}},
        {"schema": {}, "payload": {"ts_ms": 1}},
        {"source": {"table": "gone"}, "ddl": "DROP TABLE gone"},
        {"status": "BEGIN", "id": "1", "event_count": None},
    ]
    with replica(local) as writer:
        DebeziumSink(writer).write_many([None, b"", "null", *map(json.dumps, others)])
        assert writer.metrics().skipped == 8


def test_a_truncate_applies_in_its_turn_and_a_row_may_outrun_another_tables(database):
    local = database((EVENTS / "spanner-shop.sql").read_text() + NOTES)
    with sink(local) as opened:
        for name in ("order_lines", "orders", "customers"):
            opened.write_many(real(f"default-identity/{name}"))
        for message in (event("c", after=note(1)), event("t"), event("c", after=note(2))):
            opened.write(message)
    assert local.rows("T", ["id"]) == [(2,)]
    assert local.rows("order_lines", ["id", "line"]) == [(10, 1), (10, 2), (13, 1), (21, 1)]
