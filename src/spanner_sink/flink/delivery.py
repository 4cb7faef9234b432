"""Writing at least once: changes go to Spanner as they come, and a checkpoint waits for them.

A change that came before the rows it depends on is held, and is part of the checkpoint.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from spanner_sink.flink.changes import Changes
from spanner_sink.flink.pipe import Kind
from spanner_sink.flink.task import ROUTE_BITS, Subtask
from spanner_sink.replication import ReplicaWriter


class AtLeastOnce:
    def __init__(self, open_writer: Callable[[], ReplicaWriter], subtask: Subtask) -> None:
        self._subtask = subtask
        self._count = 0
        self.writer = open_writer()
        if held := subtask.restored.take("held"):
            self.writer.restore(*held, keep=lambda table, key, position: subtask.owns(position))

    def positions(self, routes: Any) -> Any:
        """Each ends in its record's route, which says where a held change goes on a rescale."""
        first, self._count = self._count, self._count + len(routes)
        return np.arange(first, self._count) << ROUTE_BITS | routes

    def write(self, changes: Changes, routes: Any) -> None:
        changes.write(self.writer, None, self.positions(routes))

    def check(self) -> None:
        self.writer.skip(0)  # Raises the error, if one has stopped the writer.

    def snapshot(self, checkpoint: int) -> None:
        self._subtask.pipe.save(Kind.SHARED_STATE, "held", self.writer.checkpoint())

    def completed(self, checkpoint: int) -> None:
        pass

    def finish(self) -> None:
        self.writer.flush()

    def close(self) -> None:
        self.writer.close(flush=False)
