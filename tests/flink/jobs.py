"""Pieces of the jobs that the tests run."""

import json
import random
from contextlib import suppress
from functools import partial
from uuid import uuid4

import psutil

from spanner_sink.flink import SpannerSink
from spanner_sink.flink.jvm import flink
from tests.helpers import eventually

# A job is slower to start than a writer, and costlier to ask.
wait_until = partial(eventually, timeout=60, interval=0.05)

ITEMS = "CREATE TABLE {} (Id INT64 NOT NULL, Qty INT64) PRIMARY KEY (Id);"


def items(*names):
    return "".join(ITEMS.format(name) for name in names or ["Items"])


def sink_for(local, **arguments):
    return SpannerSink(local.database, emulator_endpoint=local.endpoint, **arguments)


def workers():
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found += [process] * ("spanner_sink.flink.worker" in process.cmdline())
    return found


def with_clause(local, table, **more):
    _, project, _, instance, _, database = local.database.split("/")
    options = {
        "connector": "spanner",
        "project": project,
        "instance": instance,
        "database": database,
        "table": table,
        "emulator-endpoint": local.endpoint,
    }
    pairs = (f"'{k}' = '{v}'" for k, v in (options | more).items() if v is not None)
    return f"WITH ({', '.join(pairs)})"


def catalog_ddl(local):
    clause = with_clause(local, None, connector=None, type="spanner")
    return f"CREATE CATALOG shop {clause}"


def change(before, after):
    """A line of Debezium JSON."""
    op = "c" if before is None else "d" if after is None else "u"
    return json.dumps({"before": before, "after": after, "op": op}) + "\n"


def random_changes(keys, count, seed):
    """Inserts, updates and deletes of items, and the rows that they leave."""
    rng, state, lines = random.Random(seed), {}, []
    for number in range(count):
        key = rng.choice(keys)
        before = state.pop(key, None)
        if before is None or rng.random() < 0.8:
            state[key] = {"Id": key, "Qty": number}
        lines.append(change(before, state.get(key)))
    return lines, sorted((row["Id"], row["Qty"]) for row in state.values())


def debezium_ddl(name, columns, path):
    return (
        f"CREATE TABLE {name} ({columns}) WITH "
        f"('connector' = 'filesystem', 'path' = '{path}', 'format' = 'debezium-json')"
    )


def debezium_table(t_env, name, columns, directory, lines):
    path = directory / f"{name}.json"
    path.write_text("".join(lines))
    t_env.execute_sql(debezium_ddl(name, columns, path))
    return t_env.from_path(name)


def stop_with_savepoint(job, directory):
    canonical = flink().core.execution.SavepointFormatType.CANONICAL
    return job._j_job_client.stopWithSavepoint(False, str(directory), canonical).get()


class Inbox:
    """An unbounded table that reads the files put in it."""

    def __init__(self, directory, name, columns, file_format):
        self._directory = directory / name
        self._directory.mkdir()
        self.ddl = (
            f"CREATE TABLE {name} ({columns}) WITH ('connector' = 'filesystem', 'format' = "
            f"'{file_format}', 'path' = '{self._directory}', 'source.monitor-interval' = '50 ms')"
        )

    def add(self, *lines):
        hidden = self._directory / ".next"
        hidden.write_text("".join(lines))
        hidden.rename(self._directory / uuid4().hex)


def cancel(job):
    """Return once the job has ended, so that its workers are out of the next job's way."""
    outcome = job.get_job_execution_result()
    job.cancel().result()
    wait_until(outcome.done)


def has_conflict_strategies():
    """Whether this Flink knows ON CONFLICT, as 2.3 does. Py4J calls a missing class a package."""
    return type(flink().table.api.InsertConflictStrategy).__name__ == "JavaClass"
