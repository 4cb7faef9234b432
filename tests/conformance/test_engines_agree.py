"""The stand-in does what the emulator does."""

import random
import re

import pytest

from tests.testing.wire import delete, delete_all, status_of, write

CATALOG = {
    "database_options": "schema_name, option_name, option_type, option_value",
    "tables": "table_schema, table_name, table_type, parent_table_name, on_delete_action",
    "columns": "table_schema, table_name, column_name, ordinal_position, is_nullable, "
    "spanner_type, is_generated, is_stored, spanner_state, "
    "CASE WHEN column_default IS NULL THEN 0 ELSE 1 END",
    "column_options": "table_schema, table_name, column_name, option_name, option_value",
    "indexes": "table_schema, table_name, index_name, index_type, parent_table_name, is_unique, "
    "is_null_filtered, index_state, spanner_is_managed",
    "index_columns": "table_schema, table_name, index_name, index_type, column_name, "
    "ordinal_position, column_ordering, is_nullable, spanner_type",
    "table_constraints": "constraint_schema, constraint_name, table_schema, table_name, "
    "constraint_type, enforced",
    "referential_constraints": "constraint_schema, constraint_name, unique_constraint_schema, "
    "unique_constraint_name, match_option",
    "key_column_usage": "constraint_schema, constraint_name, table_name, column_name, "
    "ordinal_position, position_in_unique_constraint",
    "check_constraints": "constraint_schema, constraint_name",
    "constraint_column_usage": "table_schema, table_name, column_name, constraint_name",
    "column_column_usage": "table_schema, table_name, column_name, dependent_column",
    "schemata": "schema_name",
}
# The hash in a made-up name, and the vector length, which older emulators leave out.
NOISE = re.compile(r"_[0-9A-F]{8,16}\b|\(vector_length=>2\)| vector length 2")


@pytest.mark.parametrize("view", CATALOG)
def test_catalog(both_engines, view):
    def listing(server):
        columns = CATALOG[view]
        rows = server.query(
            f"SELECT {columns} FROM information_schema.{view} WHERE LOWER({columns.split(',')[0]}) "
            "NOT IN ('information_schema', 'spanner_sys', 'pg_catalog')"
        )
        # Spanner lists synonyms, and the emulator does not.
        return sorted(NOISE.sub("", repr(row)) for row in rows if "SYNONYM" not in row)

    embedded, emulator = both_engines
    assert listing(embedded) == listing(emulator)


# Few values, so that random mutations collide. The key columns come first.
TABLES = {
    "conf_parent": (1, {"id": [1, 2, 3], "name": "aB", "code": ["x", "y", None], "stock": [1, 2]}),
    "conf_child": (2, {"id": [1, 2, 3], "n": [1, 2], "note": "pq"}),
    "conf_pinned": (2, {"id": [1, 2], "n": [1]}),
    "conf_owner": (1, {"id": [1, 2], "name": "pq"}),
    "conf_pet": (1, {"id": [1, 2, 3], "owner": [1, 2, None]}),
    "conf_bill": (1, {"id": [1, 2], "payer": [1, 2, None]}),
    "conf_keys": (2, {"a": "pq", "b": [1, 2, 3], "v": [1, 2, 3, 4, None]}),
}


def random_mutation(draw, table):
    width, choices = TABLES[table]
    row = {column: draw.choice(values) for column, values in choices.items()}
    key = list(row.values())[:width]
    operation = draw.choices(
        ["insert", "update", "insert_or_update", "replace", "delete", "range", "all"],
        [2, 2, 8, 2, 4, 1, 0.2],
    )[0]
    if operation == "range":
        end = [*key[:-1], *draw.choice([[], [1], [2], [3]])]
        # Emulator 1.5.28 can hang on an empty range that is open at both ends.
        sides = [("closed", "closed"), ("closed", "open"), ("open", "closed")]
        start_side, end_side = draw.choice(sides)
        return delete(table, **{f"start_{start_side}": key, f"end_{end_side}": end})
    if operation in ("delete", "all"):
        return delete(table, key) if operation == "delete" else delete_all(table)
    if len(row) > width and draw.random() < 0.2:
        row.popitem()
    return write(operation, table, **row)


@pytest.mark.parametrize(
    ("seed", "commits"), [(0, 120), pytest.param(1, 1500, marks=pytest.mark.slow)]
)
def test_random_commits_end_alike(both_engines, seed, commits):
    draw = random.Random(seed)
    statuses = set()
    for _ in range(commits):
        tables = draw.sample(list(TABLES), 2)
        mutations = [random_mutation(draw, draw.choice(tables)) for _ in range(draw.randint(1, 4))]
        ours, theirs = (status_of(server.wire.commit, *mutations) for server in both_engines)
        # Of two faults that both show at the end of a commit, either may be reported.
        if not all(re.match("UNIQUE|Foreign key", message) for _, message in (ours, theirs)):
            assert ours[0] == theirs[0], (ours, theirs, mutations)
        statuses.add(ours[0])
        for table in TABLES if ours[0] == "OK" else ():
            columns = " ".join(TABLES[table][1])
            ours, theirs = (server.wire.read(table, columns) for server in both_engines)
            assert ours == theirs, mutations
    assert statuses >= {"OK", "ALREADY_EXISTS", "NOT_FOUND", "FAILED_PRECONDITION"}
