"""Rows whose key in Spanner is not their key in the source."""

from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from spanner_sink import Mutation, SchemaError
from tests.replication.support import put, replica, write

NESTED = {
    "googlesql": """
        CREATE TABLE customers (customer_id INT64 NOT NULL) PRIMARY KEY (customer_id);
        CREATE TABLE orders (
            customer_id INT64 NOT NULL, id INT64 NOT NULL, note STRING(MAX), doc JSON,
            placed TIMESTAMP, tags ARRAY<BYTES(MAX)>
        ) PRIMARY KEY (customer_id, id), INTERLEAVE IN PARENT customers ON DELETE CASCADE;
        CREATE TABLE lines (customer_id INT64 NOT NULL, id INT64 NOT NULL, line INT64 NOT NULL)
            PRIMARY KEY (customer_id, id, line), INTERLEAVE IN PARENT orders ON DELETE CASCADE;
    """,
    "postgresql": """
        CREATE TABLE customers (customer_id bigint PRIMARY KEY);
        CREATE TABLE orders (
            customer_id bigint, id bigint, note text, doc jsonb, placed timestamptz, tags bytea[],
            PRIMARY KEY (customer_id, id)
        ) INTERLEAVE IN PARENT customers ON DELETE CASCADE;
        CREATE TABLE lines (
            customer_id bigint, id bigint, line bigint, PRIMARY KEY (customer_id, id, line)
        ) INTERLEAVE IN PARENT orders ON DELETE CASCADE;
    """,
}
KEYS = {"orders": ["id"], "lines": ["id", "line"]}
SHARDED = """
CREATE TABLE T (Shard INT64 NOT NULL AS (MOD(Id, 8)) STORED, Id INT64 NOT NULL, V INT64)
    PRIMARY KEY (Shard, Id);
"""


@pytest.fixture(params=NESTED)
def nested(local_spanner, request):
    local = local_spanner(NESTED[request.param], dialect=request.param)
    large = {"doc": {"a": [1]}, "placed": "2020-01-02T03:04:05.123456Z", "tags": [b"\0", None]}
    with replica(local, source_keys=KEYS) as writer:
        write(writer, put("customers", customer_id=1), put("customers", customer_id=2))
        writer.write(put("orders", customer_id=1, id=7, note="n", **large))
        writer.write(put("lines", customer_id=1, id=7, line=1))
    return local


def test_a_delete_finds_its_row_whatever_it_says_of_the_rest_of_the_key(nested):
    with replica(nested, source_keys=KEYS) as writer:
        writer.write_arrow("orders", pa.table({"customer_id": [0], "id": [7]}), deletes=[True])
        writer.delete_row("lines", {"id": 7, "line": 1})
    assert nested.rows("orders") == nested.rows("lines") == []


def test_a_row_moves_with_the_columns_that_its_change_omits_and_with_its_children(nested):
    [before] = nested.rows("orders")
    with replica(nested) as writer:
        for table, key in KEYS.items():
            writer.set_source_key(table, key)
        writer.write(Mutation.update("orders", {"id": 7, "customer_id": 2}))
        assert writer.checkpoint()
        writer.write(put("lines", customer_id=2, id=7, line=1))
    assert nested.rows("orders") == [(2, *before[1:])]
    assert nested.rows("lines") == [(2, 7, 1)]


def test_an_update_need_give_only_the_sources_key(nested):
    with replica(nested, source_keys=KEYS) as writer:
        writer.write(Mutation.update("orders", {"id": 7, "note": "later"}))
        assert writer.stored_row("orders", {"id": 7}, ["note", "customer_id"]) == {
            "note": "later",
            "customer_id": 1,
        }
        assert writer.stored_row("orders", {"id": 8}, ["note"]) is None
    assert nested.rows("orders", ["customer_id", "id", "note"]) == [(1, 7, "later")]


def test_a_move_that_would_lose_children_is_refused_and_never_cascades(nested):
    refused = []
    with replica(nested, refused.append, source_keys=KEYS, alone=True) as writer:
        writer.write(put("orders", customer_id=2, id=7))
    assert [failure.table for failure in refused] == ["orders"]
    assert nested.rows("lines") == [(1, 7, 1)]


def test_without_the_sources_key_a_short_key_is_an_error(nested):
    with replica(nested) as writer, pytest.raises(SchemaError, match="customer_id"):
        writer.delete_row("orders", {"id": 7})


def test_a_generated_part_of_the_key_need_not_be_given(local_spanner):
    local, refused = local_spanner(SHARDED), []
    with replica(local, refused.append) as writer:
        rows = pa.table({"Id": ["9", "10", "11", "12", "9", "x"], "V": [1] * 6})
        writer.write_arrow("T", rows, deletes=[False] * 4 + [True] * 2)
        writer.write(Mutation.update("T", {"Id": 10, "V": 2}))
        writer.delete_row("T", {"Id": 11})
        write(writer, Mutation.delete("T", (4, 12)), Mutation.delete("T", 13), put("T", Id=13))
    assert local.rows("T") == [(2, 10, 2), (5, 13, None)]
    assert [failure.position for failure in refused] == [5]


def test_a_key_that_spanner_makes_up(local_spanner):
    local = local_spanner(
        "CREATE TABLE T (K STRING(36) DEFAULT (GENERATE_UUID()), Day DATE, N NUMERIC, V INT64)"
        " PRIMARY KEY (K); CREATE UNIQUE INDEX BySource ON T (N, Day)"
    )
    day = date(2020, 1, 2)
    with replica(local, source_keys={"T": ["Day", "N"]}) as writer:
        write(writer, put("T", Day=day, N=Decimal("1.50"), V=1), put("T", Day=day, N=2, V=1))
        writer.flush()
        writer.write(put("T", Day="2020-01-02", N="1.5", V=2))
        writer.delete_row("T", {"Day": day, "N": "2.0"})
    assert local.rows("T", ["N", "V"]) == [(Decimal("1.5"), 2)]


def test_the_old_half_of_a_key_change_stays_while_the_new_half_is_held(shop):
    with replica(shop) as writer:
        write(writer, put("Orders", Id=1), put("Lines", Id=1, Line=1, Qty=5))
        kept = writer.stored_row("Lines", {"Id": 1, "Line": 1}, ["Qty"])
        writer.write(put("Lines", Id=2, Line=1, **kept))
        writer.delete_row("Lines", {"Id": 1, "Line": 1}, after={"Id": 2, "Line": 1})
        writer.checkpoint()
        assert shop.rows("Lines") == [(1, 1, 5)]
        writer.write(put("Orders", Id=2))
    assert shop.rows("Lines") == [(2, 1, 5)]
