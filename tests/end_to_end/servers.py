"""PostgreSQL, Kafka, and Debezium in Kafka Connect, each a process of the test's on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from spanner_sink.testing.emulator import free_port
from tests.end_to_end.install import KAFKA_JARS, postgres_programs
from tests.helpers import eventually

JAVA = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", f"{KAFKA_JARS}/*"]


@contextmanager
def running(command, log, ready, stop=signal.SIGKILL, **options):
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)

    def started():
        assert process.poll() is None, log.read_text()[-4000:]
        return ready()

    try:
        eventually(started, timeout=300, interval=0.5)
        yield
    finally:
        process.send_signal(stop)
        process.wait()


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


def properties(path, settings):
    path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    return path


class Postgres:
    def __init__(self):
        self.port = free_port(0)
        self._address = ["--host=127.0.0.1", f"--port={self.port}", "--username=postgres"]

    def run(self, sql):
        command = [postgres_programs() / "psql", *self._address, "-XAtq", "-vON_ERROR_STOP=1"]
        done = subprocess.run(command, input=sql, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def rows(self, table, **options):
        lines = self.run(f"SELECT row_to_json(t) FROM {table} t").splitlines()
        return [json.loads(line, **options) for line in lines]

    def is_ready(self):
        return not subprocess.call([postgres_programs() / "pg_isready", "-q", *self._address])


@contextmanager
def postgres(logs):
    server, programs = Postgres(), postgres_programs()
    with TemporaryDirectory() as data:
        # PostgreSQL will not run as root. In scripts/loopback everyone is root, and no other user
        # exists, so there it gets a user namespace of its own.
        prefix, options = [], {"cwd": data}
        if os.environ.get("SPANNER_SINK_LOOPBACK"):
            prefix = ["unshare", "--map-user=65534", "--map-group=65534"]
        elif os.geteuid() == 0:
            options["user"] = "nobody"
            shutil.chown(data, "nobody")
        create = [programs / "initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale"]
        subprocess.run([*prefix, *create, "-N", data], check=True, capture_output=True, **options)
        settings = ["--wal_level=logical", "--fsync=off", "--unix_socket_directories="]
        serve = [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", str(server.port)]
        command, log = [*prefix, *serve, *settings], logs / "postgres.log"
        with running(command, log, server.is_ready, signal.SIGQUIT, **options):
            yield server


@contextmanager
def kafka(directory):
    """Yields the broker's address."""
    port, controller = free_port(0), free_port(0)
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@127.0.0.1:{controller}",
        "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}",
        "controller.listener.names": "CONTROLLER",
        "log.dirs": directory / "kafka",
        "log.cleaner.enable": "false",
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
    }
    path = properties(directory / "kafka.properties", settings)
    storage = [*JAVA, "kafka.tools.StorageTool", "format", "-t", "c3Bhbm5lci1zaW5rLXRlcw", "-c"]
    subprocess.run([*storage, path], check=True, capture_output=True)
    with running([*JAVA, "kafka.Kafka", path], directory / "kafka.log", lambda: listens(port)):
        yield f"127.0.0.1:{port}"


@contextmanager
def debezium(directory: Path, connector: str, broker: str, source: Postgres):
    """Runs a connector from the text of its properties, and waits until it streams."""
    converter = "org.apache.kafka.connect.json.JsonConverter"
    settings = {
        "bootstrap.servers": broker,
        "listeners": f"http://127.0.0.1:{free_port(0)}",
        "key.converter": converter,
        "value.converter": converter,
        "offset.storage.file.filename": directory / "connect.offsets",
        "plugin.discovery": "service_load",
    }
    worker = properties(directory / "connect.properties", settings)
    (path := directory / "connector.properties").write_text(connector)
    command = [*JAVA, "org.apache.kafka.connect.cli.ConnectStandalone", worker, path]

    def streams():
        return source.run("SELECT 1 FROM pg_stat_replication WHERE state = 'streaming'")

    with running(command, directory / "connect.log", streams):
        yield
