"""A bare client, with which `LocalSpanner` sets up and reads either engine."""

import base64
import datetime
import decimal
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import grpc
from google.api_core.datetime_helpers import DatetimeWithNanoseconds

from spanner_sink.errors import ConfigurationError
from spanner_sink.testing.embedded.status import Refusal
from spanner_sink.testing.protos import METHODS, TypeCode

CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    # Otherwise a new channel inherits the reconnection backoff of any other to this port.
    ("grpc.use_local_subchannel_pool", 1),
]


Transport = Callable[[str, Any], Iterable[Any]]
"""Takes a method's name and a request, and gives the replies."""


def over(channel: grpc.Channel) -> Transport:
    def send(name: str, request: Any) -> Iterable[Any]:
        method = METHODS[name]
        kind = channel.unary_stream if method.streams else channel.unary_unary
        answer = kind(method.path, method.request.SerializeToString, method.reply.FromString)(
            request
        )
        return answer if method.streams else [answer]

    return send


class Client:
    def __init__(self, transport: Transport, database: str) -> None:
        self.database = database
        self._transport = transport

    def call(self, method: str, **fields: Any) -> Any:
        """The reply, or an iterator over the replies of a streaming method."""
        replies = iter(self._transport(method, METHODS[method].request(**fields)))
        return replies if METHODS[method].streams else next(replies)

    def new_session(self, multiplexed: bool = True) -> str:
        session = {"multiplexed": multiplexed}
        return str(self.call("CreateSession", database=self.database, session=session).name)

    def create_database(self, postgresql: bool) -> None:
        _, project, _, instance, _, name = self.database.split("/")
        project = f"projects/{project}"
        settings = {"config": f"{project}/instanceConfigs/emulator-config", "node_count": 1}
        self._administer("CreateInstance", parent=project, instance_id=instance, instance=settings)
        self._administer(
            "CreateDatabase",
            parent=f"{project}/instances/{instance}",
            create_statement="CREATE DATABASE " + (f'"{name}"' if postgresql else f"`{name}`"),
            database_dialect="POSTGRESQL" if postgresql else "GOOGLE_STANDARD_SQL",
        )

    def update_ddl(self, statements: Sequence[str], proto_descriptors: bytes = b"") -> None:
        self._administer(
            "UpdateDatabaseDdl",
            database=self.database,
            statements=statements,
            proto_descriptors=proto_descriptors,
        )

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        return self._fetch("ExecuteStreamingSql", sql=sql)

    def read(self, table: str, columns: Sequence[str]) -> list[tuple[Any, ...]]:
        return self._fetch("StreamingRead", table=table, columns=columns, key_set={"all_": True})

    def _fetch(self, method: str, **fields: Any) -> list[tuple[Any, ...]]:
        while True:
            try:
                return decode_rows(self.call(method, session=self.new_session(), **fields))
            except Refusal as refusal:
                # A fault may drop the session between the two calls.
                if not str(refusal).startswith("Session not found"):
                    raise

    def _administer(self, method: str, **fields: Any) -> None:
        operation = self.call(method, **fields)
        while not operation.done:
            time.sleep(0.05)
            operation = self.call("GetOperation", name=operation.name)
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
    if isinstance(head, list) and head and tail and type(head[-1]) is type(tail[0]) is str:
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
