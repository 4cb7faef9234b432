"""Watching a script's jobs: their counts, from the sinks' accumulators, and their restarts."""

import json
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import typer
from py4j.protocol import Py4JJavaError
from pyflink.table import TableEnvironment, TableResult
from pyflink.util.exceptions import JavaException
from pyflink.util.java_utils import get_field_value

from spanner_sink.cli.flink_runtime import cause_of
from spanner_sink.cli.progress import Report
from spanner_sink.files.summary import Cause, Summary
from spanner_sink.flink.jvm import is_a
from spanner_sink.flink.metrics import ACCUMULATOR, TOTALS
from spanner_sink.flink.sql import Session


class WatchedSession(Session):
    def __init__(self, t_env: TableEnvironment, summary: Summary, report: Report) -> None:
        super().__init__(t_env)
        self._summary, self._report = summary, report
        self._counts: dict[TableResult, dict[str, int]] = {}
        self._failures: set[int] = set()

    def show(self, result: TableResult) -> None:
        if result._j_table_result.getResultKind().name() == "SUCCESS_WITH_CONTENT":
            result.print()

    def wait(self, job: TableResult) -> None:
        self.wait_for_all([job])

    def wait_for_all(self, jobs: Sequence[TableResult]) -> None:
        """Return when these have finished, or raise as soon as one fails."""
        clients = {job: job.get_job_client()._j_job_client for job in jobs}
        running = {job: client.getJobExecutionResult() for job, client in clients.items()}
        while running:
            time.sleep(0.1)
            for job, outcome in list(running.items()):
                if outcome.isDone():
                    self._count(job, running.pop(job).get().getAllAccumulatorResults())
                    continue
                # A local cluster shuts down when its job ends, which may be at this moment.
                with suppress(Py4JJavaError, JavaException):
                    self._count(job, clients[job].getAccumulators().get())
                    self._report_restart(clients[job])
            self._report("Writing", None)

    def _count(self, job: TableResult, accumulators: Any) -> None:
        self._counts[job] = {
            name.removeprefix(ACCUMULATOR): count
            for name, count in accumulators.items()
            if name.startswith(ACCUMULATOR)
        }
        total, summary = sum(map(Counter, self._counts.values()), Counter[str]()), self._summary
        summary.read, summary.written, summary.refused, summary.skipped = (total[n] for n in TOTALS)
        for name in total.keys() - set(TOTALS):
            table, column, status, reason = key = tuple(json.loads(name))
            summary.causes[key] = Cause(table, column, status, reason, total[name])

    def _report_restart(self, client: Any) -> None:
        # A job client does not tell why its job restarted, but a local cluster does.
        if is_a(client, "MiniClusterJobClient"):
            cluster = get_field_value(client, "miniCluster")
            graph = cluster.getArchivedExecutionGraph(client.getJobID()).get()
            failure = graph.getFailureInfo()
            restarts = graph.getState().name() in ("RESTARTING", "RUNNING")
            if failure and restarts and failure.getTimestamp() not in self._failures:
                self._failures.add(failure.getTimestamp())
                typer.echo(f"Restarting: {cause_of(failure.getExceptionAsString())}", err=True)
