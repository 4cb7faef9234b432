"""At least once: checkpoints wait for Spanner, and errors reach the job."""

import time

import pytest
from pyflink.table import StreamTableEnvironment

from spanner_sink import Mutation, SpannerWriterOptions
from tests.flink.jobs import Inbox, cancel, items, sink_for, wait_until

pytestmark = pytest.mark.flink


@pytest.fixture
def inbox(t_env, tmp_path):
    """Adds rows to the unbounded table `inbox`."""
    inbox = Inbox(tmp_path, "inbox", "Id BIGINT, Qty BIGINT", "csv")
    t_env.execute_sql(inbox.ddl)
    return lambda key: inbox.add(f"{key},1\n")


def write_inbox(sink, t_env, path):
    table = t_env.from_path("inbox")
    if path == "table":
        return sink.write_table(table, "Items")
    rows = t_env.to_data_stream(table)
    return sink.write_stream(rows, lambda row: Mutation.insert_or_update("Items", row.as_dict()))


@pytest.mark.parametrize("path", ["table", "stream"])
def test_a_checkpoint_waits_for_the_acknowledgement(
    env, t_env, local_spanner, inbox, tmp_path, path
):
    local = local_spanner(items(), engine="embedded")
    env.enable_checkpointing(100)
    t_env.get_config().set("execution.checkpointing.dir", (tmp_path / "checkpoints").as_uri())

    def last_checkpoint():
        complete = tmp_path.glob("checkpoints/*/chk-*/_metadata")
        return max((int(each.parent.name[4:]) for each in complete), default=0)

    # With no other trigger in reach, it is the checkpoint that sends the row.
    write_inbox(sink_for(local, batch_interval=3600), t_env, path)
    job = env.execute_async()
    try:
        wait_until(lambda: last_checkpoint() > 2)
        fault = local.faults.next("write").withhold_reply()
        inbox(1)
        fault.wait()
        stalled_at = last_checkpoint()
        time.sleep(2)
        assert last_checkpoint() == stalled_at
        fault.release()
        wait_until(lambda: last_checkpoint() > stalled_at)
        assert local.rows("Items") == [(1, 1)]
    finally:
        cancel(job)


@pytest.mark.parametrize("path", ["table", "stream"])
def test_a_quiet_streams_row_arrives_with_no_checkpoint_or_other_row(
    env, t_env, local_spanner, inbox, path
):
    local = local_spanner(items(), engine="embedded")
    env.set_parallelism(1)
    write_inbox(sink_for(local), t_env, path)
    job = env.execute_async()
    try:
        for key in (1, 2):
            inbox(key)
            wait_until(lambda key=key: (key, 1) in local.rows("Items"))
    finally:
        cancel(job)


def test_checkpoints_go_on_when_only_some_subtasks_have_finished(new_env, local_spanner, tmp_path):
    ddl = "CREATE TABLE Log (K STRING(36) DEFAULT (GENERATE_UUID()), Id INT64) PRIMARY KEY (K)"
    local = local_spanner(ddl, engine="embedded")
    checkpoints = {"interval": "200 ms", "dir": (tmp_path / "checkpoints").as_uri()}
    env = new_env(2, {f"execution.checkpointing.{key}": each for key, each in checkpoints.items()})
    t_env = StreamTableEnvironment.create(env)
    # One file, so the second subtask has nothing to do. With no key, the rows stay where they are.
    (tmp_path / "rows").write_text("1\n" * 5_000_000 + "not a number\n")
    t_env.execute_sql(
        "CREATE TABLE source (Id BIGINT) WITH "
        f"('connector' = 'filesystem', 'format' = 'csv', 'path' = '{tmp_path}/rows')"
    )
    sink = sink_for(local, delivery_guarantee="exactly-once", batch_rows=10)
    job = sink.write_table(t_env.from_path("source"), "Log").execute_async()
    try:
        # The input never ends well, so only a checkpoint on the way can have written a row.
        wait_until(lambda: local.query("SELECT Id FROM Log LIMIT 1"))
    finally:
        cancel(job)


def test_a_refused_row_in_the_very_last_batch_fails_the_job(env, t_env, local_spanner):
    local = local_spanner(items().replace("Qty INT64", "Qty INT64, CHECK (Qty < 100)"))
    rows = "SELECT * FROM (VALUES (1, 1), (2, 2), (3, 31337)) AS v (Id, Qty)"
    sink_for(local, batch_rows=2, batch_interval=3600).write_table(t_env.sql_query(rows), "Items")
    with pytest.raises(Exception, match="Refused insert_or_update on table Items") as caught:
        env.execute()
    assert local.rows("Items") == [(1, 1), (2, 2)]
    assert "31337" not in str(caught.value)


def test_an_outage_in_the_very_last_batch_fails_the_job_and_blames_no_row(env, local_spanner):
    local = local_spanner(items(), engine="embedded")
    local.faults.outage(method="write")
    options = SpannerWriterOptions(recovery_max_attempts=2, recovery_initial_backoff=0.01)
    write = sink_for(local, options=options, batch_interval=3600).write_stream(
        env.from_collection([1]),
        lambda key: Mutation.insert("Items", {"Id": key}),
        emit_refused=True,
    )
    write.refused.print()
    with pytest.raises(Exception, match="RecoveryExhaustedError"):
        env.execute()
