"""Every format loads from a file, compressed, from a pipe and from an object store."""

import bz2
import gzip
import io
import json
import lzma
import subprocess
import sys
import time
import zipfile
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.files.support import (
    COMMAND,
    KEEP,
    as_avro,
    as_orc,
    as_parquet,
    as_workbook,
    json_lines,
    letters,
    put,
)

ROWS = [(1, "007"), (2, "é")]
TABLE = pa.table({"id": [1, 2], "NAME": pa.array(["007", "é"]).dictionary_encode()})
CSV = "Id,Name\n1,007\n2,é\n".encode()


def as_arrow(new):
    sink = io.BytesIO()
    with new(sink, TABLE.schema) as writer:
        writer.write_table(TABLE, max_chunksize=1)
    return sink.getvalue()


def as_zip(*names):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, CSV)
    return sink.getvalue()


FILES = {
    "items.csv.gz": gzip.compress(CSV[:10]) + gzip.compress(CSV[10:]),
    "items.csv.bz2": bz2.compress(CSV),
    "items.csv.xz": lzma.compress(CSV),
    "items.csv.zst": pa.compress(CSV, "zstd", asbytes=True),
    "items.csv.lz4": pa.compress(CSV, "lz4", asbytes=True),
    "items.csv.zip": as_zip("items.csv", "__MACOSX/._items.csv"),
    "items.jsonl.gz": gzip.compress(json_lines(*TABLE.to_pylist()).encode()),
    "items.parquet": as_parquet(TABLE, row_group_size=1),
    "items.parquet.gz": gzip.compress(as_parquet(TABLE)),
    "items.json.gz": gzip.compress(json.dumps(TABLE.to_pylist(), indent=2).encode()),
    "items.avro": as_avro({"id": "long", "NAME": "string"}, TABLE.to_pylist()),
    "items.orc": as_orc(pa.Table.from_pylist(TABLE.to_pylist())),
    "items.xlsx": as_workbook({"Sheet1": [["Id", "Name"], *ROWS]}),
    "items.arrow": as_arrow(pa.ipc.new_file),
    "items.arrows": as_arrow(pa.ipc.new_stream),
}


@pytest.mark.parametrize("name", FILES)
def test_loads(db, name):
    db.load({name: FILES[name]})
    assert db.rows("Items", "Id,Name") == ROWS


@pytest.mark.parametrize("name", FILES)
def test_a_file_cut_short_is_an_error(db, name):
    assert f"Cannot read {name}" in db.load({name: FILES[name][:-12]}, code=1).err


@pytest.mark.parametrize("name", ["items.parquet", "items.arrows"])
def test_damaged_column_names_are_an_error(db, name):
    damaged = FILES[name].replace(b"NAME", b"\xff\xffME")
    assert f"Cannot read {name}" in db.load({name: damaged}, code=1).err


def test_an_archive_must_hold_one_file(db):
    assert "holds 2 files" in db.load({"items.csv.zip": as_zip("a", "b")}, code=1).err


def test_a_parquet_footer_that_counts_no_rows(db):
    # In Thrift: the file's count of three, and then the start of its list of row groups.
    data = as_parquet(pa.table({"Id": [1, 2, 3]})).replace(b"\x16\x06\x19\x1c", b"\x16\x00\x19\x1c")
    assert parquet.read_metadata(io.BytesIO(data)).num_rows == 0
    db.load({"items.parquet": data})
    assert db.rows("Items", "Id") == [(1,), (2,), (3,)]


def test_typed_columns_arrive_exactly_and_refusals_name_their_row(db):
    table = pa.table(
        {
            "Id": ["1", "2.000", "3"],
            "Amount": [Decimal("0.1"), None, Decimal("0.0000000001")],
            "Seen": pa.array([1, 2, 3], pa.timestamp("ns", "Asia/Tokyo")),
            "Data": [b"\xff", b"", None],
            "Counts": [[2**53 + 1, None], [], None],
        }
    )
    result = db.load({"items.parquet": as_parquet(table, row_group_size=2)}, *KEEP, code=3)
    ((amount, seen, data, counts),) = db.rows("Items", "Amount,Seen,Data,Counts")
    assert (amount, seen.nanosecond, data, counts) == (
        Decimal("0.1"),
        1,
        b"\xff",
        [2**53 + 1, None],
    )
    assert [(each.position, each.column) for each in letters()] == [(2, "Id"), (3, "Amount")]
    assert letters()[0].values["Seen"] == "1970-01-01T00:00:00.000000002Z"
    assert result.summary["causes"][0]["examples"] == ["items.parquet, row 2"]


def test_sparks_timestamps_keep_their_range_and_their_nanoseconds(db):
    last = datetime(9999, 12, 31, tzinfo=UTC)
    for key, seen in enumerate([pa.array([last, None]), pa.array([1, 1], pa.timestamp("ns"))]):
        table = pa.table({"Id": [key, key + 2], "Seen": seen})
        db.load({"items.parquet": as_parquet(table, use_deprecated_int96_timestamps=True)})
    (far,), (fine,), (null,), _ = db.rows("Items", "Seen")
    assert (far, fine.nanosecond, null) == (last, 1, None)


def test_parquet_from_standard_input(db):
    command = [*COMMAND, "load", "-", "--table", "items", "--format", "parquet", *db.flags]
    subprocess.run(command, input=FILES["items.parquet"], check=True)
    assert db.rows("Items", "Id,Name") == ROWS


def test_rows_from_a_quiet_pipe_do_not_wait_for_more(db):
    command = [*COMMAND, "load", "-", "--table", "items", *db.flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(CSV)
        while db.rows("Items", "Id,Name") != ROWS:
            assert process.poll() is None
            time.sleep(0.05)
    assert process.returncode == 0


@pytest.fixture(params=["gs://anonymous@", "s3://id:hunter2@"])
def bucket(request, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    put({f"a b/{name}": data for name, data in FILES.items()})
    command = [sys.executable, Path(__file__).with_name("bucket.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        query = f"scheme=http&endpoint_override=127.0.0.1:{int(server.stdout.readline())}"
        query += "&retry_limit_seconds=2" if "gs:" in request.param else "&region=us-east-1"
        yield lambda name: f"{request.param}b/a b/{name}?{query}"
        server.kill()


def test_object_stores(db, bucket):
    for name in ("items.csv.zip", "items.parquet", "items.avro", "items.csv.*"):
        db.load(bucket(name))
        assert db.rows("Items", "Id,Name") == ROWS
        assert db.load(bucket(name), "--resume").counts == (0, 0, 0, 0)
        db.clear()
    put({"a b/out/items/Ratio=2/part-0.csv": CSV, "a b/out/items/_SUCCESS": ""})
    db.load(bucket("out/"))
    assert db.rows("Items", "Id,Ratio") == [(1, 2), (2, 2)]


def test_a_missing_object_is_named_without_its_credentials(db, bucket):
    assert "://b/a b/none.csv: no such object" in db.load(bucket("none.csv"), code=1).err
    assert "hunter2" not in db.load(bucket("items.parquet") + "&wrong=1", code=1).err
    assert "hunter" not in db.load(bucket("x").replace("@", ":hunter/2@"), code=1).err


def test_a_pandas_index_that_parquet_holds_only_as_a_note_is_a_column(db):
    frame = pd.DataFrame({"Name": ["a", "b", "c"]}, pd.RangeIndex(30, 0, -10, name="Id"))
    frame.to_parquet("items.parquet", row_group_size=2)
    db.load("items.parquet")
    assert db.rows("Items", "Id,Name") == [(10, "c"), (20, "b"), (30, "a")]
