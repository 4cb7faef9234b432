"""`LocalSpanner`: one database on loopback, on either engine."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import grpc

from spanner_sink.errors import ConfigurationError
from spanner_sink.testing.client import CHANNEL_OPTIONS, Client, over
from spanner_sink.testing.embedded.faults import Faults
from spanner_sink.testing.embedded.log import RequestLog
from spanner_sink.testing.embedded.server import Server
from spanner_sink.testing.embedded.service import Service
from spanner_sink.testing.embedded.status import Refusal
from spanner_sink.testing.emulator import Emulator, find_emulator
from spanner_sink.testing.lexer import split_statements

ENGINE_VARIABLE = "SPANNER_SINK_TEST_ENGINE"
MAX_DDL_CHARACTERS = 2 << 20


class LocalSpanner:
    """A database made from `ddl`, served on 127.0.0.1 for the length of a `with` block.

    `engine` is "emulator" (Google's), "embedded" (the stand-in) or "auto". That takes the engine
    that SPANNER_SINK_TEST_ENGINE names, or else the emulator if it is installed.
    `proto_descriptors` is a serialised FileDescriptorSet, for CREATE PROTO BUNDLE.

    The last three arguments need the embedded engine, and make "auto" choose it: the most
    mutations in a commit (80,000), the most bytes in a request (100 MiB), and credentials from
    `grpc.ssl_server_credentials` with which to serve TLS.
    """

    def __init__(
        self,
        ddl: str = "",
        *,
        engine: str = "auto",
        dialect: str = "googlesql",
        port: int = 0,
        database: str = "projects/local/instances/local/databases/local",
        proto_descriptors: bytes = b"",
        mutation_limit: int | None = None,
        max_request_bytes: int | None = None,
        server_credentials: grpc.ServerCredentials | None = None,
    ) -> None:
        if dialect not in ("googlesql", "postgresql"):
            raise ConfigurationError(f"dialect must be googlesql or postgresql, not {dialect!r}")
        if not re.fullmatch(r"projects/[\w.:-]+/instances/[\w-]+/databases/[\w-]+", database):
            raise ConfigurationError(
                f"database must look like projects/P/instances/I/databases/D, not {database!r}"
            )
        embedded_only = (mutation_limit, max_request_bytes, server_credentials) != (None,) * 3
        self.engine = _choose_engine(engine, embedded_only)
        self.dialect = dialect
        self.database = database
        self._ddl = ddl
        self._port = port
        self._proto_descriptors = proto_descriptors
        self._mutation_limit = 80_000 if mutation_limit is None else mutation_limit
        self._max_request_bytes = 100 << 20 if max_request_bytes is None else max_request_bytes
        self._server_credentials = server_credentials
        self._running: tuple[Server | Emulator, Client] | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        if self._running:
            raise ConfigurationError("This LocalSpanner is already running")
        postgresql = self.dialect == "postgresql"
        with ExitStack() as cleanup, _as_configuration_error():
            server: Server | Emulator
            if self.engine == "embedded":
                service = Service(self.database, postgresql, self._mutation_limit)
                server = Server(
                    service, self._port, self._server_credentials, self._max_request_bytes
                )
                cleanup.callback(server.stop)
                # Straight to the service, past the faults and the log.
                client = Client(service.handle, self.database)
            else:
                server = Emulator(self._port)
                cleanup.callback(server.stop)
                channel = grpc.insecure_channel(f"127.0.0.1:{server.port}", CHANNEL_OPTIONS)
                client = Client(over(cleanup.enter_context(channel)), self.database)
                client.create_database(postgresql)
            self._running = server, client
            cleanup.callback(setattr, self, "_running", None)
            self.update_ddl(self._ddl)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def endpoint(self) -> str:
        """The host and port, as `emulator_endpoint` and SPANNER_EMULATOR_HOST take them."""
        return f"127.0.0.1:{self._parts()[0].port}"

    def update_ddl(self, ddl: str) -> None:
        """Runs statements that semicolons separate. It stops at the first that fails."""
        if len(ddl) > MAX_DDL_CHARACTERS:
            raise ConfigurationError(f"The DDL is longer than {MAX_DDL_CHARACTERS:,} characters")
        if statements := split_statements(ddl, self.dialect == "postgresql"):
            with _as_configuration_error():
                self._parts()[1].update_ddl(statements, self._proto_descriptors)

    def rows(self, table: str, columns: Sequence[str] | None = None) -> list[tuple[Any, ...]]:
        """Every row of `table` in key order, as Python values. JSON comes as text."""
        if columns is None:
            listed = self.query(
                "SELECT table_schema, table_name, column_name FROM information_schema.columns "
                "ORDER BY ordinal_position"
            )
            columns = [
                column
                for schema, name, column in listed
                if table.lower()
                == (name if schema in ("", "public") else f"{schema}.{name}").lower()
            ]
            if not columns:
                raise ConfigurationError(f"Table not found: {table}")
        with _as_configuration_error():
            return self._parts()[1].read(table, columns)

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        """The rows of a SELECT, as Python values."""
        with _as_configuration_error():
            return self._parts()[1].query(sql)

    @property
    def faults(self) -> Faults:
        return self._embedded("faults").faults

    @property
    def requests(self) -> RequestLog:
        return self._embedded("requests").requests

    def drop_sessions(self) -> None:
        """Forgets every session and its transactions."""
        self._embedded("drop_sessions").backend.drop_sessions()

    def restart(self, downtime: float = 0) -> None:
        """Cuts every connection, loses the sessions, and serves the same data on the same port."""
        self._embedded("restart").restart(downtime)

    def _parts(self) -> tuple[Server | Emulator, Client]:
        if self._running is None:
            raise ConfigurationError("This LocalSpanner is not running: use it in a `with` block")
        return self._running

    def _embedded(self, feature: str) -> Server:
        server = self._parts()[0]
        if not isinstance(server, Server):
            raise ConfigurationError(f'{feature} needs LocalSpanner(..., engine="embedded")')
        return server


def _choose_engine(engine: str, embedded_only: bool) -> str:
    source = "engine"
    if engine == "auto" and not embedded_only:
        source, engine = ENGINE_VARIABLE, os.environ.get(ENGINE_VARIABLE) or "auto"
    if engine == "auto":
        return "emulator" if not embedded_only and find_emulator() else "embedded"
    if engine not in ("embedded", "emulator"):
        raise ConfigurationError(f"{source} must be auto, emulator or embedded, not {engine!r}")
    if engine == "emulator" and embedded_only:
        raise ConfigurationError("The emulator has no settable limits and no TLS")
    return engine


@contextmanager
def _as_configuration_error() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        raise ConfigurationError(error.details()) from None
    except Refusal as refusal:
        raise ConfigurationError(str(refusal)) from None
