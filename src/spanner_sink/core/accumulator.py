"""The open window: what has been received and not yet sealed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.copying import Copier
from spanner_sink.encoding.rows import ArrowRows, Origin, Rows, merge_small
from spanner_sink.encoding.shape import Form
from spanner_sink.options import MIB, SpannerWriterOptions

# A window is this many full batches. Each has a fixed cost in Arrow calls, hence the floor; and
# several are held at once, hence the ceilings.
_BATCHES = 32
_FEWEST_ROWS, _MOST_ROWS = 1_000, 100_000
# By bytes it is a quarter of that: an allocator reuses buffers of this size, but maps larger ones
# afresh, and faulting those in would double the cost of large rows.
_FEWEST_BYTES, _MOST_BYTES = 8 * MIB, 128 * MIB


@dataclass(slots=True)
class Group:
    """Mutations with consecutive sequence numbers, which commit together or not at all."""

    first: int
    count: int
    token: object
    """Stands for the caller's future. None once that has its answer."""


@dataclass
class Received:
    """The contents of a window, as they came."""

    first: int
    objects: dict[Copier, tuple[list[int], list[tuple[Any, ...]]]] = field(default_factory=dict)
    """Sequence numbers and Python rows."""
    origins: dict[int, Origin] = field(default_factory=dict)
    arrow: list[ArrowRows] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)

    def by_form(self) -> list[Rows]:
        inputs: list[Rows] = [*merge_small(self.arrow)]
        for copier, (sequence, rows) in self.objects.items():
            inputs.append(copier.rows(np.array(sequence, np.int64), rows, self.origins))
        return sorted(inputs, key=lambda rows: int(rows.sequence[0]))


class Accumulator:
    def __init__(self, options: SpannerWriterOptions) -> None:
        self.most_rows = min(max(_BATCHES * options.max_batch_mutations, _FEWEST_ROWS), _MOST_ROWS)
        quarter = _BATCHES * options.max_batch_bytes // 4
        self.most_bytes = min(max(quarter, _FEWEST_BYTES), _MOST_BYTES)
        self.count = 0
        """Of all records received. The next one has this as its sequence number."""
        self._open()

    def _open(self) -> None:
        self.contents = Received(self.count)
        self.rows_left, self.bytes_left = self.most_rows, self.most_bytes
        self._unused = 0
        self.since = math.inf
        """When the oldest row came. Whoever adds the first sets it."""
        self.awaited = False
        """Whether a future waits for these rows, so that they should not linger."""

    @property
    def empty(self) -> bool:
        return self.rows_left == self.most_rows

    @property
    def full(self) -> bool:
        return self.rows_left <= 0 or self.bytes_left <= 0

    @property
    def size(self) -> int:
        return self.most_bytes - self.bytes_left - self._unused

    def seal(self) -> Received:
        contents = self.contents
        self._open()
        return contents

    def add(self, copier: Copier, row: tuple[Any, ...], size: int, origin: Origin | None) -> None:
        objects = self.contents.objects
        sequence, rows = objects.get(copier) or objects.setdefault(copier, ([], []))
        if origin:
            self.contents.origins[self.count] = origin
        sequence.append(self.count)
        rows.append(row)
        self.count += 1
        self.rows_left -= 1
        self.bytes_left -= size

    def add_rows(self, copier: Copier, block: Sequence[tuple[Any, ...]], size: int) -> None:
        sequence, rows = self.contents.objects.setdefault(copier, ([], []))
        sequence.extend(range(self.count, self.count + len(block)))
        rows.extend(block)
        self._take_room(len(block), size)

    def add_arrow(
        self,
        parts: Sequence[tuple[Form, Sequence[pa.Array], Vector | None]],
        size: int,
        source: str | None,
        positions: Vector | None,
        *,
        fills: bool,
    ) -> None:
        """Each part is a form, its columns, and which of their rows are its own (None for all).

        `fills` ends the window, for rows that were cut to fit it: the next would be a sliver.
        """
        count = len(parts[0][1][0])
        sequence = np.arange(self.count, self.count + count)
        for form, columns, only in parts:
            rows = ArrowRows(form, sequence, columns, source, positions)
            if only is None or only.all():
                self.contents.arrow.append(rows)
            elif only.any():
                self.contents.arrow.append(rows.take(only.nonzero()[0]))
        self._take_room(count, size)
        if fills and self.bytes_left > 0:
            self._unused, self.bytes_left = self.bytes_left, 0

    def group_last(self, count: int, token: object) -> None:
        """Make one group of the rows just added."""
        self.contents.groups.append(Group(self.count - count, count, token))
        self.awaited = True

    def _take_room(self, rows: int, size: int) -> None:
        self.count += rows
        self.rows_left -= rows
        self.bytes_left -= size
