"""JSON Lines keep their numbers exact, and an absent key apart from a null."""

import io
import json
from decimal import Decimal

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from spanner_sink.files.formats import jsonl as reader
from spanner_sink.files.settings import Settings
from spanner_sink.files.text.records import Text
from spanner_sink.schema import Column, Table, parse_type
from tests.files.support import KEEP, json_lines, letters, quick, target_for

EXACT = "12345678901234567890123456789.123456789"


@pytest.mark.parametrize("nested", ["", ',"Counts":[9007199254740993]'])
def test_numbers_never_pass_through_a_double(db, nested):
    db.load({"items.jsonl": f'{{"Id":9007199254740993,"Amount":{EXACT}{nested}}}\n'})
    assert db.rows("Items", "Id,Amount,Counts") == [
        (2**53 + 1, Decimal(EXACT), [2**53 + 1] if nested else None)
    ]


def test_an_absent_key_leaves_its_column_alone(db):
    db.load({"items.jsonl": json_lines(*({"Id": n, "Name": "old"} for n in (1, 2, 3)))})
    changes = [{"Id": 1, "Name": None}, {"Id": 2}, {"Id": 3, "Name": "a"}, {"name": "b", "ID": 3}]
    db.load({"items.jsonl": json_lines(*changes)})
    assert db.rows("Items", "Name") == [(None,), ("old",), ("b",)]


def test_documents_arrays_and_bytes(db):
    db.load(
        {
            "items.ndjson": json_lines(
                {"Id": 1, "Doc": [{"a": 1}], "Docs": [{"a": 1}], "Data": "/wA=", "Tags": [None]},
                {"Id": 2, "Doc": "text", "Docs": [], "Data": "", "Tags": None},
            )
        }
    )
    assert db.rows("Items", "Doc,Docs,Data,Tags") == [
        ('[{"a":1}]', ['{"a":1}'], b"\xff\0", [None]),
        ('"text"', [], b"", None),
    ]


def test_an_object_is_no_array(db):
    assert "an object" in db.load({"items.jsonl": '{"Id": 1, "Tags": {}}'}, code=1).err


def test_json_within_a_string_is_remarked_on_and_read_on_request(db):
    files = {"items.jsonl": json_lines({"Id": 1, "Doc": "[1]"})}
    assert "--embedded-json" in db.load(files).summary["notes"][0]["text"]
    assert db.rows("Items", "Doc") == [('"[1]"',)]
    db.load(files, "--embedded-json")
    assert db.rows("Items", "Doc") == [("[1]",)]


def test_a_bad_line_costs_only_itself(db):
    bad = {
        '{"Id":2,"Name":': "not valid JSON",
        '{"Id":2,"Name":"a"}{"Id":3,"Name":"a"}': "not valid JSON",
        "null": "not a JSON object",
        "{}": "no key",
        '{"Id":2,"Name":"a","Name":"b"}': "same key twice",
        '{"Id":2,"Name":"\\udc00"}': "surrogate",
        '{"Id":2,"Note":' + "[" * 100_000: "more than 100 deep",
        '{"Id":2}': "NOT NULL",
        '{"Name":"a"}': "key column is missing",
    }
    text = "\n".join(['{"Id":1,"Name":"a"}', "", *bad, '{"Id":9,"Name":"z"}'])
    assert db.load({"people.jsonl": text}, *KEEP, code=3).counts == (11, 2, 9, 0)
    for line, (letter, reason) in enumerate(zip(letters(), bad.values(), strict=True), 3):
        assert letter.position == line
        assert reason in letter.reason
    assert db.rows("People", "Id") == [(1,), (9,)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"Id": 1}]', "--format json"),
        (json.dumps({"Id": 1}, indent=2), "indented"),
        (json_lines({"op": "c", "after": {"Id": 1}}), "--format debezium"),
        (json_lines({"Id": 1, "Name": "a"}, {"Id": 2, "Nmae": "b"}), "line 2: Table People has no"),
        (json_lines({"Id": 1}), "required column of table People is missing: Name"),
    ],
)
def test_the_wrong_kind_of_file_stops_before_any_write(db, text, message):
    assert message in db.load({"people.jsonl": text}, *KEEP, code=1).err
    assert db.rows("People") == letters() == []


TYPES = {"I": "INT64", "N": "NUMERIC", "S": "STRING(MAX)", "B": "BOOL"}
TABLE = Table("T", tuple(Column(name, parse_type(each)) for name, each in TYPES.items()), ("I",))
TOKENS = {
    "I": ["1", "-9223372036854775808", "null"] * 3 + ["9223372036854775808", "1.0", '"7"'],
    "N": [EXACT, "1e-400", '"1.50"', "null"] * 3 + ["01", "1.", "true"],
    "S": ['"a"', r'",\"N\":1"', r'"x\":null"', '":null"', "null"] * 2 + ["5", r'"\udc00"'],
    "B": ["true", "false", "null"] * 3 + ["1"],
}
lines = st.tuples(
    st.fixed_dictionaries({name: st.sampled_from(tokens) for name, tokens in TOKENS.items()}),
    st.sampled_from(["INSB"] * 8 + ["BSNI", "INS", "INSBS"]),
    st.sampled_from([":", ":", ": ", " : "]),
).map(lambda each: "{" + ",".join(f'"{k}"{each[2]}{each[0][k]}' for k in each[1]) + "}\n")


def both_ways(text):
    (block,) = Text(io.BytesIO(text.encode()), "t", Settings()).blocks(0)
    target = target_for("-", TABLE)
    arguments = block, reader.Keys(target), target
    return reader._read_flat(*arguments), reader._read_any(*arguments)


@quick
@given(st.lists(lines, min_size=1, max_size=3))
@example(['{"I":1,"S":null}\n', '{"I":2}\n'])
@example([r'{"I":1,"S":"x\":null"}' + "\n", '{"I":2}\n'])
def test_arrow_reads_a_block_as_python_does_or_declines_it(records):
    flat, general = both_ways("".join(records))
    if flat is not None:
        assert (general.absent, general.unparsed, general.faults) == ({}, [], flat.faults)
        for name, values in general.values.items():
            assert flat.values[name].cast("string") == values.cast("string")


def test_arrow_takes_an_ordinary_block():
    flat, _ = both_ways(json_lines({"I": 1, "N": 1.5, "S": None}, {"I": 2, "N": None, "S": "a"}))
    assert flat.values["N"].to_pylist() == ["1.5", None]


def test_typed_numbers_are_not_ambiguous_and_may_count_to_a_date(db):
    db.load({"items.jsonl": '{"Id": 5.000, "Day": 1704067200000}\n'}, "--epoch-unit", "ms")
    assert [(key, str(day)) for key, day in db.rows("Items", "Id,Day")] == [(5, "2024-01-01")]
