"""Writes that the very next mutation of their row overwrites, so that they need not be sent."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from spanner_sink.encoding import arrays
from spanner_sink.encoding.arrays import Vector
from spanner_sink.mutation import Operation
from spanner_sink.ordering.effects import Effects, unique_indexes
from spanner_sink.schema import Kind

_JUDGED_BY_SPANNER = (Kind.JSON, Kind.NAMED, Kind.UNKNOWN)


def overwritten(chunks: Sequence[Effects], position: Vector) -> Vector | None:
    """By position: whether the next one writes the same columns of the same row. None if none."""
    found = np.zeros(len(position), bool)
    for chunk in filter(_can_merge, chunks):
        positions, hashes = position[chunk.rows], chunk.row_hashes()
        order = positions.argsort()
        earlier, later = order[:-1], order[1:]
        alike = (positions[later] == positions[earlier] + 1) & (hashes[earlier] == hashes[later])
        earlier, later = earlier[alike], later[alike]
        # Equal hashes are not proof enough to leave a write out.
        same = chunk.named[earlier]
        for column in chunk.written(chunk.schema.identity(chunk.table)).key.values:
            same &= arrays.true(pc.equal(arrays.take(column, earlier), arrays.take(column, later)))
        found[positions[earlier[same]]] = True
    return found if found.any() else None


def _can_merge(chunk: Effects) -> bool:
    """Not where Spanner might refuse the earlier write for its values, which must be reported."""
    table, columns = chunk.table, chunk.chunk.shape.columns.values()
    return (
        chunk.operation in (Operation.INSERT_OR_UPDATE, Operation.UPDATE)
        and not chunk.chunk.shape.form.sparse
        and all(name in chunk.chunk.values for name in chunk.schema.identity(table))
        and not any(chunk.overwrites(key.columns) for key in table.foreign_keys)
        and not any(chunk.overwrites(index.key) for index in unique_indexes(table))
        and not any(c.generated and not table.is_derived(c.name) for c in table.columns)
        and not any(c.allows_commit_timestamp or c.type.kind in _JUDGED_BY_SPANNER for c in columns)
    )
