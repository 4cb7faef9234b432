"""Encoded bytes decode to the input, for every type and every layout of it."""

import json
import math
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.encoding.decode import round_trip

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def sized(alphabet):
    """Lengths on both sides of each point where a length prefix grows."""
    lengths = st.sampled_from([0, 1, 2, 3, 125, 126, 127, 128, 511, 512, 16380, 16381, 16384])
    return st.builds(lambda one, length: one * length, alphabet, lengths)


def nanos(moment):
    return (moment - EPOCH) // timedelta(microseconds=1) * 1000


def same(value):
    return value


NUMERICS = st.integers(1 - 10**38, 10**38 - 1).map(lambda digits: Decimal(f"{digits}e-9"))
DOCUMENTS = st.dictionaries(
    st.text(), st.none() | st.integers(-(2**63), 2**63) | st.lists(st.text()), max_size=3
)
# Type: values, their Arrow type, and what each should read back as.
TYPES = {
    "BOOL": (st.booleans(), pa.bool_(), same),
    "INT64": (st.integers(-(2**63), 2**63 - 1), pa.int64(), same),
    "FLOAT64": (st.floats(), pa.float64(), same),
    "FLOAT32": (st.floats(width=32), pa.float32(), same),
    "NUMERIC": (NUMERICS, pa.decimal128(38, 9), same),
    "numeric": (NUMERICS.map(lambda n: Decimal(f"{n:f}e-20")), pa.decimal256(70, 29), same),
    "STRING(MAX)": (st.text() | sized(st.just("a")), pa.large_string(), same),
    "BYTES(MAX)": (st.binary() | sized(st.just(b"\xff")), pa.binary(), same),
    "DATE": (st.dates(), pa.date32(), same),
    "TIMESTAMP": (st.datetimes(timezones=st.just(UTC)), pa.timestamp("us", "Asia/Tokyo"), nanos),
    "JSON": (DOCUMENTS.map(json.dumps), pa.string(), same),
    "UUID": (st.uuids().map(str), pa.string(), UUID),
}
quick = settings(max_examples=40, derandomize=True, database=None, deadline=None)


def comparable(value):
    if isinstance(value, list):
        return [comparable(element) for element in value]
    return (repr(value),) if isinstance(value, float) else value


def expect(values, read):
    return [v if v is None else expect(v, read) if isinstance(v, list) else read(v) for v in values]


@pytest.mark.parametrize("array", [False, True], ids=["scalar", "array"])
@pytest.mark.parametrize("name", TYPES)
@quick
@given(data=st.data())
def test_every_type_from_python_and_from_arrow(name, array, data):
    strategy, arrow, read = TYPES[name]
    if array:
        strategy, arrow = st.lists(st.none() | strategy, max_size=4), pa.list_(arrow)
        name = f"{name}[]" if name.islower() else f"ARRAY<{name}>"
    values = data.draw(st.lists(st.none() | strategy, min_size=1, max_size=20))
    expected = comparable(expect(values, read))
    assert comparable(round_trip(name, values)) == expected

    start, cut, stop = sorted(data.draw(st.integers(0, len(values))) for _ in range(3))
    whole = pa.array(values, arrow)
    sliced = pa.chunked_array([whole[start:cut], whole[cut:stop], whole])
    assert comparable(round_trip(name, sliced)) == expected[start:stop] + expected


@pytest.mark.parametrize("name", TYPES)
@settings(quick, max_examples=5)
@given(data=st.data())
def test_long_columns_which_take_faster_paths(name, data):
    strategy, arrow, read = TYPES[name]
    values = [None, *data.draw(st.lists(strategy, min_size=3, max_size=3))] * 300
    expected = comparable(expect(values, read))
    assert comparable(round_trip(name, pa.array(values, arrow)[5:])) == expected[5:]


def test_every_day_of_the_usual_years():
    days = pa.array(range(0, 36_525, 7), pa.int32()).view(pa.date32())
    assert round_trip("DATE", days) == days.to_pylist()


def test_json_that_is_whole_only_with_its_neighbour():
    results = round_trip("JSON", ["[1", "2]", "3,4", *["{}"] * 99])
    assert results == ["not valid JSON"] * 3 + ["{}"] * 99


@quick
@given(st.lists(st.integers(-(2**63) + 1, 2**63 - 1), min_size=1))
def test_nanoseconds(ticks):
    assert round_trip("TIMESTAMP", pa.array(ticks, pa.timestamp("ns"))) == ticks


@quick
@given(st.lists(st.tuples(st.datetimes(), st.integers(0, 999), st.sampled_from(["", "Z"]))))
def test_timestamp_text_to_the_nanosecond_in_any_year(moments):
    texts = [f"{m.isoformat(' ', 'microseconds')}{extra:03}{zone}" for m, extra, zone in moments]
    expected = [nanos(moment.replace(tzinfo=UTC)) + extra for moment, extra, _ in moments]
    assert round_trip("TIMESTAMP", pa.array(texts, pa.string())) == expected


@quick
@given(st.lists(st.floats(allow_nan=False), min_size=1), st.sampled_from(["r", ".17g", ".17e"]))
def test_floats_as_programs_print_them(floats, style):
    texts = [repr(each) if style == "r" else format(each, style) for each in floats]
    assert round_trip("FLOAT64", texts) == floats


def test_cells_of_ten_mebibytes():
    blob, text = bytes(range(256)) * 40_960, "\U0001f600" * 2_621_440
    for kind, big in (("BYTES(MAX)", blob), ("STRING(MAX)", text)):
        values = [big[:0], big, None, big[:1]]
        assert round_trip(kind, values) == round_trip(kind, pa.array(values)) == values
        assert round_trip(kind, [big + big[:1]])[0].startswith("longer than")


@pytest.mark.parametrize(
    ("kind", "array", "expected"),
    [
        ("STRING(9)", pa.array(["a", None, "a"]).dictionary_encode(), ["a", None, "a"]),
        ("STRING(9)", pa.array(["a", None], pa.string_view()), ["a", None]),
        ("BYTES(2)", pa.array([b"ab", None], pa.binary(2)), [b"ab", None]),
        ("ARRAY<INT64>", pa.array([[1, 2], None], pa.list_(pa.int8(), 2)), [[1, 2], None]),
        ("ARRAY<STRING(1)>", pa.array([["a"], []], pa.large_list(pa.string_view())), [["a"], []]),
        ("INT64", pa.nulls(2), [None, None]),
        ("ARRAY<DATE>", pa.nulls(1), [None]),
        ("DATE", pa.array([date(1, 1, 1)], pa.date64()), [date(1, 1, 1)]),
        ("DATE", pa.array([datetime(2024, 2, 29)], pa.timestamp("ns")), [date(2024, 2, 29)]),
        ("JSON", pa.array([{"a": [1]}, None]), ['{"a":[1]}', None]),
        ("JSON", pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())), ['{"k":1}']),
        ("FLOAT64", pa.array([-math.inf, None], pa.float32()), [-math.inf, None]),
    ],
)
def test_other_arrow_layouts(kind, array, expected):
    assert round_trip(kind, array) == expected
