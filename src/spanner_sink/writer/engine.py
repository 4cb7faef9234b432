"""An open writer: its buffer, its backpressure and its housekeeping thread."""

import math
import random
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from spanner_sink.encoding import streams
from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.checks import Invalid
from spanner_sink.encoding.gather import Gather, row_values
from spanner_sink.encoding.shape import Fault, Form
from spanner_sink.errors import WriterStateError
from spanner_sink.metrics import WriterMetrics
from spanner_sink.mutation import FailedMutation, Mutation
from spanner_sink.options import SpannerWriterOptions
from spanner_sink.rpc.channel import Channel
from spanner_sink.rpc.connection import Connection
from spanner_sink.rpc.exchange import Sessions
from spanner_sink.rpc.reads import Reads
from spanner_sink.rpc.writes import Writes
from spanner_sink.scheduling.scheduler import Scheduler
from spanner_sink.writer.bulk import Part
from spanner_sink.writer.dispatcher import Dispatcher
from spanner_sink.writer.intake import Intake
from spanner_sink.writer.pipeline import Pipeline
from spanner_sink.writer.reporter import Handler, Reporter

# Each new window is compared with all the unfinished ones, however small they are.
_MOST_WINDOWS = 64
_LINGER_RECHECK = 0.005


class Engine:
    def __init__(
        self,
        connection: Connection,
        options: SpannerWriterOptions,
        handler: Handler | None,
        dry_run: bool,
    ) -> None:
        self.forked = False
        self._linger = options.linger.total_seconds()
        self._lock = threading.Lock()
        self._intake = Intake(options)
        self._skipped = 0
        self._idle = False
        """Whether the housekeeper sleeps with no linger to wake it."""
        self._reporter = Reporter(handler)
        self._channel = Channel(connection, options.effective_max_in_flight)
        try:
            self._reporter.open()
            rng, sessions = random.Random(), Sessions(connection.database, time.monotonic)
            timeout = options.batch_write_timeout.total_seconds()
            self._dispatcher = Dispatcher(
                Scheduler(options, rng), self._channel, Writes(sessions, options), timeout
            )
            reads = Reads(self._channel, sessions, options, self._dispatcher.sleep, rng)
            self.pipeline = Pipeline(
                options, reads, self._dispatcher, self._reporter, dry_run=dry_run
            )
        except BaseException:
            self._channel.close()
            self._reporter.close()
            raise
        self._housekeeper = threading.Thread(
            target=self._keep_house, name="spanner-sink", daemon=True
        )
        self._housekeeper.start()

    def check(self) -> None:
        if self.forked:
            raise WriterStateError(
                "This writer was opened before a fork, and gRPC does not survive one. Open a "
                "writer in each process, and prefer the spawn start method"
            )
        if self._dispatcher.error:
            raise self._dispatcher.error
        if self._reporter.calling_thread and self._reporter.calling_thread == threading.get_ident():
            raise WriterStateError("A failure handler cannot use the writer that called it")

    def write(self, mutation: Mutation, source: str | None, position: int | None) -> None:
        intake, values = self._intake, mutation[3]
        key = mutation[:3] if mutation[2] else Form.of(mutation)
        with self._lock:
            if intake.rows_left <= 0 or intake.bytes_left <= 0:
                self._make_room()
            gather = intake.gathers.get(key) or self._new_gather(key, Form.of(mutation))
            if mutation[2] and len(values) != gather.width:
                self._refuse_width(mutation, source, position)
                return
            if source is not None or position is not None:
                gather.origins[intake.received] = source, position
            intake.bytes_left -= gather.add(values, intake.received)
            intake.received += 1
            intake.rows_left -= 1
            if intake.due == math.inf:
                self._start_linger()

    def write_block(
        self, form: Form, rows: Sequence[Any], start: int, most: int
    ) -> tuple[int, int]:
        """Take up to `most` rows if all are as wide as the form. Returns their count and size."""
        intake = self._intake
        with self._lock:
            self._make_room()
            block = rows[start : start + min(most, intake.rows_left)]
            if set(map(type, block)) != {tuple}:
                block = list(map(row_values, block))
            if set(map(len, block)) != {form.width}:
                return 0, 0
            gather = intake.gathers.get(form[:3]) or self._new_gather(form[:3], form)
            size = gather.extend(block, intake.received)
            intake.count(len(block), size)
            self._start_linger()
            return len(block), size

    def write_batch(
        self,
        batch: pa.RecordBatch,
        parts: Sequence[Part],
        source: str | None,
        positions: Vector | None,
    ) -> None:
        intake, start = self._intake, 0
        while start < len(batch):
            self.check()
            with self._lock:
                self._make_room()
                rest = batch.slice(start)
                columns, size = streams.next_slice(rest, intake.rows_left, intake.bytes_left)
                span = slice(start, start + len(columns[0]))
                pieces = [
                    (form, [columns[at] for at in wanted], None if only is None else only[span])
                    for form, wanted, only in parts
                ]
                intake.add_arrow(
                    pieces, size, source, None if positions is None else positions[span]
                )
                start = span.stop
                if start < len(batch):
                    self._seal()
                else:
                    self._start_linger()

    def write_objects(
        self,
        rows: Sequence[tuple[Any, ...]],
        parts: Sequence[Part],
        source: str | None,
        positions: Vector | None,
    ) -> None:
        """As `write_batch`, for rows of Python values."""
        for at, row in enumerate(rows):
            self.check()
            for form, wanted, only in parts:
                if only is None or only[at]:
                    mutation = Mutation(*form[:3], tuple([row[column] for column in wanted]))
                    self.write(mutation, source, None if positions is None else int(positions[at]))

    def _new_gather(self, key: tuple[Any, ...], form: Form) -> Gather:
        gather = self._intake.gathers[key] = Gather(self.pipeline.shape(form))
        return gather

    def _refuse_width(self, mutation: Mutation, source: str | None, position: int | None) -> None:
        fault = Fault(Invalid(f"{len(mutation.values)} values for {len(mutation.columns)} columns"))
        position = self._intake.received if position is None else position
        self._refuse(
            FailedMutation(mutation=mutation, source=source, position=position, **fault.cause())
        )

    def refuse(self, failure: FailedMutation) -> None:
        with self._lock:
            self._refuse(failure)

    def _refuse(self, failure: FailedMutation) -> None:
        self._intake.received += 1
        with self._dispatcher.critical():
            self._reporter.report([failure])

    def skip(self, count: int) -> None:
        with self._lock:
            self._intake.received += count
            self._skipped += count

    def _start_linger(self) -> None:
        if self._intake.due == math.inf:
            self._intake.due = time.monotonic() + self._linger
            if self._idle:
                self._idle = False
                self._dispatcher.pump()

    def _has_room(self, scheduler: Scheduler) -> bool:
        windows, intake = scheduler.windows, self._intake
        return (
            len(windows) < _MOST_WINDOWS
            and sum(map(len, windows)) < intake.held_rows
            and sum(window.size for window in windows) < intake.held_bytes
        )

    def _make_room(self) -> None:
        if self._intake.is_shut:
            raise WriterStateError("The writer is closed")
        if self._intake.rows_left <= 0 or self._intake.bytes_left <= 0:
            self._seal()

    def _seal(self, *, send: bool = True) -> None:
        """Pass the open window on. This is where a caller is held up by a slow database."""
        if not self._intake.empty:
            self._dispatcher.wait(self._has_room)
            with self._dispatcher.critical():
                self.pipeline.submit(self._intake.drain())
            if send:
                self._dispatcher.pump()

    def close(self) -> None:
        """Flush, having first shut out the threads that might still be writing."""
        self.check()
        with self._lock:
            self._seal()
            self._intake.shut()
        self.flush()

    def flush(self) -> None:
        with self._lock:
            self._seal(send=False)
            last = self.pipeline.windows
        self._dispatcher.pump(idle=True)
        self._dispatcher.wait(lambda scheduler: scheduler.finished_through(last))
        with self._dispatcher.critical():
            self._reporter.flush()

    def _keep_house(self) -> None:
        """Judge refusals, end lingers, and be there to send the retries that fall due."""
        intake, dispatcher = self._intake, self._dispatcher
        with suppress(Exception), dispatcher.critical():
            while True:
                if intake.empty:
                    self._idle = True
                    dispatcher.wait(lambda s: s.refused or not (self._idle and intake.empty))
                    self._idle = False
                # A whole linger even if the rows are gone, or it would be woken by every flush.
                now = time.monotonic()
                due = max(min(intake.due, now + self._linger), now + _LINGER_RECHECK)
                dispatcher.wait(lambda scheduler: scheduler.refused, due)
                self.pipeline.judge_refusals()
                self._end_linger()

    def _end_linger(self) -> None:
        """Never waits: the lock's holder, and room, may both be waiting on a refusal."""
        if self._intake.due > time.monotonic():
            return
        if self._lock.acquire(timeout=_LINGER_RECHECK):
            try:
                with self._dispatcher.scheduling() as scheduler:
                    room = self._has_room(scheduler)
                if room and self._intake.due <= time.monotonic():
                    self._seal()
            finally:
                self._lock.release()

    def metrics(self) -> WriterMetrics:
        figures, refused = self._dispatcher.figures(), self._reporter.refused
        skipped = self._skipped + self.pipeline.checked
        received = self._intake.received  # Read last, so that it is never behind the others.
        buffered = received - figures["written"] - refused - skipped
        return WriterMetrics(
            received=received, refused=refused, skipped=skipped, buffered=buffered, **figures
        )

    def stop(self) -> None:
        """Abandon whatever is unsettled."""
        self._dispatcher.fail(WriterStateError("The writer is closed"))
        self._channel.close()
        self._housekeeper.join()
        self._reporter.close()
