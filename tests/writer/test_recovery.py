"""Transient failures are retried within a budget, and never reach the failure handler."""

import itertools
import time
import uuid
from collections import defaultdict

import pytest

from spanner_sink import Mutation, RecoveryExhaustedError, RpcError
from tests.helpers import KV, connect, eventually, rows_of, writes

ROW = Mutation.insert("T", {"Id": 1, "V": 1})


def test_aborts_are_retried_no_sooner_than_the_hint(embedded, method):
    local, arrivals = embedded(KV), []
    local.faults.next("write", when=lambda _: arrivals.append(time.monotonic())).fail("INTERNAL")
    local.faults.next("write", times=2).fail("ABORTED", retry_after=0.05)
    with connect(local, write_method=method) as writer:
        writer.write(ROW)
    assert local.rows("T") == [(1, 1)]
    assert min(arrivals[1] - arrivals[0], arrivals[2] - arrivals[1]) >= 0.05
    assert (writer.metrics().retried, writer.metrics().errors) == (2, {"ABORTED": 2})
    if method == "commit":
        assert len({request.transaction_id for request in writes(local)}) == 3


def test_only_a_stream_reset_makes_internal_transient(embedded, method):
    local = embedded(KV)
    local.faults.next("write").fail("INTERNAL", "Received RST_STREAM with error code 2")
    writer = connect(local, pytest.fail, write_method=method)
    writer.write(ROW)
    writer.flush()
    local.faults.next("write").fail("INTERNAL", "something else")
    writer.write(Mutation.delete("T", 1))
    with pytest.raises(RpcError, match="INTERNAL: something else"):
        writer.close()
    assert local.rows("T") == [(1, 1)]


def test_a_lost_session_is_replaced(embedded, method):
    local = embedded(KV)
    with connect(local, write_method=method) as writer:
        writer.write(ROW)
        writer.flush()
        local.drop_sessions()
        writer.write(Mutation.insert("T", {"Id": 2}))
    assert len(local.rows("T")) == len(local.requests.messages("CreateSession")) == 2


def test_a_restart_is_ridden_out(embedded, method):
    local = embedded(KV)
    with connect(local, write_method=method, linger=0, recovery_max_attempts=1000) as writer:
        writer.write_rows("T", ["Id"], [(n,) for n in range(3000)])
        local.restart(downtime=0.2)
        writer.write(Mutation.delete("T", 0))
    assert len(local.rows("T")) == 2999


def test_a_withheld_reply_never_doubles_a_committed_insert(embedded):
    local = embedded(KV)
    with connect(local, batch_write_timeout=1) as writer:
        local.faults.next("Commit").withhold_reply()
        writer.write(ROW)
    assert local.rows("T") == [(1, 1)]
    assert (writer.metrics().written, writer.metrics().errors) == (1, {"DEADLINE_EXCEEDED": 1})


def test_over_batch_write_the_replayed_insert_is_marked(embedded):
    local, failures = embedded(KV), []
    with connect(local, failures.append, ordering="none", batch_write_timeout=1) as writer:
        local.faults.next("BatchWrite").withhold_reply()
        writer.write(ROW)
    assert [(each.status, each.possible_replay) for each in failures] == [("ALREADY_EXISTS", True)]


def test_so_it_is_when_the_session_is_lost_with_the_reply(embedded):
    local, failures = embedded(KV), []
    local.faults.next("Commit").lose_reply()
    local.faults.next("Commit").fail("NOT_FOUND", "Session not found")
    with connect(local, failures.append) as writer:
        writer.write(ROW)
    assert [(each.status, each.possible_replay) for each in failures] == [("ALREADY_EXISTS", True)]


def test_the_mark_outlasts_a_schema_change(embedded):
    local, failures = embedded(KV), []
    with connect(local, failures.append) as writer:
        writer.write(ROW)
        writer.flush()
        local.update_ddl("ALTER TABLE T ADD COLUMN W INT64")
        local.faults.next("Commit").lose_reply()
        local.faults.next("Commit").fail("NOT_FOUND", "Session not found")
        writer.write(Mutation.update("T", {"Id": 1, "V": 2}))
        writer.write(Mutation.delete("T", 1))
    assert [(each.status, each.possible_replay) for each in failures] == [("NOT_FOUND", True)]


def test_a_commit_is_repeated_with_the_token_that_spanner_returns(embedded):
    local = embedded(KV)
    local.faults.next("Commit").ask_again()
    local.faults.next("Commit").lose_reply()
    with connect(local) as writer:
        writer.write(ROW)
    assert [len(request.mutations) for request in writes(local)] == [1, 0, 0]
    assert local.rows("T") == [(1, 1)]


@pytest.mark.parametrize("ending", ["UNAVAILABLE", None])
def test_only_undecided_groups_are_resent(embedded, ending):
    local, failures = embedded(KV), []
    with connect(local, failures.append, ordering="none") as writer:
        writer.write(Mutation.insert("T", {"Id": 450}))
        writer.flush()
        local.faults.next("BatchWrite").acknowledge_only([0, 3], ending)
        writer.write_rows("T", ["Id"], [(n,) for n in range(500)], operation="insert")
    resent = [int(key) for (key,) in rows_of(writes(local)[2])]
    assert resent == [*range(100, 300), *range(400, 500)]
    assert [each.values for each in failures] == [{"Id": 450}]
    assert len(local.rows("T")) == 500


def test_a_spent_budget_says_what_is_unwritten_and_sticks(embedded, method):
    local = embedded(KV)
    writer = connect(local, pytest.fail, write_method=method, recovery_max_attempts=3).open()
    local.faults.outage("UNAVAILABLE", method="write")
    writer.write_rows("T", ["Id"], [(1,), (2,)])
    with pytest.raises(RecoveryExhaustedError, match=r"3 attempts.*UNAVAILABLE.*2 for T") as error:
        writer.flush()
    assert (error.value.unwritten, len(writes(local))) == ({"T": 2}, 3)
    local.faults.clear()
    for call in (lambda: writer.write(ROW), writer.flush, writer.close):
        with pytest.raises(RecoveryExhaustedError):
            call()
    assert local.rows("T") == []


def test_opening_retries_too(embedded):
    local = embedded(KV)
    local.faults.next("CreateSession").fail("UNAVAILABLE")
    local.faults.next("ExecuteStreamingSql", times=2).fail("UNAVAILABLE")
    with connect(local) as writer:
        assert writer.table("t").key == ("Id",)


def test_retries_go_out_while_the_caller_is_away(embedded):
    local = embedded(KV)
    local.faults.next("Commit", times=2).fail("UNAVAILABLE")
    with connect(local, linger=0.01) as writer:
        writer.write(ROW)
        eventually(lambda: local.rows("T"))


def test_requests_in_flight_shrink_under_overload_and_grow_back(embedded):
    local = embedded(KV)
    with connect(local, max_batch_mutations=1, max_in_flight=8) as writer:
        local.faults.next("Commit", times=3).fail("RESOURCE_EXHAUSTED")
        writer.write(ROW)
        writer.flush()
        assert writer.metrics().in_flight_limit == 1
        writer.write_rows("T", ["Id"], [(n,) for n in range(100)])
    assert writer.metrics().in_flight_limit == 8
    assert local.requests.peak_concurrent_writes <= 8


@pytest.mark.parametrize("operation", ["insert", "insert_or_update", "replace"])
def test_rows_with_random_keys_are_not_doubled_when_an_outcome_is_lost(embedded, operation):
    local = embedded(
        "CREATE TABLE T (Id STRING(36) DEFAULT (GENERATE_UUID()), V INT64) PRIMARY KEY (Id)"
    )
    local.faults.next("Commit").lose_reply()
    local.faults.next("Commit").fail("NOT_FOUND", "Session not found")
    with connect(local, pytest.fail) as writer:
        writer.write_rows("T", ["V"], [(n,) for n in range(500)], operation=operation)
    keys, values = zip(*local.rows("T"), strict=True)
    assert sorted(values) == list(range(500))
    assert {uuid.UUID(key).version for key in keys} == {4}


def test_a_forgotten_outcome_is_sent_afresh_counted_and_logged(embedded, caplog):
    local = embedded(KV)
    local.faults.next("Commit").forget_outcome(applied=True)
    with connect(local, recovery_max_attempts=2) as writer:
        writer.write_rows("T", ["Id"], [(1,), (2,)])
    assert (writer.metrics().possibly_repeated, len(local.rows("T"))) == (2, 2)
    assert "2 mutations are sent again" in caplog.text


def test_after_an_abort_the_next_transaction_names_the_last(embedded):
    local = embedded(KV)
    local.faults.next("Commit").fail("ABORTED")
    with connect(local) as writer:
        writer.write(ROW)
    begins = local.requests.messages("BeginTransaction")
    named = [each.options.read_write.multiplexed_session_previous_transaction_id for each in begins]
    assert named == [b"", writes(local)[0].transaction_id]


def test_other_traffics_aborts_do_not_slow_the_writer_down(embedded):
    local, turns = embedded(KV), itertools.count()
    local.faults.next("Commit", 99, when=lambda _: next(turns) % 20 == 0).fail("ABORTED")
    with connect(local, max_batch_mutations=1, max_in_flight=16) as writer:
        writer.write_rows("T", ["Id"], [(n,) for n in range(200)])
    assert writer.metrics().errors["ABORTED"] >= 10
    assert writer.metrics().in_flight_limit == 16


def test_a_transactions_calls_use_one_connection_of_a_pool(embedded):
    local = embedded(KV)
    with connect(local, max_batch_mutations=1, max_in_flight=200) as writer:
        writer.write_rows("T", ["Id"], [(n,) for n in range(200)])
    links = defaultdict(set)
    for name, message, metadata in local.requests:
        if name in ("BeginTransaction", "Commit"):
            mutation = message.mutations[0] if name == "Commit" else message.mutation_key
            links[str(mutation)].add(dict(metadata)["x-goog-spanner-request-id"].split(".")[3])
    assert {len(each) for each in links.values()} == {1}
    assert set.union(*links.values()) == set("123")
