"""Starting the job, and seeing that no other way of starting it leaves the sink out.

A sink belongs to the StreamExecutionEnvironment. The Table API's own ways of starting a job
(execute_insert, an INSERT in execute_sql, a statement set, collect) run just their own operators
and say nothing of the rest. So from the first sink on, they raise while one is waiting.
DataStream.execute_and_collect is meant to run the whole environment, but its step that chains
Python operators discards all that does not feed the stream. That step is skipped.
"""

import atexit
import math
import sys
import time
from collections.abc import Sequence
from functools import cache, wraps
from typing import Any

from pyflink.datastream import DataStream
from pyflink.table import TableEnvironment, TableResult
from pyflink.util.java_utils import load_java_class

from spanner_sink.errors import ConfigurationError
from spanner_sink.flink.jvm import Java, flink, invoke

_JOB_OPERATIONS = ("ModifyOperation", "QueryOperation", "StatementSetOperation")
_PLAN_OPERATIONS = ("ExecutePlanOperation", "CompileAndExecutePlanOperation")


class SpannerWrite:
    """A sink that is part of its environment's next job."""

    def __init__(self, j_env: Java, j_sink: Java, refused: DataStream | None) -> None:
        self._j_env = j_env
        self._j_sink = j_sink
        self._refused = refused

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
        j_stream = flink().streaming.api.datastream.DataStream(self._j_env, self._j_sink)
        return DataStream(j_stream).get_execution_environment()

    def _is_waiting(self) -> bool:
        # Starting a job empties the environment.
        return bool(self._j_env.getTransformations().contains(self._j_sink))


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


_attached: list[SpannerWrite] = []


def attach(j_env: Java, j_sink: Java, refused: DataStream | None) -> SpannerWrite:
    _install_guards()
    j_env.addOperator(j_sink)
    write = SpannerWrite(j_env, j_sink, refused)
    _attached[:] = [*_waiting(), write]
    return write


def start(t_env: TableEnvironment, j_sinks: Sequence[Java]) -> TableResult:
    """Start these sinks, and nothing else, as Flink starts an INSERT."""
    # Registers the job's Python files and archives for shipping.
    flink().python.util.PythonConfigUtil.configPythonOperator(t_env._get_j_env())
    # The names become the result's columns, which must differ.
    names = [f"{sink.getName()} ({number})" for number, sink in enumerate(j_sinks, 1)]
    cls = load_java_class("org.apache.flink.table.api.internal.TableEnvironmentImpl")
    return TableResult(invoke(cls, t_env._j_tenv, "executeInternal", list(j_sinks), names))


def _waiting(j_env: Java = None) -> list[SpannerWrite]:
    return [
        write
        for write in _attached
        if write._is_waiting() and (j_env is None or write._j_env.equals(j_env))
    ]


def _names(writes: Sequence[SpannerWrite]) -> str:
    return ", ".join(repr(write._j_sink.getName()) for write in writes)


def _starts_job(t_env: TableEnvironment, statement: str) -> bool:
    operation = t_env._j_tenv.getParser().parse(statement)[0]
    return operation.getClass().getSimpleName() in _PLAN_OPERATIONS or any(
        load_java_class(f"org.apache.flink.table.operations.{name}").isInstance(operation)
        for name in _JOB_OPERATIONS
    )


@cache
def _install_guards() -> None:
    # PyFlink calls _before_execute at the start of everything that the Table API executes.
    before_execute, execute_sql = TableEnvironment._before_execute, TableEnvironment.execute_sql

    @wraps(before_execute)
    def guarded_before_execute(t_env: TableEnvironment) -> None:
        if waiting := _waiting(t_env._get_j_env()):
            raise ConfigurationError(
                f"This would start a job without the sink {_names(waiting)}. Start the job with "
                "env.execute(), or with execute() on what write_table returned. To add other "
                "inserts to it, put them in a statement set and call attach_as_datastream()."
            )
        before_execute(t_env)

    @wraps(execute_sql)
    def guarded_execute_sql(t_env: TableEnvironment, stmt: str) -> TableResult:
        if _waiting(t_env._get_j_env()) and not _starts_job(t_env, stmt):
            before_execute(t_env)
            return TableResult(t_env._j_tenv.executeSql(stmt))
        return execute_sql(t_env, stmt)

    chain_for_collect = DataStream._apply_chaining_optimization

    @wraps(chain_for_collect)
    def guarded_chain_for_collect(stream: DataStream) -> None:
        if not _waiting(stream._j_data_stream.getExecutionEnvironment()):
            chain_for_collect(stream)

    DataStream._apply_chaining_optimization = guarded_chain_for_collect
    TableEnvironment._before_execute = guarded_before_execute
    TableEnvironment.execute_sql = guarded_execute_sql
    atexit.register(_report_unstarted)


def _report_unstarted() -> None:
    if waiting := _waiting():
        print(
            f"Nothing was written by the sink {_names(waiting)}: its job was never started. "
            "Call env.execute().",
            file=sys.stderr,
        )
