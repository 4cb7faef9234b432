"""What the tasks that write have in common: a writer, a delivery guarantee, and metrics."""

from collections import Counter
from typing import Any

from spanner_sink.flink.delivery import AtLeastOnce
from spanner_sink.flink.metrics import Cause, flink_metrics
from spanner_sink.flink.pipe import Kind
from spanner_sink.flink.settings import FailureHandler, SinkSettings
from spanner_sink.flink.staging import ExactlyOnce
from spanner_sink.flink.task import Metric, Subtask, Task
from spanner_sink.mutation import FailedMutation
from spanner_sink.replication import ReplicaWriter


class _Counting:
    """Counts refusals by cause on their way to a handler, whose other methods it shares."""

    def __init__(self, handler: FailureHandler, causes: Counter[Cause]) -> None:
        self._handler, self._causes = handler, causes

    def __call__(self, failed: FailedMutation) -> object:
        self._causes[failed.table, failed.column, failed.status, failed.reason] += 1
        return self._handler(failed)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._handler, name)


class Writing(Task):
    """A subclass turns its batches into changes, and gives them to `delivery`."""

    def __init__(self, settings: SinkSettings, emit_refused: bool, subtask: Subtask) -> None:
        self.subtask = subtask
        self._causes: Counter[Cause] = Counter()
        handler = self._emit if emit_refused else settings.on_failure

        def open_writer(name: str | None = None) -> ReplicaWriter:
            return ReplicaWriter(
                settings.database,
                hold=settings.hold,
                exactly_once=name,
                on_failure=None if handler is None else _Counting(handler, self._causes),
                **settings.writer_arguments(),
            ).open()

        self.delivery = (
            ExactlyOnce(open_writer, subtask, settings.max_staged_bytes)
            if settings.exactly_once
            else AtLeastOnce(open_writer, subtask)
        )
        self.writer = self.delivery.writer

    def _emit(self, failed: FailedMutation) -> None:
        import cloudpickle  # type: ignore[import-untyped]

        self.subtask.pipe.send(Kind.OUTPUT, cloudpickle.dumps(failed))

    def tick(self) -> None:
        self.delivery.check()

    def snapshot(self, checkpoint: int) -> None:
        self.delivery.snapshot(checkpoint)

    def completed(self, checkpoint: int) -> None:
        self.delivery.completed(checkpoint)

    def finish(self) -> None:
        self.delivery.finish()

    def close(self) -> None:
        self.delivery.close()

    def metrics(self) -> list[Metric]:
        return flink_metrics(self.writer.metrics(), dict(self._causes))
