"""The open window: what has been received and not yet planned."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.gather import Gather
from spanner_sink.encoding.rows import ArrowRows, Rows, merge_small
from spanner_sink.encoding.shape import Form
from spanner_sink.options import MIB, SpannerWriterOptions

# A window is enough full batches to fill every place in flight. Each has a fixed cost in Arrow
# calls, hence the floor; and a few are held at once, hence the ceilings.
_BATCHES = 32
_FEWEST_ROWS, _MOST_ROWS = 1_000, 100_000
# By bytes it is a quarter of that: an allocator reuses buffers of this size, but maps larger ones
# afresh, and faulting those in would double the cost of large rows.
_FEWEST_BYTES, _MOST_BYTES = 8 * MIB, 128 * MIB


class Intake:
    """Not thread-safe: the writer's lock guards it."""

    def __init__(self, options: SpannerWriterOptions) -> None:
        batches = max(_BATCHES, options.effective_max_in_flight)
        self.most_rows = min(max(batches * options.max_batch_mutations, _FEWEST_ROWS), _MOST_ROWS)
        quarter = batches * options.max_batch_bytes // 4
        self.most_bytes = min(max(quarter, _FEWEST_BYTES), _MOST_BYTES)
        # The windows in flight, some ready behind them, and some for what retries hold up.
        self.held_rows = 3 * self.most_rows
        self.held_bytes = min(6 * self.most_bytes, 3 * _MOST_BYTES)
        self.received = 0
        self.is_shut = False
        self._clear()

    def _clear(self) -> None:
        self.gathers: dict[tuple[Any, ...], Gather] = {}
        self._arrow: list[ArrowRows] = []
        self.rows_left, self.bytes_left = self.most_rows, self.most_bytes
        self.due = math.inf
        """When the linger of the oldest row runs out."""

    def shut(self) -> None:
        """Leave no room, so that a writer's fast path needs no check of its own for this."""
        self.is_shut, self.bytes_left = True, 0

    @property
    def empty(self) -> bool:
        return self.rows_left == self.most_rows

    def count(self, rows: int, size: int) -> None:
        self.received += rows
        self.rows_left -= rows
        self.bytes_left -= size

    def add_arrow(
        self,
        parts: Sequence[tuple[Form, Sequence[pa.Array], Vector | None]],
        size: int,
        source: str | None,
        positions: Vector | None,
    ) -> None:
        """Each part is a form, its columns, and which of their rows are its own (None for all)."""
        count = len(parts[0][1][0])
        sequence = np.arange(self.received, self.received + count)
        for form, columns, only in parts:
            rows = ArrowRows(form, sequence, columns, source, positions)
            if only is None or only.all():
                self._arrow.append(rows)
            elif only.any():
                self._arrow.append(rows.take(only.nonzero()[0]))
        self.count(count, size)

    def drain(self) -> list[Rows]:
        gathered = (gather.finish() for gather in self.gathers.values())
        inputs = [rows for rows in (*gathered, *merge_small(self._arrow)) if len(rows)]
        self._clear()
        return sorted(inputs, key=lambda rows: int(rows.sequence[0]))
