"""The futures that callers hold. Each is settled once, and never under the writer's lock."""

import copy
import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any

from spanner_sink.core.actions import Answer
from spanner_sink.errors import SpannerSinkError, WriterStateError

_log = logging.getLogger("spanner_sink")


class Futures(ABC):
    """The set of unsettled futures is kept here, so that an interrupt elsewhere can lose none."""

    def __init__(self) -> None:
        self.unsettled: dict[Any, None] = {}

    @abstractmethod
    def new(self) -> Any:
        """A future, to be put into `unsettled` when the machine takes it."""

    @abstractmethod
    def _later(self, work: Callable[[], None]) -> None:
        """Run this where the futures' callbacks may run, after what was passed before."""

    def settle(self, answers: Sequence[tuple[Any, Answer]]) -> None:
        self._later(partial(self._settle, answers))

    def fail_all(self, error: BaseException, unwritten: Collection[Any]) -> None:
        def fail() -> None:
            certain, futures = set(unwritten), list(self.unsettled)
            self._settle([(each, _for_caller(error, each not in certain)) for each in futures])

        self._later(fail)

    def close(self) -> None:  # noqa: B027
        """Returns once what has been passed on is settled, where that can be waited for."""

    def _settle(self, answers: Sequence[tuple[Any, Answer]]) -> None:
        for future, answer in answers:
            self.unsettled.pop(future, None)
            if future.done():
                continue
            if isinstance(answer, BaseException):
                future.set_exception(answer)
            else:
                future.set_result(answer)


def _for_caller(error: BaseException, may_be_written: bool) -> SpannerSinkError:
    """Another row's refusal, or a handler's exception, must not pass for this group's own."""
    if isinstance(error, SpannerSinkError) and not hasattr(error, "failure"):
        own = copy.copy(error)
    else:
        own = WriterStateError(f"The writer has stopped, because of a {type(error).__name__}")
        own.__cause__ = error
    own.may_be_written = may_be_written
    return own


class ThreadFutures(Futures):
    def __init__(self) -> None:
        super().__init__()
        self._queue: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread = threading.Thread(
            target=self._serve, name="spanner-sink-futures", daemon=True
        )
        self._thread.start()

    def new(self) -> "Future[Any]":
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()  # The rows will be written whatever the caller does.
        return future

    def _later(self, work: Callable[[], None]) -> None:
        self._queue.put(work)

    def _serve(self) -> None:
        while work := self._queue.get():
            try:
                work()
            except BaseException:  # Future itself catches what is an Exception.
                _log.exception("A future's callback raised")
                self._queue.put(work)

    def close(self) -> None:
        self._queue.put(None)
        if threading.current_thread() is not self._thread:
            self._thread.join()
