"""What every conversion returns."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc


class Cells(NamedTuple):
    values: pa.Array
    faults: dict[int, str]
    """Why a cell cannot be written, by row."""


def blanked(values: pa.Array, mask: pa.Array) -> pa.Array:
    if not mask.true_count:
        return values
    # Not a null scalar, with which pyarrow 16's if_else garbles a sliced array.
    return pc.if_else(mask, pa.nulls(len(values), values.type), values)


def faults_where(mask: pa.Array, reason: str) -> dict[int, str]:
    return dict.fromkeys(pc.indices_nonzero(mask).to_pylist(), reason)
