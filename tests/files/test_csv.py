"""A CSV file as people save it gives the clean file's rows, or a message that names the cause."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from tests.files.support import KEEP, letters

CLEAN = """Id,Name,Amount,Active,Day,Seen
1,007,1234.5,true,2024-03-04,2024-03-04T10:20:30Z
2,"é, \"\"b\"\"",,false,,
"""
COLUMNS = "Id,Name,Amount,Active,Day,Seen"
ROWS = [
    (1, "007", Decimal("1234.5"), True, date(2024, 3, 4), datetime(2024, 3, 4, 10, 20, 30, 0, UTC)),
    (2, 'é, "b"', None, False, None, None),
]


def separated(delimiter):
    return CLEAN.replace(", ", "@").replace(",", delimiter).replace("@", ", ")


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n  \n,,,,,\n"),
    "semicolons": separated(";"),
    "tabs": separated("\t"),
    "spaces after commas": separated(", "),
    "Excel's first line": "sep=;\n" + separated(";"),
    "untidy header": CLEAN.replace("Id,Name", ' ID ,"name" '),
    "an empty last column": CLEAN.replace("\n", ",\n"),
    "NA": CLEAN.replace(",,false,,", ",NA,false,NULL,\\N"),
    "spaces and capitals": CLEAN.replace("1234.5,true", " 1234.5 ,TRUE"),
    "another zone": CLEAN.replace("T10:20:30Z", " 03:20:30-0700"),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_gives_the_clean_result(db, text):
    assert db.load({"items.CSV": text}).counts == (2, 2, 0, 0)
    assert db.rows("Items", COLUMNS) == ROWS


SETTLED = {
    "day and month": (CLEAN.replace("2024-03-04,", "03/04/2024,"), 2, "--date-order mdy"),
    "thousands": (CLEAN.replace("1234.5", '"1,234.5"'), 2, "--thousands-mark ,"),
    "decimal comma": (separated(";").replace("1234.5", "1234,5"), 2, "--decimal-mark ,"),
    "both marks": (
        separated(";").replace("1234.5", "1.234,5"),
        2,
        "--thousands-mark . --decimal-mark ,",
    ),
    "epoch": (CLEAN.replace("2024-03-04T10:20:30Z", "1709547630"), 2, "--epoch-unit s"),
    "title": ("Stock by Name\n\n" + CLEAN, 1, "--skip-lines 2"),
    "cp1252": (CLEAN.encode("cp1252"), 3, "--encoding cp1252"),
    "UTF-16": (CLEAN.encode("utf-16"), 1, "--encoding utf-16"),
    "extra column": (CLEAN.replace("\n", ",x\n"), 1, "--ignore-unknown-columns"),
    "unnamed column": (
        CLEAN.replace("\n", ",x\n").replace("Seen,x", "Seen,"),
        2,
        "--ignore-unknown-columns",
    ),
}


@pytest.mark.parametrize(("text", "line", "flags"), SETTLED.values(), ids=SETTLED)
def test_names_the_line_and_the_flag_that_settles_it(db, text, line, flags):
    error = db.load({"items.csv": text}, code=1).err
    assert f"items.csv, line {line}" in error
    assert flags in error
    db.load("items.csv", *flags.split())
    assert db.rows("Items", COLUMNS) == ROWS


def test_a_comma_with_two_readings_offers_both_flags(db):
    error = db.load({"items.csv": 'Id,Amount\n1,"1,234"\n'}, code=1).err
    assert "--thousands-mark , or --decimal-mark ," in error
    assert "234" not in error


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (",EUR,%", "if it is units"),
        ("Total,5,", "totals row"),
        ("1,(5.00),", "minus sign"),
        ("1,5 EUR,", "a unit, symbol or word"),
        ("1,#DIV/0!,", "spreadsheet error"),
    ],
)
def test_what_no_flag_can_settle_is_named_too(db, row, cause):
    assert cause in db.load({"items.csv": f"Id,Amount,Ratio\n{row}\n"}, code=1).err


def test_a_file_without_a_header_is_not_quoted_in_the_message(db):
    error = db.load({"items.csv": CLEAN.partition("\n")[2]}, code=1).err
    assert "--columns" in error
    assert "007" not in error
    db.load("items.csv", "--columns", COLUMNS)
    assert db.rows("Items", COLUMNS) == ROWS


def test_text_is_loaded_as_it_stands_unless_told_otherwise(db):
    files = {"items.csv": 'Id,Name\n1,NA\n2,"NA"\n3,\n4,""\n5, a \n'}
    notes = db.load(files).summary["notes"]
    assert db.rows("Items", "Name") == [("NA",), ("NA",), (None,), ("",), (" a ",)]
    assert "--null 'NA'" in notes[0]["text"]
    assert "--trim" in notes[1]["text"]
    db.load(files, "--null", "NA", "--null", "", "--trim")
    assert db.rows("Items", "Name") == [(None,), ("NA",), (None,), ("",), ("a",)]


def test_arrays_bytes_and_json(db):
    text = 'Id,Tags,Data,Doc\n1,"[""a,b"",null]",/wA=,"[{""a"":1}]"\n2,[],,null\n3,,NA,\n'
    db.load({"items.csv": text})
    assert db.rows("Items", "Tags,Data,Doc") == [
        (["a,b", None], b"\xff\0", '[{"a":1}]'),
        ([], None, "null"),
        (None, None, None),
    ]


@pytest.mark.usefixtures("small_blocks")
def test_lines_are_counted_through_quoted_newlines_blanks_and_blocks(db):
    good = "".join(f'{n},"a\r\nb"\r\n\r\n' for n in range(50))
    bad = 'x,y\n1,2,3\n4\n5,"a"b\nId,Name\n'
    result = db.load({"items.csv": f'Id,Name\n{good}{bad}50,5" disk'}, *KEEP, code=3)
    assert result.counts == (56, 51, 5, 0)
    assert [(each.position, each.input or each.values) for each in letters()] == [
        (152, {"Id": "x", "Name": "y"}),
        (153, "1,2,3"),
        (154, "4"),
        (155, '5,"a"b'),
        (156, "Id,Name"),
    ]
    assert db.rows("Items", "Name")[-2:] == [("a\r\nb",), ('5" disk',)]


@pytest.mark.parametrize("last", ["c", '"c"'])
def test_an_unclosed_quote_never_swallows_rows(db, last):
    files = {"items.tsv": f'Id\tName\n1\t"a\n2\tb\n3\t{last}\n'}
    error = db.load(files, *KEEP, code=1).err
    assert "line 2" in error
    assert "--no-quotes" in error
    db.load(files, "--no-quotes")
    assert db.rows("Items", "Name") == [('"a',), ("b",), (last,)]


def test_an_empty_file_is_an_error_and_a_bare_header_is_remarked_on(db):
    assert "items.csv is empty" in db.load({"items.csv": ""}, code=1).err
    assert db.load({"items.csv": "Id\n"}).summary["notes"][0]["text"] == "items.csv holds no rows"
