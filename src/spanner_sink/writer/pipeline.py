"""Takes received rows to the scheduler under the current schema, and refusals to their end."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np

from spanner_sink.encoding.chunk import Chunk, encode
from spanner_sink.encoding.rows import Rows
from spanner_sink.encoding.shape import Form, Shape, resolve
from spanner_sink.errors import SchemaError
from spanner_sink.mutation import FailedMutation
from spanner_sink.options import SpannerWriterOptions
from spanner_sink.rpc.reads import Reads
from spanner_sink.scheduling.plan import plan
from spanner_sink.scheduling.scheduler import Scheduler
from spanner_sink.scheduling.window import Window
from spanner_sink.schema import Schema, Table
from spanner_sink.writer.judge import Judge, needs_fresh_schema
from spanner_sink.writer.reporter import Reporter


class Sender(Protocol):
    def scheduling(self) -> AbstractContextManager[Scheduler]:
        """Sole use of the scheduler."""

    def pump(self) -> None:
        """Send whatever has become ready."""

    def wait_until_quiet(self) -> None: ...

    def critical(self) -> AbstractContextManager[None]:
        """For work that would lose rows if cut short: an exception in it stops the writer."""


class Pipeline:
    def __init__(
        self,
        options: SpannerWriterOptions,
        reads: Reads,
        sender: Sender,
        reporter: Reporter,
        *,
        dry_run: bool = False,
    ) -> None:
        self._options, self._reads, self._sender = options, reads, sender
        self._reporter, self._dry_run = reporter, dry_run
        self._planning = threading.RLock()
        self._unlisted: set[str] = set()
        self.schema = reads.schema()
        self.windows = 0
        self.checked = 0
        """Rows that a dry run would have sent."""

    def shape(self, form: Form) -> Shape:
        """Before a name is taken to be unknown, the schema is read again."""
        try:
            shape = resolve(form, self.schema)
            if shape.table or form.table.lower() in self._unlisted:
                return shape
        except SchemaError:
            pass
        self.refresh()
        if not self.schema.find(form.table):
            self._unlisted.add(form.table.lower())
        return resolve(form, self.schema)

    def table(self, name: str) -> Table:
        self.shape(Form.no_keys(name))
        return self.schema.table(name)

    def submit(self, inputs: Sequence[Rows]) -> None:
        """Schedule a window. The caller then has it sent."""
        with self._planning:
            self.windows += 1
            chunks, failures = _encode(inputs, self.schema)
            # What the schema forbade when it was read, it may allow by now.
            if failures and self.refresh():
                chunks, failures = _encode(inputs, self.schema)
            self._schedule(chunks, failures, self.windows)

    def _schedule(
        self,
        chunks: list[Chunk],
        failures: list[FailedMutation],
        number: int,
        recalled: Window | None = None,
    ) -> None:
        self._reporter.report(failures)
        if self._dry_run:
            self.checked += sum(map(len, chunks))
        elif chunks:
            with self._sender.scheduling() as scheduler:
                pending = list(scheduler.windows)
            window = plan(chunks, self.schema, self._options, pending, self._reads.lookup)
            if recalled:
                doubtful = recalled.sequence[recalled.maybe_written]
                window.maybe_written = np.isin(window.sequence, doubtful)
            with self._sender.scheduling() as scheduler:
                scheduler.add(window, number)

    def refresh(self) -> bool:
        """Read the schema. If it has changed, encode and plan again all that is not settled."""
        with self._planning:
            fresh = self._reads.schema()
            if fresh.same_as(self.schema):
                return False
            with self._sender.critical():
                self.adopt(fresh)
            return True

    def adopt(self, schema: Schema) -> None:
        """Let what is in flight end, then start over with every unsettled row."""
        with self._sender.scheduling() as scheduler:
            scheduler.pause()
        self._sender.wait_until_quiet()
        with self._sender.scheduling() as scheduler:
            recalled = scheduler.recall()
        self.schema = schema
        for window, number in recalled:
            self._schedule(*_encode(window.unsettled(), schema), number, window)
        with self._sender.scheduling() as scheduler:
            scheduler.resume()
        self._sender.pump()

    def judge_refusals(self) -> None:
        # Planning is held throughout, so that no request is recalled while it is being judged.
        with self._planning:
            with self._sender.scheduling() as scheduler:
                requests = scheduler.take_refused()
            if needs_fresh_schema(requests) and self.refresh():
                return
            judge = Judge(self._reads)
            for request, status in ((each, each.refusal) for each in requests if each.refusal):
                rows, failures = judge.rule(request, status)
                self._reporter.report(failures)
                with self._sender.scheduling() as scheduler:
                    if len(rows) or len(request.rows) == 1:
                        scheduler.blame(request, rows)
                    else:
                        scheduler.split(request)
                self._sender.pump()


def _encode(inputs: Sequence[Rows], schema: Schema) -> tuple[list[Chunk], list[FailedMutation]]:
    results = [encode(rows, schema) for rows in inputs]
    chunks = [chunk for chunk, _ in results if chunk]
    return chunks, [failure for _, failures in results for failure in failures]
