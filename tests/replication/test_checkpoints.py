"""Held changes survive a restart, and a change in the number of writers."""

import zlib
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from spanner_sink import ConfigurationError, Mutation
from tests.helpers import eventually
from tests.replication.support import put, replica, seed, write

VERSION_1 = b"spanner-sink held changes 1\n" + zlib.compress(
    b'{"version":1,"source":"log","position":3,"status":"","reason":"","message":"","column":null,'
    b'"possible_replay":false,"operation":"insert_or_update","table":"Lines",'
    b'"columns":["Id","Line"],"values":[1,2],"input":{"dict":{"age":90.5,"is_record":true,'
    b'"superseded":[],"after":null,"lost_parent":false}}}'
)


def stopped(writer):
    state = writer.checkpoint(wait=False).result()
    writer.close(flush=False)
    return state


def test_held_writes_and_deletes_are_restored(shop):
    seed(shop, put("Orders", Id=1), put("Lines", Id=1, Line=1))
    first = replica(shop)
    write(first, Mutation.delete("Orders", 1), put("Lines", Id=2, Line=1, Qty=1))
    state = stopped(first)
    assert shop.rows("Lines") == [(1, 1, None)]
    with replica(shop) as second:
        second.restore(state)
        assert (second.metrics().held, second.metrics().buffered) == (2, 2)
        write(second, Mutation.delete("Lines", (1, 1)), put("Orders", Id=2))
    assert (shop.rows("Orders", ["Id"]), shop.rows("Lines")) == ([(2,)], [(2, 1, 1)])
    assert (second.metrics().received, second.metrics().written) == (4, 4)


def test_checkpoints_are_divided_among_another_number_of_writers(shop):
    states = []
    for number in range(3):
        writer = replica(shop)
        writer.write_rows("Lines", ["Id", "Line"], [(at, 1) for at in range(number, 12, 3)])
        states.append(stopped(writer))
    with replica(shop) as even, replica(shop) as odd:
        even.restore(*states, b"", keep=lambda table, key, position: key["Id"] % 2 == 0)
        odd.restore(*states, keep=lambda table, key, position: key["Id"] % 2 == 1)
        assert (even.metrics().held, odd.metrics().held) == (6, 6)
        odd.write(Mutation.delete("Lines", (3, 1)))
        odd.checkpoint()
        even.write_rows("Orders", ["Id"], [(at,) for at in range(12)])
    assert [at for (at,) in shop.rows("Lines", ["Id"])] == [0, 1, 2, *range(4, 12)]


def test_values_come_through_a_checkpoint_unchanged(local_spanner):
    columns = "(Id INT64 NOT NULL, K BYTES(8), N NUMERIC, T TIMESTAMP, D DATE, F FLOAT32, J JSON,"
    columns += " A ARRAY<STRING(MAX)>) PRIMARY KEY (Id, K)"
    local = local_spanner(
        f"CREATE TABLE P (Id INT64 NOT NULL) PRIMARY KEY (Id); CREATE TABLE Direct {columns};"
        f"CREATE TABLE C {columns}, INTERLEAVE IN PARENT P"
    )
    row = {"Id": [2**62 + 1], "K": [b"\xff\0"], "N": [Decimal("1.000000001")], "D": [date(1, 1, 1)]}
    row |= {"T": pa.array([1_600_000_000_123_456_789], pa.timestamp("ns", "UTC"))}
    row |= {"F": pa.array([0.1], pa.float32()), "J": [{"a": [1.5]}], "A": [["é", None]]}
    first = replica(local)
    first.write_arrow("C", pa.table(row))
    first.write_arrow("Direct", pa.table(row))
    state = stopped(first)
    with replica(local) as second:
        second.restore(state)
        second.write(put("P", Id=2**62 + 1))
        second.flush()
        held, direct = (second.client.query(f"SELECT * FROM {name}") for name in ("C", "Direct"))
    assert held == direct != []


def test_version_1_opens_and_keeps_its_age(shop):
    with replica(shop) as writer:
        writer.restore(VERSION_1)
        assert 90 < eventually(lambda: writer.metrics().oldest_held_seconds) < 190
        writer.write(put("Orders", Id=1))
    assert shop.rows("Lines") == [(1, 2, None)]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (b"something else", "not a checkpoint"),
        (VERSION_1[:-9], "damaged"),
        (VERSION_1.replace(b"changes 1", b"changes 2"), "version 2 need a newer"),
    ],
    ids=["foreign", "cut short", "newer"],
)
def test_what_is_not_a_whole_checkpoint_is_refused(embedded_shop, state, message):
    with replica(embedded_shop) as writer, pytest.raises(ConfigurationError, match=message):
        writer.restore(state)


def test_restoring_after_a_write_would_put_old_changes_last(embedded_shop):
    with replica(embedded_shop) as writer:
        writer.write(put("Orders", Id=1))
        writer.flush()
        with pytest.raises(ConfigurationError, match="before the first write"):
            writer.restore(VERSION_1)
