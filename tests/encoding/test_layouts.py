"""Every Arrow layout arrives with its meaning, or is refused by name, in bounded memory."""

import json
from datetime import date
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanner_sink import ConfigurationError
from spanner_sink.encoding import layouts, scalars, streams
from spanner_sink.encoding.column import encode_column
from spanner_sink.schema import Column, ColumnType, Kind
from tests.encoding.decode import Refusal, round_trip

ID = UUID("01234567-89ab-cdef-0123-456789abcdef")
LISTS = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]
TEXT = st.text('a"\\\né', max_size=14)
LEAVES = st.sampled_from(
    [
        (pa.int8(), st.integers(-128, 127)),
        (pa.float64(), st.floats(allow_nan=False, allow_infinity=False)),
        (pa.bool_(), st.booleans()),
        (pa.null(), st.none()),
        (pa.string(), TEXT),
        (pa.large_string(), TEXT),
        (pa.string_view(), TEXT),
        (pa.dictionary(pa.int8(), pa.string()), st.sampled_from(["a", "bb"])),
    ]
)


@st.composite
def containers(draw, inner):
    kind, values = draw(inner)
    values = st.none() | values
    layout = draw(st.sampled_from([*LISTS, "fixed", "struct", "map"]))
    if layout == "fixed":
        return pa.list_(kind, 2), st.lists(values, min_size=2, max_size=2)
    if layout == "struct":
        return pa.struct({'a"': kind, "b": kind}), st.fixed_dictionaries(
            {'a"': values, "b": values}
        )
    if layout == "map":
        return pa.map_(pa.string(), kind), st.dictionaries(TEXT, values, max_size=2)
    return layout(kind), st.lists(values, max_size=3)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(containers(st.recursive(LEAVES, containers, max_leaves=3)), st.data())
def test_any_nesting_of_layouts_is_the_same_document(made, data):
    kind, strategy = made
    values = data.draw(st.lists(st.none() | strategy, min_size=1, max_size=6))
    start = data.draw(st.integers(0, len(values) - 1))
    array, values = pa.array(values, kind)[start:], values[start:]
    assert [text and json.loads(text) for text in round_trip("JSON", array)] == values
    plain = layouts.plain(array)
    plain.validate(full=True)
    assert list(map(scalars.to_python, plain)) == values


def struct(array):
    return pa.StructArray.from_arrays([array], ["v"])


@pytest.mark.parametrize(
    ("array", "text"),
    [
        (pa.array([1], pa.time64("ns")), "00:00:00.000000001"),
        (pa.array([45_296_500], pa.time32("ms")), "12:34:56.5"),
        (pa.array([86_400], pa.time32("s")), "24:00:00"),
        (pa.array([3_600_000_000_001], pa.duration("ns")), "PT1H0.000000001S"),
        (pa.array([-90], pa.duration("s")), "PT-1M-30S"),
        (pa.array([0], pa.duration("us")), "PT0S"),
        (pa.array([(14, -3, 10**9)], pa.month_day_nano_interval()), "P14M-3DT1S"),
        (layouts.UUID.wrap_array(pa.array([ID.bytes], pa.binary(16))), str(ID)),
        (pa.array([Decimal("1e-30")], pa.decimal256(60, 30)), f"0.{1:030}"),
    ],
)
def test_what_spanner_has_no_type_for_is_text(array, text):
    padded = pa.concat_arrays([array, array, array]).take([0, None, 1])[1:]
    assert round_trip("STRING(MAX)", padded) == [None, text]
    [document] = round_trip("JSON", struct(array))
    assert json.loads(document, parse_float=str) == {"v": text}
    reported = scalars.to_python(layouts.plain(array)[0])
    assert round_trip("STRING(MAX)", [reported]) == [text]
    assert isinstance(round_trip("INT64", array)[0], Refusal)


@pytest.mark.parametrize(
    ("array", "member"),
    [
        (pa.array([1], pa.timestamp("ns", "Asia/Tokyo")), '"1970-01-01T00:00:00.000000001Z"'),
        (pa.array([10], pa.timestamp("s")), '"1970-01-01T00:00:10"'),
        (pa.array([date(2024, 2, 29)]), '"2024-02-29"'),
        (pa.array([Decimal("12.5")]), "12.5"),
        (pa.array([Decimal("0.12345678901234567891")]), '"0.12345678901234567891"'),
        (pa.array([Decimal(f"1{0:030}.0")]), f"1{0:030}.0"),
        (pa.array([b"\xff"]), '"/w=="'),
        (pa.array([2.0]), "2.0"),
        (pa.array([[(1, True)]], pa.map_(pa.int8(), pa.bool_())), '{"1":true}'),
        (pa.array([{}], pa.struct([])), "{}"),
    ],
)
def test_inside_a_document(array, member):
    assert round_trip("JSON", struct(array)) == [f'{{"v":{member}}}']


def nest(array, depth):
    return nest(struct(array), depth - 1) if depth else array


@pytest.mark.parametrize(
    ("array", "reason"),
    [
        (pa.array([[1.0], [float("nan")]]), "NaN"),
        (pa.array([[("a", 1)], [("a", 1), ("a", 2)]], pa.map_(pa.string(), pa.int8())), "repeats"),
        (struct(pa.array([0, 2**30], pa.date32())), "years"),
        (struct(pa.array([0, -1], pa.int32()).view(pa.time32("s"))), "time of day"),
        (pa.array([None, b"{}"]), "binary given"),
        (nest(pa.array([None, [1]]), 80), "80 deep"),
    ],
)
def test_a_document_that_would_lose_something_is_refused(array, reason):
    good, bad = round_trip("JSON", array)
    assert not isinstance(good, Refusal)
    assert isinstance(bad, Refusal)
    assert reason in bad


def test_a_uuid_is_also_its_bytes_but_sixteen_bytes_are_not_text():
    stored = pa.array([ID.bytes], pa.binary(16))
    assert round_trip("BYTES(16)", layouts.UUID.wrap_array(stored)) == [ID.bytes]
    assert round_trip("UUID", layouts.UUID.wrap_array(stored)) == [ID]
    assert isinstance(round_trip("STRING(36)", stored)[0], Refusal)


def noted(name, array):
    field = pa.field("V", array.type, metadata={"ARROW:extension:name": name})
    return pa.table([array], schema=pa.schema([field]))


def test_a_byte_that_stands_for_a_boolean():
    [batch] = noted("arrow.bool8", pa.array([0, 7, None], pa.int8())).to_batches()
    assert streams.next_slice(batch, 9, 99)[0][0].to_pylist() == [False, True, None]


UNION = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])])


@pytest.mark.parametrize(
    ("table", "named"),
    [
        (pa.table({"V": UNION}), "union"),
        (pa.table({"V": struct(UNION)}), "union"),
        (pa.table(pd.DataFrame({"V": pd.period_range("2024-01", periods=2, freq="M")})), "period"),
        (pa.table(pd.DataFrame({"V": pd.interval_range(0, 2)})), "interval"),
        (
            pa.table({"V": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, 2, 2)))}),
            "tensor",
        ),
        (noted("duckdb.hugeint", pa.array([bytes(16)], pa.binary(16))), "hugeint"),
    ],
)
def test_storage_is_never_taken_for_a_value(table, named):
    with pytest.raises(ConfigurationError, match=f"Column 'V' holds .*{named}"):
        streams.open_stream(table)


BIG, COUNT = "x" * (150 << 10), 16_000
ZEROS = pa.array(np.zeros(COUNT, np.int32))
REPEATED = pa.DictionaryArray.from_arrays(ZEROS, [BIG])


@pytest.mark.parametrize(
    "array",
    [
        REPEATED,
        struct(REPEATED),
        pa.FixedSizeListArray.from_arrays(REPEATED, 1),
        pa.RunEndEncodedArray.from_arrays([COUNT], [BIG]),
        pa.ListViewArray.from_arrays(ZEROS, pa.array(np.ones(COUNT, np.int32)), pa.array([BIG])),
        pa.concat_arrays([pa.array([BIG], pa.string_view())] * COUNT),
    ],
    ids=lambda array: str(array.type)[:20],
)
def test_one_large_value_in_every_row_is_spelled_out_a_few_rows_at_a_time(array):
    pool = pa.default_memory_pool()
    peak = pool.max_memory()
    [column], size = streams.next_slice(pa.record_batch([array], ["V"]), COUNT, 1 << 20)
    assert len(column) == 6
    assert size == pytest.approx(column.nbytes, rel=0.01)
    assert BIG in str(column[5].as_py())
    assert pool.max_memory() - peak < 50 << 20


@pytest.mark.parametrize("wrap", [lambda array: array, struct], ids=["alone", "nested"])
def test_text_that_is_not_utf8_is_named(wrap):
    batch = pa.record_batch([wrap(pa.array([b"\xff"]).view(pa.string()))], ["V"])
    with pytest.raises(ConfigurationError, match="'V' holds text that is not UTF-8"):
        streams.next_slice(batch, 1, 99)


def test_a_document_too_large_for_any_request_is_refused_unread():
    text = pa.array(["1", " " * (101 << 20)])
    column, refused = Column("V", ColumnType(Kind.JSON)), {}
    encoded = encode_column(
        text, column, lambda rows, why: refused.update(dict.fromkeys(rows, why))
    )
    assert refused == {1: "a document of more than 100 MiB"}
    assert encoded.values.to_pylist() == ["1", None]
