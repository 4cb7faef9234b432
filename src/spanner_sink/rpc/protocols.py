"""The exchange that performs each of the machine's network actions."""

from collections.abc import Callable
from typing import Any

from spanner_sink.core.actions import (
    Call,
    CommitNothing,
    ReadRows,
    ReadSchema,
    RecordProgress,
    Send,
)
from spanner_sink.options import SpannerWriterOptions
from spanner_sink.rpc.commits import Commits
from spanner_sink.rpc.connection import Connection
from spanner_sink.rpc.exchange import Exchange, Sessions
from spanner_sink.rpc.markers import Markers
from spanner_sink.rpc.reads import Reads
from spanner_sink.rpc.writes import Writes
from spanner_sink.schema import Schema


class Protocols:
    """They share one session."""

    def __init__(
        self, connection: Connection, options: SpannerWriterOptions, clock: Callable[[], float]
    ) -> None:
        self.sessions = Sessions(connection.database, connection.database_role, clock)
        self.reads = Reads(self.sessions, options)
        self.commits = Commits(self.sessions, self.reads, options)
        self._writes = Writes(self.sessions, self.commits, options)
        self._markers: Markers | None = None

    def record_progress(self, name: str, schema: Schema) -> None:
        """Turn on exactly-once delivery. The schema is that of the progress table."""
        self._markers = Markers(name, schema, self.sessions, self.reads, self.commits)

    def exchange(self, action: Send | Call) -> Exchange[Any]:
        match action:
            case Send():
                return self._writes.attempt(action, self._markers)
            case ReadSchema(tables):
                return self.reads.schema(tables)
            case ReadRows(lookup):
                return self.reads.lookup(*lookup)
            case RecordProgress(marker) if self._markers:
                return self._markers.record(marker)
            case CommitNothing():
                return self.commits.commit_nothing()
        raise AssertionError(f"No exchange for {type(action).__name__}")
