"""The benchmark runs, counts honestly and reports. Nothing here looks at a speed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("psutil", reason="needs the bench extra")
pytest.importorskip("matplotlib", reason="needs the bench extra")

from benchmarks import plan, report
from benchmarks.server import counting_server
from benchmarks.trial import Trial, TrialError, run_apart

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")


def test_a_part_is_run_merged_and_written_to_the_page(tmp_path):
    page, results = tmp_path / "page.md", tmp_path / "results.json"
    page.write_text(f"Before\n{report.BEGIN}\nstale\n{report.END}\nAfter\n")

    for contender in ("write", "google/transaction"):
        command = [sys.executable, "-m", "benchmarks", "--contender", contender, "--merge"]
        command += ["--size=1", "--latency=0", "--repeats=1", "--page", page, "--results", results]
        subprocess.run(command, check=True, cwd=Path(__file__).parent.parent)

    records = json.loads(results.read_text())["records"]
    assert [record["contender"] for record in records] == ["write", "google/transaction"]
    text = page.read_text()
    assert text.startswith("Before\n")
    assert text.endswith("\nAfter\n")
    assert "stale" not in text
    assert "| One row, `write` and `flush` |" in text
    assert "<svg" in page.with_suffix(".svg").read_text()


def test_refused_rows_are_accounted_for():
    with counting_server() as server:
        run_apart(Trial(plan.WRITE_ARROW, "refused", 3000, (0,), 1), server)
        assert sum(rows for _, rows in server.acknowledged()) == 2997


def test_a_run_fails_unless_the_right_rows_arrive():
    """The server never refuses an upsert as existing, so these arrive where none should."""
    with counting_server() as server, pytest.raises(TrialError, match="1,000 arrived"):
        run_apart(Trial(plan.WRITE_ARROW, "existing", 1000, (0,), 1), server)
