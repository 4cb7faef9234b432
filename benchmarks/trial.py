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

from benchmarks import inputs, meters
from benchmarks.contenders import Target
from benchmarks.server import Server
from benchmarks.workloads import POISON_EVERY, WORKLOADS

_TIMEOUT = 300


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

    @property
    def ours(self) -> bool:
        return self.writer.startswith(("ours.", "flink.")) and self.writer != "flink.java"


@dataclass(frozen=True)
class Trial:
    case: str
    contender: Contender
    workload: str
    size: int
    latencies: tuple[int, ...]
    """Milliseconds a call."""
    repeats: int
    conditions: dict[str, Any] = field(default_factory=dict)
    java_jar: str | None = None
    python: str = sys.executable

    @property
    def rows(self) -> int:
        return max(min(self.size, 1000), round(self.size * self.contender.share))

    def calls(self, latency: int) -> int:
        """A write of a few rows is too short to time once."""
        if self.size > 100 or self.contender.meter != "in_process":
            return 1
        return 200 // (latency + 2)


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
        tables = workload.generate(trial.rows)
        fewest = workload.distinct_rows(tables)
        data = prepare(tables, Path(folder))
        first_row = prepare(workload.generate(1), Path(folder)) if in_process else None
        # The input is not the contender's doing: keep it out of its collections.
        gc.collect()
        gc.freeze()
        module, function = contender.writer.split(".")
        connect = getattr(import_module(f"benchmarks.contenders.{module}"), function)
        target = Target(server.endpoint, server.database, on_failure, trial.java_jar)

        def once(latency: int) -> dict[str, float]:
            nonlocal refused
            calls = trial.calls(latency)
            server.reset()
            server.empty()
            with connect(target, **contender.settings) as write:
                if in_process:
                    write(first_row)  # Some clients connect on first use.
                server.reset(latency / 1000, **trial.conditions)
                refused = 0
                sample = meter(_repeated(write, data, calls), trial.rows * calls, server)
                bad = _bad_rows(trial)
                _check(server, trial.rows * calls, fewest * calls, bad * calls, refused)
                return sample._asdict() | server.counters()

        return [
            {
                "case": trial.case,
                "contender": contender.name,
                "settings": contender.settings,
                "rows": trial.rows,
                "latency_ms": latency,
                "samples": [once(latency) for _ in range(trial.repeats)],
            }
            for latency in trial.latencies
        ]


def _bad_rows(trial: Trial) -> int:
    if trial.conditions.get("exists"):
        return trial.rows
    return trial.rows // POISON_EVERY if trial.conditions.get("poisoned") else 0


def _repeated(write: Callable[[Any], None], data: Any, calls: int) -> Callable[[], None]:
    def run() -> None:
        for _ in range(calls):
            write(data)

    return run


def _check(server: Server, given: int, fewest: int, bad: int, reported: int) -> None:
    """Writes of one key may be merged, down to `fewest` rows."""
    arrived = sum(rows for _, rows in server.acknowledged())
    if not fewest - bad <= arrived <= given - bad or reported != bad:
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
        command = [trial.python, "-m", __name__, order, output]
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
