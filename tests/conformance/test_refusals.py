"""Each way in which a commit is refused has Spanner's status, and leaves nothing behind."""

from typing import NamedTuple

import pytest

from spanner_sink.testing.protos import pb
from tests.testing.wire import as_list, delete, insert, replace, status_of, update, upsert

PRECONDITION, INVALID, STAMP = (
    "FAILED_PRECONDITION",
    "INVALID_ARGUMENT",
    "spanner.commit_timestamp()",
)

EXISTING = [
    insert("conf_parent", id=1, name="one", code="taken"),
    insert("conf_parent", id=2, name="two"),
    insert("conf_parent", id=3, name="three"),
    insert("conf_pinned", id=2, n=1),
    insert("conf_bill", id=1, payer=3),
    insert("conf_owner", id=1),
    insert("conf_keys", a="x", b=1, v=None),
]


class Case(NamedTuple):
    mutations: list
    status: str
    fragment: str
    dialect: str | None = None
    on_cloud: str | None = None
    """Cloud Spanner's status, where the emulator's own tests say that it differs."""


def parent(**values):
    return [insert("conf_parent", **{"id": 9, "name": "nine"} | values)]


def typed(**values):
    return [insert("conf_types", id=1, **values)]


def shaped(columns, *rows):
    body = {"table": "conf_owner", "columns": columns, "values": list(map(as_list, rows))}
    return [pb.Mutation(insert=body)]


BOTH = "Cannot write and delete the row"
CASES = {
    "duplicate key": Case(parent(id=1), "ALREADY_EXISTS", "already exists"),
    "duplicate key spelt otherwise": Case(parent(id="+001"), "ALREADY_EXISTS", "already exists"),
    "two inserts": Case(parent() * 2, "ALREADY_EXISTS", "already exists", on_cloud=INVALID),
    "unique": Case(
        parent(code="taken"), "ALREADY_EXISTS", "UNIQUE violation on index conf_by_code"
    ),
    "unique NULL": Case([insert("conf_keys", a="y", b=1)], "ALREADY_EXISTS", "UNIQUE", "googlesql"),
    "NULL": Case(parent(name=None), PRECONDITION, "Cannot specify a null value for column"),
    "NULL over a default": Case(parent(grade=None), PRECONDITION, "Cannot specify a null value"),
    "NULL key": Case(parent(id=None), PRECONDITION, "Cannot specify a null value"),
    "omitted": Case([upsert("conf_parent", id=1)], PRECONDITION, "does not specify a non-null"),
    "update without key": Case([update("conf_parent", name="a")], PRECONDITION, "null value"),
    "long string": Case(parent(name="sixsix"), PRECONDITION, "exceeds the maximum size limit"),
    "long element": Case(parent(tags=["abc"]), PRECONDITION, "exceeds the maximum size limit"),
    "long bytes": Case(parent(icon="AAAA"), PRECONDITION, "exceeds the maximum", "googlesql"),
    "longer than MAX": Case(typed(words="x" * 2_621_441), PRECONDITION, "exceeds the maximum"),
    "long key": Case([insert("conf_keys", a="é" * 4100, b=1, v=1)], INVALID, "bytes for key"),
    "long index key": Case(parent(code="x" * 8200), INVALID, "bytes for key of index"),
    "foreign key": Case(
        [insert("conf_bill", id=2, payer=9)], PRECONDITION, "Cannot find referenced"
    ),
    "still referenced": Case(
        [delete("conf_parent", [3])], PRECONDITION, "in the referencing table"
    ),
    "check": Case(parent(stock=-1), "OUT_OF_RANGE", "is violated for key"),
    "update of no row": Case([update("conf_parent", id=9)], "NOT_FOUND", "not found."),
    "orphan": Case([insert("conf_child", id=9, n=1)], "NOT_FOUND", "not found in parent table"),
    "child before parent": Case(
        [insert("conf_child", id=9, n=1), *parent()], "NOT_FOUND", "in parent", on_cloud=INVALID
    ),
    "pinned parent": Case([delete("conf_parent", [2])], PRECONDITION, "within the child table"),
    "pinned parent replaced": Case(
        [replace("conf_parent", id=2, name="a")], PRECONDITION, "within the child table"
    ),
    "no table": Case([insert("conf_none", id=1)], "NOT_FOUND", "Table not found: conf_none"),
    "no column": Case(parent(nope=1), "NOT_FOUND", "Column not found in table conf_parent: nope"),
    "generated": Case(parent(low="a"), PRECONDITION, "Cannot write into generated column"),
    "generated key": Case(
        [insert("conf_sharded", id=1, shard=1)], PRECONDITION, "Cannot write into generated column"
    ),
    "future": Case(parent(stamp="2999-01-01T00:00:00Z"), PRECONDITION, "timestamps in the future"),
    "no stamp option": Case(parent(seen=STAMP), PRECONDITION, "Cannot write commit timestamp"),
    "short vector": Case(parent(vec=[1.0]), INVALID, "vector_length"),
    "NULL in vector": Case(parent(vec=[1.0, None]), INVALID, "vector_length"),
    "repeated column": Case(shaped(["id", "ID"], [5, 5]), INVALID, "Multiple values for column"),
    "value count": Case(shaped(["id"], [5, 5]), INVALID, "size mismatch"),
    "no rows": Case(shaped(["id"]), INVALID, "Write.values"),
    "short key": Case([delete("conf_child", [1])], PRECONDITION, "Wrong number of key parts"),
    "wide range": Case(
        [delete("conf_child", start_closed=[1, 1], end_closed=[2, 2])],
        "UNIMPLEMENTED",
        "For delete",
    ),
    "delete then update": Case(
        [delete("conf_parent", [1]), update("conf_parent", id=1)], INVALID, "and then updated"
    ),
    "range delete then update": Case(
        [delete("conf_parent", start_closed=[0], end_open=[2]), update("conf_parent", id=1)],
        INVALID,
        "and then updated",
    ),
    "write, delete": Case(
        [upsert("conf_owner", id=1), delete("conf_owner", [1])], PRECONDITION, BOTH
    ),
    "delete, write": Case(
        [delete("conf_owner", [1]), insert("conf_owner", id=1)], PRECONDITION, BOTH
    ),
    "replace of referenced": Case([replace("conf_owner", id=5)], PRECONDITION, BOTH),
    "year 0": Case(typed(day="0000-12-31"), INVALID, ""),
    "year 10000": Case(typed(day="10000-01-01"), INVALID, ""),
    "moment in year 0": Case(typed(moment="0000-12-31T00:00:00Z"), INVALID, ""),
    "tenth decimal": Case(typed(exact="0.0000000001"), PRECONDITION, "Could not", "googlesql"),
    "thirtieth digit": Case(typed(exact="1e29"), PRECONDITION, "Could not parse", "googlesql"),
    "numeric NaN": Case(typed(exact="NaN"), PRECONDITION, "Could not parse", "googlesql"),
    "NUL in jsonb": Case(typed(doc='"\\u0000"'), PRECONDITION, "Could not parse", "postgresql"),
}
UNPARSABLE = {
    "flag": ["true", 1.0],
    "whole": ["", "1.0", "1_0", "\u0661", 2**63, 1.0, True],
    "single": [1e39, "1.5"],
    "wide": ["1.5", "inf", True],
    "exact": ["", "1,5", "Infinity", 1.5],
    "words": [1.0, ["a"]],
    "blob": ["*", "A"],
    "day": ["2023-02-29", "20230101"],
    "moment": ["2024-01-01T00:00:00+00:00", "2024-01-01 00:00:00Z", "2024-01-01T25:00:00Z"],
    "doc": ["", "{", "NaN", '"\\ud800"'],
    "wholes": ["1", ["x"], [[1]]],
}
for column, values in UNPARSABLE.items():
    for value in values:
        CASES[f"{column} {value!a}"] = Case(
            typed(**{column: value}), PRECONDITION, "Could not parse"
        )


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_commit_is_refused(server, case):
    server.only(case.dialect)
    server.wire.commit(*EXISTING)

    bystander = insert("conf_space.items", id=1)
    status, message = status_of(server.wire.commit, bystander, *case.mutations)

    if server.endpoint is None:  # Cloud Spanner words its messages differently.
        assert status == (case.on_cloud or case.status)
    else:
        assert (status, case.fragment in message) == (case.status, True), message
    assert server.wire.read("conf_space.items", "id") == []


def test_batch_write_refuses_each_group_alone(server):
    server.needs_batch_write()
    server.wire.commit(*EXISTING)
    cases = [CASES[name] for name in ("duplicate key", "check", "orphan", "NULL", "foreign key")]

    groups = [*(case.mutations for case in cases), [insert("conf_space.items", id=1)]]
    replies = list(server.wire.batch_write(*groups))

    codes = {index: reply.status.code for reply in replies for index in reply.indexes}
    assert codes == {0: 6, 1: 11, 2: 5, 3: 9, 4: 9, 5: 0}
    assert all(reply.HasField("commit_timestamp") == (not reply.status.code) for reply in replies)
    assert server.wire.read("conf_space.items", "id") == [(1,)]
