"""Values arrive unchanged."""

import json
import math
import struct
from datetime import date
from decimal import Decimal
from uuid import UUID

import pytest
from pyflink.common import Types

from spanner_sink import ConfigurationError, SchemaError
from tests.flink.jobs import sink_for

pytestmark = pytest.mark.flink

INTEGERS = {"9007199254740993": 2**53 + 1, "-9223372036854775808": -(2**63), "0": 0}
DOUBLES = {"NaN": math.nan, "-Infinity": -math.inf, "4.9E-324": 5e-324, "0.1": 0.1}
FLOATS = {
    "NaN": math.nan,
    "Infinity": math.inf,
    "0.1": struct.unpack("f", struct.pack("f", 0.1))[0],
}
DECIMALS = {text: Decimal(text) for text in ["9" * 29 + "." + "9" * 9, "-0.000000001", "0"]}
DATES = {"0001-01-01": date.min, "9999-12-31": date.max, "1582-10-10": date(1582, 10, 10)}
TEXTS = {text: text for text in ["", "NA", "日本語", "007"]}
NANOS = {
    text: text.replace(" ", "T") + "Z"
    for text in [
        "0001-01-01 00:00:00.000000001",
        "9999-12-31 23:59:59.999999999",
        "1969-12-31 23:59:59.999999999",
        "2024-03-10 02:30:00.123456789",  # No such time in New York.
    ]
}
MICROS = {text[:-3]: stamp[:-4] + "000Z" for text, stamp in NANOS.items()}
MILLIS = {text[:-6]: stamp[:-7] + "000000Z" for text, stamp in NANOS.items()}

# Flink's type, Spanner's, and the values: as text for Flink to cast, and as they must read back.
CASES = [
    ("BIGINT", "INT64", INTEGERS),
    ("INT", "INT64", {"-2147483648": -(2**31), "7": 7}),
    ("INT", "FLOAT64", {"8": 8.0}),
    ("BOOLEAN", "BOOL", {"true": True, "false": False}),
    ("DOUBLE", "FLOAT64", DOUBLES),
    ("FLOAT", "FLOAT32", FLOATS),
    ("DECIMAL(38, 9)", "NUMERIC", DECIMALS),
    ("STRING", "STRING(MAX)", TEXTS),
    ("BYTES", "BYTES(MAX)", {"": b"", "é": "é".encode()}),
    ("DATE", "DATE", DATES),
    ("TIMESTAMP(9)", "TIMESTAMP", NANOS),
    ("TIMESTAMP(6)", "TIMESTAMP", MICROS),
    ("TIMESTAMP(3)", "TIMESTAMP", MILLIS),
]


def comparable(value):
    if isinstance(value, list):
        return [comparable(each) for each in value]
    if hasattr(value, "nanosecond"):
        return f"{value.replace(tzinfo=None).isoformat(timespec='seconds')}.{value.nanosecond:09}Z"
    return "not a number" if value != value else value


def test_every_type_arrives_exactly_beside_nulls_and_in_arrays(env, t_env, local_spanner):
    t_env.get_config().set("table.local-time-zone", "GMT+08:00")
    length = "CASE WHEN id = 0 THEN 2 WHEN id < 5 THEN 1 END"
    ddl, select, texts, expected = [], [], [], []
    for n, (flink_type, spanner_type, values) in enumerate(CASES):
        ddl += [f"s{n} {spanner_type}", f"a{n} ARRAY<{spanner_type}>"]
        value, null = f"CAST(t{n} AS {flink_type})", f"CAST(NULL AS {flink_type})"
        select += [
            f"{value} AS s{n}",
            f"ARRAY_SLICE(ARRAY[{value}, {null}], 1, {length}) AS a{n}",
        ]
        texts.append([*values, *[None] * 6][:6])
        scalars = [*values.values(), *[None] * 6][:6]
        expected += [scalars, [[scalars[0], None], *([each] for each in scalars[1:5]), None]]
    local = local_spanner(f"CREATE TABLE T (id INT64, {', '.join(ddl)}) PRIMARY KEY (id)")
    # From a stream, because the planner would fold literals, and has none for NaN.
    names = ["id", *(f"t{n}" for n in range(len(CASES)))]
    row = Types.ROW_NAMED(names, [Types.INT()] + [Types.STRING()] * len(CASES))
    t_env.create_temporary_view(
        "texts", env.from_collection(list(zip(range(6), *texts, strict=True)), row)
    )
    query = f"SELECT id, {', '.join(select)} FROM texts"

    sink_for(local).write_table(t_env.sql_query(query), "T")
    env.execute()

    _, *columns = zip(*local.rows("T"), strict=True)
    for definition, column, wanted in zip(ddl, columns, expected, strict=True):
        assert comparable(list(column)) == comparable(wanted), definition


def test_documents_are_spelled_as_json_string_spells_them(env, t_env, local_spanner):
    local = local_spanner(
        "CREATE TABLE T (Id INT64, Ours STRING(MAX), Flinks STRING(MAX), Days JSON)"
        " PRIMARY KEY (Id)"
    )
    document = """CAST(ROW(1.50, 'é"', ARRAY[0.1e0, NULL], MAP['b', x'ff', 'a', x'00'], TRUE,
                           TIMESTAMP '2024-01-02 03:04:00', TO_TIMESTAMP_LTZ(1500, 3))
        AS ROW<z DECIMAL(5, 2), y STRING, x ARRAY<DOUBLE>, w MAP<STRING, BYTES>, v BOOLEAN,
               u TIMESTAMP(3), t TIMESTAMP_LTZ(3)>)"""
    query = f"""SELECT 1 AS Id, d AS Ours, JSON_STRING(d) AS Flinks,
        MAP['day', DATE '2024-01-02'] AS `Days` FROM (SELECT {document} AS d)"""
    sink_for(local, parallelism=1).write_table(t_env.sql_query(query), "T")
    env.execute()
    [(_, ours, flinks, days)] = local.rows("T")
    assert ours == flinks
    assert json.loads(days) == {"day": "2024-01-02"}


def test_instants_json_and_uuid_in_a_changelog(env, t_env, local_spanner):
    local = local_spanner(
        "CREATE TABLE T (Id INT64, Seen TIMESTAMP, Seens ARRAY<TIMESTAMP>, Text JSON, Doc JSON,"
        " Ref UUID, Amount NUMERIC, N INT64) PRIMARY KEY (Id)",
        engine="embedded",  # Older emulators have no UUID.
    )
    t_env.get_config().set("table.local-time-zone", "America/New_York")
    ref = "123e4567-e89b-12d3-a456-426614174000"
    query = f"""
        SELECT CAST(Id AS TINYINT) AS Id, Seen, ARRAY[Seen] AS Seens, '{{"a": [1, null]}}' AS Text,
               MAP['big', 9007199254740993] AS Doc, '{ref}' AS `Ref`, Amount, N
        FROM (SELECT Id, CAST(MAX(clock) AS TIMESTAMP_LTZ(9)) AS Seen, COUNT(*) AS N,
                     CAST(SUM(x) AS DECIMAL(38, 9)) AS Amount
              FROM (VALUES (1, '2024-07-01 08:00:00.000000001', 0.000000001),
                           (1, '2024-07-01 08:00:00.000000002', 0.000000002)) AS v (Id, clock, x)
              GROUP BY Id)"""

    sink_for(local).write_table(t_env.sql_query(query), "T")
    env.execute()

    [(_, seen, seens, text, doc, uuid, amount, count)] = local.rows("T")
    assert comparable([seen, *seens]) == ["2024-07-01T12:00:00.000000002Z"] * 2
    assert (json.loads(text), json.loads(doc)) == ({"a": [1, None]}, {"big": 2**53 + 1})
    assert (UUID(str(uuid)), amount, count) == (UUID(ref), Decimal("3e-9"), 2)


@pytest.mark.parametrize(
    ("select", "error", "message"),
    [
        ("1 AS Id, 2 AS Quantiy", SchemaError, "no column 'Quantiy'; the nearest is 'Quantity'"),
        ("2 AS Quantity", SchemaError, "requires Id"),
        ("1 AS Id, TRUE AS Quantity", SchemaError, "Quantity of table T is INT64.*BOOLEAN"),
        ("1 AS Id, ARRAY[1] AS Quantity", SchemaError, "is INT64, and Flink's is ARRAY<INT>"),
        ("1 AS Id, 2 AS ID", SchemaError, "Two input columns"),
        ("1 AS Id, INTERVAL '1' DAY AS Quantity", ConfigurationError, "cannot store"),
        ("1 AS Id, MAP[1, 2] AS Quantity", ConfigurationError, "'Quantity' has keys of INT"),
    ],
)
def test_a_column_mismatch_fails_before_the_job(t_env, local_spanner, select, error, message):
    local = local_spanner("CREATE TABLE T (Id INT64 NOT NULL, Quantity INT64) PRIMARY KEY (Id)")
    with pytest.raises(error, match=message):
        sink_for(local).write_table(t_env.sql_query(f"SELECT {select}"), "T")


def test_a_year_that_spanner_lacks_is_refused_and_not_wrapped(env, t_env, local_spanner):
    local = local_spanner(
        "CREATE TABLE T (Id INT64, V TIMESTAMP, Vs ARRAY<TIMESTAMP>) PRIMARY KEY (Id)"
    )
    # The years 10237 and -167, and one whose microseconds overflow to about the present.
    days = [(0,), (3_000_000,), (-800_000,), (213_503_982,)]
    t_env.create_temporary_view(
        "days", env.from_collection(days, Types.ROW_NAMED(["n"], [Types.INT()]))
    )
    moment = "CAST(TIMESTAMPADD(DAY, n, TIMESTAMP '2024-01-01 00:00:00') AS TIMESTAMP({}))".format
    columns = [*(f"{moment(digits)} AS V" for digits in (3, 6, 9)), f"ARRAY[{moment(3)}] AS Vs"]
    refused = None
    for at, column in enumerate(columns):
        rows = t_env.sql_query(f"SELECT n + {at} AS Id, {column} FROM days")
        stream = sink_for(local).write_table(rows, "T", emit_refused=True).refused
        refused = refused.union(stream) if refused else stream

    with refused.execute_and_collect() as failures:
        values = [str(each.values.get("V")) for each in failures]

    assert [row[0] for row in local.rows("T")] == [0, 1, 2, 3]
    assert len(values) == 12
    assert sum(value.startswith("10237-09-21") for value in values) == 3
