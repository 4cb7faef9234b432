"""Names resolve as in Spanner, and a changed schema is followed."""

import pyarrow as pa
import pytest

from spanner_sink import Mutation, SchemaError
from spanner_sink.core import schema_watch
from tests.helpers import FAMILY, KV, connect, eventually, schema_reads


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


def test_an_omitted_required_column_is_an_error_at_the_call(local_spanner):
    local = local_spanner("CREATE TABLE T (Id INT64, V INT64 NOT NULL) PRIMARY KEY (Id)")
    with connect(local, pytest.fail) as writer:
        with pytest.raises(SchemaError, match="column V: no value for a NOT NULL column"):
            writer.write(Mutation.insert_or_update("T", {"Id": 1}))
        with pytest.raises(SchemaError, match="column Id: no value for a key column"):
            writer.write_rows("T", ["V"], [(1,), (2,), (3,)])
        writer.write_rows("T", ["Id", "V"], [(None, 4)])
    assert local.rows("T") == [(None, 4)]


def test_a_column_that_becomes_required_under_the_writer_stops_it(local_spanner):
    local = local_spanner(KV)
    writer = connect(local, pytest.fail)
    writer.write_rows("T", ["Id"], [(n,) for n in range(1000)])
    local.update_ddl("ALTER TABLE T ALTER COLUMN V INT64 NOT NULL")
    with pytest.raises(SchemaError, match="column V"):
        writer.close()


def test_a_table_dropped_under_the_writer_stops_it_after_a_few_queries(embedded):
    local = embedded(KV)
    writer = connect(local, pytest.fail)
    writer.write_rows("T", ["Id"], [(n,) for n in range(100)])
    local.update_ddl("DROP TABLE T")
    with pytest.raises(SchemaError, match="no table 'T'"):
        writer.close()
    assert schema_reads(local) == 2


def test_a_unique_index_added_under_the_writer_is_ordered_before_a_row_is_blamed(local_spanner):
    local, failures = local_spanner("CREATE TABLE T (Id INT64, V STRING(9)) PRIMARY KEY (Id)"), []
    with connect(local, failures.append) as writer:
        writer.write_rows("T", ["Id", "V"], [(8, "t"), (9, "x")])
        writer.flush()
        local.update_ddl("CREATE UNIQUE INDEX ByV ON T (V)")
        writer.write(Mutation.delete("T", 9))
        writer.write_rows("T", ["Id", "V"], [(1, "x"), (5, "t")])
    assert [each.values["Id"] for each in failures] == [5]
    assert local.rows("T") == [(1, "x"), (8, "t")]


def test_a_busy_writer_notices_a_change_that_causes_no_refusal(local_spanner, monkeypatch):
    monkeypatch.setattr(schema_watch, "BUSY_PERIOD", 0.2)
    local = local_spanner("CREATE TABLE T (Id INT64, V BYTES(MAX)) PRIMARY KEY (Id)")
    failures = []
    with connect(local, failures.append) as writer:
        writer.table("T")
        local.update_ddl("ALTER TABLE T ALTER COLUMN V STRING(MAX)")

        def noticed():
            writer.write(Mutation.insert_or_update("T", {"Id": 1, "V": b"hello"}))
            writer.flush()
            return failures

        assert eventually(noticed)[0].reason == "bytes given for STRING"


def test_writes_go_on_while_the_schema_is_being_read(embedded, monkeypatch):
    monkeypatch.setattr(schema_watch, "BUSY_PERIOD", 0.01)
    local = embedded(KV)
    with connect(local) as writer:
        writer.table("T")
        held = local.faults.next("ExecuteStreamingSql").hold()
        writer.write(Mutation.insert("T", {"Id": 1}))
        held.wait()
        assert writer.submit(Mutation.insert("T", {"Id": 2})).result(20)
        held.release()


def test_through_a_synonym_values_are_checked_as_under_the_tables_name(local_spanner):
    local = local_spanner("CREATE TABLE T (Id INT64, V BYTES(9), SYNONYM (Alias)) PRIMARY KEY (Id)")
    failures = []
    with connect(local, failures.append) as writer:
        writer.write_rows("Alias", ["Id", "V"], [(1, "John"), (2, b"John"), (3, None)])
        writer.write(Mutation.delete("alias", 3))
    assert [(each.position, each.column) for each in failures] == [(0, "V")]
    assert local.rows("T") == [(2, b"John")]


def test_a_name_is_never_put_into_a_query_unless_it_could_be_a_tables(embedded):
    local, name = embedded(KV), "T` WHERE 'x"
    with connect(local) as writer, pytest.raises(SchemaError, match="no table"):
        writer.write(Mutation.delete(name, 1))
    assert not any("'x" in each.sql for each in local.requests.messages("ExecuteStreamingSql"))


def test_of_a_thousand_tables_only_those_in_use_and_their_ties_are_read(embedded):
    others = (f"CREATE TABLE X{n} (Id INT64, V INT64) PRIMARY KEY (Id);" for n in range(1000))
    local = embedded(FAMILY + "".join(others))
    with connect(local) as writer:
        writer.write(Mutation.insert("F", {"Id": 1}))
        writer.write(Mutation.insert("X7", {"Id": 1}))
        assert sorted(table.name for table in writer.schema_in_use) == ["C", "F", "P", "X7"]
        assert len(list(writer.schema)) == 1003


def test_a_trickle_of_bad_rows_does_not_flood_the_catalog(embedded, monkeypatch):
    monkeypatch.setattr(schema_watch, "BUSY_PERIOD", 3600)
    local, failures = embedded(FAMILY), []
    with connect(local, failures.append) as writer:
        writer.write(Mutation.insert("P", {"Id": 1}))
        writer.write_rows("F", ["Id", "P"], [(n, 1 + (n % 100 == 0)) for n in range(10_000)])
        for _ in range(20):
            writer.write(Mutation.insert("P", {"Id": "x"}))
            writer.flush()
    assert len(failures) == 120
    assert schema_reads(local) <= 8


def test_a_view_is_no_table(local_spanner):
    local = local_spanner(f"{KV} CREATE VIEW W SQL SECURITY INVOKER AS SELECT T.Id FROM T")
    with connect(local, pytest.fail) as writer:
        for name in ("W", "information_schema.tables"):
            with pytest.raises(SchemaError, match="no table"):
                writer.write(Mutation.delete(name, 1))
