"""Each fault does what its docstring says, seen from a client over gRPC."""

import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo

from spanner_sink.testing import LocalSpanner
from spanner_sink.testing.protos import METHODS, pb
from tests.testing.wire import Wire, delete, insert, status_of, upsert

DDL = "CREATE TABLE T (id INT64 NOT NULL, v INT64) PRIMARY KEY (id)"
ROW = insert("T", id=1)
GROUPS = [[insert("T", id=index)] for index in range(5)]


@pytest.fixture
def local():
    with LocalSpanner(DDL, engine="embedded") as local:
        yield local


@pytest.fixture
def wire(local):
    wire = Wire.to(local)
    with wire.channel:
        yield wire


def ids(local):
    return [id_ for (id_,) in local.rows("T", ["id"])]


def start_commit(wire, fields, timeout=None):
    request = pb.CommitRequest(session=wire.session, **fields).SerializeToString()
    return wire.channel.unary_unary(METHODS["Commit"].path).future(request, timeout=timeout)


def drain(replies):
    """The indexes and status code of each reply, and the status of the stream."""
    seen = []
    status, _ = status_of(lambda: seen.extend((list(r.indexes), r.status.code) for r in replies))
    return seen, status


def test_fail_catches_only_the_next_matching_calls_and_applies_nothing(local, wire):
    def is_insert(request):
        return any(mutation.HasField("insert") for mutation in request.mutations)

    fault = local.faults.next("Commit", 2, when=is_insert).fail("INTERNAL", "oh", retry_after=1.5)
    wire.commit(upsert("T", id=2))
    error = start_commit(wire, wire.prepare(ROW)).exception()
    hint = RetryInfo.FromString(dict(error.trailing_metadata())["google.rpc.retryinfo-bin"])

    assert (error.code(), error.details()) == (grpc.StatusCode.INTERNAL, "oh")
    assert hint.retry_delay.ToMilliseconds() == 1500
    assert ids(local) == [2]
    assert [status_of(wire.commit, ROW)[0] for _ in range(2)] == ["INTERNAL", "OK"]
    assert fault.hits == 2


def test_abort_ends_the_transaction_but_never_denies_a_commit(local, wire):
    aborted, committed = wire.prepare(ROW), wire.prepare(insert("T", id=2))
    wire.finish(committed)
    local.faults.next("Commit", 2).fail("ABORTED")
    assert status_of(wire.finish, committed)[0] == "OK"
    assert [status_of(wire.finish, aborted)[0] for _ in range(2)] == ["ABORTED"] * 2
    assert ids(local) == [2]


def test_lost_reply_was_applied_and_the_resent_commit_learns_so(local, wire):
    local.faults.next("write").lose_reply()
    commit = wire.prepare(ROW)
    assert status_of(wire.finish, commit)[0] == "UNAVAILABLE"
    assert ids(local) == [1]
    assert status_of(wire.finish, commit)[0] == "OK"


def test_withheld_reply_was_applied_and_outlasts_the_deadline(local, wire):
    fault = local.faults.next("Commit").withhold_reply()
    call = start_commit(wire, wire.prepare(ROW), timeout=0.5)
    assert call.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    fault.wait()
    fault.release()
    assert ids(local) == [1]


def test_held_commit_lands_after_its_client_has_left(local, wire):
    fault = local.faults.next("Commit").hold()
    call = start_commit(wire, wire.prepare(upsert("T", id=1, v=1)))
    fault.wait()
    call.cancel()
    wire.commit(upsert("T", id=1, v=2))
    fault.release()
    assert local.rows("T") == [(1, 1)]


def test_late_batch_write_fails_first_and_lands_afterwards(local, wire):
    local.faults.next("BatchWrite").deliver_late(status="DEADLINE_EXCEEDED")
    assert drain(wire.batch_write([ROW])) == ([], "DEADLINE_EXCEEDED")
    assert ids(local) == []
    local.faults.clear()
    assert ids(local) == [1]


def test_effects_chain_and_latency_adds_to_them(local, wire):
    local.faults.latency = 0.03
    local.faults.next("BatchWrite").delay(0.03).lose_reply("UNKNOWN")
    start = time.monotonic()
    assert drain(wire.batch_write([ROW])) == ([], "UNKNOWN")
    assert time.monotonic() - start >= 0.06
    assert ids(local) == [1]


def test_commit_answered_with_a_token_waits_for_that_token(local, wire):
    local.faults.next("Commit").ask_again()
    commit = wire.prepare(ROW)
    replies = [wire.call("Commit", **commit) for _ in range(2)]
    assert [reply.HasField("commit_timestamp") for reply in replies] == [False, False]
    assert ids(local) == []
    wire.call("Commit", **commit | {"precommit_token": replies[0].precommit_token, "mutations": []})
    assert ids(local) == [1]


@pytest.mark.parametrize("status", [None, "UNAVAILABLE"])
@pytest.mark.parametrize("apply_rest", [False, True])
def test_acknowledge_only(local, wire, status, apply_rest):
    local.faults.next("BatchWrite").acknowledge_only([0, 3], status, apply_rest=apply_rest)
    assert drain(wire.batch_write(*GROUPS)) == ([([0], 0), ([3], 0)], status or "OK")
    assert ids(local) == ([0, 1, 2, 3, 4] if apply_rest else [0, 3])


def test_merged_groups_share_the_fate_of_the_one_that_fails(local, wire):
    local.faults.next("BatchWrite").fail_groups([1, 4], "ABORTED").merge_groups([0, 1, 2])
    assert drain(wire.batch_write(*GROUPS)) == ([([0, 1, 2], 10), ([3], 0), ([4], 10)], "OK")
    assert ids(local) == [3]


def test_reordering_repeats_with_its_seed(local, wire):
    def outcomes():
        local.faults.reorder(seed=1)
        for _ in range(12):
            drain(wire.batch_write([upsert("T", id=1)], [delete("T", [1])]))
            yield len(ids(local))

    first = list(outcomes())
    assert set(first) == {0, 1}
    assert list(outcomes()) == first


def test_outage_lasts_until_cleared_and_spares_the_test(local, wire):
    local.faults.outage("PERMISSION_DENIED", method="write")
    assert [status_of(wire.commit, ROW)[0] for _ in range(3)] == ["PERMISSION_DENIED"] * 3
    assert wire.read("T", "id") == []
    local.faults.outage()
    assert status_of(wire.read, "T", "id")[0] == "UNAVAILABLE"
    assert local.rows("T") == []
    local.faults.clear()
    assert status_of(wire.commit, ROW)[0] == "OK"


def test_chaos_counts_what_it_did(local, wire):
    rates = dict.fromkeys(["aborts", "lost_replies", "late_deliveries"], 0.2)
    faults = local.faults.chaos(3, **rates, max_lateness=0.01)
    seen = [drain(wire.batch_write([insert("T", id=index)]))[1] for index in range(60)]
    local.faults.clear()

    assert all(faults[name].hits for name in rates)
    assert seen.count("UNAVAILABLE") == faults["lost_replies"].hits + faults["late_deliveries"].hits
    assert ids(local) == [index for index, status in enumerate(seen) if status != "ABORTED"]
    local.faults.chaos(lost_sessions=1)
    assert drain(wire.batch_write([ROW])) == ([], "NOT_FOUND")


@pytest.mark.parametrize("event", ["drop_sessions", "restart"])
def test_sessions_are_lost_and_data_is_kept(local, wire, event):
    wire.commit(ROW)
    endpoint = local.endpoint
    getattr(local, event)()
    fresh = Wire.to(local)
    assert (local.endpoint, fresh.read("T", "id")) == (endpoint, [(1,)])
    fresh.session = wire.session
    assert "Session not found" in status_of(fresh.commit, ROW)[1]


def test_restart_cuts_a_call_whose_commit_then_never_lands(local, wire):
    fault = local.faults.next("Commit").hold()
    call = start_commit(wire, wire.prepare(ROW))
    fault.wait()
    local.restart()
    assert call.code() == grpc.StatusCode.UNAVAILABLE
    fault.release()
    assert ids(local) == []


def test_leaving_the_block_does_not_wait_for_a_held_call():
    with LocalSpanner(DDL, engine="embedded") as local:
        wire = Wire.to(local)
        fault = local.faults.next("Commit").hold()
        call = start_commit(wire, wire.prepare(ROW))
        fault.wait()
    assert call.code() == grpc.StatusCode.UNAVAILABLE


def test_log_holds_calls_and_the_peak_of_writes(local, wire):
    fault = local.faults.next("write", 3).hold()
    with ThreadPoolExecutor(3) as pool:
        for group in GROUPS[:3]:
            pool.submit(lambda group=group: drain(wire.batch_write(group)))
        fault.wait(3)
        fault.release()
    local.requests.enabled = False
    drain(wire.batch_write(GROUPS[3]))

    assert [method for method, _, _ in local.requests] == ["CreateSession"] + ["BatchWrite"] * 3
    assert local.requests.messages("write")[0].session == wire.session
    assert "grpc-python" in local.requests[0].metadata["user-agent"]
    assert (local.requests.peak_concurrent_writes, local.requests.counts["BatchWrite"]) == (3, 4)


def test_misspelt_method_or_status_is_refused_at_once(local):
    with pytest.raises(ValueError, match="BatchWrite"):
        local.faults.next("commit")
    with pytest.raises(ValueError, match="UNAVAILABLE"):
        local.faults.next("Commit").fail("BUSY")
