"""--create and --add-columns make room for every value, whatever the format."""

import subprocess
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from spanner_sink.testing import LocalSpanner
from tests.files.support import (
    COMMAND,
    Database,
    as_avro,
    as_orc,
    as_parquet,
    as_workbook,
    json_lines,
    put,
    spanner_export,
)


@pytest.fixture(params=["googlesql", "postgresql"])
def empty(request):
    with LocalSpanner(dialect=request.param) as local:
        yield Database(local)


def test_an_export_of_every_format(empty):
    records = [{"id": 1, "zip": "007"}, {"id": 2, "zip": None}]
    put(
        {
            "export/a.csv": "id,zip\n1,007\n2,\n",
            "export/b.jsonl": json_lines(*records),
            "export/c/zip=007/part-0.parquet": as_parquet(pa.table({"id": [1]})),
            "export/c/zip=__HIVE_DEFAULT_PARTITION__/part-0.parquet": as_parquet(
                pa.table({"id": [2]})
            ),
            "export/d.orc": as_orc(pa.Table.from_pylist(records)),
            "export/e.avro": as_avro({"id": "long", "zip": ["null", "string"]}, records),
            "export/Zip codes.xlsx": as_workbook({"Sheet1": [["id", "zip"], [1, "007"], [2]]}),
        }
    )
    for _ in range(2):
        assert empty.load("export", "--create", "--key", "id").counts == (12, 12, 0, 0)
    for table in [*"abcde", "Zip_codes"]:
        assert empty.rows(table) == [(1, "007"), (2, None)], table


@pytest.mark.usefixtures("small_blocks")
def test_a_late_odd_value_is_kept_and_no_key_is_guessed(empty):
    text = "id;Unit price;day\n" + "1;1,50;03/04/2024\n" * 50 + "007;2;\n"
    empty.load({"t.csv": text}, "--create", "--decimal-mark", ",", "--date-order", "dmy")
    rows = sorted(empty.rows("t", "id,Unit_price,day"), key=lambda row: row[0])
    assert rows == [("007", 2, None)] + [("1", Decimal("1.5"), date(2024, 4, 3))] * 50


def test_spanners_export_brings_its_keys_and_types(empty):
    put(spanner_export())
    for _ in range(2):
        empty.load("export", "--create")
    assert (empty.rows("People"), empty.rows("Pets")) == ([(1, "Ann"), (2, "Bo")], [(2, 7)])


def test_columns_are_added_only_on_request_and_not_in_a_dry_run(empty):
    files = {"t.jsonl": json_lines({"id": 1})}
    assert "CREATE TABLE" in empty.load(files, "--create", "--dry-run").out
    assert "--create" in empty.load(files, code=1).err
    empty.load(files, "--create", "--key", "t=id")
    files = {"t.jsonl": json_lines({"id": 2}, {"id": 3, "more": [1]})}
    assert "ADD COLUMN" in empty.load(files, "--add-columns", "--dry-run").out
    assert "--add-columns" in empty.load(files, "--create", code=1).err
    empty.load(files, "--add-columns")
    assert empty.rows("t") == [(1, None), (2, None), (3, [1])]


def test_mistakes_make_no_table_and_a_pipe_is_read_twice():
    with LocalSpanner() as local:
        db = Database(local)
        for text, flags, message in [
            ("a,b\n", ["--key", "c"], "'c'"),
            ("a,b\n", ["--key", "u=a"], "--key names table u"),
            ("a,b\n", ["--exclude", "c"], "--exclude names c"),
            ("a,b\n1,NULL\n", [], "--null 'NULL'"),
            ("a b,a-b\n", [], "--rename"),
            ("a\tb\n", ["--style", "postgres"], "--header"),
        ]:
            assert message in db.load({"t.csv": text}, "--create", *flags, code=1).err
        command = [*COMMAND, "load", "-", "--table", "t", "--create", "--key", "k", *db.flags]
        subprocess.run(command, input=b"k\n1\n", check=True)
        assert local.rows("t") == [(1,)]
