"""Whole columns give the bytes that one row at a time does, by each way of joining them."""

import math

import numpy as np
import pyarrow as pa
import pytest

from spanner_sink.encoding import wire

COLUMNS = [
    [-1, None, 2**63 - 1],
    ["", None, "é" * 70, "a"],
    [0.5, None, math.inf, math.nan, -math.inf],
    [True, None, False],
]


def table(count, columns):
    values = [(each * (count + 1))[: count + 1] for each in columns]
    cells = [wire.cells(pa.array(each)[1:]) for each in values]
    return cells, list(zip(*values, strict=True))[1:]


@pytest.mark.parametrize("count", [1, 7, 500])
@pytest.mark.parametrize("longest", [0, 511, 512, 4095, 4096])
def test_rows(count, longest):
    cells, rows = table(count, [*COLUMNS, ["x" * longest, None, "y"]])
    pieces = wire.wrap(3, wire.chain(cells, count))
    expected = [wire.row(3, row) for row in rows]
    assert pieces.join().to_pylist() == expected
    assert pieces.sizes.tolist() == list(map(len, expected))


@pytest.mark.parametrize("count", [1, 7, 500])
def test_cells_that_some_rows_leave_out(count):
    cells, rows = table(count, COLUMNS)
    present = np.random.default_rng(0).random((len(cells), count)) < 0.5
    joined = wire.wrap(3, wire.chain(list(map(wire.optional, cells, present)), count)).join()
    kept = [
        [v for v, keep in zip(*pair, strict=True) if keep]
        for pair in zip(rows, present.T, strict=True)
    ]
    assert joined.to_pylist() == [wire.row(3, row) for row in kept]
