"""A replay never undoes what has happened to a row since its letter was refused."""

import json
from pathlib import Path

import pytest

from spanner_sink import DeadLetters, Mutation, SpannerWriter
from spanner_sink.replication import ReplicaWriter
from tests.files.support import Database
from tests.helpers import connect, eventually

DDL = """
CREATE TABLE T (Id INT64 NOT NULL, V INT64, S STRING(1), CONSTRAINT Small CHECK (V < 100))
    PRIMARY KEY (Id)
"""
SHARDED = DDL.replace("V INT64", "Shard INT64 NOT NULL AS (MOD(Id, 8)) STORED, V INT64").replace(
    "KEY (Id)", "KEY (Shard, Id)"
)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def db(database):
    return Database(database(DDL))


def put(id, value, **more):
    return Mutation.insert_or_update("T", {"Id": id, "V": value, **more})


def write(db, *mutations, letters="letters", kind=SpannerWriter):
    handler = DeadLetters(letters) if isinstance(letters, str) else letters
    with kind(db.local.database, emulator_endpoint=db.local.endpoint, on_failure=handler) as writer:
        for mutation in mutations:
            writer.write(mutation)


def fix(db):
    db.local.update_ddl("ALTER TABLE T DROP CONSTRAINT Small")


def superseded(result):
    causes = result.summary["causes"]
    return sum(each["count"] for each in causes if each["reason"].startswith("superseded"))


@pytest.mark.parametrize("later", ["same writer", "same handler", "new handler", "replica"])
def test_a_key_written_or_deleted_since_is_left_alone_until_the_user_insists(db, later):
    refused, changes = [put(id, 100) for id in (1, 2, 3)], [put(1, 1), Mutation.delete("T", "2")]
    letters = DeadLetters("letters")
    if later == "same writer":
        with connect(db.local, letters) as writer:
            for mutation in (*refused, *changes):
                writer.write(mutation)
                writer.flush()
    else:
        write(db, *refused, letters=letters)
        kind = ReplicaWriter if later == "replica" else SpannerWriter
        write(db, *changes, letters=letters if later == "same handler" else "letters", kind=kind)
    fix(db)
    assert superseded(db.replay("--dry-run", code=3)) == 2
    result = db.replay(code=3)
    assert (result.counts, superseded(result)) == ((3, 1, 2, 0), 2)
    assert "--overwrite" in result.err
    assert superseded(db.replay(code=3)) == 2
    assert db.rows("T", "Id,V") == [(1, 1), (3, 100)]
    assert [each.mutation for each in letters] == refused[:2]
    db.replay("--overwrite")
    assert db.rows("T", "V") == [(100,)] * 3
    assert list(Path("letters").iterdir()) == []


@pytest.mark.parametrize("ddl", [DDL, SHARDED], ids=["plain", "generated key"])
def test_a_row_that_someone_else_has_changed_is_left_alone(database, ddl):
    db = Database(database(ddl))
    write(db, *(put(id, 0) for id in (1, 2, 3)), *(put(id, 100) for id in (1, 2, 3, 4)))
    gone = Mutation.delete("T", (2, 2) if ddl is SHARDED else 2)
    write(db, put(1, 1), gone, put(4, 1), letters=None)
    db.local.update_ddl("ALTER TABLE T ADD COLUMN Later INT64")
    fix(db)
    assert superseded(db.replay(code=3)) == 3
    assert db.rows("T", "Id,V") == [(1, 1), (3, 100), (4, 1)]


def test_an_earlier_change_that_lands_after_the_refusal_supersedes_nothing(db):
    write(db, put(1, 1), put(1, 2, S="long"), put(2, 2, S="long"), put(2, 1))
    db.local.update_ddl("ALTER TABLE T ALTER COLUMN S STRING(MAX)")
    assert superseded(db.replay(code=3)) == 1
    assert db.rows("T", "V,S") == [(2, "long"), (1, None)]


def test_a_rows_letters_all_apply_in_turn_from_several_files(db):
    for value in (100, 101, 102):
        write(db, put(1, value))
    assert superseded(db.replay(code=3)) == 0
    fix(db)
    db.replay()
    assert db.rows("T", "V") == [(102,)]


def test_a_truncate_supersedes_and_so_does_a_load(db):
    db.load({"t.csv": "Id,V\n1,100\n"}, "--dead-letters", "letters", code=3)
    db.load({"t.csv": "Id\n1\n"}, "--dead-letters", "letters", "--operation", "delete")
    assert superseded(db.replay(code=3)) == 1
    write(db, put(2, 100), Mutation.delete_all("T"))
    fix(db)
    assert superseded(db.replay(code=3)) == 2
    assert db.rows("T") == []


def test_a_running_writer_notices_the_letters_of_another(db):
    letters = DeadLetters("letters")
    with connect(db.local, letters) as running:
        write(db, put(1, 100))
        (notes,) = Path("letters").glob("*.notes")

        def delete():
            running.write(Mutation.delete("T", 1))
            running.flush()
            return "written_by" in notes.read_text()

        eventually(delete, interval=0.1)
    fix(db)
    assert superseded(db.replay(code=3)) == 1


def test_a_letter_that_is_edited_or_refused_again_stays_superseded(db):
    write(db, put(1, 100, S="long"), Mutation.delete("T", 1))
    for _ in range(2):
        (path,) = DeadLetters("letters").files()
        path.write_text(path.read_text().replace('100,"long"', '1,"s"'))
        assert superseded(db.replay(code=3)) == 1
    assert db.rows("T") == []


def test_version_1_letters_replay_where_the_row_is_absent(db):
    common = {"version": 1, "source": "s", "status": "X", "reason": "r", "table": "T"}
    common |= {"operation": "insert_or_update", "columns": ["Id", "V"]}
    lines = [json.dumps(common | {"position": id, "values": [id, 50]}) + "\n" for id in (1, 2, 3)]
    write(db, put(1, 1))
    Path("letters/refused-1.jsonl").write_text("".join(lines))
    write(db, Mutation.delete("T", 2))
    assert superseded(db.replay(code=3)) == 2
    assert db.rows("T", "Id,V") == [(1, 1), (3, 50)]


def test_nothing_is_read_or_stored_while_there_is_no_letter(local_spanner):
    local = local_spanner(DDL, engine="embedded")
    write(Database(local), *(put(id, 1) for id in range(100)))
    assert local.requests.messages("StreamingRead") == []
    assert list(Path("letters").iterdir()) == []


def test_a_writer_that_may_not_read_still_keeps_its_letters(local_spanner, caplog):
    db = Database(local_spanner(DDL, engine="embedded"))
    db.local.faults.deny("spanner.databases.read")
    write(db, put(1, 100))
    assert len(list(DeadLetters("letters"))) == 1
    assert "PERMISSION_DENIED" in caplog.text
