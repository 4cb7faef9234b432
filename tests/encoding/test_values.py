"""A value is encoded by its column's type, and arrives unchanged or is refused."""

import math
import time
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from google.api_core.datetime_helpers import DatetimeWithNanoseconds
from google.cloud.spanner_v1 import JsonObject
from google.protobuf.duration_pb2 import Duration

from spanner_sink import COMMIT_TIMESTAMP
from tests.encoding.decode import Refusal, instant, round_trip

ID = UUID("01234567-89ab-cdef-0123-456789abcdef")
EVENING = instant("2024-10-22T19:00:00Z")
ACCEPTED = {
    "INT64": [
        (np.int64(8), 8),
        (np.uint64(8), 8),
        (8.0, 8),
        (2**53 + 1, 2**53 + 1),
        (Decimal("8.00"), 8),
        ("+007", 7),
        ("1e3", 1000),
        ("-9223372036854775808", -(2**63)),
        (pd.NA, None),
    ],
    "FLOAT64": [
        (8, 8.0),
        (2**60, 2.0**60),
        (Decimal("0.1"), 0.1),
        ("-Infinity", -math.inf),
        ("0.10000000000000001", 0.1),
        ("0.000000", 0.0),
        ("5e-324", 5e-324),
    ],
    "FLOAT32": [
        (0.1, float(np.float32(0.1))),
        ("0.100000001", float(np.float32(0.1))),
        (np.float32(1.1), float(np.float32(1.1))),
        (3.4028235e38, float(np.finfo(np.float32).max)),
        (2**24, 2.0**24),
    ],
    "NUMERIC": [
        (Decimal("1.5000000000"), Decimal("1.5")),
        (Decimal("0E-10"), 0),
        ("1." + "0" * 100, 1),
        (0.1, Decimal("0.1")),
        (10**28, 10**28),
        (".5E+1", 5),
    ],
    "numeric": [("1e-30", Decimal("1e-30")), (10**200, 10**200)],
    "BOOL": [("TRUE", True), (np.False_, False), (1, True), (np.int8(0), False)],
    "STRING(2)": [("éé", "éé"), (np.str_("a"), "a")],
    "STRING(36)": [
        (ID, str(ID)),
        (Decimal("1.50E-7"), "0.000000150"),
        (datetime.min.time().replace(9, 30, 0, 250_000), "09:30:00.25"),
        (timedelta(days=1, seconds=61), "PT24H1M1S"),
        (pd.Timedelta(-1, "ns"), "PT-0.000000001S"),
    ],
    "BYTES(16)": [(ID, ID.bytes)],
    "BYTES(3)": [(bytearray(b"abc"), b"abc"), (Duration(seconds=1), b"\x08\x01")],
    "UUID": [(ID, ID), (str(ID).upper(), ID), (ID.bytes, ID)],
    "DATE": [("0001-01-01", date.min), (np.datetime64("2024-02-29"), date(2024, 2, 29))],
    "TIMESTAMP": [
        ("2024-10-22T12:00:00-07:00", EVENING),
        ("2024-10-22 19:00", EVENING),
        (datetime(2024, 10, 22, 12, tzinfo=timezone(timedelta(hours=-7))), EVENING),
        (datetime(2024, 10, 22, 19), EVENING),
        (pd.Timestamp("2024-10-22T12:00:00.000001001-07:00"), EVENING + 1001),
        (DatetimeWithNanoseconds(2024, 10, 22, 19, nanosecond=1001, tzinfo=UTC), EVENING + 1001),
        (np.datetime64("2024-10-22T19:00:00.000000001"), EVENING + 1),
        ("9999-12-31T23:59:59.999999999Z", instant("9999-12-31T23:59:59.999999999Z")),
        (COMMIT_TIMESTAMP, COMMIT_TIMESTAMP),
        (pd.NaT, None),
    ],
    "JSON": [
        ([{"a": 1}], '[{"a":1}]'),
        ({}, "{}"),
        ([], "[]"),
        ("null", "null"),
        (None, None),
        (True, "true"),
        (
            [2**64 - 1, 0.1 + 0.2, "1" * 30],
            f'[18446744073709551615,0.30000000000000004,"{"1" * 30}"]',
        ),
        (JsonObject([1]), "[1]"),
        ([date(2024, 2, 29), Decimal("1.50"), b"a", np.int8(1)], '["2024-02-29",1.5,"YQ==",1]'),
        ([Decimal("0.12345678901234567891"), ID], f'["0.12345678901234567891","{ID}"]'),
        (
            [pd.Timestamp("2024-10-22T12:00:00.000001001-07:00")],
            '["2024-10-22T19:00:00.000001001Z"]',
        ),
        ("[" * 80 + "]" * 80,) * 2,
        ('["\\\\", "\\"' + "[" * 200 + '"]',) * 2,
        ('{"e": "1e999", "zero": "\\u0000"}',) * 2,
    ],
    "jsonb": [
        ([2**70 + 1], "[1180591620717411303425]"),
        ("[1e400]", "[1e400]"),
        ('"\\\\u0000"',) * 2,
        ("[" * 5000 + "]" * 5000,) * 2,
    ],
    "ARRAY<JSON>": [([{"a": 1}], ['{"a":1}']), ([None, "null", []], [None, "null", "[]"])],
    "ARRAY<FLOAT32>(vector_length=>2)": [(np.ones(2, "f4"), [1.0, 1.0]), (None, None)],
}
REFUSED = {
    "INT64": [8.5, 2**63, 2.0**60, math.nan, True, "0x10", "", " 1", "1e999999", np.timedelta64(1)],
    "FLOAT64": [2**53 + 1, "9007199254740993", "1e999", "1e-999", "1,5", Decimal(1) / 3, 10**5000],
    "FLOAT32": [2**24 + 1, 0.123456789012, 1e39, 1e-60],
    "NUMERIC": [Decimal("1.1234567891"), 10**29, 0.1 + 0.2, Decimal("NaN"), math.inf, "1e-999999"],
    "numeric": ["Infinity", "1e200000"],
    "BOOL": [2, -1, 1.0, "yes"],
    "STRING(2)": ["abc", 1, b"a", "\ud800", Decimal(100), {"a": 1}, object()],
    "BYTES(3)": [b"abcd", "YQ=="],
    "UUID": ["0123", b"short", 1],
    "DATE": ["2023-02-29", "0000-01-01", "03/04/2024", datetime(2024, 1, 1, 12), 19000],
    "TIMESTAMP": [
        "2024-01-01T00:00:00.0000000001Z",
        "0001-01-01T00:00:00+01:00",
        "2024-01-01T23:59:60Z",
        datetime.max.replace(tzinfo=timezone(timedelta(hours=-1))),
        1_700_000_000,
    ],
    "JSON": [
        {"a": math.nan},
        {"a": {1}},
        b"{}",
        {"a": "\ud800"},
        [2**70 + 1],
        "0.12345678901234567891",
        "[1e-999]",
        "9007199254740993.0",
        "[0.12345678901234567]",
        "{'a': 1}",
        *("", "1,2", "[1", "NaN", "01", "1.", "[1,]", '"a\tb"', '"\\x"', '"\\ud800"', "{}{}"),
        "[" * 81 + "]" * 81,
        '{"a":' * 81 + "1" + "}" * 81,
        "[" * 100_000,
    ],
    "jsonb": ["{'a': 1}", '"\\u0000"', {"a": "\0"}],
    "ARRAY<INT64>": [[1.5], 1, "[1]", [[1]], np.ones((1, 1))],
    "ARRAY<FLOAT32>(vector_length=>2)": [[1.0], []],
}


@pytest.mark.parametrize("kind", ACCEPTED)
def test_accepted_alone_and_in_a_mixed_column(kind):
    values, expected = map(list, zip(*ACCEPTED[kind], strict=True))
    assert [round_trip(kind, [value])[0] for value in values] == expected
    assert round_trip(kind, values) == expected


@pytest.mark.parametrize("kind", REFUSED)
def test_refused_without_harm_to_its_neighbours(kind):
    good, stored = ACCEPTED.get(kind, [([1], [1])])[0]
    for index, bad in enumerate(REFUSED[kind]):
        *before, result, after = round_trip(kind, [good] * 40 + [bad, good])
        assert isinstance(result, Refusal), index
        assert [*before, after] == [stored] * 41
        assert isinstance(round_trip(kind, [bad])[0], Refusal), index


@pytest.mark.parametrize(
    ("kind", "array"),
    [
        ("INT64", pa.array([1, 2**63], pa.uint64())),
        ("NUMERIC", pa.array([1, Decimal("1e-10")], pa.decimal128(20, 10))),
        ("TIMESTAMP", pa.array([0, 2**60], pa.timestamp("s"))),
        ("DATE", pa.array([0, 2**30], pa.date32())),
        ("DATE", pa.array([0, 1], pa.timestamp("ns"))),
        ("STRING(1)", pa.array([None, 1])),
        ("ARRAY<INT64>", pa.array([[1.0, None], [2.0, 2.5]])),
    ],
)
def test_arrow_values_are_refused_row_by_row(kind, array):
    assert [isinstance(each, Refusal) for each in round_trip(kind, array)] == [False, True]


def test_a_time_without_a_zone_is_utc_wherever_the_writer_runs(monkeypatch):
    monkeypatch.setenv("TZ", "America/Los_Angeles")
    time.tzset()
    try:
        naive = [
            datetime(2024, 10, 22, 19),
            "2024-10-22T19:00:00",
            pd.Timestamp("2024-10-22 19:00"),
        ]
        assert round_trip("TIMESTAMP", naive) == [EVENING] * 3
    finally:
        monkeypatch.undo()
        time.tzset()
