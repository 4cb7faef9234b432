"""Avro, ORC, Excel and JSON arrays give exact values, and the flags apply to typed formats too."""

import io
import json
import sys
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from unittest import mock

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanner_sink.files.formats import json as json_format
from spanner_sink.files.text import records
from spanner_sink.schema import Table
from spanner_sink.testing import LocalSpanner
from tests.files.support import (
    KEEP,
    Database,
    as_avro,
    as_orc,
    as_parquet,
    as_workbook,
    letters,
    put,
    quick,
    spanner_export,
    target_for,
)

LAST = datetime(9999, 12, 31, 23, 59, 59, 999_999, UTC)
MONEY = Decimal("12345678901234567890123456789.123456789")


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard"])
def test_avro(db, codec):
    link = {
        "type": "record",
        "name": "Link",
        "fields": [{"name": "next", "type": ["null", "Link"]}],
    }
    fields = {
        "Id": "long",
        "Name": ["null", "string", "long"],
        "Amount": ["null", logical("bytes", "decimal", precision=38, scale=9)],
        "Day": logical("int", "date"),
        "Seen": logical("long", "timestamp-micros"),
        "Data": {"type": "fixed", "name": "Two", "size": 2},
        "Doc": link,
        "Tags": {"type": "array", "items": logical("string", "uuid")},
    }
    row = {"Day": date(1, 1, 1), "Seen": LAST, "Data": b"\xff\0", "Tags": [uuid.UUID(int=1)]}
    rows = [
        row | {"Id": 1, "Name": "007", "Amount": MONEY, "Doc": {"next": {"next": None}}},
        row | {"Id": 2, "Name": 2**60, "Amount": None, "Doc": {"next": None}},
    ]
    db.load({"items.avro": as_avro(fields, rows, codec=codec)})
    rest = (date(1, 1, 1), LAST, b"\xff\0", [str(uuid.UUID(int=1))])
    assert db.rows("Items", "Name,Amount,Doc,Day,Seen,Data,Tags") == [
        ("007", MONEY, '{"next":{"next":null}}', *rest),
        (str(2**60), None, '{"next":null}', *rest),
    ]


@pytest.mark.parametrize(
    ("kind", "value", "text"),
    [
        (logical("fixed", "uuid", name="U", size=16), bytes(15) + b"\1", str(uuid.UUID(int=1))),
        (logical("fixed", "duration", name="D", size=12), b"\1\0\0\0" * 3, "P1M1DT0.001S"),
        ({"type": "enum", "name": "E", "symbols": ["A", "B"]}, "B", "B"),
    ],
)
def test_avro_types_keep_their_meaning(db, kind, value, text):
    db.load({"items.avro": as_avro({"Id": "long", "Name": kind}, [{"Id": 1, "Name": value}])})
    assert db.rows("Items", "Name") == [(text,)]


def test_spanners_own_export(db):
    put(spanner_export())
    result = db.load("export")
    assert db.rows("People") == [(1, "Ann", None, "ann"), (2, "Bo", None, "bo")]
    assert db.rows("Pets") == [(2, 7)]
    assert "other than a table" in result.summary["notes"][0]["text"]


def test_spanners_export_has_its_own_encoding_of_postgresql_numerics():
    kind = logical("bytes", "decimal", precision=147455, scale=16383)
    fields = {"id": "long", "n": {"type": ["null", kind], "sqlType": "numeric"}}
    stored = [b"\0" + (2).to_bytes(4) + (-150).to_bytes(2, signed=True), b"\1", None]
    data = as_avro(fields, [{"id": key, "n": n} for key, n in enumerate(stored)])
    with LocalSpanner(
        "CREATE TABLE t (id bigint PRIMARY KEY, n numeric)", dialect="postgresql"
    ) as local:
        Database(local).load({"t.avro": data})
        assert [str(n) for _, n in local.rows("t")] == ["-1.50", "NaN", "None"]


def test_orc(db):
    table = pa.table(
        {
            "Id": [1, 2],
            "Amount": [MONEY, None],
            "Seen": pa.array([1, None], pa.timestamp("ns", "UTC")),
            "Counts": [[1, None], None],
        }
    )
    db.load({"items.orc": as_orc(table)})
    (amount, seen, counts), rest = db.rows("Items", "Amount,Seen,Counts")
    assert (amount, seen.nanosecond, counts, rest) == (MONEY, 1, [1, None], (None,) * 3)


@pytest.mark.parametrize("moment", [LAST, datetime(1, 1, 1), [datetime(9999, 12, 31)]])
def test_a_time_that_orc_cannot_give_is_a_stop_and_not_another_time(db, moment):
    table = pa.table({"Id": [1], "Tags" if isinstance(moment, list) else "Seen": [moment]})
    assert "items.orc" in db.load({"items.orc": as_orc(table)}, *KEEP, code=1).err
    assert db.rows("Items") == []


def test_excel_cells_keep_their_types_and_refusals_name_their_row(db):
    book = openpyxl.Workbook()
    moment = datetime(2024, 3, 4, 10, 20, 30, 500_000)
    for row in [
        ["Id", "Name", "Amount", "Active", "Day", "Seen", "Doc"],
        [1, 701, 19.99, True, datetime(2024, 3, 4), moment, "[1]"],
        [],
        [2.0, time(9, 5), "5", "no", "4 Mar 2024"],
        [3, timedelta(hours=36, seconds=5)],
        [4, None, "#DIV/0!"],
    ]:
        book.active.append(row)
    book.active["B2"].number_format = "00000"
    book.save("items.xlsx")
    result = db.load("items.xlsx", *KEEP, code=3)
    day = date(2024, 3, 4)
    assert db.rows("Items", "Name,Amount,Active,Day,Seen,Doc") == [
        ("00701", Decimal("19.99"), True, day, moment.replace(tzinfo=UTC), "[1]"),
        ("09:05:00", 5, False, day, None, None),
        ("36:00:05", *[None] * 5),
    ]
    assert result.summary["causes"][0]["examples"] == ["items.xlsx[Sheet], row 6"]


def test_each_sheet_is_a_table(db):
    sheets = {"Pets": [["Id", "Pet"], [1, 7]], "People": [["Id", "Name"], [1, "a"]], "Sheet3": []}
    db.load({"book.xlsx": as_workbook(sheets)})
    assert db.rows("Pets") == [(1, 7)]
    files = {"items.xlsx": as_workbook({"Read me": [["x"]], "Data": [["Id"], [5]]})}
    assert "--sheet" in db.load(files, code=1).err
    db.load(files, "--sheet", "data")
    assert db.rows("Items", "Id") == [(5,)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["Stock"], [], ["Id", "Name"], [1, "a"]], "--skip-lines 2"),
        ([["Id", "Amount"], [1, "=1+1"]], "never calculated"),
        ([["Id", "Name"], [1, "a", "b"]], "row 2: a cell has a value but its column has no name"),
    ],
)
def test_a_sheet_that_would_load_wrongly_is_a_stop(db, rows, message):
    assert message in db.load({"items.xlsx": as_workbook({"S": rows})}, code=1).err
    assert db.rows("Items") == []


def test_a_missing_library_names_its_extra(db, monkeypatch):
    files = {"items.xlsx": as_workbook({"S": [["Id"]]})}
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert "pip install 'spanner-sink[excel]'" in db.load(files, code=1).err


def test_a_json_array_counts_records_and_keeps_digits(db):
    text = (
        f'[\n {{"Id": 1, "Amount": {MONEY}}},\n 5, {{"Id": 1 2}},\n {{"Id": 4, "Name": " ]  ,"}}]'
    )
    result = db.load({"items.json": text}, *KEEP, code=3)
    assert db.rows("Items", "Id,Amount,Name") == [(1, MONEY, None), (4, None, " ]  ,")]
    assert [each.position for each in letters()] == [2, 3]
    assert result.summary["causes"][0]["examples"] == ["items.json, record 2"]
    assert "ends within" in db.load({"items.json": text[:-1]}, *KEEP, code=1).err


documents = st.recursive(
    st.none() | st.integers() | st.text(' "\\[]{},\né', max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("json") / "t.json"


@quick
@given(
    st.lists(documents, max_size=4),
    st.sampled_from([None, 2, "\t"]),
    st.booleans(),
    st.integers(1, 60),
)
def test_json_is_cut_into_its_records(path, values, indent, array, block_bytes):
    rows = [{"v": value} for value in values]
    texts = [json.dumps(each, indent=indent) + "\n" for each in ([rows] if array else rows)]
    path.write_text("".join(texts))
    target = target_for(path, Table("T", (), ()))
    with mock.patch.object(records, "BLOCK_BYTES", block_bytes):
        blocks = list(json_format._blocks(target.source, target.settings, 0))
    assert [json.loads(line) for each in blocks for line in io.BytesIO(each.data)] == rows


def test_the_flags_about_values_apply_to_typed_columns(db):
    table = pa.table(
        {
            "Id": [1, 2],
            "Name": ["-999", " a "],
            "Ratio": [-999.0, 0.5],
            "Seen": [1_709_547_630_000, None],
            "Data": ["00ff", None],
            "Counts": [["1,000", None], None],
            "Tags": [[" b "], []],
        }
    )
    files = {"items.parquet": as_parquet(table)}
    assert "--epoch-unit" in db.load(files, "--select", "Id,Seen", code=1).err
    flags = ["--null", "-999", "--trim", "--epoch-unit", "ms", "--binary", "hex"]
    db.load(files, *flags, "--thousands-mark", ",")
    assert db.rows("Items", "Name,Ratio,Seen,Data,Counts,Tags") == [
        (None, None, datetime(2024, 3, 4, 10, 20, 30, 0, UTC), b"\0\xff", [1000, None], ["b"]),
        ("a", 0.5, None, None, None, []),
    ]
