"""The task that writes a Table's rows."""

import logging

from spanner_sink.flink.changes import Rows
from spanner_sink.flink.columns import read_batch
from spanner_sink.flink.pipe import Kind
from spanner_sink.flink.retractions import Retractions
from spanner_sink.flink.routes import Route, table_route
from spanner_sink.flink.settings import SinkSettings, read_schema
from spanner_sink.flink.target import Target
from spanner_sink.flink.task import Subtask
from spanner_sink.flink.writing import Writing
from spanner_sink.mutation import Operation
from spanner_sink.replication import Cascade

_log = logging.getLogger(__name__)


class WriteRows(Writing):
    def __init__(
        self,
        settings: SinkSettings,
        target: Target,
        planned: Route,
        emit_refused: bool,
        subtask: Subtask,
    ) -> None:
        super().__init__(settings, emit_refused, subtask)
        self._target = target
        self._schema = schema = read_schema(self.writer.client, target.table)
        hold = self.writer.hold
        target.check(schema)
        spread = subtask.parallelism > 1 and planned[1] is None
        if spread and planned != table_route(settings, target, schema):
            _log.warning(
                "Some rows of %s may have to commit together, but they can reach different "
                "subtasks, as the job was planned without this schema. Let the client read it "
                "(preflight), or set the sink's parallelism to 1",
                target.table,
            )
        at_once = hold.cascade is Cascade.AT_ONCE or not hold.timeout
        self._checked_changelog = False
        self._retractions = Retractions(
            target.key,
            harmful=target.loses_data_by_delete(schema, cascades_at_once=at_once),
            checkpoints=subtask.checkpoint_millis > 0,
        )
        self._retractions.restore(subtask.restored.take("retractions"), subtask.owns)

    def take(self, frame: bytes) -> None:
        target = self._target
        batch = read_batch(frame, target.fields, target.key)
        if not self._checked_changelog and batch.kinds.any():
            target.check_changelog(self._schema)
            self._checked_changelog = True
        if target.ignore_deletes:
            kept = batch.kinds % 2 == 0
            batch, dropped = batch.filter(kept), len(kept) - int(kept.sum())
        else:
            batch, dropped = self._retractions.sift(batch)
        self.writer.skip(dropped)
        deletes = batch.kinds % 2 == 1
        rows = Rows(target.table, target.operation, batch.data, deletes if deletes.any() else None)
        self.delivery.write(rows, batch.routes)
        self._release()

    def _release(self, *, everything: bool = False) -> None:
        if released := self._retractions.release(everything=everything):
            keys, routes = released
            self.delivery.write(Rows(self._target.table, Operation.DELETE, keys), routes)

    def tick(self) -> None:
        super().tick()
        self._release()

    def snapshot(self, checkpoint: int) -> None:
        self.subtask.pipe.save(Kind.SHARED_STATE, "retractions", self._retractions.snapshot())
        super().snapshot(checkpoint)

    def finish(self) -> None:
        self._release(everything=True)
        super().finish()
