"""A window: encoded mutations in the order they will be sent. A position is an index into it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spanner_sink.encoding import arrays
from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.chunk import Chunk
from spanner_sink.encoding.rows import Rows
from spanner_sink.encoding.shape import Shape
from spanner_sink.scheduling.entries import run_starts
from spanner_sink.scheduling.hazards import Hazards
from spanner_sink.scheduling.ledger import Ledger
from spanner_sink.scheduling.unique import Owners
from spanner_sink.schema import Schema


class Run(NamedTuple):
    """Rows of one shape that go on the wire as one Mutation message."""

    shape: Shape
    rows: Vector
    body: memoryview

    @property
    def size(self) -> int:
        return len(self.shape.prefix(1, len(self.body))) + len(self.body)


class Window:
    def __init__(
        self, schema: Schema, chunks: Sequence[Chunk], places: Vector, component: Vector
    ) -> None:
        """`places` has, for each position, the row's index in the chunks laid end to end."""
        self.schema = schema
        self.chunks = chunks
        self.component = component
        """Rises with position. Mutations with the same number must keep their order."""
        self.shapes = list(dict.fromkeys(chunk.shape for chunk in chunks))
        self._places = places
        self._starts = np.array([0, *accumulate(map(len, chunks))])
        self.shape_of, encoded = np.zeros(len(places), np.int64), chunks[0].encoded
        if len(chunks) > 1:
            numbers = {shape: number for number, shape in enumerate(self.shapes)}
            by_place = np.repeat([numbers[chunk.shape] for chunk in chunks], np.diff(self._starts))
            self.shape_of = by_place[places]
            encoded = pa.concat_arrays([chunk.encoded for chunk in chunks], arrays.POOL)
        in_order = (places[1:] > places[:-1]).all()
        self._encoded = encoded if in_order else arrays.take(encoded, places)
        self.ends = arrays.offsets(self._encoded)
        """Where each position's bytes start and end."""
        self.size = int(self.ends[-1])
        self._bytes = memoryview(self._encoded.buffers()[2])
        self.settled = np.zeros(len(places), bool)
        self.maybe_written = np.zeros(len(places), bool)
        """An attempt whose outcome will never be known carried these."""

        self.batches: list[Vector] = []
        self.waits: list[tuple[int, int]] = []
        self.ledger: Callable[[], Ledger] | None = None
        """Made when first asked for, which a window that is never overlapped is not."""
        self.hazards: Hazards | None = None
        self.unique_values: list[Owners] = []

    def __len__(self) -> int:
        return len(self._places)

    @property
    def sequence(self) -> Vector:
        return np.concatenate([chunk.given.sequence for chunk in self.chunks])[self._places]

    def by_chunk(self, rows: Vector) -> Iterator[tuple[Chunk, Vector, Vector]]:
        """Each chunk that has some of these positions, with them and their indices in it."""
        places = self._places[rows]
        numbers = self._starts.searchsorted(places, "right") - 1
        for number in np.unique(numbers).tolist():
            mask = numbers == number
            yield self.chunks[number], rows[mask], places[mask] - self._starts[number]

    def unsettled(self) -> list[Rows]:
        remaining = self.by_chunk((~self.settled).nonzero()[0])
        return [chunk.given.take(np.sort(indices)) for chunk, _, indices in remaining]

    def runs(self, rows: Vector, group_size: int | None) -> list[Run]:
        """The rows as few runs: in an order that is safe for one commit, or as unordered groups."""
        cuts = [0, len(rows)]
        if len(self.shapes) > 1:
            shapes = self.shape_of[rows]
            order = shapes if group_size else self._steps(rows, shapes) * len(self.shapes) + shapes
            rows = rows[order.argsort(kind="stable")]
            cuts = [*run_starts(self.shape_of[rows]).nonzero()[0].tolist(), len(rows)]
        if group_size:
            cuts = [at for span in pairwise(cuts) for at in range(*span, group_size)] + [len(rows)]
        first = int(rows[0])
        if len(self.shapes) == 1 and rows[-1] - first < len(rows):
            data, ends = self._bytes, self.ends[first:]
        else:
            taken = arrays.take(self._encoded, rows)
            data, ends = memoryview(taken.buffers()[2]), arrays.offsets(taken)
        return [
            Run(self.shapes[self.shape_of[rows[a]]], rows[a:b], data[ends[a] : ends[b]])
            for a, b in pairwise(cuts)
        ]

    def _steps(self, rows: Vector, shapes: Vector) -> Vector:
        """Passes through the shapes: a component moves to the next when it goes back a shape."""
        backward = np.zeros(len(rows), np.int64)
        np.less(shapes[1:], shapes[:-1], out=backward[1:])
        passed, groups = backward.cumsum(), self.component[rows]
        steps: Vector = passed - passed[groups.searchsorted(groups)]
        return steps
