"""The settings of a sink. They are pickled into the job graph, and need no PyFlink."""

import logging
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Any

from spanner_sink.errors import SchemaError, SpannerSinkError
from spanner_sink.mutation import FailedMutation
from spanner_sink.options import Option, SpannerWriterOptions
from spanner_sink.schema import Schema
from spanner_sink.writer import SpannerWriter

_log = logging.getLogger(__name__)

FailureHandler = Callable[[FailedMutation], object]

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
}
# fmt: on


@dataclass(frozen=True)
class SinkSettings:
    database: str
    _: KW_ONLY
    options: SpannerWriterOptions | None = None
    emulator_endpoint: str | None = None
    service_account_key_file: str | PathLike[str] | None = None
    on_failure: FailureHandler | None = None
    parallelism: int | None = None
    batch_rows: int | None = None
    batch_interval: timedelta | float = timedelta(milliseconds=100)
    preflight: bool = True

    def __post_init__(self) -> None:
        for name, option in SINK_OPTIONS.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, option.check(name, value))
        # It checks the other arguments, and opens nothing.
        SpannerWriter(self.database, on_failure=self.on_failure, **self.writer_arguments())

    def writer_arguments(self) -> dict[str, Any]:
        names = ("options", "emulator_endpoint", "service_account_key_file")
        return {name: getattr(self, name) for name in names}

    def read_schema(self, table: str | None = None) -> Schema:
        """The whole schema, or at least this table and those tied to it."""
        with SpannerWriter(self.database, **self.writer_arguments()) as writer:
            if table:
                writer.table(table)
            return writer.schema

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
            return self.read_schema(table)
        except SchemaError:
            raise
        except SpannerSinkError as error:
            error.add_note(
                "If only the workers can reach Spanner, turn off preflight ('sink.preflight')."
            )
            raise
