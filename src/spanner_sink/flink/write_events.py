"""The task that writes raw Debezium events."""

from collections.abc import Sequence

from spanner_sink.debezium import Debezium, DebeziumSink
from spanner_sink.flink.columns import Field, read_batch
from spanner_sink.flink.delivery import AtLeastOnce
from spanner_sink.flink.pipe import Kind
from spanner_sink.flink.settings import SinkSettings
from spanner_sink.flink.task import Subtask
from spanner_sink.flink.writing import Writing


class WriteEvents(Writing):
    delivery: AtLeastOnce

    def __init__(
        self,
        settings: SinkSettings,
        debezium: Debezium,
        fields: Sequence[Field],
        emit_refused: bool,
        subtask: Subtask,
    ) -> None:
        super().__init__(settings, emit_refused, subtask)
        self._fields = fields
        self._sink = DebeziumSink(self.writer, debezium)
        self._sink.restore(subtask.restored.take("debezium"), keep=subtask.owns)

    def take(self, frame: bytes) -> None:
        batch = read_batch(frame, self._fields)
        columns = {
            name: column.to_numpy(zero_copy_only=False).tolist()
            for name, column in zip(batch.data.schema.names, batch.data.columns, strict=True)
        }
        positions = self.delivery.positions(batch.routes)
        self._sink.write_many(columns["value"], columns.get("key"), positions=positions)

    def snapshot(self, checkpoint: int) -> None:
        self._sink.flush()
        self.subtask.pipe.save(Kind.SHARED_STATE, "debezium", self._sink.snapshot())
        super().snapshot(checkpoint)

    def finish(self) -> None:
        self._sink.flush()
        super().finish()
