"""Writing exactly once: changes are staged in a checkpoint, and written once it is complete.

Flink may replay other rows after a restart, or the same in another order, but never those that a
complete checkpoint covers. So only those are written, each with a position, by a writer whose
`exactly_once` name is in the same checkpoint. Whichever subtask restores the checkpoint opens that
name, which fences the old worker, and writes the staged changes again: the settled ones are
skipped. It does so before its own first checkpoint, and so before any subtask writes a newer row.
"""

import pickle
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from spanner_sink.errors import ConfigurationError
from spanner_sink.flink.changes import Changes, dump, load
from spanner_sink.flink.pipe import Kind
from spanner_sink.flink.task import Subtask
from spanner_sink.replication import ReplicaWriter

_SOURCE = "flink"


class _Staged(NamedTuple):
    first: int
    rows: int
    content: bytes

    def write(self, writer: ReplicaWriter) -> None:
        load(self.content).write(writer, _SOURCE, np.arange(self.first, self.first + self.rows))


class ExactlyOnce:
    def __init__(
        self, open_writer: Callable[[str], ReplicaWriter], subtask: Subtask, max_bytes: int
    ) -> None:
        if not subtask.checkpoint_millis:
            raise ConfigurationError(
                "Exactly-once writes rows when their checkpoint completes, so it needs streaming "
                "mode and 'execution.checkpointing.interval'"
            )
        self._subtask, self._max_bytes = subtask, max_bytes
        self._open: list[_Staged] = []
        self._open_bytes, self._open_since = 0, time.monotonic()
        self._sealed: dict[int, list[_Staged]] = {}
        """By the checkpoint that first held them, until they are known to be written."""
        self._completed = 0
        self._committer = ThreadPoolExecutor(1)
        self._commits: list[Future[None]] = []
        self._ended = self._failed = False
        # From the clock, so that no position comes twice even if an older savepoint is restored.
        self._next = time.time_ns()

        # The first subtask has the held changes (see routes.py), and must get its own state back.
        first = subtask.restored.take("staged-by-first")
        states = (first if subtask.owns(0) else []) + subtask.restored.take("staged")
        recovered = [self._recover(open_writer, **pickle.loads(state)) for state in states]
        self.writer, *self._retired = recovered or [open_writer(f"flink-{subtask.name}")]
        for writer in self._retired:
            writer.flush()
        self._written = 0, self.writer.checkpoint()
        """The last checkpoint whose changes are all settled or held, and those held at the time."""

    def _recover(
        self,
        open_writer: Callable[[str], ReplicaWriter],
        name: str,
        next_position: int,
        held: bytes,
        staged: list[tuple[int, int, bytes]],
    ) -> ReplicaWriter:
        self._next = max(self._next, next_position)
        writer = open_writer(name)
        writer.restore(held)
        for each in staged:
            _Staged(*each).write(writer)
        return writer

    def write(self, changes: Changes, routes: Any) -> None:
        if not len(routes):
            return
        self._open.append(staged := _Staged(self._next, len(routes), dump(changes)))
        self._next += staged.rows
        self._open_bytes += len(staged.content)
        # Input is slowed and never stopped, because the next barrier is behind it.
        share = 2 * self._open_bytes / self._max_bytes - 1
        due = self._open_since + share * self._subtask.checkpoint_millis / 1000
        time.sleep(max(0, due - time.monotonic()))

    def check(self) -> None:
        while self._commits and self._commits[0].done():
            self._commits.pop(0).result()
        self.writer.skip(0)

    def _wait_for_commits(self, but: int = 0) -> None:
        while len(self._commits) > but:
            self._commits.pop(0).result()

    def snapshot(self, checkpoint: int) -> None:
        # One may go on, so that the writer does not stand idle while the checkpoint is taken.
        self._wait_for_commits(but=1)
        written, held = self._written
        self._sealed = {number: part for number, part in self._sealed.items() if number > written}
        self._sealed[checkpoint], self._open = self._open, []
        state = {
            "name": self.writer.exactly_once,
            "next_position": self._next,
            "held": held,
            "staged": [tuple(each) for part in self._sealed.values() for each in part],
        }
        if self._subtask.subtask == 0:
            self._subtask.pipe.save(Kind.SHARED_STATE, "staged-by-first", pickle.dumps(state, 5))
        else:
            self._subtask.pipe.save(Kind.OWN_STATE, "staged", pickle.dumps(state, 5))
        self._open_bytes, self._open_since = 0, time.monotonic()

    def completed(self, checkpoint: int) -> None:
        covered = [number for number in self._sealed if self._completed < number <= checkpoint]
        if not covered:
            return
        self._completed = checkpoint
        staged = [each for number in covered for each in self._sealed[number]]
        self._commits.append(self._committer.submit(self._commit, checkpoint, staged))
        if self._ended and not self._awaits_checkpoint():
            # Flink ends the task once this returns.
            self._wait_for_commits()
            self.writer.flush()

    def _awaits_checkpoint(self) -> bool:
        later = (part for number, part in self._sealed.items() if number > self._completed)
        return bool(self._open) or any(later)

    def _commit(self, checkpoint: int, staged: list[_Staged]) -> None:
        if self._failed:  # Later changes must not overtake those that a restore will write.
            return
        self._failed = True
        for each in staged:
            each.write(self.writer)
        self._written, self._failed = (checkpoint, self.writer.checkpoint()), False
        while self._retired:  # No later restore will look for them.
            writer = self._retired.pop()
            writer.forget_progress()
            writer.close(flush=False)

    def finish(self) -> None:
        self._ended = True

    def close(self) -> None:
        self._wait_for_commits()
        if self._ended and self._awaits_checkpoint():
            raise ConfigurationError(
                "The job ended with no final checkpoint, so its last rows were not written. "
                "Exactly-once needs 'execution.checkpointing.checkpoints-after-tasks-finish'"
            )
        self.writer.close(flush=False)
