"""What a worker does for its subtask, and how the client tells it which task that is."""

import base64
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from spanner_sink.flink.pipe import Pipe, Restored

ROUTE_BITS = 15
ROUTES = 1 << ROUTE_BITS
"""A record goes to subtask route % parallelism. Router.java has the same numbers."""

Metric = tuple[str, str, int]
"""Counter, gauge or accumulator; a name, with dots between groups; and a value."""


@dataclass(frozen=True)
class Subtask:
    pipe: Pipe
    restored: Restored
    subtask: int
    parallelism: int
    routed: bool
    """Whether records come by their routes. If not, each shared entry too goes to one subtask."""
    name: str
    """Shared only with other attempts of this subtask that start from the same checkpoint."""
    checkpoint_millis: int
    """The interval between checkpoints, or 0 if there are none."""

    def owns(self, route: Any) -> Any:
        """Whether this route, or each in an array, leads here."""
        return (route % ROUTES % self.parallelism == self.subtask) | (not self.routed)


class Task:
    """The calls that WorkerOperator.java makes, all on one thread but for `metrics`."""

    def take(self, batch: bytes) -> None:
        raise NotImplementedError

    def tick(self) -> None:
        """Called ten times a second while input is slow."""

    def snapshot(self, checkpoint: int) -> None:
        """Return once every record so far is dealt with, or saved through the pipe."""

    def completed(self, checkpoint: int) -> None:
        """The checkpoint is complete in the whole job."""

    def finish(self) -> None:
        """The input has ended. Checkpoints may follow."""

    def close(self) -> None:
        """The job is ending in good order. After a failure or a cancel the worker is killed."""

    def metrics(self) -> list[Metric]:
        return []


def pack_task(
    opener: Callable[[Subtask], Task], dumps: Callable[[Any], bytes] = pickle.dumps
) -> str:
    return base64.b64encode(dumps(opener)).decode()


def open_task(packed: str, subtask: Subtask) -> Task:
    task: Task = pickle.loads(base64.b64decode(packed))(subtask)
    return task
