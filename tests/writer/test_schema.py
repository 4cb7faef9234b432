"""Names resolve as in Spanner, and a changed schema is followed."""

import pyarrow as pa
import pytest

from spanner_sink import Mutation, SchemaError
from tests.helpers import KV, connect, schema_reads


def test_names_ignore_case_and_generated_columns_are_left_out(local_spanner):
    local = local_spanner(
        "CREATE TABLE MyTable (Id INT64, Name STRING(9), Low STRING(9) AS (LOWER(Name)) STORED) "
        "PRIMARY KEY (Id)"
    )
    with connect(local) as writer:
        writer.write(Mutation.insert("mytable", {"ID": 1, "name": "A", "Low": "wrong"}))
    assert local.rows("MyTable") == [(1, "A", "a")]


@pytest.mark.parametrize(
    ("dialect", "table"),
    [
        ("googlesql", "sales.Orders (Id INT64, V INT64) PRIMARY KEY (Id)"),
        ("postgresql", 'sales."Orders" ("Id" bigint PRIMARY KEY, v bigint)'),
    ],
)
def test_named_schemas(local_spanner, dialect, table):
    local = local_spanner(f"CREATE SCHEMA sales; CREATE TABLE {table}", dialect=dialect)
    with connect(local) as writer:
        writer.write_rows("sales.orders", ["id", "V"], [(1, 2), (2, 3)])
        writer.write(Mutation.delete("SALES.ORDERS", 2))
        assert writer.table("sales.orders").key == ("Id",)
    assert local.rows("sales.Orders") == [(1, 2)]


def test_a_wrong_column_list_is_an_error_at_the_call_and_the_writer_goes_on(embedded):
    local = embedded(KV)
    with connect(local, pytest.fail) as writer:
        with pytest.raises(SchemaError, match="no column 'Idd'; the nearest is 'Id'"):
            writer.write(Mutation.insert("T", {"Idd": 1}))
        with pytest.raises(SchemaError, match="column Id: no value"):
            writer.write_arrow("T", pa.table({"V": [1]}))
        with pytest.raises(SchemaError, match="key column Id"):
            writer.write_rows("T", ["V"], [(1,)], operation="delete")
        writer.write(Mutation.insert("T", {"Id": 1}))
    assert writer.metrics().received == len(local.rows("T")) == 1


def test_a_missing_table_is_an_error_at_the_call(local_spanner):
    with connect(local_spanner(KV), pytest.fail) as writer:
        for mutation in (Mutation.insert("Nowhere", {"Id": 1}), Mutation.delete("Nowhere", 1)):
            with pytest.raises(SchemaError, match="no table 'Nowhere'"):
                writer.write(mutation)


def test_a_new_table_or_column_is_found(embedded):
    local = embedded(KV)
    with connect(local) as writer:
        writer.write(Mutation.insert("T", {"Id": 1}))
        local.update_ddl("CREATE TABLE U (Id FLOAT64) PRIMARY KEY (Id)")
        writer.write(Mutation.insert("U", {"Id": 8}))
        local.update_ddl("ALTER TABLE T ADD COLUMN W FLOAT64")
        writer.write(Mutation.update("T", {"Id": 1, "W": 8}))
    assert (local.rows("U"), local.rows("T")) == ([(8.0,)], [(1, None, 8.0)])
    assert schema_reads(local) == 3


def test_a_widened_column_is_noticed_before_a_row_is_blamed(local_spanner):
    local = local_spanner("CREATE TABLE T (Id INT64, V STRING(1)) PRIMARY KEY (Id)")
    with connect(local) as writer:
        local.update_ddl("ALTER TABLE T ALTER COLUMN V STRING(9)")
        writer.write(Mutation.insert("T", {"Id": 1, "V": "long"}))
    assert local.rows("T") == [(1, "long")]


def test_a_recreated_table_gets_the_pending_rows_in_its_new_types_and_key(local_spanner):
    local = local_spanner(KV)
    with connect(local, max_batch_mutations=10) as writer:
        local.update_ddl("DROP TABLE T; CREATE TABLE T (Id FLOAT64, V INT64) PRIMARY KEY (V)")
        writer.write_rows("T", ["Id", "V"], [(100 - n, n % 2) for n in range(100)])
    assert local.rows("T") == [(2.0, 0), (1.0, 1)]
