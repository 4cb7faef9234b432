"""How long a lone row takes from a Flink source to the server, under default options.

Exits with 1 if any takes more than two seconds.
"""

import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from pyflink.datastream import StreamExecutionEnvironment
from pyflink.table import StreamTableEnvironment

from benchmarks.server import Server, counting_server
from spanner_sink import Mutation
from spanner_sink.cli.flink_runtime import local_flink
from spanner_sink.flink import SpannerSink

ROWS, MOST_SECONDS = 20, 2


def delays(server: Server, inbox: Path, serializer: bool) -> list[float]:
    env = StreamExecutionEnvironment.get_execution_environment().set_parallelism(1)
    t_env = StreamTableEnvironment.create(env)
    t_env.execute_sql(
        "CREATE TABLE inbox (Id BIGINT) WITH ('connector' = 'filesystem', 'format' = 'csv',"
        f" 'path' = '{inbox}', 'source.monitor-interval' = '50 ms')"
    )
    rows = t_env.from_path("inbox")
    sink = SpannerSink(server.database, emulator_endpoint=server.endpoint)
    if serializer:
        stream = t_env.to_data_stream(rows)
        sink.write_stream(stream, lambda row: Mutation.insert("Orders", row.as_dict()))
    else:
        sink.write_table(rows, "Orders")
    job, rng, seconds = env.execute_async(), random.Random(0), []
    outcome = job.get_job_execution_result()
    for key in range(ROWS + 1):
        time.sleep(rng.random())  # So as not to fall in step with Flink's timers.
        server.reset(0.02)
        (inbox / ".next").write_text(f"{key}\n")
        (inbox / ".next").rename(inbox / str(key))
        start = time.monotonic()
        while not (arrived := server.acknowledged()):
            if outcome.done():
                outcome.result()
            time.sleep(0.05)
        seconds.append(arrived[0][0] - start)
    job.cancel().result()
    return seconds[1:]  # The first waited for the job to start.


def main() -> int:
    slowest = 0.0
    with counting_server() as server, local_flink():
        for name, serializer in (("Table", False), ("DataStream with a serializer", True)):
            with tempfile.TemporaryDirectory() as inbox:
                seconds = delays(server, Path(inbox), serializer)
            print(f"{name}: median {median(seconds):.2f} s, longest {max(seconds):.2f} s")
            slowest = max(slowest, *seconds)
    return int(slowest > MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
