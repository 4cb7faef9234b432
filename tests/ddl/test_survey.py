"""An inferred type holds every value, wherever in the data the odd one comes."""

import json
import math
from datetime import date, datetime, time
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanner_sink import ConfigurationError, ddl
from spanner_sink.ddl.statements import type_name
from spanner_sink.encoding import layouts
from spanner_sink.schema import parse_type
from tests.encoding.decode import Refusal, round_trip

TEXT = "STRING(MAX)"


class Number(str):
    pass


def inferred(add, *batches, postgres=False, key=()):
    survey = ddl.Survey()
    for batch in batches:
        add(survey, batch)
    return type_name(survey.table("T", key, postgres=postgres).column("V").type, postgres=postgres)


def text(survey, cells):
    survey.add_text("V", pa.array(cells, pa.string()))


def parsed(survey, lines):
    numbers = dict.fromkeys(("parse_int", "parse_float", "parse_constant"), Number)
    survey.add_json("V", [json.loads(line, **numbers) for line in lines], Number)


def objects(survey, values):
    survey.add_values("V", values)


def arrow(survey, array):
    survey.add_arrow(pa.table({"V": array}))


CASES = {
    text: [
        ("1", "-20", "INT64"),
        ("1", "", "INT64"),
        ("1", "9223372036854775807", "INT64"),
        ("1", "9223372036854775808", "NUMERIC"),
        ("1", "1" + "0" * 40, TEXT),
        *(("1", odd, TEXT) for odd in ("007", "+4930123", "1E5", "0x1F", "1,5", "NA", "true")),
        ("1", "19.99", "NUMERIC"),
        ("19.99", "12345678901234567890.123456789", "NUMERIC"),
        ("0.5", "0.30000000000000004", "FLOAT64"),
        ("0.5", "1.5e-07", "FLOAT64"),
        ("0.5", "NaN", "FLOAT64"),
        ("9007199254740993", "1e-20", TEXT),
        ("0.5", "0.12345678901234567891", TEXT),
        ("true", "FALSE", "BOOL"),
        ("t", "f", TEXT),
        ("2024-02-29", "0001-01-01", "DATE"),
        ("2024-02-29", "2023-02-29", TEXT),
        ("2024-02-29", "2024-03-01 00:00:01", "TIMESTAMP"),
        ("2024-02-29T10:00:00Z", "2024-02-29T10:00:00.0000000001Z", TEXT),
        ("2024-02-29T10:00:00Z", "spanner.commit_timestamp()", TEXT),
        ('{"a": 1}', "[]", "JSON"),
        *(("{}", odd, TEXT) for odd in ("{a}", '{"a":1,"a":2}', "[0.12345678901234567891]")),
        ("", None, TEXT),
    ],
    parsed: [
        ("1", "2.50", "NUMERIC"),
        ("1", "1E5", "FLOAT64"),
        ("1", '"1"', "JSON"),
        ('"1"', '"2"', TEXT),
        ('"2024-02-29"', "null", "DATE"),
        ('"2024-02-29"', '""', TEXT),
        ("true", "false", "BOOL"),
        ("[]", "[1, null]", "ARRAY<INT64>"),
        ("[]", "[]", f"ARRAY<{TEXT}>"),
        ("[1]", "[1.5]", "ARRAY<NUMERIC>"),
        ("[1]", '["a"]', "JSON"),
        ("[1]", "[[1]]", "JSON"),
        ("{}", '{"a": [0.12345678901234567891]}', TEXT),
        ("{}", '{"a": NaN}', TEXT),
    ],
    objects: [
        (1, None, "INT64"),
        (1, 2**63, "NUMERIC"),
        (1, 0.5, "FLOAT64"),
        (1, Decimal("0.5"), "NUMERIC"),
        (Decimal(1), Decimal("1e-10"), TEXT),
        (2**53 + 1, 0.5, "JSON"),
        (date.min, datetime.max, "TIMESTAMP"),
        (UUID(int=1), None, "STRING(36)"),
        (UUID(int=1), "none", TEXT),
        (time(9), None, TEXT),
        ("2024-02-29", "1", TEXT),
        ([], [1], "ARRAY<INT64>"),
        (np.ones(2, "f4"), None, "ARRAY<FLOAT32>"),
        ({"a": 1}, [1], "JSON"),
        (b"a", None, "BYTES(MAX)"),
    ],
}


@pytest.mark.parametrize(
    ("add", "usual", "odd", "expected"),
    [(add, *case) for add, cases in CASES.items() for case in cases],
)
def test_the_odd_value_first_last_or_in_a_later_batch(add, usual, odd, expected):
    many = [usual] * 40
    for batches in ([[odd, *many]], [[*many, odd]], [many, many, [odd]], [[odd], many]):
        assert inferred(add, *batches) == expected


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.lists(st.from_regex(r"[-+]?[0-9]{0,21}(\.[0-9]{0,12})?(e-?[0-9]{1,3})?", fullmatch=True)))
def test_whatever_looks_like_a_number_comes_back_the_same(cells):
    cells = [cell for cell in cells if cell]
    kind = inferred(text, [], *([cell] for cell in cells))
    for cell, stored in zip(cells, round_trip(kind, cells) if cells else [], strict=True):
        assert not isinstance(stored, Refusal)
        if kind == "FLOAT64":
            assert math.isclose(stored, float(cell), rel_tol=0)
        elif kind == "NUMERIC":
            assert stored == Decimal(cell)
        else:
            assert str(stored) == cell


@pytest.mark.parametrize(
    ("kind", "google", "postgres"),
    [
        (pa.uint32(), "INT64", "bigint"),
        (pa.uint64(), "NUMERIC", "numeric"),
        (pa.float16(), "FLOAT32", "real"),
        (pa.decimal128(38, 9), "NUMERIC", "numeric"),
        (pa.decimal128(38, 18), TEXT, "numeric"),
        (pa.dictionary(pa.int8(), pa.large_string()), TEXT, "text"),
        (pa.binary(16), "BYTES(MAX)", "bytea"),
        (layouts.UUID, "STRING(36)", "varchar(36)"),
        (pa.timestamp("ns"), "TIMESTAMP", "timestamptz"),
        (pa.time64("us"), TEXT, "text"),
        (pa.null(), TEXT, "text"),
        (pa.list_(pa.float32(), 3), "ARRAY<FLOAT32>", "real[]"),
        (pa.list_(pa.list_(pa.int8())), "JSON", "jsonb"),
        (pa.map_(pa.string(), pa.date32()), "JSON", "jsonb"),
    ],
)
def test_an_arrow_type(kind, google, postgres):
    assert type_name(ddl.column_type(kind)) == google
    assert type_name(ddl.column_type(kind, postgres=True), postgres=True) == postgres


def test_values_decide_only_where_the_arrow_type_is_too_wide():
    small, large = (pa.array([each], pa.uint64()) for each in (1, 2**63))
    assert inferred(arrow, small) == "INT64"
    assert inferred(arrow, small, large) == "NUMERIC"
    money, fine = (pa.array([Decimal(each)], pa.decimal128(38, 18)) for each in ("1.5", "1e-10"))
    assert inferred(arrow, money) == "NUMERIC"
    assert inferred(arrow, money, fine) == TEXT
    assert inferred(arrow, pa.array(["1"]), pa.nulls(1)) == TEXT


def test_typed_values_with_no_type_in_common_are_an_error():
    with pytest.raises(ConfigurationError, match="all the values of column 'V'"):
        inferred(arrow, pa.array([1]), pa.array(["a"]))
    for values in ([1, "a"], [object()]):
        with pytest.raises(ConfigurationError, match="all the values of column 'V'"):
            inferred(objects, values)


def test_keys_that_differ_as_text_stay_apart():
    assert inferred(text, ["1.1", "1.10"], key=["v"]) == TEXT
    assert inferred(text, ["1", "2"], key=["v"]) == "INT64"
    whole = pa.array([1], pa.decimal128(38, 0))
    assert inferred(arrow, whole, key=["V"], postgres=True) == "bigint"


def test_the_readers_conversion_is_the_one_tested():
    def german(survey, cells):
        survey.add_text("V", pa.array(cells), lambda text, _: pc.replace_substring(text, ",", "."))

    def lossy(survey, cells):
        survey.add_text("V", pa.array(cells), lambda text, _: pa.nulls(len(text), pa.string()))

    assert inferred(german, ["1,5"]) == "NUMERIC"
    assert inferred(lossy, ["1"]) == TEXT


def test_a_word_for_null_is_kept_and_pointed_out():
    survey = ddl.Survey()
    survey.add_text("Delay", pa.array(["1", "NA"]))
    survey.add_text("Country", pa.array(["DE", "NA"]))
    assert [str(each.type) for each in survey.columns()] == ["STRING", "STRING"]
    [note] = survey.notes()
    assert note.startswith("Delay is text")
    assert note.endswith("--null 'NA'")


def test_text_that_a_flag_could_read_is_pointed_out():
    survey = ddl.Survey()
    cells = {"Day": "03/04/2024", "Total": "1.234,50", "Zip": "02134", "Name": "Doe, J."}
    for name, cell in cells.items():
        survey.add_text(name, pa.array([cell]))
    assert survey.notes() == [
        "Day is text; if it holds dates, pass --date-order",
        "Total is text; if it holds numbers, pass --decimal-mark or --thousands-mark",
    ]


def test_parts_that_declare_different_types_are_an_error():
    def declare(survey, kind):
        survey.declare("V", parse_type(kind))

    assert inferred(declare, "STRING(9)", "STRING(9)") == "STRING(9)"
    with pytest.raises(ConfigurationError, match="all the values of column 'V'"):
        inferred(declare, "STRING(9)", "INT64")
