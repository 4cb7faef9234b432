"""The Flink connector.

    sink, sql ── jvm             a PyFlink program, through Py4J
          │
        java/                    the bridge: operators, table factory and catalog
          │  pipes
        worker ── plan, catalog  on the client: checks an INSERT, lists tables
          └────── tasks          on a TaskManager: one process for each subtask

Only the first line needs PyFlink, so it is imported when one of its names is asked for.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from spanner_sink.flink.jar import connector_jar

if TYPE_CHECKING:
    from spanner_sink.flink.launch import SpannerWrite
    from spanner_sink.flink.sink import SpannerSink
    from spanner_sink.flink.sql import execute_sql

__all__ = ["SpannerSink", "SpannerWrite", "connector_jar", "execute_sql"]
_MODULES = {"SpannerSink": "sink", "SpannerWrite": "launch", "execute_sql": "sql"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if find_spec("pyflink") is None:
        raise ModuleNotFoundError(
            f"{name} needs PyFlink. In a clone of spanner-sink: pip install '.[flink]'",
            name="pyflink",
        )
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
