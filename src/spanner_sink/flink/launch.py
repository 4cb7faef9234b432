"""Starting the job that a sink belongs to, and waiting for a script's jobs."""

import atexit
import math
import sys
import time
from collections.abc import Sequence
from typing import Any

from pyflink.datastream import DataStream
from pyflink.table import TableResult

from spanner_sink.errors import ConfigurationError
from spanner_sink.flink.jvm import Java, describe_program


class SpannerWrite:
    """A sink that is part of its environment's next job."""

    def __init__(self, j_output: Java, refused: DataStream | None) -> None:
        self._j_output = j_output
        self._refused = refused
        self._name = j_output.getName()
        self._j_operator = j_output.getTransformation().getOperator()
        _attached[:] = [*_unstarted(), self]

    @property
    def refused(self) -> DataStream:
        """The `FailedMutation`s of a sink made with `emit_refused=True`."""
        if self._refused is None:
            raise ConfigurationError("Pass emit_refused=True to get refused records as a stream")
        return self._refused

    def execute(self, job_name: str = "Write to Spanner") -> Any:
        """Run all that the environment holds, to the end: the same as `env.execute()`."""
        return self._env().execute(job_name)

    def execute_async(self, job_name: str = "Write to Spanner") -> Any:
        """Start all that the environment holds, and return its JobClient."""
        return self._env().execute_async(job_name)

    def _env(self) -> Any:
        describe_program()
        return DataStream(self._j_output).get_execution_environment()

    def _was_started(self) -> bool:
        # Starting a job empties the environment, but so does collecting another stream.
        waiting = self._j_output.getExecutionEnvironment().getTransformations()
        return self._j_operator.isInGraph() and not waiting.contains(
            self._j_output.getTransformation()
        )


_attached: list[SpannerWrite] = []


def _unstarted() -> list[SpannerWrite]:
    return [write for write in _attached if not write._was_started()]


@atexit.register
def _report_unstarted() -> None:
    for write in _unstarted():
        print(
            f"Nothing was written by the sink {write._name!r}: its job was never started. "
            "Call env.execute().",
            file=sys.stderr,
        )


class Refusals(DataStream):  # type: ignore[misc]
    """A stream whose `execute_and_collect` runs all the environment's sinks."""

    def _apply_chaining_optimization(self) -> None:
        """PyFlink's would discard whatever does not feed this stream."""


class SeveralJobsResult(TableResult):  # type: ignore[misc]
    """The result of a script's last statement, which answers for all the script's jobs."""

    def __init__(self, last: TableResult, jobs: Sequence[TableResult]) -> None:
        super().__init__(last._j_table_result)
        self._jobs = jobs

    def wait(self, timeout_ms: int | None = None) -> None:
        """Return when all have finished, or raise as soon as one fails."""
        deadline = time.monotonic() + timeout_ms / 1000 if timeout_ms else math.inf
        running = {job: job.get_job_client().get_job_execution_result() for job in self._jobs}
        while running:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{len(running)} jobs are still running")
            time.sleep(0.1)
            for job in [job for job, outcome in running.items() if outcome.done()]:
                job.wait()
                del running[job]
