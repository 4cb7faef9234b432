"""A database's text gives the exact values under its --style, and never other values without."""

from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanner_sink.files.formats.csv import read
from spanner_sink.files.settings import Style
from spanner_sink.files.text import records
from spanner_sink.schema import Column, Table, parse_type
from tests.files.support import KEEP, letters, quick, target_for

NAMES = [("C:\\temp",), ("a\nb",), ('"q"',), (None,), ("\\N",), ("",), ("x\ty\r",)]
EXPORTS = {
    "COPY text": (
        "postgres",
        "items.txt",
        '1\tC:\\\\temp\n2\ta\\nb\n3\t"q"\n4\t\\N\n5\t\\\\N\n6\t\n7\t\\170\\ty\\x0d\n\\.\n',
    ),
    "COPY csv": (
        "postgres",
        "items.csv",
        '1,C:\\temp\n2,"a\nb"\n3,"""q"""\n4,\n5,\\N\n6,""\n7,"x\ty\r"\n',
    ),
    "mysqldump --tab": (
        "mysql",
        "items.txt",
        '1\tC:\\\\temp\n2\ta\\\nb\n3\t"q"\n4\t\\N\n5\t\\\\N\n6\t\n7\tx\\\ty\r\n',
    ),
    "INTO OUTFILE": (
        "mysql",
        "items.csv",
        '1,"C:\\\\temp"\n2,"a\\\nb"\n3,"\\"q\\""\n4,\\N\n5,"\\\\N"\n6,""\n7,"x\ty\r"\n',
    ),
    "Spark": (
        "spark",
        "items.csv",
        '1,C:\\temp\n2,"a\nb"\n3,"\\"q\\""\n4,\n5,\\N\n6,""\n7,"x\ty\r"\n',
    ),
}


@pytest.mark.parametrize(("style", "name", "text"), EXPORTS.values(), ids=EXPORTS)
def test_exact_with_the_style_and_a_stop_without(db, style, name, text):
    assert "--style" in db.load({name: text}, "--columns", "Id,Name", code=1).err
    db.load(name, "--columns", "Id,Name", "--style", style)
    assert db.rows("Items", "Name") == NAMES


@pytest.mark.parametrize("value", ["C:\\\\temp", "a\\nb", '"q"', "\\N", "NULL", "a\\\nb"])
def test_any_one_sign_of_a_style_is_a_stop_even_with_dead_letters(db, value):
    error = db.load({"items.tsv": f"Id\tName\n1\ta\n2\t{value}\n"}, *KEEP, code=1).err
    assert "items.tsv, line 3" in error
    assert "--style" in error
    assert db.rows("Items") == []


def test_backslashes_that_no_database_wrote_and_plain_text_stand(db):
    db.load({"items.tsv": "Id\tName\n1\tC:\\temp\\Docs\n"})
    db.load({"items.tsv": 'Id\tName\n2\ta\\nb\n3\t"q"\n4\tNULL\n5\t\n'}, "--style", "plain")
    assert db.rows("Items", "Name") == [("C:\\temp\\Docs",), ("a\\nb",), ("q",), ("NULL",), ("",)]


def test_the_mysql_client_writes_a_header_the_word_null_and_raw_bytes(db):
    text = b"Id\tName\tData\tActive\n1\tNULL\t\xff\\0\\n\\\\\r\t\x01\n2\ta\\tb\tNULL\t\\0\n"
    db.load({"items.txt": text}, "--style", "mysql")
    assert db.rows("Items", "Name,Data,Active") == [
        (None, b"\xff\0\n\\\r", True),
        ("a\tb", None, False),
    ]
    bad = db.load({"items.txt": b"Id\tName\n1\t\xff\n"}, "--style", "mysql", code=1)
    assert "not UTF-8" in bad.err
    files = {"items.txt": "Id\tData\n1\t0x89504E\n"}
    assert "--binary hex" in db.load(files, "--style", "mysql", code=1).err
    db.load(files, "--style", "mysql", "--binary", "hex")
    assert db.rows("Items", "Data")[0] == (b"\x89PN",)


def test_an_export_with_no_header_follows_the_table_less_its_generated_columns(db):
    result = db.load({"people": "1\tAnn\t\\N\n"}, "--style", "postgres")
    assert "order of the table's columns" in result.summary["notes"][0]["text"]
    assert db.rows("People") == [(1, "Ann", None, "ann")]
    assert "--header" in db.load({"people": "2\tname\tx\n"}, "--style", "postgres", code=1).err


def test_an_empty_field_is_null_where_the_column_allows_it(db):
    db.load({"people.csv": 'Id,Name,Note\n1,,\n2,"",""\n'})
    assert db.rows("People", "Name,Note") == [("", None), ("", "")]


def test_a_doubled_backslash_in_one_of_sparks_parts_is_a_stop(db):
    files = {"items/part-00000-a1.csv": 'Id,Name\n1,"a,\\\\b"\n'}
    assert "--style spark" in db.load(files, code=1).err
    db.load(files, "--style", "spark")
    assert db.rows("Items", "Name") == [("a,\\b",)]


@pytest.mark.parametrize(
    ("texts", "flags", "expected"),
    [
        (["\\x00ff", "\\x"], [], [b"\0\xff", b""]),
        (["0x89504E"], [], [b"\x89PN"]),
        (["[53 70]"], [], [b"Sp"]),
        (["74657374", "0x00"], ["--binary", "hex"], [b"test", b"\0"]),
        (["74657374"], ["--binary", "base64"], [b"\xef\x8e\xb9\xef~\xf8"]),
        (["AAAA", "/wA="], [], [b"\0\0\0", b"\xff\0"]),
        (['"dGVz\r\ndA=="'], [], [b"test"]),
        (["_wA="], ["--binary", "base64-url-safe"], [b"\xff\0"]),
        ([" é"], ["--binary", "raw"], [" é".encode()]),
    ],
)
def test_bytes(db, texts, flags, expected):
    db.load({"items.csv": "Id,Data\n" + "".join(f"{n},{t}\n" for n, t in enumerate(texts))}, *flags)
    assert [data for (data,) in db.rows("Items", "Data")] == expected


def test_hexadecimal_is_never_taken_for_base64(db):
    db.load({"items.csv": "Id,Data\n1,74657374\n2,00ff\n3,oops\n4,ab\n"}, *KEEP, code=3)
    assert db.rows("Items") == []
    assert "--binary hex or --binary base64" in letters()[0].reason


@pytest.mark.usefixtures("small_blocks")
def test_a_column_known_to_be_base64_stays_so(db):
    values = ["/wA="] * 100 + ["AAAA"] * 60
    db.load({"items.csv": "Id,Data\n" + "".join(f"{n},{t}\n" for n, t in enumerate(values))})
    assert db.rows("Items", "Data")[-1] == (b"\0\0\0",)


def test_postgresql_arrays(db):
    Path("items.csv").write_text(
        "Id,Counts,Tags,Blobs,Docs\n"
        r'1,"{1,NULL,3}","{a,""b c"",""NULL"",NULL,""\""\\"",""""}",'
        r'"{""\\x00ff""}","{""{\""a\"": 1}""}"'
        '\n2,{},{},,\n3,"{{1},{2}}",,,\n4,,"{a,}",,\n'
    )
    db.load("items.csv", *KEEP, code=3)
    assert db.rows("Items", "Counts,Tags,Blobs,Docs") == [
        ([1, None, 3], ["a", "b c", "NULL", None, '"\\', ""], [b"\0\xff"], ['{"a":1}']),
        ([], [], None, None),
    ]
    assert [(each.position, each.column) for each in letters()] == [(4, "Counts"), (5, "Tags")]


def as_postgres(value):
    escapes = {"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
    return "\\N" if value is None else value.translate(str.maketrans(escapes))


def as_mysql(value):
    escapes = {"\\": "\\\\", "\n": "\\\n", "\t": "\\\t", "\0": "\\0"}
    return "\\N" if value is None else value.translate(str.maketrans(escapes))


def as_spark(value):
    if value is None or (value and not set(value) & set('\t"\r\n')):
        return value or ""
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'


WRITERS = {Style.POSTGRES: as_postgres, Style.MYSQL: as_mysql, Style.SPARK: as_spark}
TABLE = Table("T", tuple(Column(name, parse_type("STRING(MAX)")) for name in "AB"), key=())
value = st.none() | st.text('Nn0x\\\t "\n\r\0é', max_size=8)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("styles") / "t.tsv"


@quick
@given(
    st.lists(st.tuples(value, value), max_size=6), st.sampled_from([*WRITERS]), st.integers(1, 99)
)
def test_whatever_they_write_is_read_back(path, rows, style, block_bytes):
    path.write_bytes("".join("\t".join(map(WRITERS[style], row)) + "\n" for row in rows).encode())
    target = target_for(path, TABLE, style=style, columns="A,B")
    with mock.patch.object(records, "BLOCK_BYTES", block_bytes):
        batches = list(read(target.source, target, 0))
    assert [record for batch in batches for record in batch.unparsed] == []
    columns = [[values.to_pylist() for values in batch.values.values()] for batch in batches]
    assert [row for each in columns for row in zip(*each, strict=True)] == rows
