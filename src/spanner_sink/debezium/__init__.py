"""Debezium's change events for a whole database, decoded and applied to a replica."""

from spanner_sink.debezium.events import DebeziumError
from spanner_sink.debezium.settings import Debezium
from spanner_sink.debezium.sink import DebeziumSink

__all__ = ["Debezium", "DebeziumError", "DebeziumSink"]
