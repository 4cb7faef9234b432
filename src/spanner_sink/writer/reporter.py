"""Hands refused rows to the user's handler, one at a time."""

import threading
from collections.abc import Callable, Iterable

from spanner_sink.errors import RowRefusedError
from spanner_sink.mutation import FailedMutation

Handler = Callable[[FailedMutation], object]


class Reporter:
    def __init__(self, handler: Handler | None) -> None:
        self._handler = handler
        self._lock = threading.Lock()
        self._unflushed = False
        self.refused = 0
        self.calling_thread: int | None = None
        """The thread that is inside the handler, from where the writer must not be entered."""

    def report(self, failures: Iterable[FailedMutation]) -> None:
        for failure in failures:
            if self._handler is None:
                raise RowRefusedError(failure)
            with self._lock:
                self.calling_thread = threading.get_ident()
                try:
                    self._handler(failure)
                finally:
                    self.calling_thread = None
                self.refused += 1
                self._unflushed = True

    def open(self) -> None:
        self._optional("open")

    def flush(self) -> None:
        with self._lock:
            if self._unflushed:
                self._optional("flush")
                self._unflushed = False

    def close(self) -> None:
        self.flush()
        self._optional("close")

    def _optional(self, name: str) -> None:
        if method := getattr(self._handler, name, None):
            method()
