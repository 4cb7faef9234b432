"""Memory, threads, processes, interrupts and endings."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from spanner_sink import Mutation, SpannerWriter, WriterStateError
from spanner_sink.ordering.plan import Plan
from tests.helpers import KV, connect, eventually
from tests.writer.support import warm_up

ROW = Mutation.insert("T", {"Id": 1, "V": 1})


def test_a_long_generator_loads_in_bounded_memory_with_requests_overlapping(embedded):
    local, buffered = embedded(KV), []

    def rows():
        for key in range(200_000):
            if key % 1000 == 0:
                buffered.append(writer.metrics().buffered)
            yield key, key

    with SpannerWriter(local.database, emulator_endpoint=local.endpoint) as writer:
        writer.write_rows("T", ["Id", "V"], rows())
    assert local.query("SELECT COUNT(*) FROM T") == [(200_000,)]
    assert max(buffered) <= 8 * 16_000
    assert local.requests.peak_concurrent_writes > 1


@pytest.mark.parametrize("as_list", [False, True])
def test_large_rows_block_the_caller_by_their_bytes(embedded, as_list):
    local = embedded("CREATE TABLE T (Id INT64, V STRING(MAX)) PRIMARY KEY (Id)")
    local.requests.enabled = False
    rows = zip(range(100), ["x" * 2**20] * 100, strict=True)
    with connect(local) as writer, ThreadPoolExecutor() as pool:
        before = warm_up(writer, local, "T").received
        held = local.faults.next("Commit", times=100).hold()
        call = pool.submit(writer.write_rows, "T", ["Id", "V"], list(rows) if as_list else rows)
        held.wait(16)
        eventually(lambda: writer.metrics().received - before >= 56)
        with pytest.raises(TimeoutError):
            call.result(timeout=0.3)
        assert writer.metrics().received - before < 68
        local.faults.clear()
        call.result()
    assert writer.metrics().written - before == 100


def test_written_rows_are_freed_without_the_garbage_collector(embedded, method):
    with connect(embedded(KV), write_method=method) as writer:
        gc.collect()
        gc.disable()
        try:
            writer.write_rows("T", ["Id"], [(key,) for key in range(2000)])
            writer.flush()
            eventually(lambda: not any(type(each) is Plan for each in gc.get_objects()))
        finally:
            gc.enable()


def test_linger_sends_a_partial_batch_even_from_a_stalled_generator(embedded):
    local = embedded(KV)

    def rows():
        for key in range(3):
            yield (key,)
            eventually(lambda key=key: len(local.rows("T")) > key)

    with SpannerWriter(local.database, emulator_endpoint=local.endpoint) as writer:
        writer.write_rows("T", ["Id"], rows())
    assert writer.metrics().requests == 3


def test_a_capped_writer_finishes(embedded):
    local = embedded(KV)
    with connect(local, max_rows_per_second=100, max_batch_mutations=2) as writer:
        writer.write_rows("T", ["Id"], [(key,) for key in range(10)])
    assert len(local.rows("T")) == 10


def test_threads_share_a_writer_and_each_keeps_its_order(embedded):
    local = embedded(KV)

    def work(key):
        for value in range(3000):
            writer.write(Mutation.insert_or_update("T", {"Id": key, "V": value}))
            if value % 1000 == 500:
                writer.flush()
                assert dict(local.rows("T"))[key] == value

    with connect(local, linger=0.001) as writer, ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert local.rows("T") == [(key, 2999) for key in range(6)]
    assert writer.metrics().written == 18_000


def in_a_new_process(script, stdin):
    done = subprocess.run(
        [sys.executable, "-c", script], input=stdin, capture_output=True, timeout=60
    )
    return done.stdout.decode(), done.stderr.decode()


def test_an_unopened_writer_pickles_and_an_open_one_refuses_a_fork(embedded):
    local = embedded(KV)
    script = """if True:
        import os, pickle, sys
        from spanner_sink import Mutation, WriterStateError
        with pickle.load(sys.stdin.buffer) as writer:
            writer.write(Mutation.insert("T", {"Id": 1, "V": 1}))
            if os.fork() == 0:
                try:
                    writer.flush()
                except WriterStateError as error:
                    print(error, flush=True)
                os._exit(0)
            os.wait()
    """
    assert "before a fork" in in_a_new_process(script, pickle.dumps(connect(local)))[0]
    assert local.rows("T") == [(1, 1)]
    with connect(local) as writer, pytest.raises(WriterStateError, match="not been opened"):
        pickle.dumps(writer)


def test_a_writer_left_open_says_so_at_exit(embedded):
    script = """if True:
        import pickle, sys
        writer = pickle.load(sys.stdin.buffer)
        writer.write_rows("T", ["Id"], [(1,), (2,)])
    """
    _, errors = in_a_new_process(script, pickle.dumps(connect(embedded(KV))))
    assert "not closed, and 2 mutations" in errors


def test_a_writer_that_is_dropped_still_writes_and_then_lets_go(embedded):
    local = embedded(KV)
    connect(local).write(ROW)
    gc.collect()
    eventually(lambda: local.rows("T"))
    eventually(lambda: all(each.name != "spanner-sink" for each in threading.enumerate()))


def test_an_error_in_the_block_still_flushes(embedded):
    local = embedded(KV)

    def rows():
        yield 1, 1
        raise KeyError("the caller's own")

    with pytest.raises(KeyError), connect(local) as writer:
        writer.write_rows("T", ["Id", "V"], rows())
    assert local.rows("T") == [(1, 1)]
    with pytest.raises(WriterStateError, match="closed"):
        writer.write(ROW)
    writer.close()


def test_ctrl_c_does_not_wait_for_spanner_and_says_what_is_left(embedded, method, caplog):
    local = embedded(KV)
    held = local.faults.next("write").hold()
    threading.Thread(target=lambda: (held.wait(), os.kill(os.getpid(), signal.SIGINT))).start()
    with (
        pytest.raises(KeyboardInterrupt),
        connect(local, write_method=method, batch_write_timeout=3600) as writer,
    ):
        writer.write(ROW)
    assert "not confirmed as written: 1" in caplog.text
    assert all(not each.name.startswith("spanner-sink") for each in threading.enumerate())


def test_one_writer_serves_many_with_blocks_side_by_side_and_in_turn(embedded):
    local = embedded(KV)
    writer = connect(local)

    def task(key):
        with writer:
            writer.write(Mutation.insert("T", {"Id": key}))
        assert (key, None) in local.rows("T")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(task, range(24)))
    task(24)
    with pytest.raises(WriterStateError, match="closed"):
        writer.write(ROW)


@pytest.mark.parametrize("ending", ["pool.terminate()", "pool.close()"])
def test_a_pool_worker_that_never_closes_its_writer_still_flushes(embedded, ending):
    local = embedded(KV)
    script = f"""if True:
        import multiprocessing, pickle, sys
        writer = pickle.load(sys.stdin.buffer)
        def task(key):
            writer.write_rows("T", ["Id"], [(key,)])
        pool = multiprocessing.get_context("fork").Pool(2)
        pool.map(task, range(10))
        {ending}
        pool.join()
    """
    assert "SpannerWriter" not in in_a_new_process(script, pickle.dumps(connect(local)))[1]
    assert len(local.rows("T")) == 10
