"""A standalone Flink cluster, from the distribution inside the apache-flink package."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path

import pyflink

from spanner_sink.testing.emulator import free_port
from tests.flink import gateway, pristine
from tests.flink.jobs import wait_until

BIN = Path(pyflink.__file__).parent / "bin"


class Cluster:
    """A JobManager and TaskManagers, each a process group of its own."""

    def __init__(self, directory):
        self.directory = directory
        self.task_managers = []
        self._processes = []
        self._port = free_port(0)
        settings = {
            "jobmanager.rpc.address": "127.0.0.1",
            "jobmanager.rpc.port": free_port(0),
            "jobmanager.bind-host": "127.0.0.1",
            "jobmanager.memory.process.size": "900m",
            "taskmanager.host": "127.0.0.1",
            "taskmanager.bind-host": "127.0.0.1",
            "taskmanager.memory.process.size": "1728m",
            "taskmanager.numberOfTaskSlots": 2,
            "taskmanager.load-balance.mode": "SLOTS",
            # Small buffers keep a barrier from queueing behind most of the input.
            "taskmanager.memory.segment-size": "4kb",
            "rest.address": "127.0.0.1",
            "rest.bind-address": "127.0.0.1",
            "rest.port": self._port,
            "io.tmp.dirs": str(directory),
            "heartbeat.interval": "1s",
            "heartbeat.timeout": "20s",
            "metrics.fetcher.update-interval": "500ms",
            "execution.checkpointing.interval": "500ms",
            "execution.checkpointing.dir": (directory / "checkpoints").as_uri(),
            "restart-strategy.type": "fixed-delay",
            "restart-strategy.fixed-delay.attempts": 30,
            "restart-strategy.fixed-delay.delay": "1s",
            "python.executable": sys.executable,
            "python.client.executable": sys.executable,
        }
        shipped = (BIN.parent / "conf/config.yaml").read_text()
        java_options = re.search(r"^\s+all: (--add-.*)$", shipped, re.MULTILINE)[1]
        settings["env.java.opts.all"] = f"{java_options} -XX:TieredStopAtLevel=1"
        lines = [f"{key}: {value}\n" for key, value in settings.items()]
        (directory / "config.yaml").write_text("".join(lines))
        for name in ("log4j-console.properties", "log4j-cli.properties"):
            (directory / name).write_text((BIN.parent / "conf" / name).read_text())
        self._environment = pristine.ENVIRONMENT | {
            "FLINK_HOME": str(BIN.parent),
            **dict.fromkeys(["FLINK_CONF_DIR", "FLINK_LOG_DIR", "FLINK_PID_DIR"], str(directory)),
        }

    def start(self):
        self._spawn("jobmanager.sh")
        self.fill()

    def fill(self):
        """Start TaskManagers until there are two."""
        self.task_managers = [each for each in self.task_managers if each.poll() is None]
        while len(self.task_managers) < 2:
            self.task_managers.append(self._spawn("taskmanager.sh"))
        wait_until(lambda: self._slots() == 4, timeout=180, interval=0.5)

    def _slots(self):
        with suppress(OSError):
            return self.rest("/overview").get("slots-total")

    def _spawn(self, script):
        with (self.directory / f"{script}.{len(self._processes)}.out").open("w") as log:
            process = subprocess.Popen(
                ["bash", BIN / script, "start-foreground"],
                env=self._environment,
                cwd=pristine.DIRECTORY,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._processes.append(process)
        return process

    def stop(self):
        for process in self._processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def submit(self, *arguments):
        done = subprocess.run(
            ["bash", BIN / "flink", "run", "--detached", *arguments],
            env=self._environment,
            cwd=pristine.DIRECTORY,
            capture_output=True,
            text=True,
        )
        submitted = re.search(r"JobID (\w+)", done.stdout)
        assert submitted, done.stdout + done.stderr
        return submitted[1]

    def stop_job(self, job):
        """Stop with a savepoint, and return its path."""
        stop = {"targetDirectory": (self.directory / "savepoints").as_uri(), "drain": False}
        path = f"/jobs/{job}/savepoints/{self.rest(f'/jobs/{job}/stop', stop)['request-id']}"
        return wait_until(lambda: self.rest(path).get("operation"), timeout=180)["location"]

    def run_sql(self, script):
        """Run a script in Flink's SQL Client, and return what it printed."""
        (self.directory / "script.sql").write_text(script)
        done = subprocess.run(
            ["bash", BIN / "sql-client.sh", "--file", self.directory / "script.sql"],
            env=self._environment | {"HADOOP_CLASSPATH": str(gateway.jar())},
            cwd=pristine.DIRECTORY,
            capture_output=True,
            text=True,
        )
        return done.stdout + done.stderr

    def rest(self, path, body=None):
        connection = HTTPConnection("127.0.0.1", self._port, timeout=60)
        try:
            connection.request("POST" if body else "GET", path, body and json.dumps(body))
            return json.load(connection.getresponse())
        finally:
            connection.close()

    def python_workers(self, task_manager):
        """The ids of the Python workers that this TaskManager has started."""
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                ours = os.getpgid(int(entry.name)) == task_manager.pid
                if ours and b"spanner_sink.flink.worker" in (entry / "cmdline").read_bytes():
                    found.append(int(entry.name))
        return found
