"""Reads and queries: with parameters, and inside a read-write transaction."""

import pytest
from google.cloud import spanner
from google.cloud.spanner_v1 import param_types

from spanner_sink.testing.protos import TypeCode
from tests.testing.wire import insert

OWNERS = [insert("conf_owner", id=id_, name=name) for id_, name in enumerate("abc", 1)]


@pytest.mark.parametrize(
    ("googlesql", "postgresql", "wanted", "found"),
    [
        ("id IN UNNEST(@p1)", "id = ANY($1)", [3, 1, 9], [1, 3]),
        ("id NOT IN UNNEST(@p1)", "id <> ALL($1)", [3, 1], [2]),
        ("id IN UNNEST(@p1)", "id = ANY($1::bigint[])", [], []),
        ("UPPER(name) IN UNNEST(@p1)", "UPPER(name) = ANY($1)", ["B", "'"], [2]),
        ("id IN (SELECT k FROM UNNEST(@p1) AS k)", "id IN (SELECT k FROM UNNEST($1) k)", [2], [2]),
    ],
)
def test_array_parameters(server, googlesql, postgresql, wanted, found):
    server.wire.commit(*OWNERS)
    element = param_types.STRING if "name" in googlesql else param_types.INT64
    rows = server.query(
        f"SELECT id FROM conf_owner WHERE {postgresql if server.postgresql else googlesql} "
        "ORDER BY id",
        params={"p1": wanted},
        param_types={"p1": param_types.Array(element)},
    )
    assert rows == [(id_,) for id_ in found]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id FROM conf_owner WHERE STRUCT<id INT64, name STRING>(id, name) IN UNNEST(@keys)",
        "SELECT o.id FROM UNNEST(@keys) k JOIN conf_owner o ON o.id = k.id AND o.name = k.name",
    ],
)
def test_array_of_structs(server, sql):
    server.only("googlesql")
    server.wire.commit(*OWNERS)
    fields = {"id": param_types.INT64, "name": param_types.STRING}
    pair = param_types.Struct([param_types.StructField(*field) for field in fields.items()])
    types = {"keys": param_types.Array(pair)}
    assert server.query(sql, params={"keys": [(1, "b"), (2, "b")]}, param_types=types) == [(2,)]


def test_read_of_no_keys_gives_the_column_types(server):
    (part,) = server.wire.call(
        "StreamingRead", table="conf_owner", columns=["name", "id"], key_set={}
    )
    types = [field.type_.code for field in part.metadata.row_type.fields]
    assert types == [TypeCode.STRING, TypeCode.INT64]


def test_transaction_reads_then_writes(server):
    server.wire.commit(*OWNERS)

    def work(transaction):
        ((name,),) = transaction.read("conf_owner", ["name"], spanner.KeySet([[2]]))
        ((count,),) = transaction.execute_sql("SELECT COUNT(*) FROM conf_owner")
        transaction.insert("conf_owner", ["id", "name"], [(count + 1, name)])

    server.google.run_in_transaction(work)
    assert server.rows("conf_owner", "id name")[-1] == (4, "b")
