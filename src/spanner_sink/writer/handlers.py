"""Runs the user's failure handler, on a thread of its own and under no lock."""

import inspect
import threading
from collections.abc import Awaitable, Callable
from queue import SimpleQueue
from typing import Any

import numpy as np

from spanner_sink.core.actions import ForHandler, Report, ReportWritten
from spanner_sink.errors import ConfigurationError
from spanner_sink.mutation import FailedMutation, Operation
from spanner_sink.rpc.client import Client

Handler = Callable[[FailedMutation], object]
Await = Callable[[Awaitable[Any]], Any]
"""Runs an async handler's coroutine to its end."""

_NOT_AWAITED = "An async failure handler needs spanner_sink.aio.AsyncSpannerWriter"


def check_handler(handler: Handler | None, *, may_be_async: bool) -> None:
    if handler is not None and not callable(handler):
        raise ConfigurationError("on_failure must be callable, such as DeadLetters(directory)")
    parts = (getattr(handler, name, None) for name in ("__call__", "open", "flush", "close"))
    if not may_be_async and any(map(inspect.iscoroutinefunction, (handler, *parts))):
        raise ConfigurationError(_NOT_AWAITED)


class HandlerThread:
    def __init__(
        self,
        handler: Handler,
        run: Await | None,
        done: Callable[[ForHandler, None], None],
        broken: Callable[[BaseException], None],
    ) -> None:
        self._handler, self._await, self._done, self._broken = handler, run, done, broken
        self.watcher: Any = None
        self.ident: int | None = None
        """Of the thread that is inside the handler, from where the writer must not be entered."""
        self._queue: SimpleQueue[ForHandler | None] = SimpleQueue()
        self._unflushed = self._closing = False
        self._thread = threading.Thread(
            target=self._serve, name="spanner-sink-handler", daemon=True
        )

    def open(self, client: Callable[[], Client] | None) -> None:
        self._call("open")
        if client and hasattr(self._handler, "watch"):
            self.watcher = self._call("watch", client())
        self._thread.start()

    def put(self, action: ForHandler) -> None:
        self._queue.put(action)

    def close(self) -> None:
        """Rows that are still queued were never counted as refused, and are dropped."""
        self._closing = True
        self._queue.put(None)
        if self._thread.is_alive():
            self._thread.join()
        self.ident = threading.get_ident()
        try:
            if self._unflushed:
                self._call("flush")
            self._call("close")
        finally:
            self.ident = None

    def _serve(self) -> None:
        self.ident = threading.get_ident()
        try:
            while (action := self._queue.get()) and not self._closing:
                self._perform(action)
                self._done(action, None)
                del action  # Or its window would be kept until the next one comes.
        except BaseException as error:
            self._broken(error)
        finally:
            self.ident = None

    def _perform(self, action: ForHandler) -> None:
        self._unflushed = True
        if isinstance(action, Report):
            for failure in action.failures:
                self._finish(self._handler(failure))
        elif isinstance(action, ReportWritten):
            self._tell_watcher(action)
        else:
            self._unflushed = False
            self._call("flush")

    def _tell_watcher(self, report: ReportWritten) -> None:
        for chunk, _, indices in report.plan.by_chunk(report.rows):
            if table := chunk.shape.table:
                for source, rows, positions in chunk.given.by_source(np.sort(indices)):
                    ranges = chunk.shape.operation is Operation.DELETE_RANGE
                    values = None if ranges else chunk.compared(rows)
                    self._finish(self.watcher.written(table, values, source, positions))

    def _call(self, name: str, *arguments: Any) -> Any:
        method = getattr(self._handler, name, None)
        return self._finish(method(*arguments)) if method else None

    def _finish(self, result: Any) -> Any:
        if result is None or not inspect.isawaitable(result):
            return result
        if self._await:
            return self._await(result)
        if inspect.iscoroutine(result):
            result.close()
        raise ConfigurationError(_NOT_AWAITED)
