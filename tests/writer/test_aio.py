"""The asyncio writer never blocks its loop, and survives cancellation."""

import asyncio
import itertools
import threading

import pyarrow as pa
import pytest

from spanner_sink import (
    Mutation,
    RowRefusedError,
    SchemaError,
    SpannerWriterOptions,
    WriterStateError,
)
from spanner_sink.aio import AsyncSpannerWriter
from tests.helpers import KV, QUICK, eventually, writes


def connect(local, on_failure=None, exactly_once=None, **options):
    return AsyncSpannerWriter(
        local.database,
        emulator_endpoint=local.endpoint,
        on_failure=on_failure,
        exactly_once=exactly_once,
        options=SpannerWriterOptions(**QUICK | options),
    )


def upsert(key, value=0):
    return Mutation.insert_or_update("T", {"Id": key, "V": value})


async def until(condition):
    await asyncio.to_thread(eventually, condition)


def test_the_same_calls_awaited_keep_their_order(local_spanner):
    local = local_spanner(KV)

    async def main():
        async with connect(local) as writer:
            await asyncio.gather(
                writer.write_rows("T", ["Id", "V"], [(1, 1), (2, 1), (3, 1)]),
                writer.write(upsert(1, 2)),
                writer.write_arrow("T", pa.table({"Id": [2, 4]}), deletes=[True, False]),
                writer.submit(upsert(4, 3), upsert(1, 3)),
            )
            with pytest.raises(SchemaError):
                await writer.write(Mutation.delete("Nowhere", 1))
            with pytest.raises(RowRefusedError):
                await writer.submit(upsert(9), Mutation.insert("T", {"Id": 1}))
            await writer.write(upsert(5))
            await (await writer.flush(wait=False))
            assert local.rows("T") == [(1, 3), (3, 1), (4, 3), (5, 0)]

    asyncio.run(main())
    eventually(lambda: not any(t.name.startswith("spanner-sink") for t in threading.enumerate()))


def test_two_thousand_concurrent_groups_share_few_commits(embedded):
    local = embedded(KV)

    async def main():
        async with connect(local, linger=0.1) as writer:
            return await asyncio.gather(*(writer.submit(upsert(key)) for key in range(2000)))

    times = asyncio.run(main())
    assert len(local.rows("T")) == 2000
    assert len(set(times)) <= len(writes(local)) < 100


def test_a_full_buffer_is_awaited_and_a_cancelled_wait_writes_nothing(embedded):
    local = embedded(KV)
    local.requests.enabled = False

    async def main():
        async with connect(local, max_batch_mutations=30) as writer:
            local.faults.next("Commit", times=1000).hold()

            async def flood():
                for key in itertools.count():
                    await writer.write(upsert(key))

            task = asyncio.create_task(flood())
            await until(lambda: writer.metrics().received == 4000)  # The loop is still running.
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            await asyncio.to_thread(local.faults.clear)
            await writer.write(upsert(-1))

    asyncio.run(main())
    assert local.query("SELECT COUNT(*) FROM T") == [(4001,)]


def test_a_cancelled_group_is_still_written_whole(embedded):
    local = embedded(KV)

    async def main():
        async with connect(local) as writer:
            held = local.faults.next("Commit").hold()
            task = asyncio.create_task(writer.submit(upsert(1), upsert(2)))
            await asyncio.to_thread(held.wait)
            task.cancel()
            held.release()
            assert await writer.submit(upsert(3))

    asyncio.run(main())
    assert len(local.rows("T")) == 3


def test_cancelling_the_close_gives_up_and_says_so(embedded, caplog):
    local = embedded(KV)
    held = local.faults.next("Commit").hold()

    async def work():
        async with connect(local, batch_write_timeout=3600) as writer:
            await writer.write(upsert(1))

    async def main():
        task = asyncio.create_task(work())
        await asyncio.to_thread(held.wait)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert "1 mutations may never be written" in caplog.text
    eventually(lambda: not any(t.name.startswith("spanner-sink") for t in threading.enumerate()))


def test_an_async_handler_is_awaited_on_the_loop_and_flushed(embedded):
    local, events = embedded(KV), []

    class Handler:
        async def open(self):
            events.append("open")

        async def __call__(self, failure):
            await asyncio.sleep(0)
            events.append((failure.position, threading.current_thread().name))

        async def flush(self):
            events.append("flush")

    async def main():
        async with connect(local, Handler()) as writer:
            await writer.write_rows("T", ["Id"], [(1,), ("x",)])
            await writer.flush()
            assert events == ["open", (1, threading.current_thread().name), "flush"]

    asyncio.run(main())


def test_an_async_handler_that_uses_the_writer_gets_an_error(embedded):
    async def main():
        async def handler(failure):
            await writer.flush()

        async with connect(embedded(KV), handler) as writer:
            await writer.write(upsert("x"))

    with pytest.raises(WriterStateError, match="handler"):
        asyncio.run(main())


def test_it_resumes_under_an_exactly_once_name(embedded):
    local = embedded(KV)

    async def main():
        async with connect(local, exactly_once="feed") as writer:
            start = await writer.resume_position("s")
            return start, await writer.submit(upsert(1), source="s", position=4)

    (first, committed), again = asyncio.run(main()), asyncio.run(main())
    assert (first, bool(committed), again) == (0, True, (5, None))
