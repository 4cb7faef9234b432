"""`submit` commits a group whole or not at all, and every future is settled exactly once."""

import math
import os
import signal
import threading
from collections import Counter
from concurrent.futures import wait
from datetime import UTC, datetime, timedelta

import pytest

from spanner_sink import (
    COMMIT_TIMESTAMP,
    ConfigurationError,
    Mutation,
    RecoveryExhaustedError,
    RowRefusedError,
    WriterStateError,
)
from tests.helpers import FAMILY, KV, connect, eventually, rows_of, sizes, writes

ACCOUNTS = "CREATE TABLE T (Id INT64 NOT NULL, V INT64, CHECK (V >= 0)) PRIMARY KEY (Id);"


def upsert(key, value=0):
    return Mutation.insert_or_update("T", {"Id": key, "V": value})


def test_the_future_gives_the_commits_own_timestamp(local_spanner):
    local = local_spanner(
        "CREATE TABLE T (Id INT64, V TIMESTAMP OPTIONS (allow_commit_timestamp = true)) "
        "PRIMARY KEY (Id)"
    )
    with connect(local) as writer:
        stamped = writer.submit(upsert(1, COMMIT_TIMESTAMP), upsert(2, COMMIT_TIMESTAMP)).result(30)
    assert local.rows("T") == [(1, stamped), (2, stamped)]
    assert abs(stamped - datetime.now(UTC)) < timedelta(minutes=5)


@pytest.mark.parametrize("bad", [-1, "x"], ids=["by Spanner", "by the writer"])
def test_a_refusal_goes_to_its_caller_alone_and_undoes_the_whole_group(local_spanner, bad):
    local = local_spanner(ACCOUNTS)
    with connect(local, pytest.fail) as writer:
        pairs = [(upsert(2 * n), upsert(2 * n + 1, bad if n == 7 else 1)) for n in range(20)]
        futures = [writer.submit(*pair) for pair in pairs]
        wait(futures, 60)
        writer.write(upsert(100))
    [error] = filter(None, (future.exception() for future in futures))
    assert error is futures[7].exception()
    assert (type(error), error.may_be_written) == (RowRefusedError, False)
    assert [key for key, _ in local.rows("T")] == [*range(14), *range(16, 40), 100]
    assert (writer.metrics().written, writer.metrics().refused) == (39, 2)


@pytest.mark.parametrize("credit", [[], [upsert(2, 110)]], ids=["alone", "with a credit"])
def test_an_overdraft_is_refused_though_the_next_group_overwrites_it(embedded, credit):
    local = embedded(ACCOUNTS)
    with connect(local, max_in_flight=1) as writer:
        local.faults.latency = 0.05  # The others gather behind the first.
        writer.submit(upsert(9))
        overdraft, _ = writer.submit(*credit, upsert(1, -10)), writer.submit(upsert(1, 5))
    assert isinstance(overdraft.exception(), RowRefusedError)
    assert local.rows("T") == [(1, 5), (9, 0)]


def test_a_group_spans_tables_and_is_judged_when_its_commit_ends(local_spanner):
    local = local_spanner(FAMILY)
    child, parent = Mutation.insert("F", {"Id": 1, "P": 5}), Mutation.insert("P", {"Id": 5})
    with connect(local, max_batch_mutations=1) as writer:
        alone, together = writer.submit(child), writer.submit(child, parent)
    assert isinstance(alone.exception(), RowRefusedError)
    assert together.result()
    assert local.rows("F") == [(1, 5)]


def test_a_group_takes_its_turn_among_other_writes(embedded, method):
    local = embedded(KV)
    with connect(local, write_method=method) as writer:
        for value in range(0, 300, 3):
            writer.write(upsert(1, value))
            writer.submit(upsert(1, value + 1), upsert(2, value + 1))
            writer.write(upsert(2, value + 2))
    assert local.rows("T") == [(1, 298), (2, 299)]


def test_an_idle_writer_sends_at_once_and_a_busy_one_shares_commits(embedded):
    local = embedded(KV)
    with connect(local, linger=3600) as writer:
        held = local.faults.next("Commit", times=100).hold()
        futures = [writer.submit(upsert(-1))]
        held.wait()
        futures += [writer.submit(upsert(key)) for key in range(3000)]
        local.faults.clear()
        assert not wait(futures, 60).not_done
    assert len(writes(local)) < 20


def test_a_group_over_the_batch_limits_travels_whole(embedded, method):
    local = embedded(KV)
    with connect(local, write_method=method, max_batch_mutations=10, max_batch_bytes=99) as writer:
        writer.submit(*map(upsert, range(700))).result(30)
    assert sizes(local) == [700]


@pytest.mark.parametrize("count", [40_001, 80_001])
def test_a_group_too_large_for_spanner_is_refused_and_never_split(embedded, count):
    local = embedded(KV)
    with connect(local) as writer:
        large, small = writer.submit(*map(upsert, range(count))), writer.submit(upsert(-1))
    assert "larger than one commit" in str(large.exception())
    assert small.result()
    assert [rows_of(request) for request in writes(local)] == [[("-1", "0")]]


def test_mistaken_groups_are_errors_at_the_call(embedded):
    with connect(embedded(KV)) as writer:
        for arguments in ((), ([upsert(1)],), (upsert(1), None)):
            with pytest.raises(ConfigurationError):
                writer.submit(*arguments)
    assert writer.metrics().received == 0


def test_a_flush_that_does_not_wait_covers_what_came_before_it_and_no_more(embedded):
    local, refused = embedded(ACCOUNTS), []
    with connect(local, refused.append) as writer:
        first, second = (local.faults.next("Commit").hold() for _ in range(2))
        writer.write(upsert(1))
        writer.write(upsert(2, "x"))
        earlier = writer.flush(wait=False)
        first.wait()
        writer.write(upsert(3))
        later = writer.flush(wait=False)
        second.wait()
        assert not earlier.done()
        first.release()
        assert (earlier.result(30), later.done()) == (None, False)
        assert (local.rows("T"), len(refused)) == ([(1, 0)], 1)
        second.release()
    assert later.done()


def test_a_callback_may_use_the_writer(embedded):
    local = embedded(KV)
    with connect(local) as writer:

        def follow(_):
            writer.write(upsert(2))
            writer.flush()

        held = local.faults.next("Commit").hold()
        writer.submit(upsert(1)).add_done_callback(follow)
        held.release()
        eventually(lambda: len(local.rows("T")) == 2)


def counted(futures):
    calls = Counter()
    for future in futures:
        future.add_done_callback(lambda done: calls.update([done]))
    return calls


def test_when_the_writer_stops_each_caller_learns_whether_its_group_may_be_written(embedded):
    local = embedded(KV)
    writer = connect(local, recovery_max_attempts=2)
    written = writer.submit(upsert(0))
    written.result(30)
    held = local.faults.next("Commit").hold().lose_reply()
    local.faults.next("Commit", times=9).fail("UNAVAILABLE")
    in_doubt = writer.submit(upsert(1))
    held.wait()
    waiting, flush = writer.submit(upsert(1, 1)), writer.flush(wait=False)
    calls = counted([written, in_doubt, waiting, flush])
    held.release()
    errors = [future.exception(30) for future in (in_doubt, waiting, flush)]
    assert {type(error) for error in errors} == {RecoveryExhaustedError}
    assert [error.may_be_written for error in errors[:2]] == [True, False]
    with pytest.raises(RecoveryExhaustedError):
        writer.close()
    assert list(calls.values()) == [1] * 4


def test_another_rows_refusal_is_not_taken_for_the_groups_own(embedded):
    local = embedded(ACCOUNTS)
    writer, held = connect(local), local.faults.next("Commit").hold()
    future = writer.submit(upsert(1))
    held.wait()
    writer.write(upsert(2, "x"))
    with pytest.raises(RowRefusedError):
        writer.close()
    assert isinstance(future.exception(), WriterStateError)


def test_ctrl_c_settles_every_future(embedded):
    local, futures = embedded(KV), []
    held = local.faults.next("Commit", times=100).hold()
    submitted = threading.Event()

    def interrupt():
        held.wait(), submitted.wait()
        os.kill(os.getpid(), signal.SIGINT)

    def work():
        with connect(local, batch_write_timeout=3600) as writer:
            futures.extend(writer.submit(upsert(key)) for key in range(50))
            futures.append(writer.flush(wait=False))
            calls = counted(futures)
            futures.append(calls)
            submitted.set()
            wait(futures[:-1], 60)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        work()
    calls = futures.pop()
    assert list(calls.values()) == [1] * 51
    assert all(isinstance(future.exception(0), WriterStateError) for future in futures)


def test_with_no_recovery_limit_an_outage_is_outlived_and_logged(embedded, caplog):
    local = embedded(KV)
    caplog.set_level("DEBUG", "spanner_sink")
    with connect(local, recovery_max_attempts=1, recovery_timeout=math.inf) as writer:
        writer.table("T")
        local.faults.next("Commit").lose_reply()
        outage = local.faults.outage("UNAVAILABLE", "about row 987654", method="write")
        futures = [writer.submit(Mutation.insert("T", {"Id": 987654 + n})) for n in range(5)]
        outage.wait(20)
        assert not any(future.done() for future in futures)
        local.faults.clear()
        assert all(future.result(30) for future in futures)
    assert len(local.rows("T")) == 5
    loud = [each.message for each in caplog.records if each.levelname != "DEBUG"]
    assert "UNAVAILABLE; trying again" in loud[0]
    assert "succeed again" in loud[-1]
    assert "987654" not in caplog.text
