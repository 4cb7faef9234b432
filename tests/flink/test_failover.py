"""A changelog of 200,000 changes ends in the right state, whatever befalls its cluster."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from spanner_sink.cli.flink_runtime import require_flink
from spanner_sink.flink import connector_jar
from tests.flink.cluster import Cluster
from tests.flink.jobs import (
    catalog_ddl,
    debezium_ddl,
    items,
    random_changes,
    wait_until,
    with_clause,
)

pytestmark = [
    pytest.mark.flink,
    pytest.mark.timeout(600),
    pytest.mark.skipif(sys.platform != "linux", reason="finds the workers in /proc"),
]

CHANGES, FILES, KEYS_PER_FILE = 200_000, 8, 5_000
GENERATED_KEYS = """CREATE SEQUENCE Ids OPTIONS (sequence_kind = 'bit_reversed_positive');
CREATE TABLE Items (Id INT64 DEFAULT (GET_NEXT_SEQUENCE_VALUE(SEQUENCE Ids)), N INT64, Noise INT64)
  PRIMARY KEY (Id)"""
JOB = Path(__file__).with_name("cluster_job.py")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    require_flink()
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()


def assert_finishes(cluster, job):
    def state():
        return cluster.rest(f"/jobs/{job}")["state"]

    wait_until(lambda: state() in ("FINISHED", "FAILED", "CANCELED"), timeout=300, interval=0.5)
    assert state() == "FINISHED", cluster.rest(f"/jobs/{job}/exceptions")


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


class Run:
    """The job, held in mid-flight by a slow Spanner until `finish`."""

    def __init__(self, cluster, local, directory):
        self.cluster, self.local, self._directory = cluster, local, directory
        self._expected = []
        for n in range(FILES):
            keys = range(n * KEYS_PER_FILE, (n + 1) * KEYS_PER_FILE)
            lines, rows = random_changes(keys, CHANGES // FILES, seed=n)
            (directory / f"{n}.json").write_text("".join(lines))
            self._expected += rows
        local.requests.enabled = False
        local.faults.latency = 0.2

    def submit(self, *arguments):
        columns = "Id BIGINT, Qty BIGINT, PRIMARY KEY (Id) NOT ENFORCED"
        self.id = self.cluster.submit(
            *arguments,
            *("--python", JOB, self.local.database, self.local.endpoint),
            debezium_ddl("changes", columns, self._directory),
            "batch_rows=500",
        )

    def get(self, path=""):
        return self.cluster.rest(f"/jobs/{self.id}{path}")

    def checkpoints(self, kind):
        return self.get("/checkpoints").get("counts", {}).get(kind, 0)

    def metric(self, name, group="spanner."):
        vertex = next(each for each in self.get()["vertices"] if "Spanner Items" in each["name"])
        path = f"/vertices/{vertex['id']}/subtasks/metrics?get=Spanner_Items.{group}{name}"
        return sum(each["sum"] for each in self.get(path))

    def wait_for_progress(self):
        """Until rows have been written, and a checkpoint that covers some has completed."""
        wait_until(lambda: self.metric("written") > 5_000, timeout=180, interval=0.2)
        completed = self.checkpoints("completed")
        wait_until(lambda: self.checkpoints("completed") > completed, timeout=120, interval=0.2)
        assert self.metric("written") < CHANGES / 2

    def finish(self):
        self.local.faults.clear()
        assert_finishes(self.cluster, self.id)
        assert self.checkpoints("restored") > 0
        assert self.local.rows("Items") == self._expected


@pytest.fixture
def run(cluster, local_spanner, tmp_path):
    cluster.fill()
    run = Run(cluster, local_spanner(items(), engine="embedded"), tmp_path)
    run.submit("--parallelism", "2")
    run.wait_for_progress()
    return run


def test_a_killed_task_manager(run):
    """Also shows that the writer's metrics reach Flink's."""
    assert 0 < run.metric("requests") < run.metric("received") < run.metric("bytes")
    assert run.metric("latency_p50_ms") >= 200
    assert run.metric("numRecordsSend", group="") > 5_000
    victim = next(each for each in run.cluster.task_managers if run.cluster.python_workers(each))
    # A write that is waiting for its answer now is lost with the process, and must be replayed.
    lost = run.local.faults.next("write", times=4).fail("UNAVAILABLE", retry_after=1)
    lost.wait(2)
    orphans = list(map(psutil.Process, run.cluster.python_workers(victim)))
    victim.kill()
    victim.wait()
    wait_until(lambda: all(map(has_ended, orphans)), timeout=10)
    run.finish()


@pytest.mark.slow
def test_a_killed_python_worker(run):
    workers = [
        pid for each in run.cluster.task_managers for pid in run.cluster.python_workers(each)
    ]
    os.kill(workers[0], signal.SIGKILL)
    run.finish()


@pytest.mark.slow
def test_a_spanner_outage_longer_than_the_writers_patience(run):
    run.local.faults.outage()
    wait_until(lambda: run.checkpoints("restored") >= 2, timeout=180, interval=0.5)
    run.local.restart(downtime=2)
    run.finish()


@pytest.mark.slow
def test_a_rescale_from_a_savepoint(run):
    run.submit("--parallelism", "3", "--fromSavepoint", run.cluster.stop_job(run.id))
    run.finish()
    assert {each["parallelism"] for each in run.get()["vertices"]} == {3}


@pytest.mark.slow
def test_exactly_once_through_killed_task_managers_and_rescales(cluster, local_spanner):
    """Spanner makes the keys, so a row written twice stays twice. The source replays other rows."""
    cluster.fill()
    local = local_spanner(GENERATED_KEYS, engine="embedded")
    local.requests.enabled = False
    local.faults.latency = 0.05
    rows = 120_000
    source = f"""CREATE TABLE changes (N BIGINT, Noise INT) WITH (
        'connector' = 'datagen', 'rows-per-second' = '2000',
        'fields.N.kind' = 'sequence', 'fields.N.start' = '1', 'fields.N.end' = '{rows}')"""

    def submit(parallelism, *more):
        return cluster.submit(
            *(
                "-Dexecution.checkpointing.externalized-checkpoint-retention=RETAIN_ON_CANCELLATION",
            ),
            *("--parallelism", str(parallelism), *more, "--python", JOB),
            *(local.database, local.endpoint, source, "delivery_guarantee=exactly-once"),
        )

    def count():
        return local.query("SELECT COUNT(*) FROM Items")[0][0]

    def kill_in_a_commit():
        before = count()
        wait_until(lambda: count() > before + 3_000, timeout=180, interval=0.3)
        # One commit is applied and never answered, and the next is not applied.
        applied = local.faults.next("write").withhold_reply()
        local.faults.next("write", times=2).fail("UNAVAILABLE", retry_after=1)
        applied.wait(timeout=60)
        next(each for each in cluster.task_managers if cluster.python_workers(each)).kill()
        return applied

    job = submit(2)
    kill_in_a_commit()
    cluster.fill()
    for parallelism in (3, 1):
        kill_in_a_commit()
        cluster.rest(f"/jobs/{job}/yarn-cancel")
        wait_until(lambda job=job: cluster.rest(f"/jobs/{job}")["state"] == "CANCELED", timeout=120)
        latest = cluster.rest(f"/jobs/{job}/checkpoints")["latest"]["completed"]["external_path"]
        cluster.fill()
        job = submit(parallelism, "--fromSavepoint", latest)
    assert count() < rows
    local.faults.clear()
    assert_finishes(cluster, job)
    assert local.query("SELECT COUNT(*), COUNT(DISTINCT N) FROM Items") == [(rows, rows)]


@pytest.mark.slow
def test_large_rows_fit_a_default_task_manager(cluster, local_spanner):
    cluster.fill()
    ddl = "CREATE TABLE Items (Id INT64, Body STRING(MAX)) PRIMARY KEY (Id)"
    local = local_spanner(ddl, engine="embedded")
    local.requests.enabled = False
    source = """CREATE TABLE changes (Id BIGINT, Body AS REPEAT('0123456789', 2000)) WITH (
        'connector' = 'datagen', 'rows-per-second' = '1000000',
        'fields.Id.kind' = 'sequence', 'fields.Id.start' = '1', 'fields.Id.end' = '20000')"""
    job = cluster.submit(
        *("-Drestart-strategy.type=none", "-Dexecution.checkpointing.interval=1h"),
        *("--python", JOB, local.database, local.endpoint, source),
    )
    assert_finishes(cluster, job)
    assert local.query("SELECT COUNT(*), MIN(LENGTH(Body)) FROM Items") == [(20_000, 20_000)]


@pytest.mark.slow
def test_a_script_runs_through_the_sql_client(cluster, local_spanner):
    cluster.fill()
    local = local_spanner(items("Items", "Listed"))
    printed = cluster.run_sql(
        f"""ADD JAR '{connector_jar()}';
        SET 'table.dml-sync' = 'true';
        CREATE TABLE items (Id BIGINT, Qty BIGINT, PRIMARY KEY (Id) NOT ENFORCED)
          {with_clause(local, "Items")};
        INSERT INTO items SELECT Id, COUNT(*) FROM (VALUES (1), (1), (2)) v (Id) GROUP BY Id;
        {catalog_ddl(local)};
        USE CATALOG shop;
        INSERT INTO Listed VALUES (3, 4);
        """
    )
    assert (local.rows("Items"), local.rows("Listed")) == ([(1, 2), (2, 1)], [(3, 4)]), printed
