"""The DDL runs in both dialects, holds its data, and only ever adds."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from spanner_sink import ConfigurationError, RpcError, SchemaError, ddl
from spanner_sink.schema import ColumnType, Kind
from spanner_sink.testing import LocalSpanner
from tests.helpers import blocks, connect

SCALARS = {
    "select": True,
    "Order": -(2**63),
    "ratio": 0.1,
    "price": Decimal("19.99"),
    "zip": "007",
    "data": b"\0\xff",
    "day": date(2024, 2, 29),
    "at": datetime(2024, 2, 29, 1, 2, 3, 4, UTC),
}


@pytest.fixture(scope="module", params=["googlesql", "postgresql"])
def local(request):
    with LocalSpanner(dialect=request.param) as local:
        yield local


@pytest.fixture
def writer(local):
    with connect(local) as writer:
        yield writer


def test_every_type_and_its_array_is_made_and_filled(local, writer):
    kept = SCALARS | {f"{name}s": [value, None] for name, value in SCALARS.items()}
    data = pa.Table.from_pylist([kept | {"clock": time(9, 30), "doc": {"on": date(2024, 1, 1)}}])
    data = data.append_column("vector", pa.array([[0.5]], pa.list_(pa.float32(), 1)))
    [statement] = ddl.create_table(writer, "Group", data, key=["order", "zip"])
    assert statement.startswith("CREATE TABLE")
    writer.write_arrow("Group", data)
    writer.flush()
    [(*stored, clock, doc, vector)] = local.rows("Group")
    assert stored == list(kept.values())
    assert (clock, doc.replace(" ", ""), vector) == ("09:30:00", '{"on":"2024-01-01"}', [0.5])
    table = writer.table("Group")
    assert table.key == ("Order", "zip") == tuple(c.name for c in table.columns if not c.nullable)


@pytest.mark.parametrize(
    "make",
    [list, pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.Table.from_pylist],
    ids=["dicts", "pandas", "polars", "lazy", "arrow"],
)
def test_with_no_key_equal_rows_are_all_kept(local, writer, make, request):
    name = request.node.callspec.id.replace("-", "_")
    data = make([{"id": 1, "row_id": "mine"}] * 3)
    ddl.create_table(writer, name, data)
    writer.write_arrow(name, data)
    writer.flush()
    assert writer.table(name).key == ("row_id_2",)
    assert [(len(key), *rest) for key, *rest in local.rows(name)] == [(36, 1, "mine")] * 3


def test_columns_are_added_on_request_and_none_is_changed(local, writer):
    ddl.create_table(writer, "grows", [{"id": 1, "a": 1, "b": "x"}], key="id")
    wider = [{"ID": 1, "a": "now text", "c": 0.5}]
    assert ddl.create_table(writer, "grows", wider) == []
    [statement] = ddl.create_table(writer, "grows", wider, add_columns=True)
    assert "ADD COLUMN" in statement
    columns = writer.client.schema(["grows"]).table("grows").columns
    kinds = {"id": Kind.INT64, "a": Kind.INT64, "b": Kind.STRING, "c": Kind.FLOAT64}
    assert {column.name: column.type.kind for column in columns} == kinds


def test_a_named_schema_is_made_once(local, writer):
    for name, count in (("Sales.a", 2), ("Sales.b", 1)):
        assert len(ddl.create_table(writer, name, [{"id": 1}], key="id")) == count
    writer.write_arrow("Sales.b", pa.table({"id": [1]}))
    writer.flush()
    assert local.rows("Sales.b") == [(1,)]


def test_several_writers_make_the_same_change_at_once(local):
    def make(number):
        with connect(local) as writer:
            ddl.create_table(writer, "raced", [{"id": 1}], key="id")
            added = dict.fromkeys(["shared", f"own{number}"], ColumnType(Kind.DATE))
            ddl.add_columns(writer.client, writer.table("raced"), added)
            return {each.name for each in writer.client.schema(["raced"]).table("raced").columns}

    with ThreadPoolExecutor(3) as pool:
        assert set().union(*pool.map(make, range(3))) == {"id", "shared", "own0", "own1", "own2"}


def test_a_refusal_that_is_no_race_is_raised():
    with LocalSpanner(engine="embedded") as local, connect(local) as writer:
        local.faults.deny("spanner.databases.updateDdl")
        with pytest.raises(RpcError, match="updateDdl"):
            ddl.create_table(writer, "T", [{"id": 1}])


def test_a_stream_is_left_unread():
    stream = pa.table({"n": pa.array([1], pa.uint64())}).to_reader()
    assert ddl.define_table("T", stream).column("n").type == ColumnType(Kind.NUMERIC)
    assert len(stream.read_all()) == 1


@pytest.mark.parametrize(
    ("name", "data", "key", "message"),
    [
        ("T", [{"a` INT64) PRIMARY KEY (); DROP TABLE `U": 1}], (), "does not allow the name"),
        ("T; DROP TABLE U", [{"a": 1}], (), "does not allow the name"),
        ("T", [{"Order Date": 1}], (), "say to 'Order_Date'"),
        ("T", [{"a": 1, "A": 2}], (), "'A' twice"),
        ("T", [{"a": 1}, {"a": 1, "A": 2}], (), "'A' twice"),
        ("T", [{1: 1, 2: 2}], (), "must be text"),
        ("T", [{"a": [1]}], "a", "no key can be"),
        ("T", [{"name": 1}], "nme", "no column 'nme'; the nearest is 'name'"),
        ("T", [], (), "no columns"),
        ("T", [{f"c{at}": 1 for at in range(1024)}], (), "1,025 columns"),
        ("T", iter([{"a": 1}]), (), "use up this iterator"),
    ],
)
def test_what_cannot_be_made_is_named(name, data, key, message):
    with pytest.raises((ConfigurationError, SchemaError), match=message):
        ddl.define_table(name, data, key=key)


def test_names_are_made_legal_and_distinct():
    given = ["a b", "a_b", "A-B", "Größe (m²)", "_id", "2024", "名前", "", "x" * 70, "x" * 71]
    *short, long, longer = ddl.legal_names(given, postgres=True)
    assert short == [
        *("a_b_2", "a_b", "A_B_3", "Grosse_m2"),
        *("c_id", "c_2024", "u540du524d", "column"),
    ]
    assert len(long) == len(longer) == 63
    assert long != longer


def test_the_manuals_example():
    [example] = blocks("docs/tables.md", "python")
    exec(example, {})
