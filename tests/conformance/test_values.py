"""Values come back in Spanner's own spelling, whole however large, and from SQL too."""

import base64
import datetime
from decimal import Decimal

import pytest
from google.cloud.spanner_v1 import param_types

from tests.testing.wire import as_list, insert

NINES = "9" * 29 + "." + "9" * 9
DOCUMENT = '{"bb": 1, "c": [1.5, null, "é"], "bb": 2}'
# Column, as sent, as read; then as read in PostgreSQL, if that differs.
SPELLINGS = [
    ("flag", False, False),
    ("whole", "+007", "7"),
    ("whole", str(-(2**63)), str(-(2**63))),
    ("single", 0.1, 0.10000000149011612),
    ("single", "-Infinity", "-Infinity"),
    ("wide", float("nan"), "NaN"),
    ("wide", -0.0, -0.0),
    ("wide", 5e-324, 5e-324),
    ("exact", "1.50", "1.5", "1.50"),
    ("exact", "-0", "0"),
    ("exact", "15e2", "1500"),
    ("exact", NINES, NINES),
    ("words", "", ""),
    ("words", "007\x00\U0001f600", "007\x00\U0001f600"),
    ("blob", "/wA", "/wA="),
    ("day", "0001-01-01", "0001-01-01"),
    ("moment", "2024-01-01T00:00:10.000Z", "2024-01-01T00:00:10Z"),
    ("moment", "9999-12-31T23:59:59.999999999Z", "9999-12-31T23:59:59.999999999Z"),
    ("doc", " null", "null"),
    ("doc", DOCUMENT, '{"bb":1,"c":[1.5,null,"é"]}', '{"c": [1.5, null, "é"], "bb": 2}'),
]


@pytest.mark.parametrize("spelling", SPELLINGS, ids=ascii)
def test_value_is_read_back_normalised(server, spelling):
    column, sent, *read = spelling
    expected = read[-1 if server.postgresql else 0]
    arrays = column + "s"
    server.wire.commit(insert("conf_types", id=1, **{column: sent, arrays: [sent, None]}))

    parts = server.wire.call(
        "StreamingRead", table="conf_types", columns=[column, arrays], key_set={"all_": True}
    )

    values = [str(value) for part in parts for value in part.values]
    assert values == [str(value) for value in as_list([expected, [expected, None]]).values]


def test_large_values_and_results_are_put_together_from_chunks(server):
    blob = base64.b64encode(bytes(range(256)) * (10 << 12))
    words = ["é" * 300_000, None, "", *(f"{n:0100}" for n in range(3000))]
    wholes = [*range(2**62, 2**62 + 15_000), None]
    server.wire.commit(
        insert("conf_types", id=1, blob=blob.decode(), wordss=words, wholes=wholes),
        *(insert("conf_types", id=id_) for id_ in (2, 3)),
    )

    columns = "blob wordss wholes id"
    expected = [(blob, words, wholes, 1), (None, None, None, 2), (None, None, None, 3)]
    assert server.rows("conf_types", columns) == expected
    assert server.wire.read("conf_types", columns)[0] == (base64.b64decode(blob), words, wholes, 1)


def test_select_filters_joins_and_aggregates_by_type(server):
    for id_, exact, day in [(1, "9.5", 1), (2, "10.1", 2), (3, "100.2", 3)]:
        moment = f"2024-01-0{day}T00:00:00Z"
        row = insert("conf_types", id=id_, exact=exact, moment=moment, flag=id_ > 1)
        server.wire.commit(row, insert("conf_space.items", id=id_))
    marker, name = ("$1", "p1") if server.postgresql else ("@since", "since")
    since = datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC)

    assert server.query("SELECT id, flag FROM conf_types WHERE exact > 10 ORDER BY id DESC") == [
        (3, True),
        (2, True),
    ]
    assert server.query("SELECT id FROM conf_types WHERE moment = '2024-01-02T00:00:00Z'") == [(2,)]
    assert server.query(
        "SELECT COUNT(*), SUM(t.exact), MIN(t.moment) FROM conf_types AS t "
        f"JOIN conf_space.items AS i ON i.id = t.id WHERE t.moment >= {marker}",
        params={name: since},
        param_types={name: param_types.TIMESTAMP},
    ) == [(2, Decimal("110.3"), since)]
