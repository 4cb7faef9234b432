"""One Flink job at parallelism 1, ending in each of our sinks or in the Java connector.

The job computes the eight columns from a sequence of numbers, which costs every sink the same.
Settings are `WITH` keys.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pyflink.common import Configuration, Types, WatermarkStrategy
from pyflink.datastream import StreamExecutionEnvironment
from pyflink.datastream.connectors.number_seq import NumberSequenceSource
from pyflink.table import StreamTableEnvironment

from benchmarks.contenders import Target, Write
from spanner_sink import Mutation, SpannerWriterOptions
from spanner_sink.flink import SpannerSink, execute_sql

# As on a cluster. A local job would run its Python in this process, where it goes unmetered.
os.environ["_python_worker_execution_mode"] = "process"  # noqa: SIM112

_QUERY = """
SELECT f0 AS Id,
       MOD(f0 * 7919, 1000000007) + f0 AS CustomerId,
       CONCAT('customer no ', CAST(MOD(f0, 9973) AS STRING)) AS Name,
       CONCAT('leave it with the neighbour, ticket ', CAST(f0 AS STRING)) AS Note,
       CAST(f0 AS DOUBLE) / 7 AS Score,
       MOD(f0, 2) = 0 AS Paid,
       CAST(MOD(f0, 100000) * 0.01 AS DECIMAL(38, 9)) AS Total,
       TO_TIMESTAMP_LTZ(1700000000000 + f0 * 1009, 3) AS PlacedAt
FROM numbers
"""
_INSERT = f"INSERT INTO orders {_QUERY}"
_SINK = """
CREATE TABLE orders (
  Id BIGINT, CustomerId BIGINT, Name STRING, Note STRING, Score DOUBLE, Paid BOOLEAN,
  Total DECIMAL(38, 9), PlacedAt TIMESTAMP_LTZ(3), PRIMARY KEY (Id) NOT ENFORCED
) WITH ({})
"""


def _job(attach: Callable[..., None]) -> Callable[..., Any]:
    @contextmanager
    def connect(target: Target, **settings: str) -> Iterator[Write]:
        def run(rows: int) -> None:
            config = Configuration()
            config.set_string("restart-strategy.type", "none")
            config.set_string("execution.checkpointing.dir", Path(checkpoints).as_uri())
            # No key comes twice, so neither sink needs Flink to keep the rows in state.
            config.set_string("table.exec.sink.require-on-conflict", "false")
            config.set_string("table.exec.sink.upsert-materialize", "NONE")
            env = StreamExecutionEnvironment.get_execution_environment(config)
            env.set_python_executable(sys.executable)
            env.set_parallelism(1)
            env.enable_checkpointing(5000)
            t_env = StreamTableEnvironment.create(env)
            source, no_time = NumberSequenceSource(1, rows), WatermarkStrategy.no_watermarks()
            numbers = env.from_source(source, no_time, "numbers", Types.LONG())
            t_env.create_temporary_view("numbers", numbers)
            attach(env, t_env, target, settings)

        with TemporaryDirectory() as checkpoints:
            yield run

    return connect


def _create_sink(target: Target, settings: dict[str, str]) -> str:
    _, project, _, instance, _, database = target.database.split("/")
    keys = {
        "connector": "spanner",
        "project": project,
        "instance": instance,
        "database": database,
        "table": "Orders",
        "emulator-endpoint": target.endpoint,
    }
    return _SINK.format(", ".join(f"'{k}' = '{v}'" for k, v in (keys | settings).items()))


@_job
def _java(env: Any, t_env: Any, target: Target, settings: dict[str, str]) -> None:
    t_env.execute_sql(_create_sink(target, settings))
    t_env.execute_sql(_INSERT).wait()


def java(target: Target, **settings: str) -> Any:
    # PyFlink adds this to the JVM's own class path, like Flink's lib/. With ADD JAR, each job would
    # load the connector anew and lose what the JIT compiler had done for the job before.
    os.environ["HADOOP_CLASSPATH"] = str(target.java_jar)
    return _java(target, **settings)


@_job
def sql(env: Any, t_env: Any, target: Target, settings: dict[str, str]) -> None:
    execute_sql(t_env, _create_sink(target, settings))
    execute_sql(t_env, _INSERT).wait()


def _sink(target: Target, settings: dict[str, str]) -> SpannerSink:
    options = SpannerWriterOptions.from_keys(settings)
    return SpannerSink(target.database, options=options, emulator_endpoint=target.endpoint)


@_job
def table(env: Any, t_env: Any, target: Target, settings: dict[str, str]) -> None:
    _sink(target, settings).write_table(t_env.sql_query(_QUERY), "Orders")
    env.execute()


def _serialize(row: Any) -> Mutation:
    values = row.as_dict()
    values["PlacedAt"] = datetime.fromtimestamp(values["PlacedAt"].to_epoch_milli() / 1000, UTC)
    return Mutation.insert_or_update("Orders", values)


@_job
def datastream(env: Any, t_env: Any, target: Target, settings: dict[str, str]) -> None:
    rows = t_env.to_data_stream(t_env.sql_query(_QUERY))
    _sink(target, settings).write_stream(rows, _serialize)
    env.execute()
