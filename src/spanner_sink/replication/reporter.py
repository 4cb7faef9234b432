"""Stands between the writer and the user's failure handler, and keeps back what may be held."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spanner_sink.encoding.column import normal_form
from spanner_sink.errors import RowRefusedError
from spanner_sink.mutation import FailedMutation, Mutation, Operation
from spanner_sink.replication.change import Origin
from spanner_sink.schema import Schema
from spanner_sink.writer.handlers import Handler, check_handler


class Reporter:
    """The writer's handler. The user's is called by one thread at a time."""

    def __init__(self, handler: Handler | None) -> None:
        check_handler(handler, may_be_async=False)
        self._handler = handler
        self._watcher: Any = None
        self._lock = threading.Lock()
        self.keeps_back: Callable[[FailedMutation], bool] = lambda _: False
        self.heard = self.reported = 0
        """Refusals that came from the writer, and those given to the user's handler."""
        self.calling_thread: int | None = None

    def __call__(self, failure: FailedMutation) -> None:
        if not self.keeps_back(failure):
            self.report(failure)
        self.heard += 1

    def report(self, failure: FailedMutation) -> None:
        if self._handler is None:
            raise RowRefusedError(failure)
        with self._lock:
            self._as_handler(self._handler, failure)
            self.reported += 1

    def note_commit(self, schema: Schema, writes: Sequence[tuple[Mutation, Origin]]) -> None:
        """Tell a handler that watches commits, as `DeadLetters` does, of a retry's commit."""
        if not self.watching:
            return
        groups = defaultdict(list)
        for mutation, (source, position) in writes:
            groups[mutation[:3], source].append((mutation.values, position))
        for ((operation, name, columns), source), rows in groups.items():
            table = schema.table(name)
            values = {
                column: normal_form([row[at] for row, _ in rows], table.column(column).type, _pass)
                for at, column in enumerate(columns or table.key)
                if column in table.key and operation is not Operation.DELETE_RANGE
            }
            positions = np.array([position for _, position in rows])
            keys = None if operation is Operation.DELETE_RANGE else values
            self._watcher.written(table, keys, source, positions)

    def open(self) -> None:
        self._optional("open")

    def watch(self, client: Any) -> Any:
        self._watcher = self._optional("watch", client)
        return self._watcher

    def flush(self) -> None:
        self._optional("flush")

    def close(self) -> None:
        self._optional("close")

    @property
    def watching(self) -> bool:
        return bool(self._watcher and self._watcher.active)

    def _optional(self, name: str, *arguments: Any) -> Any:
        method = getattr(self._handler, name, None)
        with self._lock:
            return method and self._as_handler(method, *arguments)

    def _as_handler(self, call: Callable[..., object], *arguments: Any) -> object:
        self.calling_thread = threading.get_ident()
        try:
            return call(*arguments)
        finally:
            self.calling_thread = None


def _pass(rows: object, reason: str) -> None:
    """What has been committed has no fault to report."""
