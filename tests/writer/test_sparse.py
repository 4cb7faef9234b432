"""Rows that each name their own columns write those columns and no others."""

import random

import pytest

from spanner_sink import Mutation, SchemaError
from tests.helpers import connect, writes

TYPES = {"INT64": 7, "STRING(3)": "abc", "BOOL": True, "FLOAT64": 0.5, "ARRAY<INT64>": [1, None]}
VALUES = {f"C{n}": value for n, value in enumerate([*TYPES.values()] * 3)}
COLUMNS = ", ".join(f"{name} {kind}" for name, kind in zip(VALUES, [*TYPES] * 3, strict=True))
DDL = f"""
CREATE TABLE T (Id INT64 NOT NULL, U INT64, D INT64 NOT NULL DEFAULT (5), {COLUMNS})
    PRIMARY KEY (Id);
CREATE UNIQUE NULL_FILTERED INDEX ByU ON T (U)
"""


def dicts(count, keys):
    rng = random.Random(0)
    for number in range(count):
        row = {"Id": rng.randrange(keys), "U": number, "D": number} | VALUES
        row |= {name: None for name in VALUES if rng.random() < 0.2}
        yield {name: value for name, value in row.items() if name == "Id" or rng.random() < 0.5}


def test_an_omitted_column_keeps_its_value_and_a_bad_row_is_reported_as_given(local_spanner):
    local, failures, expected = local_spanner(DDL), [], {}
    bad = {"Id": 1, "C1": "long", "C13": 0.5, "C14": None}
    with connect(local, failures.append) as writer:
        for row in dicts(1500, keys=900):
            writer.write(Mutation.insert_or_update("T", row))
            new = {"Id": None, "U": None, "D": 5} | dict.fromkeys(VALUES)
            expected[row["Id"]] = expected.get(row["Id"], new) | row
        writer.write(Mutation.insert_or_update("T", bad))
    assert local.rows("T") == [tuple(row.values()) for _, row in sorted(expected.items())]
    assert [(each.values, each.column) for each in failures] == [(bad, "C1")]


def test_they_share_commits_and_still_need_their_required_columns(embedded):
    local = embedded(DDL)
    writer = connect(local, pytest.fail)
    writer.write_arrow("T", list(dicts(2000, keys=10**9)))
    with pytest.raises(SchemaError, match="column Id"):
        writer.write(Mutation.insert_or_update("T", {"C0": 1, "C9": None}))
    writer.flush()
    assert len(writes(local)) <= 7
    writer.write(Mutation.delete_all("T"))
    writer.flush()
    writer.write_arrow("T", [{"Id": 1, "C0": 1, "C14": None}, {"Id": 2, "C4": None, "C9": None}])
    local.update_ddl("ALTER TABLE T ALTER COLUMN C0 INT64 NOT NULL")
    with pytest.raises(SchemaError, match="column C0"):
        writer.close()
