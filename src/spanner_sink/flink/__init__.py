"""The Flink sink.

    sink, sql ── planning ── assembly ── launch          on the client, through Py4J
                    │           │
                  target     functions ── columns        on the workers

PyFlink has no way to write a sink in Python, but it drains a vectorised function before it lets a
checkpoint barrier pass. So the sink is such a function: it writes each Arrow batch, waits until
Spanner has it, and keeps nothing between calls.
"""

from importlib.util import find_spec

if find_spec("pyflink") is None:
    raise ModuleNotFoundError(
        "spanner_sink.flink needs PyFlink. In a clone of spanner-sink: pip install '.[flink]'",
        name="pyflink",
    )

from spanner_sink.flink.launch import SpannerWrite
from spanner_sink.flink.sink import SpannerSink
from spanner_sink.flink.sql import execute_sql

__all__ = ["SpannerSink", "SpannerWrite", "execute_sql"]
