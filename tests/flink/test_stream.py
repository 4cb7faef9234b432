"""DataStreams, through a serializer or as typed Rows."""

import threading
from contextlib import nullcontext, suppress
from datetime import UTC, datetime, time
from decimal import Decimal

import pytest
from pyflink.common import Instant, Row, RowKind, Types
from pyflink.datastream import RuntimeExecutionMode
from pyflink.table import ChangelogMode, StreamTableEnvironment

from spanner_sink import ConfigurationError, DeadLetters, Mutation, SchemaError
from tests.flink.jobs import has_conflict_strategies, items, sink_for

pytestmark = pytest.mark.flink

ITEM = Types.ROW_NAMED(["Id", "Qty"], [Types.LONG(), Types.LONG()])


def test_a_serializer_gives_one_several_or_none_and_its_error_is_the_records(
    env, local_spanner, tmp_path
):
    local = local_spanner(items("Items", "Audit"))

    def generate(number):
        yield Mutation.insert("Items", {"Id": number, "Qty": 0})
        yield Mutation.insert("Audit", {"Id": number, "Qty": 12 // (number - 4)})

    def serialize(number):
        return {
            1: lambda: Mutation.insert("Items", {"Id": 1, "Qty": 1}),
            2: lambda: None,
            5: lambda: {"Id": 5},
            6: lambda: Mutation.insert("Items", {"Id": 6, "Qty": "six"}),
            7: lambda: Mutation.insert("Items", {"Id": 7, "Qty": threading.Lock()}),
        }.get(number, lambda: generate(number))()

    sink = sink_for(local, on_failure=DeadLetters(tmp_path))
    sink.write_stream(env.from_collection([1, 2, 3, 4, 5, 6, 7]), serialize)
    env.execute()

    # Nothing of record 4 is written, though its first mutation was made.
    assert (local.rows("Items"), local.rows("Audit")) == ([(1, 1), (3, 0)], [(3, -12)])
    failures = {each.input or each.values["Id"]: each for each in DeadLetters(tmp_path)}
    assert failures.keys() == {4, 5, 6, 7}
    assert failures[4].reason.startswith(
        "the serializer raised ZeroDivisionError at test_stream.py"
    )
    assert failures[5].reason == "the serializer returned a dict, not a Mutation"
    assert failures[6].column == "Qty"


@pytest.mark.parametrize(
    ("mode", "chained"),
    [
        (RuntimeExecutionMode.STREAMING, True),
        (RuntimeExecutionMode.BATCH, False),
    ],
)
def test_order_is_kept_by_key_and_within_an_unkeyed_subtask(env, local_spanner, mode, chained):
    if not chained:
        env.disable_operator_chaining()
    local = local_spanner(items("Keyed", "Unkeyed"))
    env.set_runtime_mode(mode)
    events = env.from_collection([(n % 31, n) for n in range(1000)])

    def serializer(table):
        def serialize(event):
            key, number = event
            if number % 5 == 0:
                return Mutation.delete(table, key)
            return Mutation.insert_or_update(table, {"Id": key, "Qty": number})

        return serialize

    sink = sink_for(local, batch_rows=70)
    sink.write_stream(events.key_by(lambda event: event[0]), serializer("Keyed"))
    sink.write_stream(events, serializer("Unkeyed"))
    env.execute()

    last = {n % 31: n for n in range(1000)}
    expected = sorted((key, n) for key, n in last.items() if n % 5)
    assert local.rows("Keyed") == local.rows("Unkeyed") == expected


def test_a_serializers_error_fails_the_job_without_quoting_the_record(env, local_spanner):
    def serialize(record):
        raise ValueError(record)

    sink_for(local_spanner(items())).write_stream(env.from_collection(["4111-1111"]), serialize)
    with pytest.raises(Exception, match="the serializer raised ValueError") as caught:
        env.execute()
    assert "4111-1111" not in str(caught.value)


def test_typed_rows_take_the_table_path(env, local_spanner):
    local = local_spanner(
        items("Upserts", "Retractions")
        + "CREATE TABLE T (Id INT64, Amount NUMERIC, Seen TIMESTAMP) PRIMARY KEY (Id)"
    )
    large = Decimal("9" * 29 + ".5")
    rows = env.from_collection(
        [(1, "9" * 29 + ".5"), (2, "-1E+3"), (3, "")], Types.TUPLE([Types.INT(), Types.STRING()])
    ).map(
        lambda each: Row(each[0], Decimal(each[1]) if each[1] else None, Instant(86_400, 7000)),
        Types.ROW_NAMED(["Id", "Amount", "Seen"], [Types.LONG(), Types.BIG_DEC(), Types.INSTANT()]),
    )
    upserts = [Row(1, 1), Row(2, 2), Row.of_kind(RowKind.DELETE, 1, None)]
    retractions = [
        Row(1, 1),
        Row.of_kind(RowKind.UPDATE_BEFORE, 1, 1),
        Row.of_kind(RowKind.UPDATE_AFTER, 2, 2),
    ]
    sink = sink_for(local)

    sink.write_stream(rows, table="T")
    for table, changes, mode in [
        ("Upserts", upserts, ChangelogMode.upsert()),
        ("Retractions", retractions, ChangelogMode.all()),
    ]:
        sink.write_stream(env.from_collection(changes, ITEM), table=table, changelog_mode=mode)
    assert "serializer" not in env.get_execution_plan()
    env.execute()

    seen = datetime(1970, 1, 2, 0, 0, 0, 7, UTC)
    assert local.rows("T") == [(1, large, seen), (2, -1000, seen), (3, None, seen)]
    assert local.rows("Upserts") == local.rows("Retractions") == [(2, 2)]


def test_misuse_is_named(env, local_spanner):
    sink = sink_for(local_spanner(items()))
    untyped = env.from_collection([1])
    nested = Types.ROW_NAMED(["Id", "Qty"], [Types.LONG(), Types.OBJECT_ARRAY(Types.BIG_DEC())])
    with pytest.raises(ConfigurationError, match="either a serializer, or table="):
        sink.write_stream(untyped)
    with pytest.raises(ConfigurationError, match="must be typed"):
        sink.write_stream(untyped, table="Items")
    with pytest.raises(ConfigurationError, match="BIG_DEC values inside field 'Qty'"):
        sink.write_stream(untyped.map(lambda row: row, nested), table="Items")
    typed = env.from_collection([Row(1)], Types.ROW_NAMED(["Qty"], [Types.LONG()]))
    with pytest.raises(ConfigurationError, match="the nearest is 'ignore_deletes'"):
        sink.write_stream(typed, table="Items", ignore_delete=True)
    with pytest.raises(ConfigurationError, match="must be a ChangelogMode"):
        sink.write_stream(typed, table="Items", changelog_mode="upsert")
    with pytest.raises(SchemaError, match="requires Id"):
        sink.write_stream(typed, table="Items", operation="delete")
    with pytest.raises(ConfigurationError, match="takes a Table, not a DataStream"):
        sink.write_table(untyped, "Items")
    with pytest.raises(ConfigurationError, match="emit_refused=True"):
        _ = sink.write_stream(untyped, lambda _: None).refused
    with pytest.raises(ConfigurationError, match="batch_rows must be a whole number from 1"):
        sink_for(local_spanner(items()), batch_rows=0)


def test_batch_mode_takes_tables_and_upserts_and_refuses_what_it_would_reorder(env, local_spanner):
    local = local_spanner(
        items("Queried", "Upserts")
        + "CREATE TABLE Times (Id INT64, V STRING(20), Vs ARRAY<STRING(20)>) PRIMARY KEY (Id)"
    )
    env.set_runtime_mode(RuntimeExecutionMode.BATCH)
    env.set_parallelism(1)
    sink = sink_for(local)
    changes = env.from_collection([Row(n % 3, n) for n in range(300)], ITEM)
    with pytest.raises(ConfigurationError, match="would reorder this changelog"):
        sink.write_stream(changes, table="Upserts", changelog_mode=ChangelogMode.all())

    expected = []
    # Older Flinks keep state for upserts too, and are refused likewise.
    with nullcontext() if has_conflict_strategies() else suppress(ConfigurationError):
        sink.write_stream(changes, table="Upserts", changelog_mode=ChangelogMode.upsert())
        expected = [(0, 297), (1, 298), (2, 299)]
    rows = StreamTableEnvironment.create(env).sql_query("SELECT 1 AS Id, 2 AS Qty")
    sink.write_table(rows, "Queried")
    clock = Types.SQL_TIME()
    row = Types.ROW_NAMED(["Id", "V", "Vs"], [Types.LONG(), clock, Types.OBJECT_ARRAY(clock)])
    clocks = {1: (time(1, 2, 3, 456_000), [time(23, 59), None]), 2: (None, None)}
    times = env.from_collection([1, 2]).map(lambda key: Row(key, *clocks[key]), row)
    sink.write_stream(times, table="Times")
    env.execute()

    assert local.rows("Upserts") == expected
    assert local.rows("Queried") == [(1, 2)]
    assert local.rows("Times") == [(1, "01:02:03.456", ["23:59:00", None]), (2, None, None)]
