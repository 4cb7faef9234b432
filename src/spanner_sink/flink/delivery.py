"""Writing at least once: changes go to Spanner as they come, and a checkpoint waits for them."""

from collections import Counter
from typing import Any

import numpy as np

from spanner_sink.flink.changes import Changes
from spanner_sink.flink.metrics import Cause, flink_metrics
from spanner_sink.flink.pipe import Kind
from spanner_sink.flink.settings import FailureHandler, SinkSettings
from spanner_sink.flink.task import ROUTE_BITS, Metric, Subtask, Task
from spanner_sink.mutation import FailedMutation
from spanner_sink.writer import SpannerWriter


class _Counting:
    """Counts refusals by cause on their way to a handler, whose other methods it shares."""

    def __init__(self, handler: FailureHandler, causes: Counter[Cause]) -> None:
        self._handler, self._causes = handler, causes

    def __call__(self, failed: FailedMutation) -> object:
        self._causes[failed.table, failed.column, failed.status, failed.reason] += 1
        return self._handler(failed)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._handler, name)


class AtLeastOnce:
    def __init__(self, settings: SinkSettings, emit_refused: bool, subtask: Subtask) -> None:
        self._subtask = subtask
        self._causes: Counter[Cause] = Counter()
        self._count = 0
        handler = self._emit if emit_refused else settings.on_failure
        self.writer = SpannerWriter(
            settings.database,
            on_failure=None if handler is None else _Counting(handler, self._causes),
            **settings.writer_arguments(),
        ).open()

    def _emit(self, failed: FailedMutation) -> None:
        import cloudpickle  # type: ignore[import-untyped]

        self._subtask.pipe.send(Kind.OUTPUT, cloudpickle.dumps(failed))

    def positions(self, routes: Any) -> Any:
        """Each ends in its record's route, which says where a held change goes on a rescale."""
        first, self._count = self._count, self._count + len(routes)
        return np.arange(first, self._count) << ROUTE_BITS | routes

    def write(self, changes: Changes, routes: Any) -> None:
        changes.write(self.writer, self.positions(routes))

    def snapshot(self, checkpoint: int) -> None:
        self.writer.flush()

    def completed(self, checkpoint: int) -> None:
        pass

    def finish(self) -> None:
        self.writer.flush()

    def close(self) -> None:
        self.writer.close()

    def metrics(self) -> list[Metric]:
        return flink_metrics(self.writer.metrics(), dict(self._causes))


class Writing(Task):
    """A task that writes. A subclass turns its batches into changes."""

    def __init__(self, settings: SinkSettings, emit_refused: bool, subtask: Subtask) -> None:
        self.subtask = subtask
        self.delivery = AtLeastOnce(settings, emit_refused, subtask)
        self.writer = self.delivery.writer

    def tick(self) -> None:
        self.writer.skip(0)  # Raises the error, if one has stopped the writer.

    def snapshot(self, checkpoint: int) -> None:
        self.delivery.snapshot(checkpoint)

    def completed(self, checkpoint: int) -> None:
        self.delivery.completed(checkpoint)

    def finish(self) -> None:
        self.delivery.finish()

    def close(self) -> None:
        self.delivery.close()

    def metrics(self) -> list[Metric]:
        return self.delivery.metrics()
