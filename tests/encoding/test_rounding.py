"""On request a number becomes the nearest that its column holds, and nothing else is let in."""

import math
from decimal import ROUND_HALF_UP, Context, Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanner_sink.encoding.column import encode_column
from spanner_sink.schema import Column, parse_type

REFUSED = object()


def rounded(kind, values):
    refused = set()
    column = Column("V", parse_type(kind))
    normal = encode_column(values, column, lambda rows, _: refused.update(rows), rounding=True)
    return [REFUSED if at in refused else v for at, v in enumerate(normal.values.to_pylist())]


@pytest.mark.parametrize(
    ("kind", "value", "stored"),
    [
        ("FLOAT32", 0.123456789012, float(np.float32(0.123456789012))),
        ("FLOAT32", 2**24 + 1, 2.0**24),
        ("FLOAT32", -math.inf, -math.inf),
        ("FLOAT32", 1e39, REFUSED),
        ("FLOAT64", 2**53 + 1, 2.0**53),
        ("FLOAT64", Decimal(1) / 3, 1 / 3),
        ("FLOAT64", "inf", math.inf),
        ("FLOAT64", "1e999", REFUSED),
        ("FLOAT64", "1,5", REFUSED),
        ("NUMERIC", 0.1 + 0.2, "0.300000000"),
        ("NUMERIC", "-1.0000000005", "-1.000000001"),
        ("NUMERIC", "1.00000000049", "1.000000000"),
        ("NUMERIC", "9" * 29 + ".9999999995", REFUSED),
        ("NUMERIC", "1e999999", REFUSED),
        ("NUMERIC", math.nan, REFUSED),
        ("INT64", 8.5, REFUSED),
    ],
)
def test_rounding(kind, value, stored):
    assert rounded(kind, [None, value]) == [None, stored]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(-1e28, 1e28) | st.floats(-1, 1), min_size=1))
def test_floats_into_numeric_as_decimal_would_round_them(floats):
    context = Context(prec=40, rounding=ROUND_HALF_UP)
    expected = [Decimal(repr(each)).quantize(Decimal("1e-9"), context=context) for each in floats]
    assert list(map(Decimal, rounded("NUMERIC", pa.array(floats)))) == expected


def test_the_elements_of_a_vector():
    column, vectors = Column("V", parse_type("ARRAY<FLOAT32>")), [[1 / 3, 2 / 3], None]

    def cells(kind, **how):
        def reject(rows, reason):
            assert not len(rows)

        return encode_column(pa.array(vectors, pa.list_(kind)), column, reject, **how).cells.join()

    assert cells(pa.float64(), rounding=True) == cells(pa.float32())
