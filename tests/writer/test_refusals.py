"""Only a bad row is blamed."""

import logging
import threading
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from spanner_sink import (
    COMMIT_TIMESTAMP,
    ConfigurationError,
    DeadLetters,
    Mutation,
    RowRefusedError,
    RpcError,
    SchemaError,
    WriterStateError,
)
from tests.helpers import FAMILY, KV, connect, eventually, writes

NAMES = "CREATE TABLE N (Id INT64 NOT NULL, Name STRING(3) NOT NULL) PRIMARY KEY (Id);"
CHECKED = "CREATE TABLE T (Id INT64, V INT64, CHECK (V >= 0)) PRIMARY KEY (Id);"


def test_one_duplicate_among_a_thousand_takes_few_requests(embedded, method):
    local, failures = embedded(KV), []
    with connect(local, failures.append, write_method=method) as writer:
        writer.write(Mutation.insert("T", {"Id": 617}))
        writer.flush()
        writer.write_rows("T", ["Id", "V"], [(n, n) for n in range(1000)], operation="insert")
    [failure] = failures
    assert (failure.table, failure.operation, failure.status) == ("T", "insert", "ALREADY_EXISTS")
    assert (failure.values, failure.position) == ({"Id": 617, "V": 617}, 618)
    assert not failure.possible_replay
    assert len(local.rows("T")) == 1000
    assert len(writes(local)) < 10


def test_a_refused_batch_is_halved_in_order_until_the_bad_rows_stand_alone(embedded, method):
    local, failures = embedded(CHECKED), []
    with connect(local, failures.append, write_method=method) as writer:
        writer.write_rows("T", ["Id", "V"], [(n % 250, -1 if n == 307 else n) for n in range(500)])
    assert [(each.position, each.status) for each in failures] == [(307, "OUT_OF_RANGE")]
    assert local.rows("T") == [(key, 57 if key == 57 else key + 250) for key in range(250)]
    assert len(writes(local)) < 25


@pytest.mark.parametrize(
    ("table", "columns", "operation", "status"),
    [
        ("P", ["Id", "V"], "insert", "ALREADY_EXISTS"),
        ("P", ["Id", "V"], "update", "NOT_FOUND"),
        ("C", ["Id", "K"], "insert", "NOT_FOUND"),
        ("F", ["P", "Id"], "insert", "FAILED_PRECONDITION"),
    ],
)
def test_many_refusals_are_found_by_reading(local_spanner, table, columns, operation, status):
    local, failures = local_spanner(FAMILY), []
    with connect(local, failures.append, max_in_flight=1) as writer:
        writer.write_rows("P", ["Id"], [(n,) for n in range(0, 1000, 2)])
        writer.flush()
        writer.write_rows(table, columns, [(n, n) for n in range(1000)], operation=operation)
    expected = range(0 if status == "ALREADY_EXISTS" else 1, 1000, 2)
    assert sorted(each.values[columns[0]] for each in failures) == list(expected)
    assert {each.status for each in failures} == {status}
    assert (writer.metrics().written, writer.metrics().requests) == (1000, 5)


def test_a_status_shared_by_groups_is_not_held_against_them_all(embedded):
    local, failures = embedded(CHECKED), []
    local.faults.next("BatchWrite", times=1000).merge_groups()
    with connect(local, failures.append, ordering="none") as writer:
        writer.write_rows("T", ["Id", "V"], [(n, n - 1) for n in range(300)])
    assert [each.position for each in failures] == [0]
    assert len(local.rows("T")) == 299


def test_a_child_that_overtakes_its_parent_in_one_request_is_not_blamed(embedded):
    local, failures = embedded(FAMILY), []
    local.faults.reorder(seed=3)
    with connect(local, failures.append, ordering="none") as writer:
        for key in range(20):
            writer.write(Mutation.insert("P", {"Id": key}))
            writer.write(Mutation.insert("C", {"Id": key, "K": 0}))
            writer.flush()
        writer.write(Mutation.insert("C", {"Id": 99, "K": 0}))
    assert [each.values["Id"] for each in failures] == [99]


@pytest.mark.parametrize(
    ("mutation", "column", "reason"),
    [
        (Mutation.insert("N", {"Id": 2, "Name": None}), "Name", "NULL in a NOT NULL"),
        (Mutation.insert("N", {"Id": 2, "Name": "four"}), "Name", "longer than 3"),
        (Mutation.insert("N", {"Id": "x", "Name": ""}), "Id", "not a number"),
        (Mutation.insert("N", {"Id": 2, "id": 2, "Name": ""}), "Id", "twice"),
        (Mutation.insert("N", {}), None, "no column"),
        (Mutation.delete("N", (1, 2)), None, "the key has 1"),
        (Mutation.delete_range("N", "x"), "Id", "not a number"),
        (Mutation.insert("K", {"Id": "x" * 8193}), None, "8 KiB"),
        (Mutation("insert", "N", ("Id", "Name"), (2,)), None, "1 values for 2"),
    ],
)
def test_what_the_schema_forbids_is_never_sent(embedded, mutation, column, reason):
    local = embedded(NAMES + "CREATE TABLE K (Id STRING(MAX)) PRIMARY KEY (Id)")
    failures = []
    with connect(local, failures.append) as writer:
        writer.write(Mutation.insert("N", {"Id": 1, "Name": "a"}))
        writer.write(mutation, source="here", position=70)
        writer.write(Mutation.insert("N", {"Id": 3, "Name": "c"}))
    [failure] = failures
    assert (failure.mutation, failure.column) == (mutation, column)
    assert (failure.source, failure.position) == ("here", 70)
    assert reason in failure.reason
    assert (len(local.rows("N")), len(writes(local))) == (2, 1)


def test_arrow_rows_are_reported_as_given(embedded):
    local, failures = embedded("CREATE TABLE T (Id INT64, Ts TIMESTAMP) PRIMARY KEY (Id)"), []
    data = pa.table({"Id": [1.5, 2.5, 3], "Ts": pa.array([1, 1000, 0], pa.timestamp("ns", "UTC"))})
    with connect(local, failures.append) as writer:
        writer.write_arrow("T", data, source="f", positions=np.array([10, 20, 30]))
    assert [(each.position, *each.values.values()) for each in failures] == [
        (10, 1.5, "1970-01-01T00:00:00.000000001Z"),
        (20, 2.5, datetime(1970, 1, 1, 0, 0, 0, 1, UTC)),
    ]


@pytest.mark.parametrize("value", [-987654, "x987654"], ids=["by Spanner", "by the writer"])
def test_with_no_handler_a_bad_row_stops_the_run_and_its_values_stay_out_of_logs(
    embedded, method, value, caplog
):
    local = embedded(CHECKED)
    caplog.set_level(logging.DEBUG, "spanner_sink")
    with (
        pytest.raises(RowRefusedError, match=r"table T.*position 1") as error,
        connect(local, write_method=method) as writer,
    ):
        writer.write_rows("T", ["Id", "V"], [(1, 1), (987654, value)])
    assert error.value.failure.values == {"Id": 987654, "V": value}
    assert "not confirmed as written" in error.value.__notes__[0]
    assert "987654" not in f"{error.value!r} {caplog.text}"


def test_a_commit_timestamp_in_the_future_fails_that_row_alone(local_spanner):
    local = local_spanner(
        "CREATE TABLE T (Id INT64, V TIMESTAMP OPTIONS (allow_commit_timestamp = true)) "
        "PRIMARY KEY (Id)"
    )
    failures, past, now = [], datetime(2001, 1, 1, tzinfo=UTC), datetime.now(UTC)
    with connect(local, failures.append) as writer:
        writer.write_rows("T", ["Id", "V"], enumerate([COMMIT_TIMESTAMP, past, now + timedelta(1)]))
    (_, stamped), kept = local.rows("T")
    assert (stamped > now - timedelta(minutes=1), kept) == (True, (1, past))
    assert [each.position for each in failures] == [2]


@pytest.mark.parametrize("calls", ["any", "write"])
@pytest.mark.parametrize(
    ("status", "message"),
    [
        ("FAILED_PRECONDITION", "KMS key required by the Spanner resource is not accessible"),
        ("PERMISSION_DENIED", "Caller is missing IAM permission"),
        ("NOT_FOUND", "Database not found"),
        ("UNAUTHENTICATED", "Request had invalid credentials"),
    ],
)
def test_what_refuses_every_row_is_no_rows_fault(embedded, method, calls, status, message):
    local, failures = embedded(KV), []
    writer = connect(local, failures.append, write_method=method)
    writer.table("T")
    local.faults.outage(status, message, method=calls)
    if calls == "write":
        local.faults.next("StreamingRead", times=99).fail(status, message)
    writer.write_rows("T", ["Id"], [(n,) for n in range(20)])
    with pytest.raises(RpcError, match=message) as error:
        writer.close()
    assert (error.value.status, failures) == (status, [])


def test_nor_is_a_refusal_of_the_requests_own_options(embedded, method):
    local, failures = embedded(KV), []
    for rpc in ("write", "BeginTransaction"):
        tagged = local.faults.next(rpc, 99, when=lambda r: r.request_options.transaction_tag)
        tagged.fail("INVALID_ARGUMENT", "Bad tag")
    writer = connect(local, failures.append, write_method=method, transaction_tag="tag")
    writer.write_rows("T", ["Id"], [(1,), (2,)])
    with pytest.raises(RpcError, match="Bad tag"):
        writer.close()
    assert failures == []


def test_nor_is_an_outage_that_is_over_by_the_time_it_is_looked_for(embedded, method):
    local = embedded(KV)
    local.faults.next("write").fail("FAILED_PRECONDITION", "KMS key is not accessible")
    with connect(local, write_method=method) as writer:
        writer.write(Mutation.insert("T", {"Id": 1}))
    assert local.rows("T") == [(1, None)]


@pytest.mark.parametrize("change", ["DROP TABLE T", "ALTER TABLE T DROP COLUMN V"])
def test_nor_is_a_table_or_column_that_has_gone(embedded, method, change):
    local, failures = embedded(KV), []
    writer = connect(local, failures.append, write_method=method)
    writer.write_rows("T", ["Id", "V"], [(1, 1)])
    local.update_ddl(change)
    with pytest.raises(SchemaError):
        writer.close()
    assert failures == []


def test_a_handler_that_raises_stops_the_run(embedded, method):
    def handler(failure):
        raise OSError("disk full")

    writer = connect(embedded(CHECKED), handler, write_method=method)
    writer.write_rows("T", ["Id", "V"], [(1, -1)])
    with pytest.raises(OSError, match="disk full"):
        writer.close()
    assert writer.metrics().refused == 0


def test_a_handler_that_uses_the_writer_gets_an_error_and_not_a_deadlock(embedded):
    writer = connect(embedded(KV), lambda _: writer.write(Mutation.delete("T", 1)))
    writer.write(Mutation.insert("T", {"Id": 0.5}))
    with pytest.raises(WriterStateError, match="handler"):
        writer.close()


def test_dead_letters_are_on_disk_when_flush_returns(embedded, method, tmp_path):
    with connect(embedded(CHECKED), DeadLetters(tmp_path), write_method=method) as writer:
        writer.write_rows("T", ["Id", "V"], [(1, -1), (2, 2), (3, "x")])
        writer.skip(2)
        writer.flush()
        letters = tmp_path.glob("refused-*.jsonl")
        assert sum(len(path.read_text().splitlines()) for path in letters) == 2
        done = writer.metrics()
    assert (done.received, done.written, done.refused, done.skipped, done.buffered) == (
        5,
        1,
        2,
        2,
        0,
    )


@pytest.mark.parametrize("status", ["OUT_OF_RANGE", "ALREADY_EXISTS", "INVALID_ARGUMENT"])
def test_a_batch_write_that_fails_as_a_whole_blames_no_row(embedded, status):
    local = embedded(KV)
    writer = connect(local, pytest.fail, write_method="batch-write")
    local.faults.outage(status, "The row quota is spent", method="BatchWrite")
    writer.write_rows("T", ["Id"], [(n,) for n in range(20)])
    with pytest.raises(RpcError, match=status):
        writer.close()


def test_a_bad_value_that_spanner_refuses_at_begin_is_blamed_alone(embedded):
    local, failures = embedded(KV), []
    bad = local.faults.next("BeginTransaction", 99, when=lambda r: "13" in str(r.mutation_key))
    bad.fail("INVALID_ARGUMENT", "Failed to initialize transaction")
    with connect(local, failures.append) as writer:
        writer.write_rows("T", ["Id"], [(13,), (14,)])
    assert ([each.position for each in failures], local.rows("T")) == ([0], [(14, None)])


def test_a_cascade_does_not_hide_an_earlier_violation(local_spanner):
    local = local_spanner("""
        CREATE TABLE P (Id INT64) PRIMARY KEY (Id);
        CREATE TABLE Q (Id INT64) PRIMARY KEY (Id);
        CREATE TABLE C (Id INT64, P INT64, Q INT64,
            FOREIGN KEY (P) REFERENCES P (Id) ON DELETE CASCADE,
            FOREIGN KEY (Q) REFERENCES Q (Id)) PRIMARY KEY (Id)""")
    failures = []
    with connect(local, failures.append) as writer:
        writer.write_rows("P", ["Id"], [(1,), (2,)])
        writer.write(Mutation.insert("C", {"Id": 1, "P": 2}))
        writer.flush()
        writer.write(Mutation.update("C", {"Id": 1, "P": 1, "Q": 404}))
        writer.write(Mutation.delete("P", 1))
    assert [each.operation for each in failures] == ["update"]
    assert local.rows("C") == [(1, 2, None)]


def test_the_blocking_writer_refuses_an_async_handler(embedded):
    async def handler(failure):
        pass

    local = embedded(KV)
    with pytest.raises(ConfigurationError, match="AsyncSpannerWriter"):
        connect(local, handler)
    writer = connect(local, lambda failure: handler(failure))
    writer.write(Mutation.insert("T", {"Id": "x"}))
    with pytest.raises(ConfigurationError, match="AsyncSpannerWriter"):
        writer.close()
    assert writer.metrics().refused == 0


def test_a_slow_handler_holds_up_nobody_elses_rows(embedded):
    local, entered, leave = embedded(KV), threading.Event(), threading.Event()
    with connect(local, lambda _: (entered.set(), leave.wait(60)), linger=0) as writer:
        writer.write(Mutation.insert("T", {"Id": "x"}))
        assert entered.wait(30)
        writer.write(Mutation.insert("T", {"Id": 1}))
        assert writer.submit(Mutation.insert("T", {"Id": 2})).result(30)
        flushed = writer.flush(wait=False)
        eventually(lambda: len(local.rows("T")) == 2)
        assert not flushed.done()
        leave.set()


@pytest.mark.parametrize("call", ["flush", "close"])
def test_a_handler_whose_flush_uses_the_writer_gets_an_error(embedded, call):
    class Handler(list):
        __call__ = list.append

        def flush(self):
            getattr(writer, call)()

    writer = connect(embedded(KV), Handler())
    writer.write(Mutation.insert("T", {"Id": "x"}))
    with pytest.raises(WriterStateError, match="handler"):
        writer.close()
