"""Under --exactly-once the same command resumes anywhere, and repeats no row."""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from spanner_sink.testing import LocalSpanner
from tests.files.support import COMMAND, KEEP, Database, letters, put
from tests.helpers import eventually

DDL = """
CREATE SEQUENCE Numbers OPTIONS (sequence_kind = 'bit_reversed_positive');
CREATE TABLE Events (
    Id INT64 NOT NULL DEFAULT (GET_NEXT_SEQUENCE_VALUE(SEQUENCE Numbers)), N INT64
) PRIMARY KEY (Id)
"""
ONCE = "--exactly-once"


def as_csv(numbers):
    return "N\n" + "".join(f"{number}\n" for number in numbers)


def stored(db):
    return sorted(number for (number,) in db.rows("Events", "N"))


@pytest.fixture
def db():
    with LocalSpanner(DDL) as local:
        yield Database(local)


@pytest.fixture
def embedded():
    with LocalSpanner(DDL, engine="embedded") as local:
        yield Database(local)


def test_a_stopped_load_resumes_on_another_machine(embedded, monkeypatch):
    bad = {7: "x", 8: "1,2", 150: "1.000"}
    files = {"events.csv": as_csv(bad.get(number, number) for number in range(200))}
    flags = (ONCE, "--max-batch-mutations", "10", "--max-in-flight", "1", *KEEP)
    embedded.local.faults.next("Commit", 8).delay(0)
    embedded.local.faults.next("Commit").lose_reply("PERMISSION_DENIED")
    embedded.load(files, *flags, code=1)
    assert 0 < len(stored(embedded)) < 197
    refused = {each.position for each in letters()}
    assert not Path("state").exists()
    os.mkdir("elsewhere")
    monkeypatch.chdir("elsewhere")
    embedded.load(files, *flags, code=3)
    assert stored(embedded) == [number for number in range(200) if number not in bad]
    assert refused | {each.position for each in letters()} == {9, 10, 152}


def test_running_it_again_loads_only_what_is_new(db):
    put({"events/part-0.csv": as_csv([1, 2])})
    db.load("events", ONCE)
    assert db.load("./events/", ONCE).counts == (0, 0, 0, 0)
    put({"events/part-0.csv": as_csv([3, 4]), "events/part-1.csv": as_csv([5])})
    assert db.load("events", ONCE, "--dry-run").counts == (3, 0, 0, 3)
    assert db.load("events", ONCE).counts == (3, 3, 0, 0)
    assert stored(db) == [1, 2, 3, 4, 5]
    db.load("events", ONCE, "--start-over")
    assert stored(db) == [1, 2, 3, 3, 4, 4, 5, 5]


def test_a_file_that_changed_while_partly_loaded_is_a_stop(db):
    db.load({"events.csv": as_csv([1, "x", 3])}, ONCE, code=1)
    assert "has changed" in db.load({"events.csv": as_csv([1, 2, 3])}, ONCE, code=1).err
    db.load({"events.csv": as_csv([1, "x", 3])}, ONCE, *KEEP, code=3)
    assert stored(db) == [1, 3]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_twenty_sigkills(embedded):
    draw, rows = random.Random(1), 60_000
    put({"events.csv": as_csv("x" if number % 997 == 0 else number for number in range(rows))})
    flags = [ONCE, *KEEP, "--max-batch-mutations", "50"]
    command = [*COMMAND, "load", "events.csv", *embedded.flags, *flags]
    for _ in range(20):
        # Late replies and late commits, so that a kill leaves some of each in doubt.
        embedded.local.faults.next("Commit", 30).delay(draw.uniform(0, 0.2))
        before = len(embedded.local.requests.messages("Commit"))
        with subprocess.Popen([*command, "--max-rows-per-second", "2000"]) as process:
            eventually(
                lambda n=before: len(embedded.local.requests.messages("Commit")) > n + 5, 120, 0.05
            )
            time.sleep(draw.uniform(0, 0.5))
            process.kill()
        assert process.returncode == -signal.SIGKILL
    assert 0 < len(stored(embedded)) < rows - 1000
    embedded.load("events.csv", *flags, code=3)
    assert stored(embedded) == [number for number in range(rows) if number % 997]
    assert {each.position for each in letters()} == set(range(2, rows + 2, 997))
