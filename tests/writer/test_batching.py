"""What goes into one request."""

import random

import pyarrow as pa
import pytest

from spanner_sink import Mutation, SpannerWriter, SpannerWriterOptions
from tests.helpers import FAMILY, KV, connect, mutations_of, rows_of, sizes, writes
from tests.writer.support import warm_up

BLOBS = "CREATE TABLE B (Id INT64 NOT NULL, Data STRING(MAX)) PRIMARY KEY (Id);"
COLUMNS = [f"C{n}" for n in range(10)]
WIDE = f"CREATE TABLE W ({', '.join(f'{c} INT64' for c in COLUMNS)}) PRIMARY KEY (C0);"
INDEXES = "".join(f"CREATE INDEX W{n} ON W (C{n});" for n in (1, 2, 3))


def wire_bytes(request):
    return type(request)(mutations=request.mutations).ByteSize()


def test_the_mutation_limit(embedded, method):
    local = embedded(KV)
    with connect(local, write_method=method) as writer:
        writer.write_rows("T", ["Id"], [(n,) for n in range(1200)])
    assert sizes(local) == [500, 500, 200]


def test_cells_count_each_index_that_holds_a_column(embedded):
    local = embedded(WIDE + INDEXES)
    with connect(local, max_batch_cells=80_000, max_batch_mutations=80_000) as writer:
        writer.write_rows("W", COLUMNS, [(n,) * 10 for n in range(7000)])
    assert sizes(local) == [80_000 // 13, 7000 - 80_000 // 13]
    assert len(local.rows("W")) == 7000


def test_an_index_added_midway_splits_the_commit_and_blames_no_row(embedded):
    local = embedded(WIDE, mutation_limit=1000)
    with connect(local, max_batch_cells=1000) as writer:
        writer.write_rows("W", COLUMNS, [(n,) * 10 for n in range(100)])
        writer.flush()
        local.update_ddl(INDEXES)
        writer.write_rows("W", COLUMNS, [(n,) * 10 for n in range(100, 300)])
    assert len(local.rows("W")) == 300


@pytest.mark.parametrize("limit", [{"mutation_limit": 300}, {"max_request_bytes": 2000}])
def test_a_request_refused_as_too_big_is_split_and_not_retried(embedded, limit, method):
    local = embedded(KV, **limit)
    with connect(local, write_method=method, recovery_max_attempts=1) as writer:
        writer.write_rows("T", ["Id", "V"], [(n, n) for n in range(500)])
    assert len(local.rows("T")) == 500


def test_the_byte_limit_is_exact(embedded):
    local, rows = embedded(BLOBS), [(n, "x" * 100) for n in range(10, 40)]
    with connect(local, max_batch_mutations=10) as writer:
        writer.write_rows("B", ["Id", "Data"], rows)
    [exact] = {wire_bytes(request) for request in writes(local)}
    assert writer.metrics().bytes == 3 * exact
    for limit, expected in ((exact, [10, 10, 10]), (exact - 1, [9, 9, 9, 3])):
        local = embedded(BLOBS)
        with connect(local, max_batch_bytes=limit) as writer:
            writer.write_rows("B", ["Id", "Data"], rows)
        assert sizes(local) == expected


def test_no_request_of_mixed_shapes_is_over_the_byte_limit(embedded):
    local, rng = embedded(BLOBS), random.Random(0)
    with connect(local, max_batch_bytes=400) as writer:
        for _ in range(300):
            key = rng.randrange(5)
            writer.write(Mutation.insert_or_update("B", {"Id": key, "Data": "x"}))
            writer.write(Mutation.delete("B", key))
    assert max(map(wire_bytes, writes(local))) <= 400


def test_a_mutation_over_a_limit_travels_alone(embedded):
    local = embedded(BLOBS)
    with connect(local, max_batch_bytes=1000) as writer:
        writer.write_rows("B", ["Id", "Data"], [(1, ""), (2, ""), (3, "x" * 5000), (4, "")])
    assert sorted([row[0] for row in rows_of(r)] for r in writes(local)) == [
        ["1", "2"],
        ["3"],
        ["4"],
    ]


def test_batches_hold_neighbouring_keys(embedded):
    local = embedded(KV)
    with connect(local) as writer:
        writer.write_arrow("T", pa.table({"Id": random.Random(0).sample(range(2000), 2000)}))
    batches = sorted([int(key) for (key,) in rows_of(request)] for request in writes(local))
    assert batches == [list(range(start, start + 500)) for start in range(0, 2000, 500)]


def test_parents_and_children_share_commits_that_overlap(embedded):
    local = embedded(FAMILY)
    with connect(local, linger=0.5) as writer:
        warm_up(writer, local, "F")
        held = local.faults.next("Commit", times=6).hold()
        for key in range(1000):
            writer.write(Mutation.insert("P", {"Id": key}))
            writer.write(Mutation.insert("C", {"Id": key, "K": 0}))
            writer.write(Mutation.insert("F", {"Id": -key, "P": key}))
        held.wait(6)
        held.release()
    assert len(writes(local)) <= 8
    assert {len(mutations_of(request)) for request in writes(local)} == {4}
    assert len(local.rows("F")) == len(local.rows("C")) == 1000


def test_batch_write_groups_hold_many_rows(embedded):
    local = embedded(KV)
    with connect(local, ordering="none") as writer:
        writer.write_rows("T", ["Id"], [(n,) for n in range(500)])
    assert [len(request.mutation_groups) for request in writes(local)] == [5]


def test_options_and_headers_reach_the_wire(embedded, method):
    local = embedded(KV)
    delay = {"max_commit_delay": 0.1} if method == "commit" else {}
    options = {"write_method": method, "rpc_priority": "low", "transaction_tag": "a b", **delay}
    with connect(local, **options) as writer:
        writer.write(Mutation.insert("T", {"Id": 1}))
    [request] = writes(local)
    assert (request.request_options.priority, request.request_options.transaction_tag) == (1, "a b")
    if delay:
        assert request.max_commit_delay.ToMilliseconds() == 100
        assert request.HasField("precommit_token")
    [created] = local.requests.messages("CreateSession")
    assert created.session.multiplexed
    identifiers = set()
    for name, message, metadata in local.requests:
        headers = dict(metadata)
        field = "database" if name == "CreateSession" else "session"
        assert headers["x-goog-request-params"] == f"{field}={getattr(message, field)}"
        assert headers["google-cloud-resource-prefix"] == local.database
        assert headers["x-goog-spanner-route-to-leader"] == "true"
        assert "authorization" not in headers
        identifiers.add(headers["x-goog-spanner-request-id"])
    assert len(identifiers) == len(list(local.requests))


def test_upserts_that_omit_a_uniquely_indexed_column_fill_their_commits(embedded):
    local = embedded(WIDE + "CREATE UNIQUE INDEX ByC1 ON W (C1)")
    with connect(local) as writer:
        writer.write_rows("W", ["C0", "C1"], [(n, n) for n in range(1000)])
        writer.flush()
        local.requests.clear()
        writer.write_rows("W", ["C0", "C2"], [(n, n) for n in range(1000)])
    assert sizes(local) == [500, 500]


@pytest.mark.parametrize("constraint", ["CHECK (V >= 0)", "FOREIGN KEY (V) REFERENCES T (Id)"])
@pytest.mark.parametrize(
    "shard",
    [
        "INT64 AS (MOD(Id, 8)) STORED",
        "STRING(36) DEFAULT (GENERATE_UUID())",
        "INT64 GENERATED BY DEFAULT AS IDENTITY (BIT_REVERSED_POSITIVE)",
    ],
)
def test_rows_with_generated_keys_fill_commits_that_overlap(embedded, shard, constraint):
    columns = f"Id INT64, Shard {shard}, V INT64, {constraint}"
    local = embedded(f"{KV} CREATE TABLE S ({columns}) PRIMARY KEY (Shard, Id)")
    with connect(local) as writer:
        writer.write(Mutation.insert("T", {"Id": 1}))
        warm_up(writer, local, "T")
        held = local.faults.next("Commit", times=4).hold()
        writer.write_rows("S", ["Id", "V"], [(n, 1) for n in range(2000)])
        writer.flush(wait=False)
        held.wait(4)
        held.release()
    assert len(writes(local)) == 4
    assert len(local.rows("S")) == 2000


def test_a_role_and_exclusion_from_change_streams_reach_the_wire(embedded, method):
    local = embedded(f"{KV} CREATE ROLE loader; GRANT INSERT, SELECT ON TABLE T TO ROLE loader")
    options = SpannerWriterOptions(write_method=method, exclude_from_change_streams=True)
    settings = {"emulator_endpoint": local.endpoint, "options": options, "database_role": "loader"}
    with SpannerWriter(local.database, **settings) as writer:
        writer.write(Mutation.insert("T", {"Id": 1}))
    assert local.requests.messages("CreateSession")[0].session.creator_role == "loader"
    begun = [each.options for each in local.requests.messages("BeginTransaction")]
    assert [each.exclude_txn_from_change_streams for each in begun or writes(local)] == [True]
