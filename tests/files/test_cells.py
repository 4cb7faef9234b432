"""A cell's text is rewritten only where it has one meaning."""

import base64

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanner_sink.files.settings import Binary, DateOrder, EpochUnit, Settings
from spanner_sink.files.values.cells import convert
from spanner_sink.schema import parse_type
from tests.files.support import quick

DMY, MDY = {"date_order": DateOrder.DMY}, {"date_order": DateOrder.MDY}
GERMAN = {"decimal_mark": ",", "thousands_mark": "."}


def cells(texts, type_name, **settings):
    text = pa.array(["sliced off", *texts], pa.string()).slice(1)
    values, faults = convert(text, parse_type(type_name), Settings(**settings), csv=True)
    return values.to_pylist(), faults


@pytest.mark.parametrize(
    ("type_name", "text", "settings", "expected"),
    [
        ("STRING(MAX)", " NA ", {}, " NA "),
        ("STRING(MAX)", " a\u00a0", {"trim": True}, "a"),
        ("INT64", "", {}, None),
        ("INT64", " NA", {}, None),
        ("INT64", "\u22125 ", {}, "-5"),
        ("INT64", "1.000", {"decimal_mark": "."}, "1.000"),
        ("INT64", "1.000", GERMAN, "1000"),
        ("FLOAT64", "NaN", {}, "NaN"),
        ("FLOAT64", "-999", {"null": ("-999",)}, None),
        ("NUMERIC", "1,234", {}, "1,234"),
        ("NUMERIC", "1,234", {"decimal_mark": ","}, "1.234"),
        ("NUMERIC", "1,234", {"thousands_mark": ","}, "1234"),
        ("NUMERIC", "1,5", {"thousands_mark": ","}, "1,5"),
        ("NUMERIC", "0,123", {"thousands_mark": ","}, "0,123"),
        ("NUMERIC", "12,34,567.5", {"thousands_mark": ","}, "1234567.5"),
        ("NUMERIC", "-1.234.567,5", GERMAN, "-1234567.5"),
        ("NUMERIC", "1\u202f234,5", {"decimal_mark": ",", "thousands_mark": " "}, "1234.5"),
        ("BOOL", " Yes", {}, True),
        ("BOOL", "0", {}, False),
        ("BOOL", "maybe", {}, "maybe"),
        ("DATE", "2024/3/4", {}, "2024-03-04"),
        ("DATE", "4 Mar 2024", {}, "2024-03-04"),
        ("DATE", "March 4, 2024", {}, "2024-03-04"),
        ("DATE", "31/01/2024", {}, "31/01/2024"),
        ("DATE", "03.04.2024", DMY, "2024-04-03"),
        ("DATE", "3/4/2024", MDY, "2024-03-04"),
        ("DATE", "2024-03-04 00:00:00", {}, "2024-03-04"),
        ("DATE", "2024-03-04 10:00:00", {}, "2024-03-04 10:00:00"),
        ("TIMESTAMP", "2024-03-04 10:20:30.5+00", {}, "2024-03-04 10:20:30.5+00"),
        ("TIMESTAMP", "2024-03-04 10:20:30 +0530", {}, "2024-03-04 10:20:30+0530"),
        ("TIMESTAMP", "2024-03-04 10:20:30 UTC", {}, "2024-03-04 10:20:30Z"),
        ("TIMESTAMP", "3/4/2024 12:05 AM", MDY, "2024-03-04T00:05:00"),
        ("TIMESTAMP", "3/4/2024 1:05:09 pm", DMY, "2024-04-03T13:05:09"),
        ("TIMESTAMP", "2024-03-04", {}, "2024-03-04T00:00:00"),
        ("TIMESTAMP", "1700000000", {}, "1700000000"),
        ("TIMESTAMP", "-1.5", {"epoch_unit": EpochUnit.MS}, "1969-12-31T23:59:59.998500000Z"),
        ("JSON", "null", {}, "null"),
        ("JSON", "", {}, None),
        ("BYTES(MAX)", "NA", {}, None),
        ("BYTES(MAX)", "NULL", {}, b"5B\xcb"),
        ("some.Enum", "2", {}, 2),
        ("some.Proto", "CAE=", {}, b"\x08\x01"),
        ("ARRAY<NUMERIC>", "[0.10000000000000001]", GERMAN, ["0.10000000000000001"]),
        ("ARRAY<DATE>", '["4 Mar 2024", null]', {}, ["2024-03-04", None]),
        ("ARRAY<BYTES(MAX)>", '["", "/wA="]', {}, [b"", b"\xff\0"]),
        ("ARRAY<JSON>", '[{"a": 1.10}, "b", [1]]', {}, ['{"a":1.10}', '"b"', "[1]"]),
    ],
)
def test_rewriting(type_name, text, settings, expected):
    assert cells([text, None], type_name, **settings) == ([expected, None], {})


@pytest.mark.parametrize(
    ("type_name", "text", "settings", "reason"),
    [
        ("INT64", "12.000", {}, "one or a thousand"),
        ("NUMERIC", "1.234", {"decimal_mark": ","}, "--thousands-mark"),
        ("NUMERIC", "1.5", GERMAN, "a point in a number"),
        ("BYTES(MAX)", "/wA", {}, "not base64"),
        ("ARRAY<INT64>", "1,2", {}, "not an array"),
        ("ARRAY<INT64>", "[1,", {}, "not valid JSON"),
        ("ARRAY<STRING(MAX)>", '[["a"]]', {}, "cannot be arrays"),
        ("ARRAY<STRING(MAX)>", '["\\ud800"]', {}, "surrogate"),
        ("ARRAY<BYTES(MAX)>", '["", 1234]', {}, "not base64"),
        ("ARRAY<JSON>", "[" * 101 + "]" * 101, {}, "more than 100 deep"),
        pytest.param("ARRAY<JSON>", "[" * 10**6, {}, "more than 100 deep", id="very deep"),
        pytest.param("ARRAY<INT64>", "[" + "1," * 2_000_000 + "1]", {}, "2,000,000", id="long"),
    ],
)
def test_faults_are_pinned_on_their_own_row(type_name, text, settings, reason):
    _, faults = cells(["", text, ""], type_name, **settings)
    assert list(faults) == [1]
    assert reason in faults[1]


@quick
@given(st.lists(st.none() | st.binary(min_size=1, max_size=9)))
def test_a_column_of_base64_decodes_as_its_cells_do(values):
    texts = [value and base64.b64encode(value).decode() for value in values]
    assert cells(texts, "BYTES(MAX)", binary=Binary.BASE64) == (values, {})
