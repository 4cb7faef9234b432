"""Every way of handing rows to the writer."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from spanner_sink import ConfigurationError, Mutation, SpannerWriter
from tests.helpers import FAMILY, KV, connect, writes

TABLE = pa.table({"Id": [1, 2, 3], "V": [10, None, 30]})


def polars():
    return pytest.importorskip("polars").from_arrow(TABLE)


def duckdb():
    return pytest.importorskip("duckdb").from_arrow(TABLE)


@pytest.mark.parametrize(
    "make",
    [
        lambda: TABLE,
        lambda: TABLE.to_batches()[0],
        lambda: TABLE.to_reader(max_chunksize=2),
        lambda: pd.DataFrame({"Id": [3, 1, 2], "V": [30, 10, None]}).sort_values("Id"),
        polars,
        duckdb,
    ],
)
def test_arrow_sources(embedded, make):
    local = embedded(KV)
    with connect(local) as writer:
        writer.write_arrow("T", make())
    assert local.rows("T") == [(1, 10), (2, None), (3, 30)]


def test_every_operation(local_spanner):
    local = local_spanner(KV + FAMILY)
    with connect(local) as writer:
        writer.write_rows("T", ["Id", "V"], ([n, n] for n in range(10)), operation="insert")
        writer.write(Mutation.update("T", {"Id": 0, "V": 100}))
        writer.write(Mutation.replace("T", {"Id": 1}))
        writer.write(Mutation.insert_or_update("T", {"Id": 2}))
        writer.write(Mutation.delete_range("T", 3, 5, start_closed=False))
        writer.write(Mutation.delete_range("T", 8))
        writer.write_rows("T", ["V", "Id"], [(0, 6)], operation="delete")
        writer.write_arrow("T", pa.table({"Id": [7]}), operation="delete")
        writer.write(Mutation.insert("P", {"Id": 1}))
        writer.write(Mutation.delete_all("P"))
    assert local.rows("T") == [(0, 100), (1, None), (2, 2), (3, 3), (5, 5)]
    assert local.rows("P") == []


def test_a_changelog_keeps_its_order_across_windows(embedded, method):
    local, rng = embedded(KV), np.random.default_rng(0)
    keys, deletes = rng.integers(900, size=3000), rng.random(3000) < 0.4
    with connect(local, write_method=method, max_batch_mutations=30) as writer:
        data = pa.table({"V": range(3000), "Id": keys}).to_reader(max_chunksize=700)
        writer.write_arrow("T", data, deletes=pa.array(deletes))
    last = {int(key): at for at, key in enumerate(keys)}
    assert local.rows("T") == sorted((key, at) for key, at in last.items() if not deletes[at])


def test_small_batches_keep_their_order_types_and_positions(embedded):
    local, failures = embedded(KV), []
    with connect(local, failures.append) as writer:
        for at, value in enumerate([1, "2", 3, "x", 5, "6"]):
            data = pa.table({"Id": [0, at + 1], "V": [value] * 2})
            writer.write_arrow("T", data, positions=[10 * at, 10 * at + 1])
    assert local.rows("T") == [(0, 6), (1, 1), (2, 2), (3, 3), (5, 5), (6, 6)]
    assert [each.position for each in failures] == [30, 31]


def test_values_changed_after_the_call_are_written_as_they_were(embedded):
    local = embedded("CREATE TABLE T (Id INT64, J JSON, A ARRAY<INT64>) PRIMARY KEY (Id)")
    document, elements, keys = {"n": []}, [], np.zeros(1, np.int64)
    with connect(local) as writer:
        for n in range(2):
            document["n"].append(n)
            elements.append(n)
            writer.write(Mutation.insert("T", {"Id": n, "J": document, "A": elements}))
            keys[0] = n + 10
            writer.write_arrow("T", pa.table({"Id": keys}))
    assert local.rows("T") == [
        (0, '{"n":[0]}', [0]),
        (1, '{"n":[0,1]}', [0, 1]),
        (10, None, None),
        (11, None, None),
    ]


def test_a_row_of_the_wrong_width_is_refused_alone(embedded):
    local, failures = embedded(KV), []
    with connect(local, failures.append) as writer:
        writer.write_rows("T", ["Id", "V"], [(n,) if n == 50 else (n, n) for n in range(99)])
    assert [(each.position, each.values) for each in failures] == [(50, (50,))]
    assert len(local.rows("T")) == 98


def test_mistaken_arguments_are_named(embedded):
    with connect(embedded(KV)) as writer:
        for call, says in [
            (lambda: writer.write(Mutation.insert("T", {1: 1})), "must be text"),
            (lambda: writer.write({"Id": 1}), "takes a Mutation"),
            (lambda: writer.write_rows("T", ["Id"], [{"Id": 1}]), "not dict"),
            (lambda: writer.write_rows("T", ["Id"], [1]), "not int"),
            (lambda: writer.write_rows("T", "Id", []), "sequence of names"),
            (lambda: writer.write_rows("T", ["Id"], [], operation="merge"), "one of insert"),
            (lambda: writer.write_arrow("T", [1]), "not int"),
            (lambda: writer.write_arrow("T", TABLE, deletes=[True]), "one value for each row"),
            (lambda: writer.write_arrow("T", TABLE, deletes=["false"] * 3), "booleans"),
            (lambda: SpannerWriter("d"), "projects/PROJECT"),
            (lambda: SpannerWriter("projects/p/instances/i/databases/d\r\nx: y"), "projects/"),
        ]:
            with pytest.raises(ConfigurationError, match=says):
                call()
    assert writer.metrics().received == 0


def test_a_dry_run_checks_and_sends_nothing(embedded):
    local, failures = embedded(KV), []
    connection = {"emulator_endpoint": local.endpoint, "on_failure": failures.append}
    with SpannerWriter(local.database, dry_run=True, **connection) as writer:
        writer.write_rows("T", ["Id"], [(1,), (None,)])
    assert (writer.metrics().skipped, len(failures), writes(local)) == (1, 1, [])


@pytest.mark.parametrize("nested", [False, True])
def test_arrow_text_that_is_not_utf8_is_an_error_at_the_call(embedded, nested):
    kind = "ARRAY<STRING(MAX)>" if nested else "STRING(MAX)"
    local = embedded(f"CREATE TABLE T (Id INT64, V {kind}) PRIMARY KEY (Id)")
    text = pa.array([b"caf\xe9"]).view(pa.string())
    with connect(local) as writer:
        writer.write(Mutation.insert("T", {"Id": 1}))
        values = pa.ListArray.from_arrays([0, 1], text) if nested else text
        with pytest.raises(ConfigurationError, match="Column 'V' holds text that is not UTF-8"):
            writer.write_arrow("T", pa.table({"Id": [2], "V": values}))
    assert local.rows("T") == [(1, None)]
