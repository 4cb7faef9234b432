"""Renaming and choosing columns, in any format, and saying which were left out."""

import pyarrow as pa
import pytest

from tests.files.support import as_parquet, json_lines, run

ROW = {"Item No": 1, "label": "a", "Ratio": 2, "secret": "x"}
FILES = {
    "items.csv": "Item No,label,Ratio,secret\n1,a,2,x\n",
    "items.jsonl": json_lines(ROW),
    "items.parquet": as_parquet(pa.Table.from_pylist([ROW])),
}
RENAME = ("--rename", "item no=Id", "--rename", "Items.label=Name")


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    "flags",
    [
        ("--select", "Id,label"),
        ("--exclude", "secret", "--exclude", "items.ratio"),
        ("--exclude", "Ratio", "--ignore-unknown-columns"),
    ],
)
def test_columns_are_renamed_and_left_out(db, name, flags):
    result = db.load({name: FILES[name]}, *RENAME, *flags)
    assert db.rows("Items", "Id,Name,Ratio") == [(1, "a", None)]
    assert result.summary["ignored_columns"] == {"Items": ["Ratio", "secret"]}


def test_a_name_with_its_table_leaves_other_tables_alone(db):
    files = {"items.csv": "Id,Name\n1,a\n", "people.csv": "Id,Name,Low\n1,b,b\n"}
    db.load(files, "--select", "Items.Id")
    assert (db.rows("Items", "Name"), db.rows("People", "Name")) == ([(None,)], [("b",)])
    assert "Ignored in People: Low." in run("load", "people.csv", *db.flags).out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--exclude", "Nmae"), "--exclude names nmae, which no file has"),
        (("--select", "Id,Nmae"), "--select names nmae"),
        (("--rename", "Nmae=Day"), "--rename names nmae"),
        (("--rename", "Name"), "OLD=NEW"),
        (("--rename", "Name=Id"), "named twice"),
        (("--exclude", "Id"), "missing: Id"),
    ],
)
def test_a_mistake_stops_the_load_before_any_write(db, flags, message):
    assert message in db.load({"items.csv": "Id,Name\n1,a\n"}, *flags, code=1).err
    assert db.rows("Items") == []
