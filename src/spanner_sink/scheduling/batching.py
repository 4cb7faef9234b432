"""Cutting a window into batches, by whichever limit binds first."""

import numpy as np

from spanner_sink.encoding.arrays import Vector
from spanner_sink.options import SpannerWriterOptions, WriteMethod
from spanner_sink.scheduling.window import Window

# Each BatchWrite group is answered by a message of its own, so a group per row would be slow;
# a group is also what fails together, so a request gets a few.
GROUP_SIZE = 100


def group_size(options: SpannerWriterOptions) -> int | None:
    return GROUP_SIZE if options.effective_write_method is WriteMethod.BATCH_WRITE else None


def cut(window: Window, options: SpannerWriterOptions) -> list[Vector]:
    """The positions of each batch. A mutation that is over a limit by itself travels alone."""
    count, ends, limit = len(window), window.ends, options.max_batch_bytes
    if count == 1:
        return [np.zeros(1, np.int64)]
    # Under a rate cap, no batch holds more than a second's worth.
    most = max(1, int(min(options.max_batch_mutations, options.max_rows_per_second or count)))
    cells = np.array([shape.cells for shape in window.shapes])[window.shape_of].cumsum()
    framing = [len(shape.prefix(1, limit)) for shape in window.shapes]
    group, positions, batches, start = group_size(options), np.arange(count), [], 0

    def fit(stop: int, reserved: int) -> int:
        room = int(ends[start]) + limit - reserved
        if int(ends[stop]) <= room:
            return stop
        return max(start + 1, int(ends.searchsorted(np.int32(max(room, 0)), "right")) - 1)

    while start < count:
        spent = cells[start - 1] if start else 0
        stop = int(cells.searchsorted(spent + options.max_batch_cells, "right"))
        stop = fit(max(start + 1, min(stop, start + most)), 0)
        present = np.unique(window.shape_of[start:stop]).tolist() if framing[1:] else [0]
        reserved = sum(framing[number] for number in present)
        stop = fit(stop, reserved + (max(framing) * ((stop - start - 1) // group) if group else 0))
        if stop < count:
            # A component that is cut in two makes the second batch wait for the first.
            whole = int(window.component.searchsorted(window.component[stop]))
            stop = whole if whole > start else stop
        batches.append(positions[start:stop])
        start = stop
    return batches
