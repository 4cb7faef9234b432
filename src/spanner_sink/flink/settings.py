"""The settings of a sink. They are pickled into the job graph, and need no PyFlink."""

import logging
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from enum import StrEnum
from os import PathLike
from pathlib import Path
from typing import Any

from spanner_sink.errors import ConfigurationError, SpannerSinkError
from spanner_sink.mutation import FailedMutation
from spanner_sink.options import MIB, Option, SpannerWriterOptions
from spanner_sink.replication import HoldOptions
from spanner_sink.rpc.client import Client
from spanner_sink.rpc.connection import Connection
from spanner_sink.schema import Schema
from spanner_sink.writer import SpannerWriter

_log = logging.getLogger(__name__)

FailureHandler = Callable[[FailedMutation], object]


class DeliveryGuarantee(StrEnum):
    AT_LEAST_ONCE = "at-least-once"
    EXACTLY_ONCE = "exactly-once"


# fmt: off
SINK_OPTIONS = {
    "parallelism": Option(
        "sink.parallelism", int, "Subtasks that write; by default as many as feed them.",
        1, 32_768),
    "batch_rows": Option(
        "sink.batch.max-rows", int, "Most rows that a worker takes from Flink at once.",
        1, 1_000_000),
    "batch_interval": Option(
        "sink.batch.interval", timedelta, "How often a partial batch is taken.",
        timedelta(milliseconds=1), timedelta(days=1)),
    "delivery_guarantee": Option(
        "sink.delivery-guarantee", DeliveryGuarantee, "Whether a restart may write a row again."),
    "max_staged_bytes": Option(
        "sink.exactly-once.max-staged-size", int,
        "How much a subtask stages in one checkpoint interval.", 4 * MIB, 512 * MIB, size=True),
}
# fmt: on


def read_schema(client: Client, table: str | None) -> Schema:
    """The table and those tied to it. If it is absent, all, so that an error can suggest one."""
    schema = client.schema([table] if table else None)
    return client.schema() if table and not schema.find(table) else schema


@dataclass(frozen=True)
class SinkSettings:
    database: str
    _: KW_ONLY
    options: SpannerWriterOptions | None = None
    emulator_endpoint: str | None = None
    service_account_key_file: str | PathLike[str] | None = None
    database_role: str | None = None
    universe_domain: str | None = None
    on_failure: FailureHandler | None = None
    parallelism: int | None = None
    batch_rows: int | None = None
    batch_interval: timedelta | float = timedelta(milliseconds=100)
    preflight: bool = True
    hold: HoldOptions | None = None
    delivery_guarantee: DeliveryGuarantee | str = DeliveryGuarantee.AT_LEAST_ONCE
    max_staged_bytes: int = 128 * MIB

    def __post_init__(self) -> None:
        for name, option in SINK_OPTIONS.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, option.check(name, value))
        if not isinstance(self.hold, HoldOptions | None):
            raise ConfigurationError("hold must be a HoldOptions")
        # It checks the other arguments, and opens nothing.
        SpannerWriter(self.database, on_failure=self.on_failure, **self.writer_arguments())

    @property
    def exactly_once(self) -> bool:
        return self.delivery_guarantee is DeliveryGuarantee.EXACTLY_ONCE

    def writer_arguments(self) -> dict[str, Any]:
        names = "options emulator_endpoint service_account_key_file database_role universe_domain"
        return {name: getattr(self, name) for name in names.split()}

    def connect(self) -> Client:
        connection = Connection(
            self.database,
            emulator_endpoint=self.emulator_endpoint,
            key_file=self.service_account_key_file,
            database_role=self.database_role,
            universe_domain=self.universe_domain,
        )
        return Client(connection, self.options)

    def preflight_schema(self, table: str | None = None) -> Schema | None:
        """The schema as the client sees it, unless it is left to the workers."""
        if not self.preflight:
            return None
        if self.service_account_key_file and not Path(self.service_account_key_file).exists():
            _log.warning(
                "The key file %s is not on this machine, so only the workers will check the schema",
                self.service_account_key_file,
            )
            return None
        try:
            with self.connect() as client:
                return read_schema(client, table)
        except SpannerSinkError as error:
            error.add_note(
                "If only the workers can reach Spanner, turn off preflight ('sink.preflight')."
            )
            raise
