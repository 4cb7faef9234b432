"""A delete never takes with it a row that the source still has."""

import pyarrow as pa
import pytest

from spanner_sink import Mutation
from spanner_sink.replication import planner, store, survey
from tests.helpers import eventually
from tests.replication.support import put, replica, seed, write

CASCADING = """
CREATE TABLE P (Id INT64 NOT NULL) PRIMARY KEY (Id);
CREATE TABLE C (
    Id INT64 NOT NULL, P INT64, V INT64, FOREIGN KEY (P) REFERENCES P (Id) ON DELETE CASCADE
) PRIMARY KEY (Id);
"""


def family(count):
    return [m for at in range(count) for m in (put("Orders", Id=at), put("Lines", Id=at, Line=1))]


@pytest.mark.parametrize("first", ["Orders", "Lines"])
def test_orders_and_lines_are_deleted_and_inserted_again_by_two_writers(shop, first):
    seed(shop, *family(20))
    rows, deletes = {"Id": [*range(20)] * 2}, [True] * 20 + [False] * 20
    batches = {"Orders": pa.table(rows), "Lines": pa.table(rows | {"Line": [1] * 40})}
    with replica(shop) as ahead, replica(shop) as behind:
        for writer, table in zip((ahead, behind), sorted(batches, key=first.__ne__), strict=True):
            for half in (slice(20), slice(20, 40)):
                writer.write_arrow(table, batches[table][half], deletes=deletes[half])
                writer.checkpoint()
    assert len(shop.rows("Orders")) == len(shop.rows("Lines")) == 20


def test_a_delete_waits_for_a_child_that_moves_to_another_parent(local_spanner):
    local = local_spanner(CASCADING)
    seed(local, put("P", Id=1), put("C", Id=1, P=1, V=5))
    with replica(local) as parents, replica(local) as children:
        parents.write(Mutation.delete("P", 1))
        children.write(Mutation.update("C", {"Id": 1, "P": 2}))
        assert parents.checkpoint()
        assert children.checkpoint()
        parents.write(put("P", Id=2))
    assert (local.rows("P"), local.rows("C")) == ([(2,)], [(1, 2, 5)])


def test_a_circle_of_a_delete_a_unique_value_and_a_foreign_key(shop):
    seed(shop, put("Customers", Id=1, Email="a"), put("Orders", Id=1, Buyer=1))
    with replica(shop) as writer:
        writer.write(put("Orders", Id=1, Buyer=2))
        write(writer, Mutation.delete("Customers", 1), put("Customers", Id=2, Email="a"))
    assert shop.rows("Customers", ["Id", "Email"]) == [(2, "a")]
    assert shop.rows("Orders", ["Buyer"]) == [(2,)]


def test_a_child_that_comes_between_the_look_and_the_delete_survives(embedded_shop, monkeypatch):
    seed(embedded_shop, put("Orders", Id=1))
    order, arrivals = planner.ordered_mutations, [put("Lines", Id=1, Line=1)]

    def with_a_child_meanwhile(steps):
        if arrivals:
            other.write(arrivals.pop())
            other.flush()
        return order(steps)

    monkeypatch.setattr(store, "ordered_mutations", with_a_child_meanwhile)
    with replica(embedded_shop) as other, replica(embedded_shop) as writer:
        writer.write(Mutation.delete("Orders", 1))
        assert writer.checkpoint()
        writer.write(put("Orders", Id=1))
    assert embedded_shop.rows("Lines") == [(1, 1, None)]


def test_a_parent_with_many_children_does_not_hide_those_of_others(shop, monkeypatch):
    monkeypatch.setattr(survey, "_SPARE_CHILDREN", 2)
    seed(shop, *family(3), *(put("Lines", Id=0, Line=at) for at in range(30)), put("Orders", Id=9))
    writer = replica(shop)
    writer.write_rows("Orders", ["Id"], [(0,), (1,), (2,), (9,)], operation="delete")
    writer.checkpoint()
    writer.close(flush=False)
    assert shop.rows("Orders", ["Id"]) == [(0,), (1,), (2,)]


def test_a_row_inserted_after_its_held_delete_starts_afresh(shop):
    seed(shop, put("Orders", Id=1, Total=5), put("Orders", Id=2, Total=5), *family(3)[1::2][1:])
    with replica(shop) as writer:
        write(writer, Mutation.delete("Orders", 1), put("Orders", Id=1))
        write(writer, Mutation.delete("Orders", 2), Mutation.insert("Orders", {"Id": 2}))
    assert shop.rows("Orders") == [(1, None, None), (2, None, None)]
    assert len(shop.rows("Lines")) == 2


def test_a_delete_cascades_when_no_delete_of_its_children_comes(shop):
    seed(shop, *family(2))
    with replica(shop, hold={"timeout": 0.2}) as writer:
        writer.write(Mutation.delete("Orders", 1))
        eventually(lambda: writer.metrics().written)
    assert shop.rows("Lines", ["Id"]) == [(0,)]


def test_a_delete_that_cannot_cascade_is_refused_in_the_end(shop):
    seed(shop, put("Customers", Id=1), put("Customers", Id=2), put("Orders", Id=1, Buyer=1))
    refused = []
    with replica(shop, refused.append, alone=True) as writer:
        write(writer, Mutation.delete("Customers", 1), Mutation.delete("Customers", 2))
    assert [(failure.mutation, failure.status) for failure in refused] == [
        (Mutation.delete("Customers", 1), "FAILED_PRECONDITION")
    ]
    assert shop.rows("Customers", ["Id"]) == [(1,)]


@pytest.mark.parametrize("how", [{"hold": {"cascade": "at-once"}}, {"fed_tables": ["orders"]}])
def test_a_delete_cascades_at_once_into_a_table_that_nothing_feeds(shop, how):
    seed(shop, *family(1))
    with replica(shop, **how) as writer:
        write(writer, Mutation.delete("Orders", 0), put("Orders", Id=0))
        assert not writer.checkpoint()
    assert (len(shop.rows("Orders")), shop.rows("Lines")) == (1, [])


def test_a_cascade_at_once_also_takes_children_that_are_held(shop):
    with replica(shop, hold={"cascade": "at-once"}) as writer:
        write(writer, put("Lines", Id=1, Line=1), Mutation.delete("Orders", 1), put("Orders", Id=1))
        writer.write(put("Lines", Id=1, Line=2))
    assert shop.rows("Lines", ["Line"]) == [(2,)]


def test_parent_deletes_share_commits(embedded_shop):
    seed(embedded_shop, *family(300))
    with replica(embedded_shop, options={"linger": 60}) as writer:
        for at in range(300):
            write(writer, Mutation.delete("Lines", (at, 1)), Mutation.delete("Orders", at))
            writer.write(put("Orders", Id=1000 + at))
        writer.flush()
        assert writer.metrics().requests <= 5
    assert len(embedded_shop.rows("Orders")) == 300


def test_a_truncate_too_large_for_one_commit_empties_the_table(local_spanner, monkeypatch):
    monkeypatch.setattr(store, "_ROWS_PER_PAGE", 70)
    local = local_spanner(
        "CREATE TABLE T (Id INT64 NOT NULL, V INT64) PRIMARY KEY (Id DESC);CREATE INDEX I ON T (V)",
        mutation_limit=100,
    )
    seed(local, *(put("T", Id=at, V=at) for at in range(300)))
    with replica(local) as writer:
        write(writer, put("T", Id=500, V=1), Mutation.delete_all("T"), put("T", Id=3))
        writer.flush()
        assert (writer.metrics().received, writer.metrics().written) == (3, 3)
    assert local.rows("T") == [(3, None)]


def test_a_truncate_drops_what_is_held_and_spares_the_children_of_rows_that_return(shop):
    seed(shop, *family(3))
    with replica(shop) as orders, replica(shop) as lines:
        write(lines, put("Lines", Id=8, Line=1), Mutation.delete_all("Lines"))
        lines.write(put("Lines", Id=1, Line=2))
        assert not lines.checkpoint()
        write(orders, Mutation.delete_all("Orders"), put("Orders", Id=1), put("Orders", Id=8))
    assert shop.rows("Orders", ["Id"]) == [(1,), (8,)]
    assert shop.rows("Lines", ["Id", "Line"]) == [(1, 2)]


def test_a_range_is_deleted_after_the_held_rows_in_it(shop):
    with replica(shop) as writer:
        write(writer, put("Lines", Id=1, Line=1), put("Orders", Id=1))
        writer.write(Mutation.delete_range("Lines", 1, 2))
    assert shop.rows("Lines") == []
