"""Rows are written once their checkpoint is complete, and never twice."""

import time

import pytest
from pyflink.table import StreamTableEnvironment

from spanner_sink import ConfigurationError, DeadLetters, Mutation
from spanner_sink.flink import execute_sql
from tests.flink.jobs import Inbox, cancel, sink_for, stop_with_savepoint, wait_until, with_clause

pytestmark = pytest.mark.flink

# An insert that is repeated is refused, and so fails the job.
ITEMS = "CREATE TABLE Items (Id INT64 NOT NULL, Qty INT64) PRIMARY KEY (Id)"
ONCE = {"sink.delivery-guarantee": "exactly-once", "sink.buffer-flush.max-mutations": 50}
CHECKPOINTS = {"execution.checkpointing.interval": "200 ms"}


def test_a_restart_in_the_middle_of_a_commit_repeats_no_row(new_env, local_spanner):
    local = local_spanner(ITEMS, engine="embedded")
    restarts = {"restart-strategy.type": "fixed-delay", "restart-strategy.fixed-delay.attempts": 1}
    t_env = StreamTableEnvironment.create(new_env(2, CHECKPOINTS | restarts))
    job = execute_sql(
        t_env,
        f"""CREATE TABLE source (Id BIGINT, Qty INT) WITH ('connector' = 'datagen',
          'rows-per-second' = '1000', 'fields.Id.kind' = 'sequence',
          'fields.Id.start' = '1', 'fields.Id.end' = '6000');
        CREATE TABLE items (Id BIGINT, Qty INT) {with_clause(local, "Items", **ONCE)};
        INSERT INTO items SELECT * FROM source""",
    )
    wait_until(lambda: local.rows("Items"))
    failure = local.faults.next("write").fail("PERMISSION_DENIED")
    job.wait()

    failure.wait(timeout=0)
    assert [key for key, _ in local.rows("Items")] == list(range(1, 6001))


def test_rows_wait_for_their_checkpoint_and_a_savepoint_restores_at_any_parallelism(
    new_env, local_spanner, tmp_path
):
    local = local_spanner(ITEMS)
    inbox = Inbox(tmp_path, "inbox", "Id BIGINT, Qty BIGINT", "csv")
    seen = tmp_path / "seen"

    def serialize(row):
        (seen / str(row.Id)).touch()
        return Mutation.insert("Items", {"Id": row.Id, "Qty": 1 // row.Qty})

    def start(parallelism, settings, guarantee="exactly-once"):
        env = new_env(parallelism, settings)
        t_env = StreamTableEnvironment.create(env)
        t_env.execute_sql(inbox.ddl)
        rows = t_env.to_data_stream(t_env.from_path("inbox")).rebalance()
        letters = DeadLetters(tmp_path / "letters")
        sink = sink_for(local, delivery_guarantee=guarantee, on_failure=letters)
        return sink.write_stream(rows, serialize).execute_async()

    seen.mkdir()
    inbox.add(*(f"{key},{min(key, 1)}\n" for key in range(10)))
    hourly = dict.fromkeys(
        ["execution.checkpointing.interval", "execution.checkpointing.min-pause"], "1 h"
    )
    job = start(2, hourly)
    wait_until(lambda: len(list(seen.iterdir())) == 10)
    time.sleep(1)
    assert local.rows("Items") == []
    savepoint = stop_with_savepoint(job, tmp_path / "savepoints")
    assert len(local.rows("Items")) == 9

    inbox.add("10,1\n")
    job = start(1, CHECKPOINTS | {"execution.state-recovery.path": savepoint})
    try:
        wait_until(lambda: local.rows("Items") == [(key, 1) for key in range(1, 11)])
    finally:
        cancel(job)
    assert {each.reason[:21] for each in DeadLetters(tmp_path / "letters")} == {
        "the serializer raised"
    }

    job = start(1, {"execution.state-recovery.path": savepoint}, "at-least-once")
    with pytest.raises(Exception, match="that this sink would drop"):
        job.get_job_execution_result().result()


def test_what_cannot_be_exactly_once_is_refused(t_env, local_spanner):
    sink = sink_for(local_spanner(ITEMS), delivery_guarantee="exactly-once", parallelism=1)
    rows = t_env.sql_query("SELECT 1 AS Id")
    with pytest.raises(ConfigurationError, match="need on_failure"):
        sink.write_table(rows, "Items", emit_refused=True)
    with pytest.raises(Exception, match=r"execution\.checkpointing\.interval"):
        sink.write_table(rows, "Items").execute()
