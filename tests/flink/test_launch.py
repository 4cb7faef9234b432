"""Starting jobs and workers: nothing is left out in silence, and nothing is left behind."""

import os
import signal
import sys
import zipfile

import pyflink
import pytest
from pyflink.datastream import DataStream
from pyflink.java_gateway import get_gateway
from pyflink.table import TableEnvironment

from spanner_sink import Mutation
from spanner_sink.flink import execute_sql, launch
from tests.flink.jobs import cancel, items, sink_for, wait_until, with_clause, workers

pytestmark = pytest.mark.flink

ENDLESS = "CREATE TABLE endless (Id BIGINT) WITH ('connector' = 'datagen')"


def test_a_sink_that_no_job_ran_is_reported_at_exit(env, local_spanner, capsys):
    sink = sink_for(local_spanner(items()))
    sink.write_stream(env.from_collection([1]), lambda _: None)
    with env.from_collection([7]).execute_and_collect() as collected:
        assert list(collected) == [7]
    sink.write_stream(env.from_collection([1]), lambda _: None)
    env.get_execution_plan()

    launch._report_unstarted()
    assert capsys.readouterr().err.count("Nothing was written by the sink 'Spanner'") == 2
    for method in (DataStream._apply_chaining_optimization, TableEnvironment.execute_sql):
        assert method.__code__.co_filename.startswith(os.path.dirname(pyflink.__file__))


def test_an_insert_does_not_run_again_with_the_environments_next_job(env, t_env, local_spanner):
    local = local_spanner(items())
    clause = with_clause(local, "Items")
    execute_sql(t_env, f"CREATE TABLE t (Id INT) {clause}; INSERT INTO t VALUES (1)").wait()
    env.from_collection([1]).print()
    assert "Spanner" not in env.get_execution_plan()


def test_planning_works_on_whichever_jvm_thread_py4j_picks(env, t_env, local_spanner):
    local = local_spanner(items())
    counts = t_env.sql_query(
        "SELECT Id, COUNT(*) AS Qty FROM (VALUES (1), (1)) AS v (Id) GROUP BY Id"
    )
    get_gateway()._gateway_client.close()  # Each new connection has a new thread.
    sink_for(local).write_table(counts, "Items")
    env.execute()
    assert local.rows("Items") == [(1, 2)]


@pytest.mark.parametrize(("api", "saved"), [("sql", "19843528"), ("table", "dc2290bb")])
def test_the_materializer_has_the_id_that_savepoints_of_0_1_know_it_by(
    env, t_env, local_spanner, api, saved
):
    local = local_spanner(items())
    query = """SELECT c AS Id, k AS Qty
        FROM (SELECT MOD(Id, 2) AS k, COUNT(*) AS c FROM endless GROUP BY MOD(Id, 2))"""
    t_env.execute_sql(ENDLESS)
    if api == "sql":
        columns = "(Id BIGINT, Qty BIGINT, PRIMARY KEY (Id) NOT ENFORCED)"
        execute_sql(t_env, f"CREATE TABLE t {columns} {with_clause(local, 'Items')}")
        t_env.get_config().set("table.exec.sink.require-on-conflict", "false")
        t_env.create_statement_set().add_insert_sql(f"INSERT INTO t {query}").attach_as_datastream()
    else:
        sink_for(local).write_table(t_env.sql_query(query), "Items")
    vertices = (
        env._j_stream_execution_environment.getStreamGraph().getJobGraph().getVerticesAsArray()
    )
    [materializer] = [each for each in vertices if "SinkMaterializer" in each.getName()]
    assert materializer.getID().toString().startswith(saved)


def test_a_worker_has_the_jobs_files_and_archives(env, local_spanner, tmp_path):
    local = local_spanner(items())
    (tmp_path / "shipped.py").write_text("KEY = 5")
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("qty", "7")
    env.add_python_file(str(tmp_path / "shipped.py"))
    env.add_python_archive(str(tmp_path / "data.zip"), "data")

    def serialize(_):
        print("This must not reach the pipe.")
        with open("data/qty") as file:
            return Mutation.insert("Items", {"Id": __import__("shipped").KEY, "Qty": file.read()})

    sink_for(local).write_stream(env.from_collection([1]), serialize)
    env.execute()
    assert local.rows("Items") == [(5, 7)]
    assert launch._unstarted() == []


def test_a_python_without_the_package_is_named(env, t_env, local_spanner, tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec {sys.executable} -I -S "$@"\n')
    python.chmod(0o755)
    env.set_python_executable(str(python))
    sink_for(local_spanner(items())).write_table(t_env.sql_query("SELECT 1 AS Id"), "Items")
    with pytest.raises(Exception, match=r"exit code 1.*No module named 'spanner_sink'"):
        env.execute()


@pytest.mark.parametrize("ending", ["cancelled", "killed"])
def test_a_worker_stuck_in_an_outage_goes_with_its_task(env, t_env, local_spanner, ending):
    local = local_spanner(items(), engine="embedded")
    env.set_parallelism(1)
    t_env.execute_sql(ENDLESS)
    stuck = local.faults.next("write", times=1000).withhold_reply()
    sink_for(local).write_table(t_env.from_path("endless"), "Items")
    job = env.execute_async()
    outcome = job.get_job_execution_result()
    stuck.wait(timeout=60)
    [worker] = workers()

    if ending == "cancelled":
        cancel(job)
    else:
        worker.send_signal(signal.SIGKILL)
        with pytest.raises(Exception, match="ended with exit code 137"):
            outcome.result()
    wait_until(lambda: not workers())
