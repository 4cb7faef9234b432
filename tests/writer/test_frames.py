"""Frames and dicts arrive as they are, whatever Arrow would have made of them."""

from datetime import date, datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from spanner_sink import ConfigurationError, SpannerWriter
from spanner_sink.encoding import streams
from tests.helpers import KV, connect

ID = UUID(int=1)
FINE = pd.Timestamp("2024-01-02 10:20:30.123456789")


def text(value):
    return value.rfc3339() if hasattr(value, "rfc3339") else value


@pytest.mark.parametrize(
    ("kind", "given", "stored"),
    [
        ("JSON", [{"a": 1}, {"b": 2.5}, np.nan], ['{"a":1}', '{"b":2.5}', None]),
        ("STRING(MAX)", [ID, "x"], [str(ID), "x"]),
        ("NUMERIC", [10**25, None], [10**25, None]),
        ("NUMERIC", [Decimal("1.5"), Decimal(2)], [Decimal("1.5"), 2]),
        (
            "DATE",
            [date(2024, 1, 1), pd.Timestamp("2024-01-02")],
            [date(2024, 1, d) for d in (1, 2)],
        ),
        (
            "TIMESTAMP",
            [date(2024, 1, 1), datetime(2024, 1, 2, 10, 30), FINE],
            ["2024-01-01T00:00:00.000000Z", "2024-01-02T10:30:00.000000Z", f"{FINE.isoformat()}Z"],
        ),
    ],
)
def test_object_columns(embedded, kind, given, stored):
    local = embedded(f"CREATE TABLE T (Id INT64, V {kind}) PRIMARY KEY (Id)")
    with connect(local) as writer:
        writer.write_arrow("T", pd.DataFrame({"V": given}, dtype=object).rename_axis("Id"))
    assert [(key, text(value)) for key, value in local.rows("T")] == list(enumerate(stored))


@pytest.mark.parametrize("count", [2, 3, 16, 17])
def test_nat_leaves_its_neighbours_alone(embedded, count):
    local = embedded("CREATE TABLE T (Id INT64, V TIMESTAMP) PRIMARY KEY (Id)")
    with connect(local) as writer:
        frame = pd.DataFrame({"Id": range(count), "V": [pd.NaT] + [FINE] * (count - 1)})
        writer.write_arrow("T", frame)
    expected = [None] + [f"{FINE.isoformat()}Z"] * (count - 1)
    assert [text(value) for _, value in local.rows("T")] == expected


def test_a_stray_value_is_its_own_rows_fault_in_a_changelog(embedded):
    local, failures = embedded(KV), []
    frame = pd.DataFrame({"Id": [1, 2, 3, 1], "V": [10, "ten", 30, None]})
    with connect(local, failures.append) as writer:
        writer.write_arrow("T", frame, deletes=[False] * 3 + [True], positions=[5, 6, 7, 8])
    assert local.rows("T") == [(3, 30)]
    assert [(each.position, each.values["V"]) for each in failures] == [(6, "ten")]


def test_a_struct_is_copied(embedded):
    local = embedded("CREATE TABLE T (Id INT64, V JSON) PRIMARY KEY (Id)")
    numbers = np.array([1])
    with connect(local, linger=3600) as writer:
        struct = pa.StructArray.from_arrays([pa.array(numbers)], ["q"])
        writer.write_arrow("T", pa.table({"Id": [1], "V": struct}))
        numbers[:] = 9
    assert local.rows("T") == [(1, '{"q":1}')]


@pytest.mark.parametrize("given", [list, iter])
def test_a_dict_writes_only_the_columns_that_it_names(embedded, given):
    local = embedded("CREATE TABLE T (Id INT64, A INT64, B FLOAT64) PRIMARY KEY (Id)")
    with connect(local) as writer:
        writer.write_arrow("T", given([]))
        alike = [{"Id": 1, "A": 2**53 + 1, "B": 0.5}, {"B": 1, "A": 2.0, "Id": 2}]
        writer.write_arrow("T", given(alike))
        writer.write_arrow("T", given([{"Id": 1, "B": 9}, {"Id": 2, "A": None}]))
    assert local.rows("T") == [(1, 2**53 + 1, 9), (2, None, 1)]


def test_a_lazy_frame_is_run_a_part_at_a_time(embedded, monkeypatch):
    monkeypatch.setattr(streams, "_POLARS_ROWS", 10)
    local = embedded("CREATE TABLE T (Id INT64, V STRING(MAX)) PRIMARY KEY (Id)")
    query = pl.LazyFrame({"Id": range(50)}).filter(pl.col("Id") % 2 == 0)
    query = query.with_columns(V=pl.col("Id").cast(pl.String).cast(pl.Categorical))
    assert max(map(len, streams.open_stream(query)[1])) <= 10
    with connect(local) as writer:
        writer.write_arrow("T", query)
    assert local.rows("T") == [(each, str(each)) for each in range(0, 50, 2)]


def test_rounding_on_request_spares_the_key(embedded):
    local, failures = embedded("CREATE TABLE T (Id NUMERIC, V NUMERIC) PRIMARY KEY (Id)"), []
    with connect(local, failures.append, round_numbers=True) as writer:
        writer.write_arrow("T", pd.DataFrame({"Id": [0.3, 0.1 + 0.2], "V": [2 / 3, 1.0]}))
    assert local.rows("T") == [(Decimal("0.3"), Decimal("0.666666667"))]
    assert [each.column for each in failures] == ["Id"]


@pytest.mark.parametrize("dry_run", [False, True])
def test_text_that_is_not_json_is_refused_by_column(embedded, dry_run):
    local, failures = embedded("CREATE TABLE T (Id INT64, V JSON) PRIMARY KEY (Id)"), []
    how = {"emulator_endpoint": local.endpoint, "on_failure": failures.append, "dry_run": dry_run}
    with SpannerWriter(local.database, **how) as writer:
        writer.write_arrow("T", pa.table({"Id": [1, 2], "V": ["{}", "{'a': 1}"]}))
    assert [(f.position, f.column, f.reason) for f in failures] == [(1, "V", "not valid JSON")]


def polars_objects():
    return pl.DataFrame({"Id": [1], "V": pl.Series([b"abc"], dtype=pl.Object)})


@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        (lambda: pd.DataFrame({"Id": [1, 2]}), {"deletes": [False] * 3}, "one value for each row"),
        (lambda: pa.chunked_array([[1]]), {}, "ChunkedArray"),
        (polars_objects, {}, "'V' is of type Object"),
        (lambda: polars_objects().lazy(), {}, "'V' is of type Object"),
        (lambda: pl.DataFrame({"Id": [1]}, {"Id": pl.Int128}), {}, "'Id' is of type Int128"),
        (lambda: [{"Id": 1}, (2,)], {}, "dicts, not tuple; see write_rows"),
    ],
)
def test_what_cannot_be_written_is_named(embedded, make, arguments, message):
    local = embedded(KV)
    with connect(local) as writer, pytest.raises(ConfigurationError, match=message):
        writer.write_arrow("T", make(), **arguments)
    assert local.rows("T") == []


@pytest.mark.parametrize("value", ["1::UHUGEINT", "['1:00+02'::TIMETZ]", "{'a': '101'::BIT}"])
def test_a_duckdb_type_that_its_export_would_change_is_named(value):
    duckdb = pytest.importorskip("duckdb")
    with pytest.raises(ConfigurationError, match=r"'v' holds .* DuckDB's export changes"):
        streams.open_stream(duckdb.sql(f"SELECT 1 AS id, {value} AS v"))
    assert streams.open_stream(duckdb.sql("SELECT {'BIT': now()} AS v"))[0] == ["v"]
