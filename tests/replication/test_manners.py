"""Limits, costs and lifetime."""

import pickle

import pyarrow as pa
import pytest

from spanner_sink import (
    ConfigurationError,
    FailedMutation,
    Mutation,
    SchemaError,
    WriterStateError,
)
from spanner_sink.replication import HoldOptions, journal
from tests.helpers import eventually
from tests.replication.support import put, replica, seed, write


def test_a_table_without_constraints_goes_straight_to_the_writer(embedded_shop):
    refused = []
    with replica(embedded_shop, refused.append) as writer:
        writer.write_arrow("Plain", pa.table({"Id": [1, 2, 2]}), deletes=[False, False, True])
        writer.write(Mutation.insert("Plain", {"Id": 1}))
        assert writer._ready().keeper.backlog.sequence == 0
    assert [(failure.position, failure.status) for failure in refused] == [(3, "ALREADY_EXISTS")]


def test_batches_stay_in_columns_while_nothing_is_held(embedded_shop, monkeypatch):
    monkeypatch.setattr(journal, "canonical", None)
    with replica(embedded_shop) as writer:
        writer.write_arrow("Orders", pa.table({"Id": range(100)}))
        writer.write_arrow("Lines", pa.table({"Id": [1, 1], "Line": [1, 1]}), deletes=[False, True])
    assert len(embedded_shop.rows("Orders")) == 100


def test_default_positions_count_every_record(shop):
    refused = []
    with replica(shop, refused.append) as writer:
        write(writer, Mutation.delete("Orders", 1), Mutation.delete_all("Lines"))
        writer.write_arrow(
            "Orders", pa.table({"Id": [1, 2], "Total": [0, -1]}), deletes=[True, False]
        )
        writer.write_rows("Plain", ["Id"], [("x",)])
    assert sorted(failure.position for failure in refused) == [3, 4]


def test_input_waits_while_the_memory_is_full(shop):
    with replica(shop, hold={"max_bytes": 5000}) as lines, replica(shop) as orders:
        lines.write_rows("Lines", ["Id", "Line"], [(1, at) for at in range(5)])
        lines.write_arrow("Lines", pa.table({"Id": [1] * 20, "Line": range(5, 25)}))
        lines.checkpoint()
        orders.write(put("Orders", Id=1))
        lines.write(put("Lines", Id=1, Line=99))
        assert lines.metrics().held == 0
    assert len(shop.rows("Lines")) == 26


def test_a_lone_writer_that_is_full_gives_up_the_oldest(shop):
    refused = []
    with replica(shop, refused.append, hold={"max_bytes": 15_000}, alone=True) as writer:
        writer.write_arrow("Lines", pa.table({"Id": range(20), "Line": [1] * 20}))
        writer.checkpoint()
        writer.write_arrow("Orders", pa.table({"Id": range(20)}))
    assert sorted(failure.position for failure in refused) == list(range(10))
    assert len(shop.rows("Lines")) == 10


def test_an_error_in_the_block_neither_cascades_nor_blames(shop):
    seed(shop, put("Orders", Id=1), put("Lines", Id=1, Line=1))

    def fail():
        with replica(shop, alone=True) as writer:
            write(writer, Mutation.delete("Orders", 1), put("Lines", Id=2, Line=1))
            raise OSError

    with pytest.raises(OSError, match="held, and not written: 2"):
        fail()
    assert shop.rows("Lines") == [(1, 1, None)]


def test_a_column_that_is_dropped_under_a_held_row_stops_the_writer(shop):
    refused = []
    writer = replica(shop, refused.append, alone=True)
    writer.write(put("Lines", Id=1, Line=1, Qty=1))
    writer.checkpoint()
    shop.update_ddl("ALTER TABLE Lines DROP COLUMN Qty")
    seed(shop, put("Orders", Id=1))
    with pytest.raises(SchemaError, match="Qty"):
        writer.close()
    assert refused == []


def test_a_constraint_that_is_dropped_under_a_held_row_no_longer_counts(shop):
    with replica(shop, alone=True) as writer:
        writer.write(put("Orders", Id=1, Buyer=7))
        assert writer.checkpoint()
        shop.update_ddl("ALTER TABLE Orders DROP CONSTRAINT ToBuyer")
    assert shop.rows("Orders") == [(1, 7, None)]


def test_a_column_added_under_the_writer_can_be_written(shop):
    with replica(shop) as writer:
        writer.write(put("Orders", Id=1))
        writer.flush()
        shop.update_ddl("ALTER TABLE Orders ADD COLUMN A INT64")
        writer.write(put("Orders", Id=1, A=1))
        writer.flush()
        shop.update_ddl("ALTER TABLE Orders ADD COLUMN B INT64")
        writer.write_arrow("Orders", pa.table({"Id": [1], "B": [2]}))
    assert shop.rows("Orders", ["A", "B"]) == [(1, 2)]


def test_a_constraint_added_under_the_writer_is_taken_up(shop):
    with replica(shop, [].append) as writer:
        write(writer, put("Plain", Id=1, V=1), put("Plain", Id=2, V=2))
        writer.flush()
        shop.update_ddl("CREATE UNIQUE INDEX ByV ON Plain (V)")
        writer.write(put("Plain", Id=3, V=1))
        eventually(lambda: writer.checkpoint() is not None and writer.table("Plain").indexes)
        write(writer, put("Plain", Id=1, V=2), put("Plain", Id=2, V=1))
        writer.end_input()
    assert shop.rows("Plain") == [(1, 2), (2, 1)]


@pytest.mark.parametrize(
    "call",
    [
        lambda writer: writer.write_arrow("Orders", pa.table({"Id": [1], "Typo": [1]})),
        lambda writer: writer.write_arrow("Lines", pa.table({"Id": [1]}), operation="delete"),
        lambda writer: writer.write_rows("Orders", ["Total"], [(1,)]),
        lambda writer: writer.delete_row("Orders", {"Total": 1}),
        lambda writer: writer.set_source_key("Orders", ["Typo"]),
    ],
)
def test_what_would_refuse_every_row_is_an_error_and_the_writer_goes_on(embedded_shop, call):
    with replica(embedded_shop) as writer:
        with pytest.raises(SchemaError):
            call(writer)
        writer.write(put("Orders", Id=1))
    assert len(embedded_shop.rows("Orders")) == 1


def test_a_delete_with_a_bad_key_is_refused_by_column(shop):
    refused = []
    with replica(shop, refused.append) as writer:
        writer.write(Mutation.delete("Orders", "x"))
        writer.write_arrow("Orders", pa.table({"Id": ["y", "1"]}), operation="delete")
    assert [(failure.position, failure.column) for failure in refused] == [(0, "Id"), (1, "Id")]


def test_a_failure_that_the_caller_made_is_not_held(embedded_shop):
    refused = []
    failure = FailedMutation(mutation=put("Orders", Id=1), status="NOT_FOUND", reason="mine")
    with replica(embedded_shop, refused.append) as writer:
        writer.write(put("Orders", Id=1))
        writer.refuse(failure)
        writer.checkpoint()
        assert [each.reason for each in refused] == ["mine"]


def test_dicts_and_frames_are_written_too(shop):
    with replica(shop) as writer:
        writer.write_arrow("Lines", [{"Id": 1, "Line": 1, "Qty": 2}, {"Id": 1, "Line": 1}])
        writer.write_arrow("Orders", [{"Id": 1, "Total": 1}] * 3, deletes=[False, True, False])
    assert shop.rows("Lines") == [(1, 1, 2)]


def test_a_dry_run_checks_and_holds_nothing(shop):
    refused = []
    with replica(shop, refused.append, dry_run=True, source_keys={"Lines": ["Line"]}) as writer:
        write(writer, put("Lines", Id=1, Line=1), put("Lines", Id="x", Line=2))
        write(writer, Mutation.delete("Orders", 1), Mutation.delete_all("Orders"))
        writer.delete_row("Lines", {"Line": 1})
    assert (writer.metrics().skipped, [failure.column for failure in refused]) == (4, ["Id"])
    assert shop.rows("Lines") == []


def test_it_can_be_pickled_until_it_is_opened_and_not_used_once_closed(embedded_shop):
    with pickle.loads(pickle.dumps(replica(embedded_shop))) as writer:
        writer.write(put("Orders", Id=1))
        with pytest.raises(WriterStateError):
            pickle.dumps(writer)
    with pytest.raises(WriterStateError, match="closed"):
        writer.write(put("Orders", Id=2))


def test_options_are_read_from_keys_and_checked():
    keys = {
        "sink.hold.timeout": "5 min",
        "sink.hold.max-size": "1 mb",
        "sink.hold.cascade": "at-once",
    }
    assert HoldOptions.from_keys(keys) == HoldOptions(
        timeout=300, max_bytes=2**20, cascade="at-once"
    )
    with pytest.raises(ConfigurationError, match=r"nearest is 'sink\.hold\.timeout'"):
        HoldOptions.from_keys({"sink.hold.timout": "1 s"})
    with pytest.raises(ConfigurationError, match="timeout must be"):
        HoldOptions(timeout=-1)
