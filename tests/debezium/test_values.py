"""Every logical type and mode is decoded, or is a stop; none is read in the wrong sense."""

import base64
import json
import math
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import count

import pytest

from spanner_sink import ConfigurationError, SchemaError
from spanner_sink.debezium import Debezium, DebeziumError
from spanner_sink.testing import LocalSpanner
from tests.debezium.support import apply, event, real

DDL = """
CREATE TABLE T (
    Id INT64 NOT NULL, S STRING(MAX), I INT64, N NUMERIC, F FLOAT64, B BOOL, D DATE, TS TIMESTAMP,
    Y BYTES(MAX), J JSON, SA ARRAY<STRING(MAX)>, FA ARRAY<FLOAT32>
) PRIMARY KEY (Id)
"""
TY = """
CREATE TABLE ty (
    id INT64 NOT NULL, un STRING(MAX), na ARRAY<NUMERIC>, ts TIMESTAMP, ts3 TIMESTAMP, tz TIMESTAMP,
    tza ARRAY<TIMESTAMP>, tsa ARRAY<TIMESTAMP>, da ARRAY<DATE>, d DATE, tm STRING(MAX),
    iv STRING(MAX), `by` BYTES(MAX), f4 FLOAT32, f8 FLOAT64, m NUMERIC, j STRING(MAX),
    ja ARRAY<JSON>, bt STRING(MAX)
) PRIMARY KEY (id)
"""
MOMENT = datetime(2024, 3, 4, 10, 20, 30, tzinfo=UTC)
DAY = {"year": 2024, "month": 3, "day": 4}
CLOCK = {"hour": 10, "minute": 20, "second": 30, "nanos": 0}
POINT = {"x": 1.5, "y": 2, "wkb": "AQI=", "srid": None}
WIDEST = base64.b64encode((1 - 10**38).to_bytes(16, signed=True)).decode()


def time(name):
    return {"name": f"io.debezium.time.{name}"}


def data(name, **more):
    return {"name": f"io.debezium.data.{name}", **more}


def connect(name, **parameters):
    return {"name": f"org.apache.kafka.connect.data.{name}", "parameters": parameters}


def array(items, **more):
    return {"type": "array", "items": items, **more}


DECODED = [
    (time("Date"), -1, "D", date(1969, 12, 31)),
    (connect("Date"), 19786, "S", "2024-03-04"),
    (time("Date"), -2147472692, "S", "infinity"),
    (time("IsoDate"), "2024-03-04Z", "D", MOMENT.date()),
    (time("IsoDate"), "2024-03-04Z", "TS", datetime(2024, 3, 4, tzinfo=UTC)),
    (time("StructuredDate"), DAY, "D", MOMENT.date()),
    (time("Timestamp"), 1709547630000, "TS", MOMENT),
    (connect("Timestamp"), -1, "TS", datetime(1969, 12, 31, 23, 59, 59, 999000, UTC)),
    (time("MicroTimestamp"), 1709547630000000, "TS", MOMENT),
    (time("MicroTimestamp"), -9223372036832400000, "S", "-infinity"),
    (time("MicroTimestamp"), 86400000000, "D", date(1970, 1, 2)),
    (time("NanoTimestamp"), 1709547630000000001, "S", "2024-03-04T10:20:30.000000001Z"),
    (time("IsoTimestamp"), "2024-03-04T10:20:30Z", "TS", MOMENT),
    (time("ZonedTimestamp"), "2024-03-04T11:20:30+01:00", "TS", MOMENT),
    (time("StructuredTimestamp"), DAY | CLOCK, "TS", MOMENT),
    (
        time("StructuredZonedTimestamp"),
        DAY | CLOCK | {"hour": 9, "offsetSeconds": -3600},
        "TS",
        MOMENT,
    ),
    (time("StructuredTimestamp"), {"specialValue": "POSITIVE_INFINITY"}, "S", "infinity"),
    (time("Time"), 3723500, "S", "01:02:03.5"),
    (time("MicroTime"), -3020399000000, "S", "-838:59:59"),
    (time("MicroTime"), 5, "I", 5),
    (time("NanoTime"), 1, "S", "00:00:00.000000001"),
    (time("IsoTime"), "10:20:30Z", "S", "10:20:30Z"),
    (time("ZonedTime"), "10:20:30Z", "J", '"10:20:30Z"'),
    (time("StructuredZonedTime"), CLOCK | {"offsetSeconds": 0}, "S", "10:20:30+00:00"),
    (time("MicroDuration"), -1500000, "S", "PT-1.5S"),
    (time("Interval"), "P1Y2M3DT4H5M6.78S", "S", "P1Y2M3DT4H5M6.78S"),
    (
        time("StructuredDuration"),
        {"days": 1, "seconds": 2, "nanos": 5 * 10**8},
        "S",
        "P0Y0M1DT0H0M2.5S",
    ),
    (time("Year"), 2024, "I", 2024),
    (connect("Decimal", scale="9"), WIDEST, "N", Decimal("-" + "9" * 29 + "." + "9" * 9)),
    (connect("Decimal", scale="2"), "AJY=", "S", "1.50"),
    (connect("Decimal", scale="2"), 1.25, "N", Decimal("1.25")),
    (connect("Decimal", scale="0"), "AP//////////", "N", 2**64 - 1),
    (data("VariableScaleDecimal"), {"scale": -2, "value": "AQ=="}, "I", 100),
    ({"type": "string"}, "1234", "N", 1234),
    ({"type": "string"}, "NEGATIVE_INFINITY", "F", -math.inf),
    ({"type": "int16"}, 1, "B", True),
    ({"type": "boolean"}, True, "I", 1),
    ({"type": "int64"}, 7, "S", "7"),
    ({"type": "bytes"}, "deadbeef", "Y", base64.b64decode("deadbeef")),
    (data("Bits", parameters={"length": "10"}), "AQE=", "S", "0100000001"),
    (data("Bits", parameters={"length": "2147483647"}), "BQ==", "S", "101"),
    (data("Bits"), "AAE=", "I", 256),
    (data("Enum"), "red", "J", '"red"'),
    (data("EnumSet"), "a,b", "SA", ["a", "b"]),
    (data("EnumSet"), "", "SA", []),
    (data("Json"), '{"a": 1}', "J", '{"a":1}'),
    ({"type": "map"}, {"a": None}, "J", '{"a":null}'),
    (array(data("Json")), ['{"a":1}', None], "J", '[{"a":1},null]'),
    (array(time("Date")), [1, None], "SA", ["1970-01-02", None]),
    (array({"type": "float"}, name="io.debezium.data.FloatVector"), [0.5], "FA", [0.5]),
    (data("geometry.Point"), POINT, "Y", b"\1\2"),
    (data("geometry.Point"), POINT, "S", json.dumps(POINT, separators=(",", ":"))),
    (None, 10**25 + 1, "N", 10**25 + 1),
    (None, 19786, "D", MOMENT.date()),
    (None, "2024-03-04Z", "D", MOMENT.date()),
    (None, {"scale": 2, "value": "AJY="}, "N", Decimal("1.5")),
    (None, "AP8=", "Y", b"\0\xff"),
]
_ids = count()


@pytest.fixture(scope="module")
def local():
    with LocalSpanner(DDL) as running:
        yield running


def creation(field, value, column):
    fields = field and {"Id": {"type": "int64"}, column: field}
    return event("c", after={"Id": (id := next(_ids)), column: value}, fields=fields), id


def stored(local, field, value, column, **settings):
    message, id = creation(field, value, column)
    apply(local, [message], **settings)
    return dict(local.rows("T", ["Id", column]))[id]


def test_each_type_arrives_with_its_meaning(local):
    messages, ids = zip(*(creation(*case[:3]) for case in DECODED), strict=True)
    apply(local, messages)
    rows = {column: dict(local.rows("T", ["Id", column])) for *_, column, _ in DECODED}
    found = [(*case[:3], rows[case[2]][id]) for case, id in zip(DECODED, ids, strict=True)]
    assert found == DECODED


@pytest.mark.parametrize(
    ("field", "value", "column", "named", "settings", "expected"),
    [
        ({"type": "string"}, "deadbeef", "Y", "binary", {"binary": "hex"}, b"\xde\xad\xbe\xef"),
        (None, "deadbeef", "Y", "binary", {"binary": "hex"}, b"\xde\xad\xbe\xef"),
        ({"type": "string"}, "-_8=", "Y", "binary", {"binary": "base64-url-safe"}, b"\xfb\xff"),
        (None, "1234", "N", "decimal_strings", {"decimal_strings": True}, 1234),
        (None, "AJY=", "N", "types", {"types": {"t.n": "Decimal(2)"}}, Decimal("1.5")),
        (None, 1709547630000, "TS", "epoch_unit", {"epoch_unit": "ms"}, MOMENT),
        (time("Future"), "x", "S", "Future", {"types": {"T.S": "Plain"}}, "x"),
    ],
)
def test_what_has_two_readings_stops_until_a_setting_picks_one(
    local, field, value, column, named, settings, expected
):
    refused = []
    with pytest.raises(DebeziumError, match=f"position 0: T.{column} .*{named}") as stop:
        stored(local, field, value, column, on_failure=refused.append)
    assert refused == []
    assert str(value) not in str(stop.value)
    assert stored(local, field, value, column, **settings) == expected


def test_a_bad_event_is_refused_alone(local):
    bad = [
        creation(connect("Decimal", scale="2"), "not base64", "N")[0],
        creation(time("MicroTimestamp"), "text", "TS")[0],
        creation(time("MicroTimestamp"), 1, "D")[0],
        creation(data("geometry.Geometry"), POINT | {"srid": 4326}, "Y")[0],
        creation({"type": "array"}, [1], "S")[0],
        *(event("x"), event("c"), event("d"), "[]", "{}", '{"op":', b"\xff", "[" * 10**5),
        '{"schema": 1, "payload": ' + creation(None, 1, "I")[0] + "}",
    ]
    good, id = creation(None, 1, "I")
    refused = []
    apply(local, [*bad, good], on_failure=refused.append)
    refused.sort(key=lambda each: each.position)
    assert [each.position for each in refused] == list(range(len(bad)))
    assert [each.column for each in refused[:4]] == ["N", "TS", "D", "Y"]
    assert (id, 1) in local.rows("T", ["Id", "I"])


def present(local):
    names = [line.split()[0].strip("`") for line in TY.split("(", 1)[1].split(",")]
    return {
        name: value
        for row in local.rows("ty", names)
        for name, value in zip(names[1:], row[1:], strict=True)
        if value is not None
    }


SCHEMALESS = {"ty.ts": "MicroTimestamp", "ty.ts3": "Timestamp", "ty.tsa": "MicroTimestamp"} | {
    "ty.tm": "MicroTime",
    "ty.iv": "MicroDuration",
    "ty.bt": "Bits(3)",
}


@pytest.mark.parametrize(
    ("events", "ddl", "settings"),
    [
        ("with-schema/ty", TY, {}),
        ("edge/ty", TY, {"types": SCHEMALESS}),
        (
            "with-schema/ty",
            "CREATE TABLE ty (id INT64 NOT NULL) PRIMARY KEY (id)",
            {"add_columns": True},
        ),
    ],
)
def test_postgresqls_own_events(database, events, ddl, settings):
    local, refused = database(ddl), []
    messages = [
        each for each in real(events) if b'"NAN"' not in each and b"4567890.123" not in each
    ]
    apply(local, messages, on_failure=refused.append, **settings)
    assert sorted(each.column for each in refused) == ["d", "ts", "tz"]  # Each is infinity.
    found = present(local)
    assert math.isnan(found.pop("f8"))
    assert found == {
        "un": "12.345",
        "na": [Decimal("1.5"), None],
        "ts": MOMENT.replace(microsecond=123456),
        "ts3": MOMENT.replace(microsecond=123000),
        "tza": [MOMENT.replace(hour=9)],
        "tsa": [MOMENT],
        "da": [MOMENT.date()],
        "tm": "10:20:30.5",
        "iv": "PT86400S",
        "by": b"\0\xff",
        "f4": pytest.approx(0.1),
        "m": Decimal("12.34"),
        "bt": "101",
        "j": '"str"',
        "ja": ['{"a":1}'],
    }


def test_a_new_column_stops_unless_it_is_added_or_left_out(database):
    local = database("CREATE TABLE grow (id INT64 NOT NULL, a STRING(MAX)) PRIMARY KEY (id)")
    with pytest.raises(SchemaError, match=r"position 1: .* column 'b' .*--add-columns"):
        apply(local, real("edge/grow"))
    apply(local, real("edge/grow"), ignore_unknown_columns=True)
    apply(local, real("edge/grow"), columns={"public.grow.b": None})
    assert local.rows("grow") == [(1, "x"), (2, "y")]
    later = [
        event("c", after={"id": n, "Odd name": v}, table="grow", db="shopd", schema="public")
        for n, v in ((3, None), (4, 7))
    ]
    apply(local, [*real("edge/grow"), *later], add_columns=True)
    assert local.rows("grow", ["b", "Odd_name"]) == [
        (None, None),
        ("new", None),
        (None, None),
        (None, 7),
    ]


def test_settings_as_text():
    options = {"keys": "a=id; b = x, y", "tables": "s.a=A;audit=", "add-columns": "TRUE"}
    assert Debezium.parse(options) == Debezium(
        keys={"a": ["id"], "b": ["x", "y"]}, tables={"s.a": "A", "audit": None}, add_columns=True
    )
    for wrong in ({"key": "a=b"}, {"keys": "id"}, {"keys": "a="}, {"binary": "raw"}):
        with pytest.raises(ConfigurationError):
            Debezium.parse(wrong)
