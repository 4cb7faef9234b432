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


def overwritten(all_effects: Sequence[Effects], position: Vector) -> Vector | None:
    """By position: whether the next one writes the same columns of the same row. None if none."""
    found = np.zeros(len(position), bool)
    for effects in filter(_can_merge, all_effects):
        positions, hashes = position[effects.rows], effects.row_hashes()
        order = positions.argsort()
        earlier, later = order[:-1], order[1:]
        alike = (positions[later] == positions[earlier] + 1) & (hashes[earlier] == hashes[later])
        earlier, later = earlier[alike], later[alike]
        # Equal hashes are not proof enough to leave a write out.
        same = effects.named[earlier] & ~(effects.grouped[earlier] & effects.table.has_checks)
        for column in effects.written(effects.schema.identity(effects.table)).key.values:
            same &= arrays.true(pc.equal(arrays.take(column, earlier), arrays.take(column, later)))
        found[positions[earlier[same]]] = True
    return found if found.any() else None


def _can_merge(effects: Effects) -> bool:
    """Not where Spanner might refuse the earlier write for its values, which must be reported."""
    table, columns = effects.table, effects.chunk.shape.columns.values()
    return (
        effects.operation in (Operation.INSERT_OR_UPDATE, Operation.UPDATE)
        and not effects.chunk.shape.form.sparse
        and all(name in effects.chunk.values for name in effects.schema.identity(table))
        and not any(effects.overwrites(key.columns) for key in table.foreign_keys)
        and not any(effects.overwrites(index.key) for index in unique_indexes(table))
        and not any(c.generated and not table.is_derived(c.name) for c in table.columns)
        and not any(c.allows_commit_timestamp or c.type.kind in _JUDGED_BY_SPANNER for c in columns)
    )
