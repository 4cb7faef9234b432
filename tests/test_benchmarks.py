"""The benchmark runs, counts honestly and reports. Nothing here looks at a speed."""

import json
import subprocess
import sys
import time
from pathlib import Path

import grpc
import pytest

pytest.importorskip("psutil", reason="needs the bench extra")
pytest.importorskip("matplotlib", reason="needs the bench extra")

from benchmarks import goals, plan, report
from benchmarks.results import Record, Results
from benchmarks.server import COMMIT_SECONDS, counting_server
from benchmarks.trial import Trial, TrialError, run_apart
from tests.testing.wire import Wire, insert, status_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")


@pytest.fixture(scope="module")
def server():
    with counting_server() as server:
        yield server


@pytest.fixture
def wire(server):
    with grpc.insecure_channel(server.endpoint) as channel:
        yield Wire(channel, server.database)


def test_a_part_is_run_merged_and_written_to_the_page(tmp_path):
    page, results = tmp_path / "page.md", tmp_path / "results.json"
    page.write_text(f"Before\n{report.BEGIN}\nstale\n{report.END}\nAfter\n")

    for contender in ("write", "google/defaults"):
        command = [sys.executable, "-m", "benchmarks", "one-row", "-c", contender, "--merge"]
        command += ["--repeats=1", "--page", page, "--results", results]
        subprocess.run(command, check=True, cwd=Path(__file__).parent.parent)

    records = json.loads(results.read_text())["records"]
    assert [record["contender"] for record in records] == ["write", "google/defaults"]
    text = page.read_text()
    assert text.startswith("Before\n")
    assert text.endswith("\nAfter\n")
    assert "stale" not in text
    assert "| `write` and `flush` of one row |" in text
    assert "| `one-row` | `write` |" in results.with_suffix(".md").read_text()
    assert "<svg" in page.with_suffix(".svg").read_text()


def test_the_default_run_measures_every_goal():
    figures = ["rows", "seconds", "cpu_seconds", "writes", "abandoned", "fairness"]
    records = [
        Record(name, contender.name, {}, 1, latency, [dict.fromkeys(figures, 1)])
        for name, case in plan.CASES.items()
        for contender in case.contenders
        for latency in case.latencies
    ]
    assert [goal.label for goal in goals.GOALS if not goal.measure(Results("", records))] == []


def test_refused_rows_are_accounted_for(server):
    run_apart(Trial("", plan.WRITE_ARROW, "refused", 3000, (0,), 1, {"poisoned": True}), server)
    assert sum(rows for _, rows in server.acknowledged()) == 2997


def test_a_run_fails_unless_the_right_rows_arrive(server):
    """The server never refuses an upsert as existing, so these arrive where none should."""
    with pytest.raises(TrialError, match="1,000 arrived"):
        run_apart(Trial("", plan.WRITE_ARROW, "existing", 1000, (0,), 1, {"exists": True}), server)


def test_every_call_takes_a_round_trip_and_rows_queue_for_capacity(server, wire):
    server.reset(0.05, capacity=20)
    start = time.monotonic()
    wire.read("Orders", "Id")
    wire.finish(wire.prepare(insert("Orders", Id=1), insert("Orders", Id=2)))
    assert time.monotonic() - start >= 3 * 0.05 + 2 / 20 + COMMIT_SECONDS


def test_other_tables_are_really_stored_and_not_counted(server, wire):
    server.reset()
    wire.client.update_ddl(["CREATE TABLE Progress (Id INT64) PRIMARY KEY (Id)"])
    both = insert("Orders", Id=1), insert("Progress", Id=7)
    wire.commit(*both)
    assert status_of(wire.finish, wire.prepare(*both))[0] == "ALREADY_EXISTS"
    assert [rows for _, rows in server.acknowledged()] == [1]
    assert wire.read("Progress", "Id") == [(7,)]
    server.empty()
    assert wire.read("Progress", "Id") == []
