"""PER_KEY keeps each row's mutations in order; NONE keeps order only between requests."""

from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from spanner_sink import COMMIT_TIMESTAMP, Mutation
from tests.helpers import FAMILY, KV, connect, eventually, rows_of, sizes, writes
from tests.writer.support import warm_up


def upsert(key, value=0, table="T"):
    return Mutation.insert_or_update(table, {"Id": key, "V": value})


def rows_left_by_upsert_then_delete(local, **options):
    local.faults.reorder(seed=1)
    with connect(local, **options) as writer:
        for key in range(40):
            writer.write(upsert(key))
            writer.write(Mutation.delete("T", key))
            writer.flush()
    return len(local.rows("T"))


def test_none_can_leave_a_deleted_row_in_place(embedded):
    assert 0 < rows_left_by_upsert_then_delete(embedded(KV), ordering="none") < 40


def test_per_key_never_does(embedded, method):
    assert rows_left_by_upsert_then_delete(embedded(KV), write_method=method) == 0


def test_none_sends_one_request_at_a_time_in_order_through_retries(embedded):
    local = embedded(KV)
    local.faults.next("BatchWrite", times=2).fail("UNAVAILABLE")
    with connect(local, ordering="none", max_batch_mutations=1) as writer:
        writer.write_rows("T", ["Id", "V"], [(1, value) for value in range(5)])
    assert [rows_of(request)[0][1] for request in writes(local)] == list("0001234")
    assert local.requests.peak_concurrent_writes == 1


def test_only_the_last_write_of_a_hot_row_is_sent(embedded):
    local = embedded(KV)
    with connect(local) as writer:
        for value in range(20_000):
            writer.write(upsert(1, value))
    assert (sizes(local), writer.metrics().written) == ([1, 1], 20_000)
    assert local.rows("T") == [(1, 19_999)]


def test_over_batch_write_no_request_carries_a_row_twice(embedded):
    local = embedded(KV)
    with connect(local, write_method="batch-write") as writer:
        writer.write_rows("T", ["Id", "V"], [(1, 1), (2, 1), (1, 2), (3, 1), (1, 3)])
    assert sizes(local) == [3, 1, 1]
    assert local.rows("T") == [(1, 3), (2, 1), (3, 1)]


@pytest.mark.parametrize(
    ("kind", "spellings"),
    [
        ("INT64", [7, "007", 7.0]),
        ("NUMERIC", [Decimal("1.0"), "1.00", "1e0"]),
        ("FLOAT64", [0.0, -0.0, 0]),
        ("FLOAT64", [float("nan"), -float("nan"), "NaN"]),
        ("BYTES(9)", [b"a", bytearray(b"a"), memoryview(b"a")]),
        ("UUID", ["0000000a" + "-0000" * 3 + "-" + "0" * 12, b"\0\0\0\n" + bytes(12), None]),
        (
            "TIMESTAMP",
            ["2024-01-01T01:00:00.5+01:00", datetime(2024, 1, 1, 0, 0, 0, 500_000), None],
        ),
    ],
)
def test_spellings_of_one_key_are_one_row(embedded, kind, spellings):
    local = embedded(f"CREATE TABLE T (Id {kind}, V INT64) PRIMARY KEY (Id)")
    spellings = [each for each in spellings if each is not None]
    with connect(local, write_method="batch-write") as writer:
        for key in spellings:
            writer.write(upsert(key))
    assert sizes(local) == [1] * len(spellings)


def test_a_null_key_is_a_row_of_its_own(embedded):
    local = embedded("CREATE TABLE T (Id STRING(9), V INT64) PRIMARY KEY (Id)")
    with connect(local, write_method="batch-write") as writer:
        for key in (None, "", None):
            writer.write(upsert(key))
    assert sizes(local) == [2, 1]


WAITS = {
    "same row": (upsert(1, table="P"), Mutation.delete("P", 1)),
    "child": (upsert(1, table="P"), Mutation.insert("C", {"Id": 1, "K": 1})),
    "foreign key": (upsert(1, table="P"), Mutation.insert("F", {"Id": 9, "P": 1})),
    "range": (upsert(1), Mutation.delete_range("T", 0, 5)),
    "after a range": (Mutation.delete_all("T"), upsert(1)),
}


@pytest.mark.parametrize("case", WAITS)
def test_a_mutation_waits_for_what_it_depends_on_and_others_do_not(embedded, case, method):
    local = embedded(KV + FAMILY + "CREATE TABLE Free (Id INT64, V INT64) PRIMARY KEY (Id)")
    first, second = WAITS[case]
    held = local.faults.next("write").hold()
    with connect(local, write_method=method, linger=0, max_batch_mutations=1) as writer:
        writer.write(first)
        held.wait()
        writer.write(second)
        writer.write(upsert(1, table="Free"))
        eventually(lambda: writer.metrics().written)
        assert local.rows("Free") == [(1, 0)]
        assert len(writes(local)) == 2
        held.release()
    assert writer.metrics().written == 3


def test_a_late_commit_cannot_overwrite_a_newer_value(embedded):
    local = embedded(KV)
    late = local.faults.next("Commit").deliver_late()
    with connect(local) as writer:
        for value in (1, 2):
            writer.write(upsert(1, value))
            writer.flush()
    late.release()
    assert local.rows("T") == [(1, 2)]
    first, resent, second = (request.transaction_id for request in writes(local))
    assert first == resent != second


def test_a_unique_value_moves_between_rows_and_other_writes_overlap(local_spanner):
    local = local_spanner(KV + "CREATE UNIQUE INDEX ByV ON T (V)")
    with connect(local) as writer:
        writer.write_rows("T", ["Id", "V"], [(key, key) for key in range(2000)])
        writer.flush()
        writer.write_rows("T", ["Id", "V"], [(1999, -1), *((k, k) for k in range(1, 1999))])
        writer.write(upsert(0, 1999))
    rows = dict(local.rows("T"))
    assert (rows[0], rows[1999], len(rows)) == (1999, -1, 2000)


def test_upserts_under_a_unique_index_are_sent_side_by_side(embedded):
    local = embedded(KV + "CREATE UNIQUE INDEX ByV ON T (V)")
    with connect(local, linger=0) as writer:
        warm_up(writer, local, "T")
        for _ in range(2):
            held = local.faults.next("Commit", times=4).hold()
            writer.write_arrow("T", pa.table({"Id": range(2000), "V": range(2000)}))
            held.wait(4)
            held.release()
            writer.flush()
    assert sizes(local) == [500] * 8


def test_a_commit_timestamp_in_the_key_makes_each_write_a_row(local_spanner):
    local = local_spanner(
        "CREATE TABLE T (Id TIMESTAMP OPTIONS (allow_commit_timestamp = true), V INT64) "
        "PRIMARY KEY (Id)"
    )
    with connect(local) as writer:
        writer.write_rows("T", ["Id", "V"], [(COMMIT_TIMESTAMP, value) for value in range(3)])
    assert local.rows("T", ["V"]) == [(0,), (1,), (2,)]
    assert all(stamp > datetime(2020, 1, 1, tzinfo=UTC) for stamp, _ in local.rows("T"))


def test_a_generated_key_is_ordered_against_its_table(embedded):
    local = embedded("CREATE TABLE T (V INT64, Id INT64 AS (V + 1) STORED) PRIMARY KEY (Id)")
    with connect(local, write_method="batch-write") as writer:
        writer.write(Mutation.insert("T", {"V": 1}))
        writer.write(Mutation.delete("T", 2))
        writer.write(Mutation.insert("T", {"V": 5}))
    assert sizes(local) == [1, 1, 1]
    assert local.rows("T") == [(5, 6)]


def test_a_synonym_is_ordered_as_its_table(embedded):
    local = embedded("CREATE TABLE T (Id INT64, V INT64, SYNONYM (Alias)) PRIMARY KEY (Id)")
    with connect(local, write_method="batch-write") as writer:
        writer.write(upsert(1, 1))
        writer.write(upsert(1, 2, "Alias"))
        writer.write(upsert(2, 3))
        writer.flush()
        writer.write(Mutation.delete("alias", 2))
    assert sizes(local) == [2, 1, 1]
    assert local.rows("T") == [(1, 2)]
