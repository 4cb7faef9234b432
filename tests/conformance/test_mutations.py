"""What accepted mutations do, and what reads then give."""

import pytest

from tests.testing.wire import delete, insert, key_set, replace, status_of, update, upsert


def test_defaults_and_generated_columns_follow_each_operation(server):
    def after(mutation):
        server.wire.commit(mutation)
        return server.wire.read("conf_parent", "low grade stock")

    assert after(insert("conf_parent", id=1, name="ÄB", stock=1)) == [("äb", 7, 1)]
    assert after(update("conf_parent", id=1, grade=8)) == [("äb", 8, 1)]
    assert after(upsert("conf_parent", id=1, name="C")) == [("c", 8, 1)]
    assert after(replace("conf_parent", id=1, name="D")) == [("d", 7, None)]


def test_generated_key_is_omitted_in_writes_and_given_in_deletes(server):
    server.wire.commit(insert("conf_sharded", id=6), upsert("conf_sharded", id=-5))
    server.wire.commit(update("conf_sharded", id=6, shard=2, v=1))
    assert server.wire.read("conf_sharded", "shard id v") == [(-1, -5, None), (2, 6, 1)]
    server.wire.commit(delete("conf_sharded", [2, 6]))
    assert server.wire.read("conf_sharded", "id") == [(-5,)]


def test_placeholder_stores_the_commit_time(server):
    row = insert("conf_parent", id=1, name="a", stamp="spanner.commit_timestamp()")
    reply = server.wire.commit(row)
    [(stamp,)] = server.wire.read("conf_parent", "stamp")
    assert stamp.timestamp_pb() == reply.commit_timestamp


@pytest.mark.parametrize(
    "mutation", [delete("conf_parent", [1]), replace("conf_parent", id=1, name="b")]
)
def test_delete_and_replace_cascade_to_children(server, mutation):
    for id_ in (1, 2):
        parent = insert("conf_parent", id=id_, name="a")
        server.wire.commit(parent, insert("conf_child", id=id_, n=1))
    server.wire.commit(mutation)
    assert server.wire.read("conf_child", "id") == [(2,)]


def test_foreign_keys_are_checked_at_the_end_and_cascade(server):
    pets = [insert("conf_pet", id=1, owner=1), insert("conf_pet", id=2, owner=None)]
    server.wire.commit(*pets, insert("conf_owner", id=1))
    server.wire.commit(delete("conf_owner", [1]))
    assert server.wire.read("conf_pet", "id") == [(2,)]


def test_unique_values_can_swap_within_a_commit(server):
    server.wire.commit(*(insert("conf_parent", id=i, name="n", code=c) for i, c in enumerate("ab")))
    server.wire.commit(*(update("conf_parent", id=i, code=c) for i, c in enumerate("ba")))
    assert server.wire.read("conf_parent", "code") == [("b",), ("a",)]


def test_nulls_are_distinct_in_a_postgresql_unique_index(server):
    server.only("postgresql")
    server.wire.commit(insert("conf_keys", a="a", b=1), insert("conf_keys", a="a", b=2))
    assert server.wire.read("conf_keys", "b") == [(1,), (2,)]


def test_names_ignore_case_and_synonyms_resolve(server):
    server.wire.commit(
        insert("CONF_ALIAS", ID=1, Name="a"), insert("conf_space.ITEMS", id=1, label="x")
    )
    assert server.wire.read("conf_parent", "id") == [(1,)]
    assert server.wire.read("conf_space.items", "Label") == [("x",)]


def test_null_and_descending_keys(server):
    server.only("googlesql")
    keys = [("a", None), ("a", 1), (None, 1), ("a", 2)]
    server.wire.commit(*(insert("conf_keys", a=a, b=b, v=v) for v, (a, b) in enumerate(keys)))
    server.wire.commit(upsert("conf_keys", b=1, v=9))
    assert server.wire.read("conf_keys", "v") == [(9,), (3,), (1,), (0,)]
    server.wire.commit(delete("conf_keys", start_open=["a", 2], end_closed=["a"]))
    assert server.wire.read("conf_keys", "v") == [(9,), (3,)]


@pytest.mark.parametrize(
    ("kind", "spellings", "ordered"),
    [
        ("NUMERIC", ["10", "1e1", "10.00"], ["-2", "9.5", "10"]),
        ("FLOAT64", ["NaN", "NaN"], [None, "NaN", "-Infinity", -1.0, 2.5]),
        ("BYTES(9)", ["AQ==", "AQ"], ["", "AQ==", "/w=="]),
        ("DATE", ["2024-01-02", "2024-1-2"], ["0001-01-01", "2024-01-02"]),
        (
            "TIMESTAMP",
            ["2024-01-01T00:00:00.5Z", "2024-01-01T00:00:00.500Z"],
            ["2024-01-01T00:00:00Z", "2024-01-01T00:00:00.5Z"],
        ),
    ],
)
def test_keys_compare_by_value(server, kind, spellings, ordered):
    server.only("googlesql")
    with server.holding(f"CREATE TABLE conf_key (k {kind}, v INT64) PRIMARY KEY (k)"):
        rows = [insert("conf_key", k=key, v=v) for v, key in enumerate(ordered)]
        server.wire.commit(*reversed(rows), *(upsert("conf_key", k=key) for key in spellings))
        expected = [(v,) for v in range(len(ordered))]
        assert server.wire.read("conf_key", "v") == expected
        span = key_set(start_open=ordered[:1], end_closed=ordered[-1:])
        assert server.wire.read("conf_key", "v", span) == expected[1:]


def test_reads_by_key_set_and_index(server):
    codes = {1: "c", 2: "a", 3: None, 4: "b"}
    server.wire.commit(*(insert("conf_parent", id=i, name="n", code=c) for i, c in codes.items()))

    def ids(keys, **fields):
        return [id_ for (id_,) in server.wire.read("conf_parent", "id", keys, **fields)]

    assert ids(key_set()) == []
    assert ids(key_set([4], [9], [1], [4], start_closed=[1], end_open=[3])) == [1, 2, 4]
    assert ids(None, limit=2) == [1, 2]
    assert ids(None, index="conf_by_code") == [2, 4, 1]
    assert ids(key_set(["b"], ["z"]), index="conf_by_code") == [4]
    assert ids(key_set(), index="conf_by_code") == []
    for table, columns, index in [
        ("conf_parent", "name", "conf_by_code"),
        ("conf_parent", "id", "conf_none"),
        ("conf_parent", "nope", ""),
        ("conf_none", "id", ""),
    ]:
        status, _ = status_of(server.wire.read, table, columns, key_set(), index=index)
        assert status == "NOT_FOUND"


def test_loose_interleaving_and_unenforced_keys_bind_nothing(server):
    server.only("googlesql")
    ddl = """CREATE TABLE conf_loose (id INT64 NOT NULL, n INT64 NOT NULL,
        FOREIGN KEY (n) REFERENCES conf_owner (id) NOT ENFORCED)
        PRIMARY KEY (id, n), INTERLEAVE IN conf_parent"""
    with server.holding(ddl, optional=True):
        server.wire.commit(insert("conf_loose", id=1, n=1), insert("conf_parent", id=1, name="a"))
        server.wire.commit(delete("conf_parent", [1]))
        assert server.wire.read("conf_loose", "id") == [(1,)]


def test_schema_changes_keep_and_check_the_rows(server):
    integer, default = ("bigint", "DEFAULT 5") if server.postgresql else ("INT64", "DEFAULT (5)")
    ddl = f"CREATE TABLE conf_grown (id {integer} NOT NULL, a {integer}"
    ddl += ", PRIMARY KEY (id))" if server.postgresql else ") PRIMARY KEY (id)"
    # Older emulators cannot tighten a PostgreSQL column.
    tighten = [] if server.postgresql else ["ALTER TABLE conf_grown ALTER COLUMN a INT64 NOT NULL"]
    with server.holding(ddl):
        server.wire.commit(*(insert("conf_grown", id=i, a=a) for i, a in enumerate([1, 1, None])))
        for refused in [
            "CREATE UNIQUE INDEX conf_by_a ON conf_grown (a)",
            "ALTER TABLE conf_grown ADD CONSTRAINT conf_big CHECK (a > 1)",
            "ALTER TABLE conf_grown ADD FOREIGN KEY (a) REFERENCES conf_owner (id)",
            *tighten,
            "ALTER TABLE conf_grown DROP COLUMN id",
            "DROP TABLE conf_parent",
        ]:
            with pytest.raises(Exception, match="conf_"):
                server.run_ddl(refused)
        server.wire.commit(insert("conf_grown", id=3, a=1))
        server.run_ddl(f"""
            ALTER TABLE conf_grown ADD COLUMN b {integer} {default};
            ALTER TABLE conf_grown DROP COLUMN a;
            ALTER TABLE conf_grown ADD COLUMN a {integer};
            ALTER TABLE conf_grown ADD CONSTRAINT conf_big CHECK (b > 1)""")
        assert server.wire.read("conf_grown", "a b") == [(None, 5)] * 4
        assert status_of(server.wire.commit, update("conf_grown", id=1, b=0))[0] == "OUT_OF_RANGE"
    assert status_of(server.wire.commit, insert("conf_grown", id=9))[0] == "NOT_FOUND"
