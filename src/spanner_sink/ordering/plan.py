"""A window's mutations in the order they will be sent. A position is an index into that order."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spanner_sink.encoding import arrays
from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.chunk import Chunk
from spanner_sink.encoding.shape import COMMIT_MUTATIONS, Run
from spanner_sink.mutation import Operation
from spanner_sink.ordering.entries import run_starts
from spanner_sink.ordering.hazards import Hazards
from spanner_sink.ordering.ledger import Ledger
from spanner_sink.schema import Schema

NO_GROUP = -1
_GROUP_MUTATIONS = 1  # MutationGroup.mutations


class Wait(NamedTuple):
    """A batch, and the batch that it waits for."""

    batch: int
    earlier: int
    earlier_plan: "Plan | None" = None
    """None for the batch's own plan."""


class Plan:
    """It does not change once `Draft.plan` has returned it."""

    def __init__(
        self,
        schema: Schema,
        chunks: Sequence[Chunk],
        places: Vector,
        component: Vector,
        group: Vector | None,
        rows_per_group: int | None,
    ) -> None:
        """`places` has, for each position, the row's index in the chunks laid end to end."""
        self.schema = schema
        self.chunks = chunks
        self.component = component
        """Rises with position. Mutations with the same number must keep their order."""
        self.group = group
        """The atomic group at each position, or NO_GROUP. A group's positions are consecutive."""
        self.rows_per_group = rows_per_group
        """For BatchWrite, the most rows in one of its groups. None means Commit."""
        self.shapes = list(dict.fromkeys(chunk.shape for chunk in chunks))
        self._places = places
        self._starts = np.array([0, *accumulate(map(len, chunks))])
        self.shape_of, encoded = np.zeros(len(places), np.int64), chunks[0].encoded
        if len(chunks) > 1:
            numbers = {shape: number for number, shape in enumerate(self.shapes)}
            by_place = np.repeat([numbers[chunk.shape] for chunk in chunks], np.diff(self._starts))
            self.shape_of = by_place[places]
            encoded = pa.concat_arrays([chunk.encoded for chunk in chunks], arrays.POOL)
        in_order = len(places) == 1 or (places[1:] > places[:-1]).all()
        self._encoded = encoded if in_order else arrays.take(encoded, places)
        self.ends = arrays.offsets(self._encoded)
        """Where each position's bytes start and end."""
        self._bytes = memoryview(self._encoded.buffers()[2])

        self.batches: list[Vector] = []
        self.waits: list[Wait] = []
        self.ledger: Callable[[], Ledger] | None = None
        """Made when first asked for, which that of a window that is never overlapped is not."""
        self.hazards: Hazards | None = None
        self.overwritten: Vector | None = None

    def __len__(self) -> int:
        return len(self._places)

    @cached_property
    def sequence(self) -> Vector:
        return np.concatenate([chunk.given.sequence for chunk in self.chunks])[self._places]

    def cells(self) -> Vector:
        by_place = np.concatenate([chunk.cells() for chunk in self.chunks])
        cells: Vector = by_place[self._places]
        return cells

    def group_starts(self, rows: Vector) -> Vector:
        """The indices at which these positions may be divided, from 0: never inside a group."""
        if self.group is None:
            return np.arange(len(rows))
        groups = self.group[rows]
        return np.flatnonzero(run_starts(groups) | (groups == NO_GROUP))

    def rounds(self, rows: Vector) -> list[Vector]:
        """The positions as successive commits, as few as will do."""
        if self.hazards is None:
            return [rows]
        starts = self.group_starts(rows)
        return self.hazards.rounds(rows, self.component, rows[starts])

    def by_chunk(self, rows: Vector) -> Iterator[tuple[Chunk, Vector, Vector]]:
        """Each chunk that has some of these positions, with them and their indices in it."""
        places = self._places[rows]
        numbers = self._starts.searchsorted(places, "right") - 1
        for number in np.unique(numbers).tolist():
            mask = numbers == number
            yield self.chunks[number], rows[mask], places[mask] - self._starts[number]

    def runs(self, rows: Vector, rows_per_group: int | None) -> list[Run]:
        """The rows as few runs: in an order that is safe for one commit, or as unordered groups.

        A transaction begins with a copy of one of its runs, so for a commit one run is one row.
        """
        if self.overwritten is not None:
            rows = rows[~self.overwritten[rows] | (np.diff(rows, append=-1) != 1)]
        cuts = [0, len(rows)]
        if len(self.shapes) > 1:
            shapes = self.shape_of[rows]
            steps = 0 if rows_per_group else self._steps(rows, shapes)
            rows = rows[(steps * len(self.shapes) + shapes).argsort(kind="stable")]
            cuts = [*run_starts(self.shape_of[rows]).nonzero()[0].tolist(), len(rows)]
        if rows_per_group:
            cuts = [at for span in pairwise(cuts) for at in range(*span, rows_per_group)]
            cuts.append(len(rows))
        elif len(rows) > 1:
            # Like Google's clients, prefer one that is not an insert, whose key may be generated.
            chosen = min(cuts[:-1], key=lambda at: self._inserts[self.shape_of[rows[at]]])
            cuts = sorted({*cuts, chosen + 1})
        first = int(rows[0])
        if len(self.shapes) == 1 and rows[-1] - first < len(rows):
            data, ends = self._bytes, self.ends[first:]
        else:
            taken = arrays.take(self._encoded, rows)
            data, ends = memoryview(taken.buffers()[2]), arrays.offsets(taken)
        number, runs = _GROUP_MUTATIONS if rows_per_group else COMMIT_MUTATIONS, []
        for a, b in pairwise(cuts):
            shape, body = self.shapes[self.shape_of[rows[a]]], data[ends[a] : ends[b]]
            runs.append(Run(shape, rows[a:b], shape.prefix(number, len(body)), body))
        return runs

    @cached_property
    def _inserts(self) -> list[bool]:
        return [shape.operation is Operation.INSERT for shape in self.shapes]

    def _steps(self, rows: Vector, shapes: Vector) -> Vector:
        """Passes through the shapes: a component moves to the next when it goes back a shape."""
        backward = np.zeros(len(rows), np.int64)
        np.less(shapes[1:], shapes[:-1], out=backward[1:])
        passed, components = backward.cumsum(), self.component[rows]
        steps: Vector = passed - passed[components.searchsorted(components)]
        return steps
