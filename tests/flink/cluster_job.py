"""The job that the tests submit to a cluster: a table `changes` to the table Items."""

import sys

from pyflink.datastream import StreamExecutionEnvironment
from pyflink.table import StreamTableEnvironment

from spanner_sink import SpannerWriterOptions
from spanner_sink.flink import SpannerSink

if __name__ == "__main__":
    database, endpoint, source_ddl, *settings = sys.argv[1:]
    arguments = dict(each.split("=") for each in settings)
    env = StreamExecutionEnvironment.get_execution_environment()
    t_env = StreamTableEnvironment.create(env)
    t_env.execute_sql(source_ddl)
    options = SpannerWriterOptions(recovery_max_attempts=4, recovery_initial_backoff=0.2)
    sink = SpannerSink(database, emulator_endpoint=endpoint, options=options, **arguments)
    sink.write_table(t_env.from_path("changes"), "Items")
    env.execute()
