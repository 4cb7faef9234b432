"""The keys of a WITH clause, and the cutting of scripts. No JVM is started."""

from datetime import timedelta

import pytest

from spanner_sink import ConfigurationError, OrderingMode
from spanner_sink.flink.script import split_script
from spanner_sink.flink.with_clause import from_with_clause

BASE = {"connector": "spanner", "project": "p", "instance": "i", "database": "d", "table": "T"}
JAVA_ONLY = [
    *("json-field-paths", "uuid-field-paths", "proto-type-names.event", "enum-type-names"),
    *("generated-columns", "client-metrics.enabled", "scan.startup.mode", "lookup.cache"),
]


def test_keys_take_flinks_spellings_and_the_java_connectors():
    sink, target = from_with_clause(
        BASE
        | {
            "sink.buffer-flush.max-size": "2 mb",
            "sink.ordering-mode": "none",
            "sink.retry.max-backoff": "1 min",
            "sink.batch.interval": "250",
            "sink.ignore-deletes": "TRUE",
            "sink.hold.timeout": "5 min",
            "sink.exclude-from-change-streams": "true",
            "database-role": "loader",
            "universe-domain": "example.com",
            "schema.proto-type-names.event": "example.Event",
            **dict.fromkeys(JAVA_ONLY, "x"),
        }
    )
    assert sink.database == "projects/p/instances/i/databases/d"
    assert (sink.options.max_batch_bytes, sink.options.ordering) == (2 << 20, OrderingMode.NONE)
    assert sink.options.recovery_max_backoff == timedelta(minutes=1)
    assert sink.batch_interval == timedelta(milliseconds=250)
    assert target.ignore_deletes
    assert sink.hold.timeout == timedelta(minutes=5)
    assert sink.options.exclude_from_change_streams
    assert (sink.database_role, sink.universe_domain) == ("loader", "example.com")


@pytest.mark.parametrize(
    ("options", "table"),
    [
        ({"table": "sales.Orders"}, "sales.Orders"),
        ({"schema": "`Order`", "table": "`Select`"}, "Order.Select"),
        ({"schema": '"Sales"', "dialect": "POSTGRESQL"}, "Sales.T"),
        ({"named-schema": "sales"}, "sales.T"),
        ({"schema": "public", "dialect": "POSTGRESQL"}, "T"),
    ],
)
def test_table_names(options, table):
    assert from_with_clause(BASE | options)[1].table == table


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"emulator-host": "h:1"}, "the nearest is 'emulator-endpoint'"),
        ({"sink.paralelism": "2"}, "the nearest is 'sink.parallelism'"),
        ({"instance": " "}, "needs the option 'instance'"),
        ({"sink.parallelism": "0"}, "sink.parallelism must be a whole number from 1"),
        ({"sink.batch-write.timeout": "soon"}, "sink.batch-write.timeout must be a duration"),
        ({"sink.preflight": "no"}, "must be true or false"),
        ({"sink.delivery-guarantee": "none"}, "one of at-least-once, exactly-once"),
        ({"debezium.keys": "a=b"}, "Unknown option"),
        ({"schema": "a.b"}, "schema must be one name"),
        ({"scan.mode": "change-stream"}, "cannot be written"),
        ({"sink.retry.max-attempts": "1", "sink.recovery.max-attempts": "2"}, "are one option"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ConfigurationError, match=message):
        from_with_clause(BASE | options)


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT 'a;''b' AS `c;``d`",
        "SELECT /* ; ' */ 1 -- ; '\n+ 2",
        "INSERT INTO t /*+ OPTIONS('a' = ';') */ VALUES (1)",
        "execute statement set begin INSERT INTO t SELECT CASE WHEN a THEN 1 END; INSERT 2; end",
        "BEGIN STATEMENT SET",
    ],
)
def test_a_script_is_cut_only_between_statements(statement):
    script = f"-- it's; a comment\r\n;{statement};\n\nSHOW TABLES -- the end"
    first, second = split_script(script)
    assert (first.text, first.line) == (statement, 2)
    assert (second.text, second.keyword) == ("SHOW TABLES", "SHOW")


@pytest.mark.parametrize("text", ["SELECT 'a; b", "SELECT /* a; b", "STATEMENT SET BEGIN a; b"])
def test_what_is_left_open_goes_to_flink_whole(text):
    assert [each.text for each in split_script(text)] == [text]
