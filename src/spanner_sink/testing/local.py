"""`LocalSpanner`: one database on loopback, on either engine."""

import os
from collections.abc import Sequence
from typing import Any, Self

import grpc

from spanner_sink.errors import ConfigurationError
from spanner_sink.testing.client import CHANNEL_OPTIONS, Client
from spanner_sink.testing.emulator import Emulator
from spanner_sink.testing.lexer import split_statements


class LocalSpanner:
    """A database made from `ddl`, served on 127.0.0.1 for the length of a `with` block."""

    def __init__(
        self, ddl: str = "", *, engine: str = "auto", dialect: str = "googlesql", port: int = 0
    ) -> None:
        if engine == "auto":
            engine = os.environ.get("SPANNER_SINK_TEST_ENGINE") or "emulator"
        if engine != "emulator":
            raise ConfigurationError(f"The engine {engine!r} is not available")
        self.engine = engine
        self.dialect = dialect
        self.database = "projects/local/instances/local/databases/local"
        self._postgresql = dialect == "postgresql"
        self._ddl = ddl
        self._port = port

    def __enter__(self) -> Self:
        self._server = Emulator(self._port)
        self.endpoint = f"127.0.0.1:{self._server.port}"
        self._client = Client(grpc.insecure_channel(self.endpoint, CHANNEL_OPTIONS), self.database)
        try:
            self._client.create_database(self._postgresql)
            self.update_ddl(self._ddl)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._client.channel.close()
        self._server.stop()

    def update_ddl(self, ddl: str) -> None:
        if statements := split_statements(ddl, self._postgresql):
            self._client.update_ddl(statements)

    def rows(self, table: str, columns: Sequence[str] | None = None) -> list[tuple[Any, ...]]:
        """Every row of `table` as Python values, in key order. JSON comes as text."""
        if columns is None:
            listed = self._client.query(
                "SELECT table_schema, table_name, column_name FROM information_schema.columns "
                "ORDER BY ordinal_position"
            )
            columns = [
                column
                for schema, name, column in listed
                if table.lower() == f"{schema}.{name}".lower()
                or (schema in ("", "public") and table.lower() == name.lower())
            ]
        return self._client.read(table, columns)
