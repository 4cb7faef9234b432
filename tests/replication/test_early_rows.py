"""A change that is refused because of another row is held until it can be applied."""

import random
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from spanner_sink import Mutation, RowRefusedError
from spanner_sink.replication import routing
from tests.helpers import eventually
from tests.replication.support import put, replica, seed, write


def test_children_wait_for_parents_that_another_writer_brings(shop):
    ids = list(range(200))
    with replica(shop) as lines, replica(shop) as orders:
        lines.write_arrow("Lines", pa.table({"Id": ids, "Line": [1] * 200}))
        eventually(lambda: lines.metrics().held == 200)
        orders.write_arrow("Orders", pa.table({"Id": ids}))
        # Neither is flushed or called again: a quiet stream is retried too.
        eventually(lambda: lines.metrics().written == 200)
    assert len(shop.rows("Lines")) == 200


def test_a_replay_under_a_unique_index_ends_as_the_first_run_did(shop):
    changes = [put("Customers", Id=at, Email=email) for at, email in [(1, "a"), (1, "b"), (2, "a")]]
    for _ in range(2):
        with replica(shop) as writer:
            write(writer, *changes)
        assert shop.rows("Customers", ["Id", "Email"]) == [(1, "b"), (2, "a")]


@pytest.mark.parametrize("operation", [Mutation.update, Mutation.insert_or_update])
@pytest.mark.parametrize("logged", [True, False], ids=["cascade logged", "cascade not logged"])
def test_a_childs_update_replayed_after_its_parents_delete(shop, operation, logged):
    seed(shop, put("Orders", Id=1), put("Lines", Id=1, Line=1))
    changes = [operation("Lines", {"Id": 1, "Line": 1, "Qty": 2})]
    changes += [Mutation.delete("Lines", (1, 1))] * logged + [Mutation.delete("Orders", 1)]
    for _ in range(2):
        with replica(shop, hold={"timeout": 60 if logged else 0.1}) as writer:
            write(writer, *changes)
        assert shop.rows("Orders") == shop.rows("Lines") == []


def test_a_replayed_update_waits_for_its_rows_delete_even_with_no_constraint(shop):
    with replica(shop) as writer:
        writer.write(Mutation.update("Plain", {"Id": 1, "V": 2}))
        assert writer.checkpoint()
        writer.write(Mutation.delete("Plain", 1))
    assert shop.rows("Plain") == []


def test_two_rows_swap_unique_values(shop):
    seed(shop, put("Customers", Id=1, Email="a"), put("Customers", Id=2, Email="b"))
    with replica(shop) as writer:
        write(writer, put("Customers", Id=1, Email="b"), put("Customers", Id=2, Email="a"))
    assert shop.rows("Customers", ["Email"]) == [("b",), ("a",)]


def test_a_swap_settles_although_one_of_its_rows_never_stops_changing(embedded_shop):
    shop = embedded_shop
    seed(shop, put("Customers", Id=1, Email="a"), put("Customers", Id=2, Email="b"))
    shop.faults.latency = 0.02

    def has_swapped():
        writer.write(put("Customers", Id=2, Email="a"))
        return shop.rows("Customers", ["Email"]) == [("b",), ("a",)]

    with replica(shop) as writer:
        writer.write(put("Customers", Id=1, Email="b"))
        eventually(has_swapped, timeout=60, interval=0.03)


def test_unique_values_move_between_rows_in_subtasks_that_race(shop):
    rng, emails = random.Random(5), {at: f"e{at}" for at in range(50)}
    changes, free = list(emails.items()), "spare"
    for _ in range(100):
        at = rng.randrange(50)
        emails[at], free = free, emails[at]
        changes.append((at, emails[at]))
    with replica(shop) as writer:
        # Values can go round in a circle, so the table belongs in one writer.
        assert routing(writer.client.schema(), ["Customers"])["Customers"].columns == ()
        for at, email in sorted(changes, key=lambda change: change[0] % 2):
            writer.write(put("Customers", Id=at, Email=email))
    assert dict(shop.rows("Customers", ["Id", "Email"])) == emails


@pytest.mark.parametrize("dialect", ["googlesql", "postgresql"])
def test_rows_that_refer_to_each_other(local_spanner, dialect):
    tables = "CREATE TABLE {} (id INT64 NOT NULL, other INT64 NOT NULL) PRIMARY KEY (id);"
    if dialect == "postgresql":
        tables = "CREATE TABLE {} (id bigint PRIMARY KEY, other bigint NOT NULL);"
    ddl = "".join(map(tables.format, ["staff", "teams", "people"]))
    for ours, theirs in [("staff", "staff"), ("teams", "people"), ("people", "teams")]:
        ddl += f"ALTER TABLE {ours} ADD FOREIGN KEY (other) REFERENCES {theirs} (id);"
    local = local_spanner(ddl, dialect=dialect)
    with replica(local) as writer:
        writer.write_rows("staff", ["id", "other"], [(1, 2), (2, 3), (3, 1)])
        write(writer, put("teams", id=1, other=7), put("people", id=7, other=1))
        writer.flush()
        assert local.rows("staff") == [(1, 2), (2, 3), (3, 1)]
        assert (local.rows("teams"), local.rows("people")) == ([(1, 7)], [(7, 1)])
        writer.write_rows("staff", ["id"], [(1,), (2,), (3,)], operation="delete")
        write(writer, Mutation.delete("teams", 1), Mutation.delete("people", 7))
    assert local.rows("staff") == local.rows("teams") == local.rows("people") == []


def test_a_chain_longer_than_a_commit_is_written_from_its_far_end(local_spanner):
    local = local_spanner(
        "CREATE TABLE S (Id INT64 NOT NULL, Boss INT64, FOREIGN KEY (Boss) REFERENCES S (Id))"
        " PRIMARY KEY (Id)"
    )
    with replica(local, options={"max_batch_mutations": 7}) as writer:
        writer.write_rows("S", ["Id", "Boss"], [(at, at + 1) for at in range(40)] + [(40, None)])
    assert len(local.rows("S")) == 41


def test_partial_changes_of_a_held_row_are_merged(shop):
    with replica(shop) as writer:
        writer.write(put("Orders", Id=1, Buyer=7, Total=5))
        writer.write(Mutation.update("Orders", {"Id": "001", "Total": 6}))
        writer.checkpoint()
        assert writer.metrics().held == 1
        writer.write(put("Customers", Id=7))
    assert shop.rows("Orders") == [(1, 7, 6)]


def test_a_later_write_that_succeeds_leaves_only_the_other_columns_held(shop):
    seed(shop, put("Orders", Id=1, Total=1))
    with replica(shop) as writer:
        write(writer, put("Orders", Id=1, Buyer=7, Total=5), put("Orders", Id=1, Total=6))
        writer.checkpoint()
        assert shop.rows("Orders") == [(1, None, 6)]
        writer.write(put("Customers", Id=7))
    assert shop.rows("Orders") == [(1, 7, 6)]


def test_positions_may_repeat(shop):
    refused = []
    with replica(shop, refused.append, alone=True) as writer:
        writer.write(put("Customers", Id=7))
        orders = pa.table(
            {"Id": [1, 1, 2, 2, 3], "Buyer": [8, 7, 7, 8, 7], "Total": [0] * 4 + [-1]}
        )
        writer.write_arrow("Orders", orders, source="log", positions=[4] * 5)
    assert shop.rows("Orders", ["Id", "Buyer"]) == [(1, 7), (2, 7)]
    assert sorted((f.values["Id"], f.source, f.position) for f in refused) == [
        (2, "log", 4),
        (3, "log", 4),
    ]


def test_a_bad_row_among_the_held_is_blamed_alone(shop):
    seed(shop, *(put("Customers", Id=at, Email=email) for at, email in enumerate("abc")))
    refused = []
    with replica(shop, refused.append, alone=True) as writer:
        # The first wants a value that is moving, and the second one that stays where it is.
        write(writer, put("Customers", Id=8, Email="b"), put("Customers", Id=9, Email="c"))
        write(writer, put("Customers", Id=0, Email="b"), put("Customers", Id=1, Email="a"))
        write(writer, put("Lines", Id=5, Line=1), put("Lines", Id=6, Line=1), put("Orders", Id=5))
        writer.end_input()
        metrics = writer.metrics()
    assert shop.rows("Customers", ["Id", "Email"]) == [(0, "b"), (1, "a"), (2, "c")]
    assert shop.rows("Lines", ["Id"]) == [(5,)]
    assert sorted((f.position, f.status) for f in refused) == [
        (0, "ALREADY_EXISTS"),
        (1, "ALREADY_EXISTS"),
        (5, "NOT_FOUND"),
    ]
    assert (metrics.received, metrics.written, metrics.refused, metrics.buffered) == (7, 4, 3, 0)


def test_a_swap_of_generated_values_is_found_beside_a_bad_row(local_spanner):
    local = local_spanner(
        "CREATE TABLE U (Id INT64 NOT NULL, N INT64, M INT64 AS (MOD(N, 10)) STORED)"
        " PRIMARY KEY (Id); CREATE UNIQUE INDEX ByM ON U (M)"
    )
    seed(local, *(put("U", Id=at, N=at) for at in range(3)))
    refused = []
    with replica(local, refused.append, alone=True) as writer:
        writer.write_rows("U", ["Id", "N"], [(0, 11), (9, 12), (1, 10)])
    assert local.rows("U", ["Id", "N"]) == [(0, 11), (1, 10), (2, 2)]
    assert [failure.position for failure in refused] == [1]


def test_an_insert_of_a_stored_key_is_refused_without_waiting(shop):
    seed(shop, put("Customers", Id=1, Email="a"))
    refused = []
    with replica(shop, refused.append, hold={"timeout": 3600}) as writer:
        writer.write(Mutation.insert("Customers", {"Id": 1, "Email": "b"}))
        for quantity in (1, 2):
            writer.write(Mutation.insert("Lines", {"Id": 1, "Line": 1, "Qty": quantity}))
        writer.checkpoint()
        writer.write(put("Orders", Id=1))
    assert sorted((f.position, f.status) for f in refused) == [
        (0, "ALREADY_EXISTS"),
        (2, "ALREADY_EXISTS"),
    ]
    assert shop.rows("Lines") == [(1, 1, 1)]


def test_with_no_handler_a_change_that_is_given_up_stops_the_writer(shop):
    writer = replica(shop, hold={"timeout": 0.1})
    writer.write(put("Orders", Id=1, Buyer=7), source="log", position=12)
    with pytest.raises(RowRefusedError, match="Orders, position 12 of log: a foreign key"):
        writer.flush()
    with pytest.raises(RowRefusedError):
        writer.write(put("Plain", Id=1))
    writer.close(flush=False)


def test_a_group_is_never_held_and_supersedes_what_is(shop):
    with replica(shop) as writer:
        writer.write(put("Orders", Id=1, Buyer=7))
        with pytest.raises(RowRefusedError):
            writer.submit(put("Orders", Id=1, Buyer=8), put("Plain", Id=1)).result()
        assert writer.checkpoint()
        writer.submit(put("Orders", Id=1, Buyer=None), put("Plain", Id=2)).result()
        assert not writer.checkpoint()
    assert (shop.rows("Orders"), shop.rows("Plain")) == ([(1, None, None)], [(2, None)])


def test_threads_share_one_writer(shop):
    def feed(table):
        for at in range(100):
            row = {"Orders": {"Buyer": at}, "Lines": {"Line": 1}, "Customers": {}}[table]
            writer.write(put(table, Id=at, **row))

    with replica(shop) as writer, ThreadPoolExecutor(3) as pool:
        list(pool.map(feed, ["Lines", "Orders", "Customers"]))
    assert len(shop.rows("Lines")) == 100
