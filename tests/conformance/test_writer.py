"""The writer, judged by each server and read back by Google's client."""

import base64
import dataclasses
import datetime
import json
import math
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest
from google.api_core.datetime_helpers import DatetimeWithNanoseconds

from spanner_sink import (
    COMMIT_TIMESTAMP,
    Mutation,
    SchemaError,
    SpannerWriter,
    SpannerWriterOptions,
    WriteMethod,
)
from tests.conformance.test_refusals import EXISTING
from tests.testing.wire import insert


@pytest.fixture(params=WriteMethod)
def options(request, server):
    if request.param is WriteMethod.BATCH_WRITE:
        server.needs_batch_write()
    return SpannerWriterOptions(write_method=request.param)


def writer_for(server, options=None, on_failure=None):
    return SpannerWriter(
        server.database, emulator_endpoint=server.endpoint, options=options, on_failure=on_failure
    )


def moment(text):
    return DatetimeWithNanoseconds.from_rfc3339(text)


SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan]
NINES = "9" * 29 + "." + "9" * 9
RANGES = {
    "flag": (pa.bool_(), [True, False]),
    "whole": (pa.int64(), [-(2**63), -1, 0, 2**53 + 1, 2**63 - 1]),
    "single": (pa.float32(), [*SPECIAL, 2.0**-149, -3.4028234663852886e38]),
    "wide": (pa.float64(), [*SPECIAL, 0.1, 5e-324, 1.7976931348623157e308]),
    "exact": (pa.decimal128(38, 9), [*map(Decimal, [NINES, f"-{NINES}", "1e-9", "0", "1000"])]),
    "words": (pa.string(), ["", " 007 ", "\x00\n", "é\U0010ffff", "x" * 200]),
    "blob": (pa.binary(), [b"", b"\xff", bytes(range(256))]),
    "day": (pa.date32(), [datetime.date.min, datetime.date(1582, 10, 10), datetime.date.max]),
    "moment": (
        pa.timestamp("us", "UTC"),
        [
            moment("0001-01-01T00:00:00Z"),
            moment("1969-12-31T23:59:59.999999Z"),
            moment("9999-12-31T23:59:59.999999Z"),
        ],
    ),
}


def comparable(value):
    """Tells -0.0 from 0.0, and lets NaN equal itself."""
    if isinstance(value, list):
        return [*map(comparable, value)]
    if isinstance(value, bytes):
        return base64.b64encode(value)
    return repr(value) if isinstance(value, float) else value


def as_read(value):
    """Google's client leaves BYTES in base64."""
    if isinstance(value, list):
        return [*map(as_read, value)]
    return base64.b64decode(value) if isinstance(value, bytes) else value


@pytest.mark.parametrize("route", ["rows", "arrow"])
def test_every_type_over_its_range(server, options, route):
    columns, size = {}, 9
    for name, (type_, values) in RANGES.items():
        columns[name] = type_, [*values, *[None] * size][:size]
        columns[f"{name}s"] = pa.list_(type_), [[*values, None], [], [None], *[None] * size][:size]
    columns["id"] = pa.int64(), list(range(size))
    rows = list(zip(*(values for _, values in columns.values()), strict=True))

    with writer_for(server, options) as writer:
        if route == "rows":
            writer.write_rows("conf_types", list(columns), rows)
        else:
            arrays = {name: pa.array(values, type_) for name, (type_, values) in columns.items()}
            writer.write_arrow("conf_types", pa.table(arrays))

    read = server.rows("conf_types", " ".join(columns))
    assert [comparable(as_read(list(row))) for row in read] == [comparable(list(r)) for r in rows]


def test_nanoseconds_and_the_largest_cells(server, options):
    last, words, blob = "9999-12-31T23:59:59.999999999Z", "é" * 2_621_440, b"\xfe" * (10 << 20)
    with writer_for(server, options) as writer:
        row = {"id": 1, "moment": moment(last), "words": words, "blob": blob}
        writer.write(Mutation.insert("conf_types", row))
    [(read_moment, read_words, read_blob)] = server.rows("conf_types", "moment words blob")
    assert (read_moment.rfc3339(), read_words == words, as_read(read_blob) == blob) == (last, 1, 1)


def test_json_keeps_its_kinds_of_nothing_apart(server, options):
    documents = [None, "null", {}, [], [{"a": 1}], {"é": [1.5, None, True]}, '"text"']
    with writer_for(server, options) as writer:
        writer.write_rows("conf_types", ["id", "doc"], list(enumerate(documents)))
        writer.write(Mutation.update("conf_types", {"id": 0, "docs": [{"a": 1}, None, "null"]}))
    # Not Google's client, which reads a JSON null, {} and [] alike.
    read = server.wire.read("conf_types", "doc docs")
    assert [doc and [json.loads(doc)] for doc, _ in read] == [
        None,
        *([json.loads(doc) if isinstance(doc, str) else doc] for doc in documents[1:]),
    ]
    assert [doc and doc.replace(" ", "") for doc in read[0][1]] == ['{"a":1}', None, "null"]


def test_postgresql_numeric_goes_further(server, options):
    server.only("postgresql")
    numbers = [Decimal("NaN"), Decimal("9" * 500), Decimal("0." + "0" * 99 + "1")]
    with writer_for(server, options) as writer:
        writer.write_rows("conf_types", ["id", "exact"], list(enumerate(numbers)))
    assert [str(exact) for (exact,) in server.rows("conf_types", "exact")] == [*map(str, numbers)]


def test_uuid(server, options):
    ddl = "CREATE TABLE conf_uuid (id UUID NOT NULL, v INT64) PRIMARY KEY (id)"
    ddl = "CREATE TABLE conf_uuid (id uuid PRIMARY KEY, v bigint)" if server.postgresql else ddl
    least, most = uuid.UUID(int=0), uuid.UUID(int=2**128 - 1)
    with server.holding(ddl, optional=True):
        with writer_for(server, options) as writer:
            writer.write_rows(
                "conf_uuid", ["id", "v"], [(least, 1), (most, 2), (str(most).upper(), 3)]
            )
        assert server.wire.read("conf_uuid", "id v") == [(least, 1), (most, 3)]


def test_names_and_server_made_values(server, options):
    with writer_for(server, options) as writer:
        row = {"ID": 1, "name": "Ab", "low": "dropped", "stamp": COMMIT_TIMESTAMP}
        writer.write(Mutation.insert("CONF_PARENT", row))
        writer.write(Mutation.insert("conf_alias", {"id": 2, "name": "Syn"}))
        writer.write(Mutation.insert("conf_space.items", {"id": 1, "label": "x"}))
        writer.write_rows("conf_sharded", ["id"], [(5,), (6,)])
        writer.write(Mutation.delete("conf_sharded", (1, 5)))
    rows = server.rows("conf_parent", "low grade stamp")
    assert [(low, grade, bool(stamp)) for low, grade, stamp in rows] == [
        ("ab", 7, 1),
        ("syn", 7, 0),
    ]
    assert server.rows("conf_space.items", "Label") == [("x",)]
    assert server.rows("conf_sharded", "shard id") == [(2, 6)]


def parent(**values):
    return Mutation.insert("conf_parent", {"id": 9, "name": "nine"} | values)


PRECONDITION, INVALID = "FAILED_PRECONDITION", "INVALID_ARGUMENT"
BAD = {
    "duplicate key": (parent(id=1), "ALREADY_EXISTS"),
    "unique": (parent(code="taken"), "ALREADY_EXISTS"),
    "NULL": (parent(name=None), PRECONDITION),
    "long string": (parent(name="sixsix"), PRECONDITION),
    "long element": (parent(tags=["abc"]), PRECONDITION),
    "long key": (Mutation.insert("conf_keys", {"a": "é" * 4100, "b": 1, "v": 1}), INVALID),
    "long index key": (parent(code="x" * 8200), INVALID),
    "foreign key": (Mutation.insert("conf_bill", {"id": 2, "payer": 9}), PRECONDITION),
    "still referenced": (Mutation.delete("conf_parent", 3), PRECONDITION),
    "check": (parent(stock=-1), "OUT_OF_RANGE"),
    "update of no row": (Mutation.update("conf_parent", {"id": 9, "name": "a"}), "NOT_FOUND"),
    "orphan": (Mutation.insert("conf_child", {"id": 9, "n": 1}), "NOT_FOUND"),
    "pinned parent": (Mutation.delete("conf_parent", 2), PRECONDITION),
    "replace of referenced": (Mutation.replace("conf_owner", {"id": 1}), PRECONDITION),
    "future": (parent(stamp="2999-01-01T00:00:00Z"), PRECONDITION),
    "no stamp option": (parent(seen=COMMIT_TIMESTAMP), PRECONDITION),
    "short vector": (parent(vec=[1.0]), INVALID),
    "wide range": (Mutation.delete_range("conf_child", (1, 1), (2, 2)), "UNIMPLEMENTED"),
    "unparsable": (parent(stock="many"), PRECONDITION),
    # BeginTransaction is shown one mutation, and has another status for what it cannot parse.
    "bad JSON": (Mutation.insert("conf_types", {"id": 1, "doc": "{"}), f"{PRECONDITION} {INVALID}"),
}


@pytest.mark.parametrize(("bad", "status"), BAD.values(), ids=BAD)
def test_only_the_bad_row_is_blamed(server, options, bad, status):
    server.wire.commit(*EXISTING)
    good = [parent(id=id_) for id_ in range(10, 22)]
    if bad.table == "conf_parent" and bad.operation == "insert":
        # Of the same shape as the bad row, so that they travel in its run.
        blank = dict.fromkeys(bad.columns)
        good = [parent(**blank | {"id": id_, "name": "good"}) for id_ in range(10, 22)]
    failures = []

    with writer_for(server, options, failures.append) as writer:
        for mutation in [*good[:5], bad, *good[5:]]:
            writer.write(mutation)

    assert [(each.position, each.mutation) for each in failures] == [(5, bad)]
    assert failures[0].status in status.split()
    assert server.rows("conf_parent", "id") == [(id_,) for id_ in [1, 2, 3, *range(10, 22)]]


def test_sequences_that_one_commit_would_refuse_or_excuse(server, options):
    server.wire.commit(insert("conf_owner", id=1), insert("conf_parent", id=1, name="a"))
    failures = []
    with writer_for(server, options, failures.append) as writer:
        for mutation in [
            Mutation.insert("conf_pet", {"id": 1, "owner": 1}),
            Mutation.insert_or_update("conf_owner", {"id": 1, "name": "old"}),
            Mutation.delete("conf_owner", 1),
            Mutation.insert("conf_owner", {"id": 1, "name": "new"}),
            Mutation.insert("conf_pet", {"id": 2, "owner": 2}),
            Mutation.insert("conf_owner", {"id": 2, "name": "late"}),
            Mutation.delete("conf_parent", 1),
            Mutation.update("conf_parent", {"id": 1, "name": "b"}),
        ]:
            writer.write(mutation)
    blamed = sorted((each.position, each.status) for each in failures)
    assert blamed == [(4, PRECONDITION), (7, "NOT_FOUND")]
    assert server.rows("conf_owner", "name") == [("new",), ("late",)]
    assert server.rows("conf_pet", "id") == server.rows("conf_parent", "id") == []


@pytest.mark.parametrize("mutation", [parent(nope=1), Mutation.insert("conf_none", {"id": 1})])
def test_missing_name_is_no_rows_fault(server, options, mutation):
    failures = []
    with (
        pytest.raises(SchemaError, match=r"nope|conf_none"),
        writer_for(server, options, failures.append) as writer,
    ):
        writer.write(mutation)
    assert failures == []


def test_schema_is_read_alike_from_both_engines(both_engines):
    gaps = {"cascade", "vector_length", "expression"}

    def without_gaps(node):
        """Less made-up names, and what the emulator leaves out of the catalog or respells."""
        if isinstance(node, dict):
            node = {key: node[key] for key in node.keys() - gaps}
            return {key: without_gaps(value) for key, value in node.items()}
        if isinstance(node, tuple):
            return [*map(without_gaps, node)]
        return node.rpartition("_")[0] if str(node).startswith("IDX_") else node

    def tables(server):
        with writer_for(server) as writer:
            return {table.name: without_gaps(dataclasses.asdict(table)) for table in writer.schema}

    embedded, emulator = map(tables, both_engines)
    assert embedded == emulator
    assert sorted(embedded) == sorted(both_engines[0].tables)
