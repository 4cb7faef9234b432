"""One contender on one workload: the runs, and the check that every row arrived."""

import gc
import json
import os
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from importlib import import_module
from pathlib import Path
from subprocess import STDOUT, Popen, TimeoutExpired
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import pyarrow as pa

from benchmarks import inputs, meters
from benchmarks.contenders import Target
from benchmarks.server import Server
from benchmarks.workloads import WORKLOADS

_TIMEOUT = 600


class TrialError(Exception):
    """A contender failed, or the rows that arrived are not the rows it was given."""


@dataclass(frozen=True)
class Contender:
    name: str
    writer: str
    """`module.function` in `benchmarks.contenders`."""
    input: str
    """A function of `benchmarks.inputs`."""
    settings: dict[str, Any] = field(default_factory=dict)
    meter: str = "in_process"
    share: float = 1.0
    """The part of a large workload that it writes, so that a slow peer ends in time."""


@dataclass(frozen=True)
class Trial:
    contender: Contender
    workload: str
    size: int
    latencies: tuple[int, ...]
    """Milliseconds a write."""
    repeats: int
    java_jar: str | None = None

    @property
    def rows(self) -> int:
        return max(min(self.size, 1000), round(self.size * self.contender.share))

    def calls(self, latency: int) -> int:
        """A write of a few rows is too short to time once."""
        if self.size > 100 or self.contender.meter != "in_process":
            return 1
        return 5 if latency else 100


def run_here(trial: Trial, server: Server) -> list[dict[str, Any]]:
    """Run a trial in this process, and return a record for each latency."""
    contender, workload = trial.contender, WORKLOADS[trial.workload]
    prepare, meter = getattr(inputs, contender.input), getattr(meters, contender.meter)
    in_process = meter is meters.in_process
    refused = 0

    def on_failure(_: Any) -> None:
        nonlocal refused
        refused += 1

    with TemporaryDirectory() as folder:
        data = prepare(workload.generate(trial.rows), Path(folder))
        first_row = prepare(workload.generate(1), Path(folder)) if in_process else None
        # The input is not the contender's doing: keep it out of its collections and its memory.
        gc.collect()
        gc.freeze()
        pa.default_memory_pool().release_unused()
        held = meters.resident_bytes() if in_process else 0
        module, function = contender.writer.split(".")
        connect = getattr(import_module(f"benchmarks.contenders.{module}"), function)
        target = Target(server.endpoint, server.database, on_failure, trial.java_jar)

        def once(latency: int) -> meters.Sample:
            nonlocal refused
            calls = trial.calls(latency)
            server.reset()
            with connect(target, **contender.settings) as write:
                if in_process:
                    write(first_row)  # Some clients connect on first use.
                server.reset(latency / 1000, poisoned=workload.poisoned, exists=workload.exists)
                refused = 0
                sample = meter(_repeated(write, data, calls), trial.rows * calls, server)
                _check(server, trial.rows * calls, workload.refusals(trial.rows) * calls, refused)
            return sample._replace(peak_bytes=sample.peak_bytes - held)

        return [
            {
                "contender": contender.name,
                "settings": contender.settings,
                "workload": trial.workload,
                "size": trial.size,
                "rows": trial.rows,
                "latency_ms": latency,
                "samples": [once(latency)._asdict() for _ in range(trial.repeats)],
            }
            for latency in trial.latencies
        ]


def _repeated(write: Callable[[Any], None], data: Any, calls: int) -> Callable[[], None]:
    def run() -> None:
        for _ in range(calls):
            write(data)

    return run


def _check(server: Server, given: int, bad: int, reported: int) -> None:
    arrived = sum(rows for _, rows in server.acknowledged())
    if (arrived, reported) != (given - bad, bad):
        raise TrialError(
            f"Of {given:,} rows, {bad:,} of them bad, {arrived:,} arrived"
            f" and {reported:,} were reported as refused"
        )


def run_apart(trial: Trial, server: Server) -> list[dict[str, Any]]:
    """Run a trial in a new process, which has imported and allocated nothing for another."""
    # Whatever the caller's shell says, a client is to find only our server, and send no metrics.
    environment = os.environ | {
        "SPANNER_EMULATOR_HOST": server.endpoint,
        "SPANNER_DISABLE_BUILTIN_METRICS": "true",
        "PYTHONPATH": str(Path(__file__).parent.parent),  # For Flink's Python workers.
        "PYTHONDONTWRITEBYTECODE": "",  # An installed program is not compiled at every start.
    }
    with TemporaryDirectory() as folder:
        output, log = Path(folder, "records"), Path(folder, "log")
        order = json.dumps([asdict(trial), asdict(server)])
        command = [sys.executable, "-m", __name__, order, output]
        with log.open("w") as file:
            process = Popen(command, env=environment, stdout=file, stderr=STDOUT)
        try:
            if process.wait(_TIMEOUT):
                raise TrialError(log.read_text(errors="replace")[-6000:])
        except TimeoutExpired:
            raise TrialError(f"No result after {_TIMEOUT} s") from None
        finally:
            if process.poll() is None:
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
                process.kill()
                process.wait()
        return json.loads(output.read_text())


def _main(order: str, output: str) -> None:
    trial, server = json.loads(order)
    trial["contender"] = Contender(**trial["contender"])
    Path(output).write_text(json.dumps(run_here(Trial(**trial), Server(**server))))


if __name__ == "__main__":
    _main(*sys.argv[1:])
