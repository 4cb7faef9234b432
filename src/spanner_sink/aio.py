"""The writer for asyncio: the same machine, with its waits awaited.

Rows are taken on the event loop only where that cannot block. Whatever can, runs on one thread
of the writer's, so calls that have to wait keep their order.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime
from functools import cached_property, partial
from types import TracebackType
from typing import Any, Literal, Self, TypeVar, overload

from spanner_sink.errors import WriterStateError
from spanner_sink.mutation import FailedMutation, Mutation, Operation
from spanner_sink.schema import Table
from spanner_sink.writer import bulk, lifetime
from spanner_sink.writer.base import WriterBase
from spanner_sink.writer.futures import Futures
from spanner_sink.writer.handlers import Await
from spanner_sink.writer.intake import Intake, Obstacle, Record, records_of

__all__ = ["AsyncSpannerWriter"]

_T = TypeVar("_T")
_handling: ContextVar[object] = ContextVar("spanner_sink_handling", default=None)
"""The writer whose failure handler this task is running."""


class _LoopFutures(Futures):
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self._loop = loop

    def new(self) -> asyncio.Future[Any]:
        return self._loop.create_future()

    def _later(self, work: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            self._loop.call_soon_threadsafe(work)


class _Turns:
    """Lets calls in one at a time, in the order they came, whenever one of them has to wait."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.waiting = 0
        self._lock = asyncio.Lock()
        self._thread: ThreadPoolExecutor | None = None
        self._running: asyncio.Future[Any] | None = None

    async def __aenter__(self) -> None:
        self.waiting += 1
        try:
            await self._lock.acquire()
        except BaseException:
            self.waiting -= 1
            raise

    async def __aexit__(self, *_: object) -> None:
        # A cancelled call leaves at once, but keeps its turn until its step has ended.
        if self._running and not self._running.done():
            self._running.add_done_callback(self._release)
        else:
            self._release(None)

    def _release(self, abandoned: asyncio.Future[Any] | None) -> None:
        if abandoned and not abandoned.cancelled():
            abandoned.exception()
        self.waiting -= 1
        self._lock.release()

    async def run(self, work: Callable[[], _T]) -> _T:
        self._thread = self._thread or ThreadPoolExecutor(1, "spanner-sink-aio")
        self._running = running = self.loop.run_in_executor(self._thread, work)
        return await asyncio.shield(running)

    def end_thread(self) -> None:
        if self._thread:
            self._thread.shutdown(wait=False)
        self._thread = None


class AsyncSpannerWriter(WriterBase):
    """`SpannerWriter` for one event loop: the same arguments and calls, awaited.

    Cancelling a call never harms the writer or splits a group. Rows that had been taken by then
    are still written, and the others never are.
    """

    _AWAITS = True
    _hurrying = False

    @cached_property
    def _turns(self) -> _Turns:
        return _Turns()

    def _surroundings(self) -> tuple[Futures, Await]:
        loop = self._turns.loop

        async def handle(coroutine: Awaitable[Any]) -> Any:
            _handling.set(identity)
            try:
                return await coroutine
            finally:
                identity.clear()  # Tasks that the handler started are free to use the writer.

        def run(coroutine: Awaitable[Any]) -> Any:
            identity.append(owner)
            return asyncio.run_coroutine_threadsafe(handle(coroutine), loop).result()

        identity: list[int] = []
        owner = id(self)
        return _LoopFutures(loop), run

    def _check_caller(self) -> _Turns:
        turns = self._turns
        if turns.loop is not asyncio.get_running_loop():
            raise WriterStateError("An AsyncSpannerWriter belongs to the event loop that opened it")
        if _handling.get() == [id(self)]:
            raise WriterStateError("A failure handler cannot use the writer that called it")
        return turns

    async def _blocking(self, work: Callable[[], _T]) -> _T:
        async with (turns := self._check_caller()):
            return await turns.run(work)

    async def _offer(self, attempt: Callable[[Intake], Obstacle | None]) -> None:
        turns = self._check_caller()
        if self._intake and not turns.waiting and not attempt(self._ready()):
            return
        async with turns:
            intake = self._ready() if self._intake else await turns.run(self._ready)
            while obstacle := attempt(intake):
                await turns.run(obstacle)

    async def _take_steps(self, make: Callable[[Intake], Iterator[None]]) -> None:
        async with (turns := self._check_caller()):
            steps = make(await turns.run(self._ready))
            while await turns.run(partial(next, steps, True)) is None:
                pass

    async def open(self) -> Self:
        await self._blocking(self._ready)
        return self

    async def table(self, name: str) -> Table:
        return await self._blocking(lambda: self._ready().table(name))

    async def write(
        self, mutation: Mutation, *, source: str | None = None, position: int | None = None
    ) -> None:
        await self._offer(lambda intake: intake.offer(mutation, source, position))

    async def submit(
        self,
        *mutations: Mutation,
        source: str | None = None,
        position: int | None = None,
        settles: Iterable[Record] | None = None,
    ) -> datetime | None:
        """Returns the commit's timestamp, or raises this group's refusal."""
        loop, origin, records = self._turns.loop, (source, position), records_of(settles)
        future: asyncio.Future[datetime | None] = loop.create_future()
        await self._offer(lambda intake: intake.offer_group(future, mutations, origin, records))
        if not self._hurrying:
            # After the other tasks that are ready now, so that their groups share the commit.
            self._hurrying = True
            loop.call_soon(self._hurry)
        return await future

    def _hurry(self) -> None:
        self._hurrying = False
        if self._intake:
            self._intake.hurry()

    async def write_rows(
        self,
        table: str,
        columns: Sequence[str],
        rows: Iterable[Sequence[Any]],
        *,
        operation: Operation | str = Operation.INSERT_OR_UPDATE,
        source: str | None = None,
        positions: Any = None,
    ) -> None:
        arguments = table, columns, rows, operation, source, positions
        await self._take_steps(lambda intake: bulk.write_rows(intake, *arguments))

    async def write_arrow(
        self,
        table: str,
        data: Any,
        *,
        operation: Operation | str = Operation.INSERT_OR_UPDATE,
        deletes: Any = None,
        source: str | None = None,
        positions: Any = None,
    ) -> None:
        arguments = table, data, operation, deletes, source, positions
        await self._take_steps(lambda intake: bulk.write_arrow(intake, *arguments))

    async def refuse(self, failure: FailedMutation) -> None:
        await self._offer(lambda intake: intake.offer_failure(failure))

    async def skip(self, count: int = 1) -> None:
        await self._offer(lambda intake: intake.skip(count))

    @overload
    async def flush(self, *, wait: Literal[True] = True) -> None: ...

    @overload
    async def flush(self, *, wait: Literal[False]) -> asyncio.Future[None]: ...

    async def flush(self, *, wait: bool = True) -> asyncio.Future[None] | None:
        """With `wait=False`, returns a future that is done when all earlier mutations are safe."""
        future: asyncio.Future[None] = self._turns.loop.create_future()
        await self._offer(lambda intake: intake.flush_later(future))
        if not wait:
            return future
        await future
        return None

    async def resume_position(self, source: str | None = None) -> int:
        return await self._blocking(lambda: self._settled(source, resuming=True).first_missing())

    async def forget_progress(self) -> None:
        await self._end(self._forget_progress)

    async def close(self) -> None:
        await self._end(partial(self._leave, None, closing=True))

    async def __aenter__(self) -> Self:
        if self._closed:
            vars(self).pop("_turns", None)
        await self._blocking(self._enter)
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self._end(partial(self._leave, error))

    async def _end(self, leave: Callable[[], None]) -> None:
        """Cancelling this gives up the rows that are not yet confirmed, as Ctrl-C would."""
        turns = self._check_caller()
        leaving = asyncio.ensure_future(self._blocking(leave))
        try:
            await asyncio.shield(leaving)
        except asyncio.CancelledError:
            if self._intake and self._blocks <= 1:
                self._intake.driver.fail(WriterStateError("Closing the writer was cancelled"))
                lifetime.warn_of_unwritten(self._intake.driver)
            leaving.add_done_callback(lambda task: task.cancelled() or task.exception())
            raise
        finally:
            if self._closed:
                turns.end_thread()
