"""The stand-in answers as Cloud Spanner is documented to, where the emulator does not."""

import pytest

from spanner_sink import ConfigurationError
from spanner_sink.testing.client import decode_rows
from spanner_sink.testing.protos import pb
from tests.testing.wire import Wire, delete, insert, key_set, status_of, update, upsert

DDL = """
CREATE TABLE T (id INT64 NOT NULL, a INT64, SYNONYM (Alias)) PRIMARY KEY (id);
CREATE TABLE Other (id INT64 NOT NULL, a INT64, b INT64 NOT NULL AS (a + 1) STORED,
  c INT64 NOT NULL DEFAULT (NULL)) PRIMARY KEY (id);
"""
ROW = insert("T", id=1, a=1)


@pytest.fixture
def local(local_spanner):
    return local_spanner(DDL, engine="embedded")


@pytest.fixture
def wire(local):
    return Wire.to(local)


def begin_by_reading(wire, method, **fields):
    """The fields of the Commit of a transaction that starts with this read."""
    (part,) = wire.call(method, transaction={"begin": {"read_write": {}}}, **fields)
    return {"transaction_id": part.metadata.transaction.id, "precommit_token": part.precommit_token}


READS = [
    ("StreamingRead", {"table": "T", "columns": ["a"], "key_set": key_set([1], [2])}),
    ("ExecuteStreamingSql", {"sql": "SELECT a, CURRENT_TIMESTAMP() FROM T WHERE id <= 2"}),
]


@pytest.mark.parametrize(("method", "fields"), READS)
@pytest.mark.parametrize(
    ("meanwhile", "status"),
    [
        (update("T", id=1, a=2), "ABORTED"),
        (delete("T", [1]), "ABORTED"),
        (insert("T", id=2), "ABORTED"),
        (insert("T", id=3), "OK"),
    ],
    ids=["changed", "deleted", "appeared", "elsewhere"],
)
def test_commit_aborts_if_what_it_read_has_changed(wire, method, fields, meanwhile, status):
    wire.commit(ROW)
    commit = begin_by_reading(wire, method, **fields) | {"mutations": [insert("T", id=9)]}
    wire.commit(meanwhile)
    assert status_of(wire.finish, commit)[0] == status
    assert bool(wire.read("T", "id", key_set([9]))) == (status == "OK")


def test_transaction_never_sees_two_states(wire):
    commit = begin_by_reading(wire, READS[0][0], **READS[0][1])
    wire.commit(ROW)
    again = status_of(wire.read, "T", "a", transaction={"id": commit["transaction_id"]})
    assert again[0] == "ABORTED"


def test_catalog_cannot_be_read_in_a_read_write_transaction(wire):
    sql = "SELECT table_name FROM information_schema.tables"
    status, _ = status_of(begin_by_reading, wire, "ExecuteStreamingSql", sql=sql)
    assert status == "INVALID_ARGUMENT"


@pytest.mark.parametrize("applied", [True, False])
def test_forgotten_outcome_stays_unknown(local, wire, applied):
    local.faults.next("Commit").forget_outcome(applied=applied)
    commit = wire.prepare(ROW)
    assert [status_of(wire.finish, commit)[0] for _ in range(2)] == ["UNKNOWN"] * 2
    assert len(local.rows("T")) == applied


def test_not_null_on_computed_columns_is_checked_when_the_commit_ends(local, wire):
    bare = insert("Other", id=1)
    for incomplete in ([bare, update("Other", id=1, a=1)], [bare, update("Other", id=1, c=1)]):
        assert status_of(wire.commit, *incomplete)[0] == "FAILED_PRECONDITION"
    wire.commit(bare, update("Other", id=1, a=1), update("Other", id=1, c=5))
    assert local.rows("Other") == [(1, 1, 2, 5)]
    explicit = [update("Other", id=1, c=None), update("Other", id=1, c=5)]
    assert status_of(wire.commit, *explicit)[0] == "FAILED_PRECONDITION"


@pytest.mark.parametrize(
    ("dialect", "ddl", "schema"),
    [
        ("googlesql", "CREATE TABLE t (id INT64, SYNONYM (s)) PRIMARY KEY (id)", "table_schema"),
        ("postgresql", "CREATE TABLE t (id bigint PRIMARY KEY, SYNONYM (s))", "schema"),
    ],
)
def test_catalog_lists_synonyms(local_spanner, dialect, ddl, schema):
    local = local_spanner(ddl, engine="embedded", dialect=dialect)
    listed = "SELECT table_name FROM information_schema.tables WHERE table_type = 'SYNONYM'"
    assert local.query(listed) == [("s",)]
    pairs = (
        f"SELECT table_name, synonym_table_name, {schema} FROM information_schema.table_synonyms"
    )
    assert local.query(pairs)[0][:2] == ("t", "s")


def test_role_has_only_its_privileges(local, wire):
    local.update_ddl("""CREATE ROLE base; CREATE ROLE loader; GRANT ROLE base TO ROLE loader;
        GRANT INSERT, SELECT(id) ON TABLE T TO ROLE base""")

    def assume(role):
        session = {"multiplexed": True, "creator_role": role}
        wire.session = wire.client.call(
            "CreateSession", database=local.database, session=session
        ).name

    def tables():
        sql = "SELECT table_name FROM information_schema.indexes ORDER BY 1"
        return decode_rows(wire.call("ExecuteStreamingSql", sql=sql))

    assert status_of(assume, "nobody")[0] == "PERMISSION_DENIED"
    assume("loader")
    wire.commit(ROW)
    assert wire.read("T", "id") == [(1,)]
    assert status_of(wire.commit, upsert("T", id=1))[0] == "PERMISSION_DENIED"
    assert status_of(wire.read, "Other", "id")[0] == "PERMISSION_DENIED"
    assert tables() == [("T",)]
    local.update_ddl("GRANT ROLE spanner_info_reader TO ROLE base")
    assert tables() == [("Other",), ("T",)]
    local.update_ddl("REVOKE INSERT ON TABLE T FROM ROLE base")
    assert status_of(wire.commit, insert("T", id=2))[0] == "PERMISSION_DENIED"


def test_denied_permission_fails_its_calls_and_is_not_listed(local, wire):
    read, write = "spanner.databases.read", "spanner.databases.write"
    local.faults.deny(write)
    held = wire.client.call(
        "TestIamPermissions", resource=local.database, permissions=[read, write]
    )
    assert held.permissions == [read]
    assert status_of(wire.commit, ROW)[0] == "PERMISSION_DENIED"
    assert wire.read("T", "id") == []
    local.faults.clear()
    wire.commit(ROW)


def test_schema_change_is_an_operation(local, wire):
    request = {
        "database": local.database,
        "statements": ["ALTER TABLE T ADD COLUMN b BOOL", "DROP TABLE Missing"],
        "operation_id": "mine",
    }
    local.faults.next("UpdateDatabaseDdl").leave_running()
    started = wire.client.call("UpdateDatabaseDdl", **request)
    ended = wire.client.call("GetOperation", name=started.name)
    assert (started.done, ended.done) == (False, True)
    assert "Table not found" in ended.error.message
    assert len(pb.UpdateDatabaseDdlMetadata.FromString(ended.metadata.value).commit_timestamps) == 1
    assert status_of(wire.client.call, "UpdateDatabaseDdl", **request)[0] == "ALREADY_EXISTS"


def test_table_with_no_key_gets_a_hidden_one(local, wire):
    local.update_ddl("CREATE TABLE Log (line STRING(9))")
    wire.commit(insert("Log", line="a"), insert("Log", line="a"))
    assert local.rows("Log", ["line"]) == [("a",), ("a",)]
    hidden = "SELECT column_name FROM information_schema.columns WHERE is_hidden"
    assert local.query(hidden) == [("rowid",)]


def test_column_changes_between_bytes_and_string(local, wire):
    local.update_ddl("CREATE TABLE B (id INT64, v BYTES(9), w INT64) PRIMARY KEY (id)")
    wire.commit(insert("B", id=1, v="aGk=", w=7), insert("B", id=2, v="/w=="))
    with pytest.raises(ConfigurationError, match="not UTF-8"):
        local.update_ddl("ALTER TABLE B ALTER COLUMN v STRING(9)")
    wire.commit(delete("B", [2]))
    local.update_ddl("ALTER TABLE B ALTER COLUMN v STRING(9)")
    assert local.query("SELECT * FROM B") == [(1, "hi", 7)]


@pytest.mark.parametrize(
    "key",
    [insert("Missing", id=1), insert("T", missing=1), insert("T", id="x"), delete("T")],
    ids=["table", "column", "value", "empty delete"],
)
def test_bad_mutation_key_gets_an_answer_that_names_nothing(wire, key):
    message = "Failed to initialize transaction due to invalid mutation key."
    assert status_of(wire.prepare, key) == ("INVALID_ARGUMENT", message)


def test_commit_needs_its_mutation_key_and_the_last_token(local, wire):
    keyless = {"transaction_id": wire.call("BeginTransaction", options={"read_write": {}}).id}
    stale = begin_by_reading(wire, "ExecuteStreamingSql", sql="SELECT 1")
    wire.read("T", "id", transaction={"id": stale["transaction_id"]})
    for commit in (
        keyless,
        stale,
        wire.prepare(ROW) | {"precommit_token": None},
        wire.prepare(insert("T", id=2)),
    ):
        assert status_of(wire.finish, commit | {"mutations": [ROW]})[0] == "FAILED_PRECONDITION"
    assert local.rows("T") == []
    wire.finish(begin_by_reading(wire, "ExecuteStreamingSql", sql="SELECT 1"))
