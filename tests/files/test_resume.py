"""An interrupted load carries on without gaps, and not from zero."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from spanner_sink.files import checkpoints
from spanner_sink.files.progress import FileProgress, Progress, read_progress
from spanner_sink.files.settings import InputError, Settings
from spanner_sink.mutation import Operation
from tests.files.support import (
    COMMAND,
    KEEP,
    as_avro,
    as_orc,
    as_workbook,
    json_lines,
    letters,
    put,
    quick,
)

ROWS = [(n, f"n{n}") for n in range(200)]
RECORDS = [{"Id": key, "Name": name} for key, name in ROWS]
INSERT = ("--operation", "insert")


def as_csv(rows):
    return "Id,Name\n" + "".join(f"{key},{name}\n" for key, name in rows)


@pytest.fixture
def eager(monkeypatch, small_blocks):
    """Saves after every 17 rows, in the middle of blocks."""
    monkeypatch.setattr(checkpoints.Checkpoints, "room", 17)
    monkeypatch.setattr(checkpoints.Checkpoints, "due", True)


def interrupt(db, files, *flags):
    """Stops a load at its third commit, which lands all the same."""
    db.local.faults.next("Commit", 2).delay(0)
    db.local.faults.next("Commit").lose_reply("PERMISSION_DENIED")
    assert "--resume" in db.load(files, *flags, code=1).err


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("operation", ["upsert", "insert"])
@pytest.mark.parametrize(
    "name",
    [
        "people.csv",
        "people.jsonl",
        "people.json",
        "people.parquet",
        "people.avro",
        "people.orc",
        "people.xlsx",
    ],
)
def test_resumes_where_it_stopped(embedded, name, operation):
    Path("people.csv").write_text(as_csv(ROWS))
    Path("people.jsonl").write_text(json_lines(*RECORDS))
    parquet.write_table(pa.Table.from_pylist(RECORDS), "people.parquet", row_group_size=30)
    put(
        {
            "people.json": json.dumps(RECORDS),
            "people.avro": as_avro({"Id": "long", "Name": "string"}, RECORDS, sync_interval=99),
            "people.orc": as_orc(pa.Table.from_pylist(RECORDS)),
            "people.xlsx": as_workbook({"S": [["Id", "Name"], *ROWS]}),
        }
    )
    interrupt(embedded, name, "--operation", operation)
    summary = embedded.load(name, "--operation", operation, "--resume").summary
    assert 0 < summary["earlier_read"] == len(ROWS) - summary["read"]
    assert bool(summary["skipped"]) == (operation == "insert")
    assert embedded.rows("People", "Id,Name") == ROWS
    assert embedded.load(name, "--operation", operation, "--resume").counts == (0, 0, 0, 0)


@pytest.mark.usefixtures("eager")
def test_only_inserts_that_were_in_doubt_are_excused(embedded):
    interrupt(embedded, {"people.csv": as_csv([*ROWS, ROWS[0]])}, *INSERT, *KEEP)
    summary = embedded.load("people.csv", *INSERT, *KEEP, "--resume", code=3).summary
    assert [each.position for each in letters()] == [202]
    assert summary["skipped"] > 0


def test_a_key_that_was_there_with_other_values_is_refused_even_in_doubt(embedded):
    embedded.load({"before.csv": as_csv((key, "other") for key in range(100))}, "--table", "People")
    embedded.local.faults.next("Commit").fail("PERMISSION_DENIED")
    embedded.load({"people.csv": as_csv(ROWS[:100])}, *INSERT, *KEEP, code=1)
    assert embedded.load("people.csv", *INSERT, *KEEP, "--resume", code=3).counts == (
        100,
        0,
        100,
        0,
    )
    assert {each.status for each in letters()} == {"ALREADY_EXISTS"}


def test_a_stored_row_is_recognised_however_its_values_were_written(embedded):
    text = (
        "Id,Amount,Ratio,Active,Day,Seen,Data,Doc,Counts,Docs\n"
        '01,1.50,NaN,y,4 Mar 2024,2024-03-04 11:20:30.50+01,/wA=,"{""b"": 1.0, ""a"": 1}",'
        '"{1,NULL}","[{""a"": 2}]"\n2,,,,,,,,,\n'
    )
    embedded.local.faults.next("Commit").lose_reply("PERMISSION_DENIED")
    embedded.load({"items.csv": text}, *INSERT, code=1)
    assert embedded.load("items.csv", *INSERT, "--resume").counts == (2, 0, 0, 2)


def test_resuming_does_not_wave_through_the_duplicate_that_stopped_the_load(db):
    db.load({"people.csv": "Id,Name\n1,a\n2,b\n1,c\n"}, *INSERT, code=1)
    db.load("people.csv", *INSERT, "--resume", code=1)
    db.load("people.csv", *INSERT, "--resume", *KEEP, code=3)
    assert letters()[-1].values == {"Id": "1", "Name": "c"}


@pytest.mark.usefixtures("eager")
def test_rows_refused_before_the_interruption_still_set_the_exit_code(embedded):
    interrupt(embedded, {"people.csv": as_csv([("x", "bad"), *ROWS])}, *KEEP)
    summary = embedded.load("people.csv", *KEEP, "--resume", code=3).summary
    assert (summary["earlier_refused"], summary["refused"], len(letters())) == (1, 0, 1)


def test_finished_files_are_not_read_again(embedded):
    files = {"people.csv": as_csv(ROWS), "pets.csv": "Id,Pet\n1,1\n999,1\n"}
    embedded.load(files, code=1)
    assert embedded.load(list(files), "--resume", *KEEP, code=3).counts == (2, 1, 1, 0)


@pytest.mark.usefixtures("eager")
def test_refuses_if_the_file_or_its_reading_changed(embedded):
    interrupt(embedded, {"people.csv": as_csv(ROWS)})
    assert "--trim differs" in embedded.load("people.csv", "--resume", "--trim", code=1).err
    before = os.stat("people.csv")
    Path("people.csv").write_text(as_csv(ROWS).replace("n7", "m7"))
    os.utime("people.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "people.csv has changed" in embedded.load("people.csv", "--resume", code=1).err


def test_progress_belongs_to_one_database(db, embedded):
    db.load({"people.csv": as_csv(ROWS)})
    assert embedded.load("people.csv", "--resume").counts == (200, 200, 0, 0)
    db.load("people.csv", "--progress-file", "p")
    result = embedded.load("people.csv", "--progress-file", "p", "--resume", code=1)
    assert "another database" in result.err


def test_a_home_that_cannot_be_written_does_not_stop_a_load(db):
    Path("state").touch()
    assert "Cannot save progress" in db.load({"people.csv": as_csv(ROWS)}).out
    assert len(db.rows("People")) == len(ROWS)


def test_a_slow_load_of_one_block_still_saves_on_the_way(embedded, monkeypatch):
    monkeypatch.setattr(checkpoints, "FIRST_ROWS", 100)
    embedded.local.faults.next("Commit").delay(0)
    embedded.local.faults.next("Commit").fail("PERMISSION_DENIED")
    embedded.load({"people.csv": as_csv(ROWS)}, code=1)
    assert embedded.load("people.csv", "--resume").counts == (100, 100, 0, 0)


def saved(path="progress"):
    progress = read_progress(Path(path))
    return progress.read if progress else 0


OFTEN = """
from spanner_sink import cli
from spanner_sink.files import checkpoints
checkpoints.SAVE_SECONDS = 0.1
cli.main()
"""


def start(db, command, *flags):
    arguments = ["load", "people.csv", *db.flags, "--progress-file", "progress", *flags]
    return subprocess.Popen([*command, *arguments], stdout=subprocess.PIPE, text=True)


def wait_for_progress(process):
    before = saved()
    while saved() == before:
        assert process.poll() is None, "the load ended before it could be stopped"
        time.sleep(0.005)


def kill_and_resume(db, command, *, rows, kills, rate, latest, operation):
    """Rows repeat keys and some are bad, so that a gap or a change of order would show."""
    draw = random.Random(1)
    keys = range(rows) if operation == "insert" else draw.choices(range(rows), k=rows)
    data = [(key, "far too long" if n % 997 == 0 else f"n{n}") for n, key in enumerate(keys)]
    Path("people.csv").write_text(as_csv(data))
    flags = ["--resume", "--operation", operation, *KEEP]
    for _ in range(kills):
        with start(db, command, *flags, "--max-rows-per-second", str(rate)) as process:
            wait_for_progress(process)
            time.sleep(draw.uniform(0, latest))
            process.kill()
        assert process.returncode == -signal.SIGKILL
    summary = db.load("people.csv", *flags, "--progress-file", "progress", code=3).summary
    assert 0 < summary["earlier_read"] == rows - summary["read"]
    clean = {key: name for key, name in data if name != "far too long"}
    assert db.rows("People", "Id,Name") == sorted(clean.items())
    assert {each.position for each in letters()} == set(range(2, rows + 2, 997))


@pytest.mark.parametrize("operation", ["upsert", "insert"])
def test_sigkill(embedded, operation):
    command = [sys.executable, "-c", OFTEN]
    kill_and_resume(
        embedded, command, rows=4000, kills=2, rate=1500, latest=0.1, operation=operation
    )


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("operation", ["upsert", "insert"])
def test_twenty_sigkills(embedded, operation):
    # Not on the emulator, which takes many minutes to delete this many rows afterwards.
    kill_and_resume(
        embedded, COMMAND, rows=100_000, kills=20, rate=1000, latest=2, operation=operation
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_and_sigterm_say_how_far_it_got(db, number):
    Path("people.csv").write_text(as_csv((n, "a") for n in range(20_000)))
    with start(db, [sys.executable, "-c", OFTEN], "--max-rows-per-second", "1000") as process:
        wait_for_progress(process)
        process.send_signal(number)
        assert process.stdout.read().startswith("Interrupted. Read ")
    assert process.returncode == 128 + number


VERSION_1 = """{"version": 1, "target": "projects/p/instances/i/databases/d",
"settings": {"operation": "insert", "null": ["NA"]},
"files": [{"source": "/data/a.csv", "table": "A", "fingerprint": "9:1:ab", "done": 5, "sent": 8,
"finished": false}], "read": 4, "refused": 1, "stopped_at_duplicate": false}"""

VERSION_2 = """{"version": 2, "target": "projects/p/instances/i/databases/d", "settings": {},
"files": [{"source": "/data/a.parquet", "table": "A", "fingerprint": "9:1:ab", "done": 5, "sent": 0,
"finished": false, "first": 0, "last": 9, "lane": 0}], "read": 4, "refused": 1,
"state": {"held": "eA=="}}"""


def test_version_1_stays_readable():
    Path("progress").write_text(VERSION_1)
    progress = read_progress(Path("progress"))
    assert progress.files == [FileProgress("/data/a.csv", "A", "9:1:ab", done=5, sent=8)]
    assert (progress.read, progress.refused) == (4, 1)
    assert progress.default_path().name == "load-a256f4d1841a29c825b6aa950fc21e63.json"
    settings = Settings(operation=Operation.INSERT, null=("NA",))
    Progress.start(progress.target, settings, progress.files).check_continues(progress)


def test_a_later_version_is_named():
    Path("progress").write_text('{"version": 3}')
    with pytest.raises(InputError, match="version 3, and needs a newer"):
        read_progress(Path("progress"))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("progress") / "progress"


@quick
@given(data=st.data())
def test_an_altered_file_is_refused_or_read_as_written(path, data):
    record = json.loads(VERSION_2)
    part = data.draw(st.sampled_from([record, record["files"][0]]))
    junk = st.sampled_from([None, True, -1, 3, 2**63, 1.0, "", "x", [], [1], [{}], {}, {"a": 1}])
    part[data.draw(st.sampled_from([*part, "other"]))] = data.draw(junk)
    path.write_text(json.dumps(record)[: data.draw(st.none() | st.integers(0, 300))])
    try:
        progress = read_progress(path)
    except InputError:
        return
    assert {"version": 2, **asdict(progress)} == record
    assert all(type(each.done) is int and each.done >= 0 for each in progress.files)
