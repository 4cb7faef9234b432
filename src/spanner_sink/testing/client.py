"""A bare client, with which `LocalSpanner` sets up and reads either engine."""

import base64
import datetime
import decimal
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import grpc
from google.api_core.datetime_helpers import DatetimeWithNanoseconds
from google.longrunning import operations_pb2

from spanner_sink.errors import ConfigurationError
from spanner_sink.testing.protos import DATABASE_ADMIN, INSTANCE_ADMIN, SPANNER, TypeCode, pb

CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    # Otherwise a new channel inherits the reconnection backoff of any other to this port.
    ("grpc.use_local_subchannel_pool", 1),
]


class Client:
    def __init__(self, channel: grpc.Channel, database: str) -> None:
        self.channel = channel
        self.database = database

    def call(self, method: str, request: Any, reply: Any, service: str = SPANNER) -> Any:
        stub = self.channel.unary_unary(f"/{service}/{method}")
        return reply.FromString(stub(request.SerializeToString()))

    def stream(self, method: str, request: Any, reply: Any) -> Iterable[Any]:
        stub = self.channel.unary_stream(f"/{SPANNER}/{method}")
        return map(reply.FromString, stub(request.SerializeToString()))

    @cached_property
    def session(self) -> str:
        request = pb.CreateSessionRequest(database=self.database, session={"multiplexed": True})
        return str(self.call("CreateSession", request, pb.Session).name)

    def create_database(self, postgresql: bool) -> None:
        _, project, _, instance, _, name = self.database.split("/")
        project = f"projects/{project}"
        settings = {"config": f"{project}/instanceConfigs/emulator-config", "node_count": 1}
        request = pb.CreateInstanceRequest(parent=project, instance_id=instance, instance=settings)
        self._administer(INSTANCE_ADMIN, "CreateInstance", request)
        request = pb.CreateDatabaseRequest(
            parent=f"{project}/instances/{instance}",
            create_statement=f'CREATE DATABASE "{name}"'.replace('"', '"' if postgresql else "`"),
            database_dialect="POSTGRESQL" if postgresql else "GOOGLE_STANDARD_SQL",
        )
        self._administer(DATABASE_ADMIN, "CreateDatabase", request)

    def update_ddl(self, statements: Sequence[str]) -> None:
        request = pb.UpdateDatabaseDdlRequest(database=self.database, statements=statements)
        self._administer(DATABASE_ADMIN, "UpdateDatabaseDdl", request)

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        request = pb.ExecuteSqlRequest(session=self.session, sql=sql)
        return decode_rows(self.stream("ExecuteStreamingSql", request, pb.PartialResultSet))

    def read(self, table: str, columns: Sequence[str]) -> list[tuple[Any, ...]]:
        request = pb.ReadRequest(
            session=self.session, table=table, columns=columns, key_set={"all_": True}
        )
        return decode_rows(self.stream("StreamingRead", request, pb.PartialResultSet))

    def _administer(self, service: str, method: str, request: Any) -> None:
        try:
            operation = self.call(method, request, operations_pb2.Operation, service)
            while not operation.done:
                time.sleep(0.05)
                poll = operations_pb2.GetOperationRequest(name=operation.name)
                operation = self.call(
                    "GetOperation", poll, operations_pb2.Operation, "google.longrunning.Operations"
                )
        except grpc.RpcError as error:
            raise ConfigurationError(error.details()) from None
        if operation.error.code:
            raise ConfigurationError(operation.error.message)


def decode_rows(parts: Iterable[Any]) -> list[tuple[Any, ...]]:
    """Turns a stream of PartialResultSets into rows of Python values."""
    decoders: list[Callable[[Any], Any]] = []
    values: list[Any] = []
    chunked = False
    for part in parts:
        decoders = decoders or [_decoder(field.type_) for field in part.metadata.row_type.fields]
        fresh = [_plain(value) for value in part.values]
        if chunked and fresh:
            fresh[0] = _merge(values.pop(), fresh[0])
        values += fresh
        chunked = part.chunked_value
    columns = [
        [None if value is None else decode(value) for value in values[i :: len(decoders)]]
        for i, decode in enumerate(decoders)
    ]
    return list(zip(*columns, strict=True))


def _plain(value: Any) -> Any:
    kind = value.WhichOneof("kind")
    if kind == "list_value":
        return [_plain(element) for element in value.list_value.values]
    return None if kind == "null_value" else getattr(value, kind)


def _merge(head: Any, tail: Any) -> Any:
    if isinstance(head, list) and head and tail and isinstance(head[-1], str):
        if isinstance(tail[0], str):
            return [*head[:-1], head[-1] + tail[0], *tail[1:]]
    return head + tail


_DECODERS: dict[int, Callable[[Any], Any]] = {
    TypeCode.INT64: int,
    TypeCode.ENUM: int,
    TypeCode.FLOAT32: float,
    TypeCode.FLOAT64: float,
    TypeCode.NUMERIC: decimal.Decimal,
    TypeCode.BYTES: base64.b64decode,
    TypeCode.PROTO: base64.b64decode,
    TypeCode.DATE: datetime.date.fromisoformat,
    TypeCode.TIMESTAMP: DatetimeWithNanoseconds.from_rfc3339,
    TypeCode.UUID: uuid.UUID,
}


def _decoder(type_: Any) -> Callable[[Any], Any]:
    if type_.code != TypeCode.ARRAY:
        return _DECODERS.get(type_.code, lambda value: value)
    decode = _decoder(type_.array_element_type)
    return lambda values: [None if value is None else decode(value) for value in values]
