"""Directories and patterns: which files are read, and into which tables."""

import gzip
import os
from pathlib import Path

import pyarrow as pa
import pytest

from tests.files.support import as_parquet, put


def part(*keys):
    return as_parquet(pa.table({"Id": pa.array(keys, pa.int64())}))


PARTITIONED = {
    "items/Name=eu/Day=2024-03-04/part-0.parquet": part(1),
    "items/Name=a%2Fb%3D007/Day=__HIVE_DEFAULT_PARTITION__/part-0.parquet": part(2),
    "items/Name=eu/Day=2024-03-04/part-1.parquet": b"",
    "items/Name=eu/Day=2024-03-04/.part-0.parquet.crc": "x",
    "items/_temporary/0/part-9.parquet": part(9),
    "items/_SUCCESS": "",
}


@pytest.mark.parametrize(
    "location", ["items", "items/", ".", "items/*", "items/*/*/*.parquet", "**/part-0.parquet"]
)
def test_partitions_are_columns_and_markers_are_passed_over(db, location):
    put(PARTITIONED)
    db.load(location)
    assert [
        (key, name, day and str(day)) for key, name, day in db.rows("Items", "Id,Name,Day")
    ] == [
        (1, "eu", "2024-03-04"),
        (2, "a/b=007", None),
    ]


def test_a_part_that_is_named_itself_has_its_partition_too(db):
    result = db.load({"items/run=5/Name=eu/part-0.parquet": part(1)})
    assert db.rows("Items", "Id,Name") == [(1, "eu")]
    assert result.summary["ignored_columns"] == {"Items": ["run"]}
    assert "no column 'run'" in db.load("items", code=1).err


def test_a_partition_can_be_part_of_the_key_of_text_with_no_header(db):
    put({"out/people/part-00000.csv": "1,Ann,\n", "out/pets/Id=1/part-00000.csv": "7\n8\n"})
    db.load("out", "--style", "spark")
    assert db.rows("Pets") == [(1, 7), (1, 8)]


def test_a_directory_of_files_and_directories_is_a_database(db):
    put(
        {
            "export/visits.jsonl": '{"Visit": 1, "Person": 2}\n',
            "export/public.pets/1/part-00000-x.csv": "Id,Pet\n1,1\n",
            "export/people/jan.csv": "Id,Name\n1,a\n",
            "export/people/feb.csv.gz": gzip.compress(b"Id,Name\n2,b\n"),
            "export/people/mar.csv.gz": gzip.compress(b""),
            "export/items-000000000001.csv": "Id\n5\n",
            "export/schema.sql": "CREATE TABLE ...",
        }
    )
    result = db.load("export")
    assert result.counts == (5, 5, 0, 0)
    assert "schema.sql is not a data file" in result.summary["notes"][0]["text"]
    assert db.load("export", "--resume").counts == (0, 0, 0, 0)
    put({"export/people/apr.csv": "Id,Name\n3,c\n"})
    assert db.load("export", "--resume").counts == (6, 6, 0, 0)


def test_parts_load_in_the_order_that_people_count(db):
    put({f"items/part-{n}.csv": f"Id,Name\n1,{n}\n" for n in (2, 10, 9)})
    db.load("items")
    assert db.rows("Items", "Name") == [("10",)]


def test_a_file_beside_one_named_after_a_table_is_not_taken_for_a_part(db):
    put({"items/items.csv": "Id\n1\n", "items/refunds.csv": "Id\n2\n"})
    assert "no table 'refunds'" in db.load("items", code=1).err


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"items/more.dat": "2"}, "more.dat: its name does not tell its format"),
        ({"items/_delta_log/0.json": "{}"}, "Delta Lake"),
        ({"items/metadata/v1.metadata.json": "{}"}, "Iceberg"),
        ({"items/items-00001-of-00002.csv": "Id\n2\n"}, "1 of the 2 parts"),
    ],
)
def test_a_directory_that_would_load_wrongly_is_a_stop(db, files, message):
    put({"items/part-0.csv": "Id\n1\n"} | files)
    assert message in db.load("items", code=1).err
    assert db.rows("Items") == []


def test_nothing_to_load_is_a_stop(db):
    Path("items").mkdir()
    assert "items holds nothing to load" in db.load("items", code=1).err
    assert "No file matches items/*.csv" in db.load("items/*.csv", code=1).err
    os.symlink("..", "items/up")
    assert "link to a directory above it" in db.load("items", code=1).err


def test_a_name_that_looks_like_a_pattern_is_a_name_first(db):
    db.load({"a[1].csv": "Id\n1\n"}, "--table", "Items")
    assert db.rows("Items", "Id") == [(1,)]


def test_columns_find_the_delimiter_of_a_file_with_no_header(db):
    db.load({"items.txt": "1\ta,b\n"}, "--columns", "Id,Name")
    assert db.rows("Items", "Id,Name") == [(1, "a,b")]
