"""Rows that refer to later rows load whole, and through an interruption."""

import pytest

from spanner_sink.files import checkpoints
from spanner_sink.testing import LocalSpanner
from tests.files.support import KEEP, Database, letters

DDL = """
CREATE TABLE Staff (Id INT64 NOT NULL, Boss INT64, FOREIGN KEY (Boss) REFERENCES Staff (Id))
    PRIMARY KEY (Id);
CREATE TABLE Teams (Id INT64 NOT NULL, Lead INT64 NOT NULL) PRIMARY KEY (Id);
CREATE TABLE Persons (
    Id INT64 NOT NULL, Team INT64 NOT NULL, FOREIGN KEY (Team) REFERENCES Teams (Id)
) PRIMARY KEY (Id);
ALTER TABLE Teams ADD FOREIGN KEY (Lead) REFERENCES Persons (Id)
"""


@pytest.mark.parametrize("flags", [(), ("--operation", "insert"), ("--exactly-once",)])
def test_chains_and_cycles_load_and_only_the_orphan_is_refused(flags):
    files = {
        "staff.csv": "Id,Boss\n1,2\n2,3\n3,\n4,99\n",
        "teams.csv": "Id,Lead\n1,10\n",
        "persons.csv": "Id,Team\n10,1\n11,1\n",
    }
    with LocalSpanner(DDL) as local:
        assert Database(local).load(files, *flags, *KEEP, code=3).counts == (7, 6, 1, 0)
        assert local.rows("Staff") == [(1, 2), (2, 3), (3, None)]
        assert (local.rows("Teams"), local.rows("Persons")) == ([(1, 10)], [(10, 1), (11, 1)])
    assert [(each.table, each.position) for each in letters()] == [("Staff", 5)]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("flags", [("--resume",), ("--resume", "--operation", "insert")])
def test_held_rows_survive_an_interruption(monkeypatch, flags):
    monkeypatch.setattr(checkpoints.Checkpoints, "due", True)
    rows = [(0, 199), *((key, None) for key in range(1, 200))]
    text = "Id,Boss\n" + "".join(f"{key},{boss or ''}\n" for key, boss in rows)
    with LocalSpanner(DDL) as local:
        db = Database(local)
        db.load({"staff.csv": text.replace("\n150,", "\nx,\n150,")}, *flags, code=1)
        assert local.rows("Staff")[0] == (1, None)
        summary = db.load("staff.csv", *flags, *KEEP, code=3).summary
        assert (summary["refused"], summary["earlier_read"] > 50) == (1, True)
        assert local.rows("Staff") == rows
