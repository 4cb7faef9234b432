"""Keeping an update from becoming a delete.

Flink often sends an update as a retraction and then the new row. A retraction that nothing
follows is a true delete: the key changed, or a filter no longer passes the row. So a delete is
dropped if its key is written again in time, and otherwise goes ahead late.
"""

import time
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from spanner_sink.encoding.arrays import Vector
from spanner_sink.flink.columns import UPDATE_BEFORE, Batch, from_bytes, to_bytes

_SHORT_WAIT, _LONG_WAIT = 1.0, 5.0
MAX_WAITING = 100_000
"""Beyond this many deletes, the oldest go ahead."""


class Retractions:
    """The deletes that are waiting, oldest first, each as its key and its route.

    If `harmful`, a delete followed by a write would lose data. Then every delete waits, for longer,
    and until a checkpoint has passed: an aligned barrier comes after both halves of an update.
    """

    def __init__(self, key: tuple[str, ...], *, harmful: bool, checkpoints: bool) -> None:
        self._key, self._harmful, self._checkpoints = list(key), harmful, checkpoints
        self._keys: pa.Table | None = None
        self._routes = np.empty(0, np.uint16)
        self._due = np.empty(0)
        self._before_barrier = 0
        """How many of them arrived before the last checkpoint."""

    def sift(self, batch: Batch) -> tuple[Batch, int]:
        """The rows to write now, and the number of deletes that later rows have cancelled."""
        deletes, waiting = batch.kinds % 2 == 1, len(self._due)
        if not waiting and not deletes.any():
            return batch, 0
        keys = pa.table(batch.data.select(self._key))
        if self._keys:
            keys = pa.concat_tables([self._keys, keys])
        numbered = pa.table([*keys.columns, np.arange(len(keys))], [*self._key, ""])
        last = np.zeros(len(keys), bool)
        last[numbered.group_by(self._key, use_threads=False).aggregate([("", "max")])["_max"]] = (
            True
        )

        cancelled = np.append(np.ones(waiting, bool), deletes) & ~last
        doubtful = deletes if self._harmful else batch.kinds == UPDATE_BEFORE
        waits = np.append(np.ones(waiting, bool), doubtful) & last
        self._before_barrier = int(waits[: self._before_barrier].sum())
        self._keys = keys.filter(waits).combine_chunks()
        self._routes = np.append(self._routes, batch.routes)[waits]
        self._due = np.append(self._due, self._deadlines(len(deletes)))[waits]
        return batch.filter(~(cancelled | waits)[waiting:]), int(cancelled.sum())

    def _deadlines(self, count: int) -> Vector:
        return np.full(count, time.monotonic() + (_LONG_WAIT if self._harmful else _SHORT_WAIT))

    def release(self, *, everything: bool = False) -> tuple[pa.Table, Vector] | None:
        """The keys and routes of the deletes that have waited long enough."""
        count = int(np.searchsorted(self._due, time.monotonic()))
        if self._harmful and self._checkpoints:
            count = min(count, self._before_barrier)
        count = len(self._due) if everything else max(count, len(self._due) - MAX_WAITING)
        if not count or self._keys is None:
            return None
        released = self._keys[:count], self._routes[:count]
        self._keys, self._routes = self._keys[count:], self._routes[count:]
        self._due = self._due[count:]
        self._before_barrier = max(0, self._before_barrier - count)
        return released

    def snapshot(self) -> bytes:
        self._before_barrier = len(self._due)
        return to_bytes(self._keys.append_column("", [self._routes])) if self._keys else b""

    def restore(self, states: list[bytes], owns: Callable[[Vector], Vector]) -> None:
        if states:
            saved = pa.concat_tables(map(from_bytes, states))
            saved = saved.filter(owns(saved[""].to_numpy()))
            self._keys, self._routes = saved.drop_columns([""]), saved[""].to_numpy()
            self._due = self._deadlines(len(saved))
