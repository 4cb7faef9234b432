"""Cutting a plan into batches, by whichever limit binds first."""

import math
from collections.abc import Sequence

import numpy as np

from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.chunk import Chunk
from spanner_sink.options import SpannerWriterOptions
from spanner_sink.ordering.plan import Plan


def fits_one_request(chunks: Sequence[Chunk], options: SpannerWriterOptions) -> bool:
    """A quick test for small windows. It leaves ample room for the bytes around the rows."""
    rows = sum(map(len, chunks))
    sizes = (
        c.encoded.get_total_buffer_size() + (len(c.shape.header) + 32) * len(c) for c in chunks
    )
    return rows == 1 or (
        rows <= _most_rows(options)
        and sum(chunk.shape.cells * len(chunk) for chunk in chunks) <= options.max_batch_cells
        and sum(sizes) <= options.max_batch_bytes
    )


def _most_rows(options: SpannerWriterOptions) -> int:
    """Under a rate cap, no batch holds more than a second's worth."""
    return max(1, int(min(options.max_batch_mutations, options.max_rows_per_second or math.inf)))


def cut(plan: Plan, options: SpannerWriterOptions) -> list[Vector]:
    """The positions of each batch. A mutation or group that is over a limit travels alone."""
    count, limit = len(plan), options.max_batch_bytes
    most = _most_rows(options)
    sent = np.ones(count, bool) if plan.overwritten is None else ~plan.overwritten
    sizes = np.diff(plan.ends)
    rows, cells, size = (_totals(each * sent) for each in (1, plan.cells(), sizes))
    framing = [len(shape.prefix(1, limit)) for shape in plan.shapes]
    starts = plan.group_starts(np.arange(count))
    if plan.overwritten is not None:
        starts = starts[(starts == 0) | sent[starts - 1]]
    edges = np.append(starts, count)
    positions, batches, start = np.arange(count), [], 0

    def fit(totals: Vector, room: int) -> int:
        return int(totals.searchsorted(totals[start] + room, "right")) - 1

    while start < count:
        stop = min(fit(rows, most), fit(cells, options.max_batch_cells), fit(size, limit))
        present = np.unique(plan.shape_of[start:stop]).tolist() if framing[1:] else [0]
        reserved = sum(framing[number] for number in present)
        if plan.rows_per_group:
            reserved += max(framing) * (max(stop - start - 1, 0) // plan.rows_per_group)
        else:  # One row is a message of its own: see `Plan.runs`.
            reserved += len(plan.shapes[plan.shape_of[start]].prefix(1, int(sizes[start])))
        stop = min(stop, fit(size, limit - reserved))
        if start < stop < count:
            # A component that is cut in two makes the second batch wait for the first.
            whole = int(plan.component.searchsorted(plan.component[stop]))
            stop = whole if whole > start else stop
        after = int(edges.searchsorted(max(start, stop), "right"))
        stop = int(edges[after - 1] if edges[after - 1] > start else edges[after])
        batches.append(positions[start:stop])
        start = stop
    return batches


def _totals(amounts: Vector) -> Vector:
    """The sum before each position, and after the last."""
    return np.concatenate([[0], amounts.cumsum(dtype=np.int64)])
