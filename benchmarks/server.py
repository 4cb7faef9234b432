"""Starts and controls the simulated Spanner of `benchmarks.service`, in a process of its own."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

CHANNEL_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1)]

COMMIT_SECONDS = 0.005
COMMIT_SECONDS_PER_MIB = 0.010
ABORT_RETRY_SECONDS = 0.010


@dataclass(frozen=True)
class Conditions:
    latency: float = 0.0
    """The round trip of every call, in seconds. At 0, a commit takes no time either."""
    aborts: float = 0.0
    """The part of all commits that is aborted."""
    capacity: float = 0.0
    """Rows a second, or 0 for no limit. Commits queue for it."""
    range_size: int = 0
    """If set, each range of this many keys has that capacity, and a queue of its own."""
    poisoned: bool = False
    """Whether a commit that holds `workloads.POISON` is refused."""
    exists: bool = False
    """Whether every row is there already."""


@dataclass(frozen=True)
class Server:
    """The address of a running server, and its controls."""

    endpoint: str
    database: str
    pid: int

    def reset(self, latency: float = 0.0, **conditions: Any) -> None:
        """Forgets what arrived, and sets the fields of `Conditions`."""
        self._call("Reset", {"latency": latency, **conditions})

    def empty(self) -> None:
        """Deletes the rows of the tables that are really stored, such as a writer's progress."""
        self._call("Empty", None)

    def acknowledged(self) -> list[tuple[float, int]]:
        """The `time.monotonic()` and the row count of each write accepted since the reset."""
        return [(at, rows) for at, rows in self._call("Acknowledged", None)]

    def counters(self) -> dict[str, float]:
        """Since the reset: `writes`, how many were `abandoned` by their client, and `fairness`."""
        return self._call("Counters", None)

    def _call(self, method: str, argument: Any) -> Any:
        with grpc.insecure_channel(self.endpoint, CHANNEL_OPTIONS) as channel:
            call = channel.unary_unary(f"/bench/{method}")
            return json.loads(call(json.dumps(argument).encode(), timeout=60))


@contextmanager
def counting_server() -> Iterator[Server]:
    """Run a server on 127.0.0.1. It ends when its standard input closes, so never outlives us."""
    command = [sys.executable, "-W", "ignore::FutureWarning", "-m", "benchmarks.service"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parent.parent, **pipes) as process:
        address = process.stdout.readline()
        if not address:
            raise RuntimeError("The counting server did not start")
        endpoint, database = json.loads(address)
        yield Server(endpoint, database, process.pid)
