"""The shop example, from a real PostgreSQL through Debezium, Kafka and a Flink cluster."""

import os
import re
import signal
import time
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path

import psutil
import pytest

from spanner_sink import DeadLetters
from spanner_sink.flink import connector_jar
from tests.debezium.expected import differences
from tests.end_to_end import servers
from tests.end_to_end.install import FLINK_JARS
from tests.end_to_end.shop import Shop
from tests.flink.cluster import Cluster
from tests.helpers import eventually

EXAMPLE = Path(__file__).parents[2] / "examples/debezium/shop"
TABLES = ("customers", "orders", "order_lines", "products")
CHANGES = 20_000
STALL = 120
"""Seconds without progress after which Spanner is taken to be as right as it will get."""
PARTITIONS = """
topic.creation.default.partitions=1
topic.creation.default.replication.factor=1
topic.creation.groups=orders
topic.creation.orders.include=.*order.*
topic.creation.orders.partitions=3
"""


def example(name, replacements=()):
    text = (EXAMPLE / name).read_text()
    for old, new in dict(replacements).items():
        assert old in text
        text = text.replace(old, str(new))
    return text


class Job:
    def __init__(self, cluster, script):
        jars = "".join(f"ADD JAR '{jar}';\n" for jar in (connector_jar(), *FLINK_JARS.iterdir()))
        printed = cluster.run_sql(jars + script)
        submitted = re.search(r"Job ID: (\w+)", printed)
        assert submitted, printed
        self._cluster, self._path = cluster, f"/jobs/{submitted[1]}"

    def state(self):
        state = self._cluster.rest(self._path)["state"]
        assert state != "FAILED", self.failures()
        return state

    def failures(self):
        entries = self._cluster.rest(f"{self._path}/exceptions")["exceptionHistory"]["entries"]
        return "\n".join(entry["stacktrace"][:3000] for entry in entries[:3])

    def count(self, what):
        self.state()
        return self._cluster.rest(f"{self._path}/checkpoints").get("counts", {}).get(what, 0)

    def wait_for_more(self, what, than):
        eventually(lambda: self.count(what) > than, timeout=300, interval=0.2)

    def kill_a_task_manager(self):
        cluster, restored = self._cluster, self.count("restored")

        def work(task_manager):
            workers = map(psutil.Process, cluster.python_workers(task_manager))
            return sum(worker.cpu_times().user for worker in workers)

        busy = max(cluster.task_managers, key=work)
        os.killpg(busy.pid, signal.SIGKILL)
        busy.wait()
        cluster.fill()
        self.wait_for_more("restored", restored)

    def drain(self):
        """Ends the job's input, so that whatever is still held is written or refused."""
        savepoints = (self._cluster.directory / "savepoints").as_uri()
        self._cluster.rest(f"{self._path}/stop", {"drain": True, "targetDirectory": savepoints})
        eventually(lambda: self.state() == "FINISHED", timeout=300, interval=0.5)


def trade(postgres, shop, until):
    while shop.changes < until:
        postgres.run(shop.until(shop.changes + 200))
        time.sleep(0.2)


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_spanner_ends_equal_to_postgresql_though_task_managers_die(local_spanner, tmp_path):
    local, shop, letters = local_spanner(example("spanner.sql")), Shop(seed=1), tmp_path / "refused"
    with ExitStack() as running:
        postgres = running.enter_context(servers.postgres(tmp_path))
        broker = running.enter_context(servers.kafka(tmp_path))
        postgres.run(example("postgres.sql") + shop.until(1000))  # These come as a snapshot.
        # With several partitions, even the rows of one table race each other.
        connector = example("connector.properties", {"5432": postgres.port}) + PARTITIONS
        running.enter_context(servers.debezium(tmp_path, connector, broker, postgres))
        postgres.run(shop.until(3000))

        cluster = Cluster(tmp_path)
        running.callback(cluster.stop)
        cluster.start()
        places = {
            "127.0.0.1:9092": broker,
            "/var/lib/shop/refused": letters,
            "'project'": f"'emulator-endpoint' = '{local.endpoint}', 'project'",
        }
        job = Job(cluster, example("replicate.sql", places))
        for changes in (9_000, 15_000):
            job.wait_for_more("completed", job.count("completed"))
            trade(postgres, shop, changes)
            job.kill_a_task_manager()
        trade(postgres, shop, CHANGES)

        expected = {table: postgres.rows(table, parse_float=Decimal) for table in TABLES}

        def wrong():
            found = {table: differences(local, table, rows) for table, rows in expected.items()}
            return {table: sides for table, sides in found.items() if any(sides)}

        last, moved_at = None, time.monotonic()
        while (now := wrong()) and job.state() and time.monotonic() < moved_at + STALL:
            if now != last:
                last, moved_at = now, time.monotonic()
            time.sleep(5)
        restarts = job.count("restored")
        job.drain()
        assert [each.summary() for each in DeadLetters(letters)] == []
        assert wrong() == {}
        assert restarts >= 2
    rows = {table: len(each) for table, each in expected.items()}
    print(f"\n{shop.changes:,} changes, {restarts} restarts, on the {local.engine} engine: {rows}")
