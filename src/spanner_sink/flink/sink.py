"""`SpannerSink`: Tables and DataStreams to Spanner."""

import logging
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Any

from pyflink.datastream import DataStream
from pyflink.table import ChangelogMode, Table

from spanner_sink.errors import ConfigurationError, SpannerSinkError
from spanner_sink.flink.assembly import Assembly, scratch_table_env
from spanner_sink.flink.functions import (
    FailureHandler,
    Output,
    Serializer,
    WriteColumns,
    WriteMutations,
)
from spanner_sink.flink.jvm import Java, flink
from spanner_sink.flink.launch import SpannerWrite, attach
from spanner_sink.flink.planning import plan, translate
from spanner_sink.flink.rows import check_order, rows_as_table
from spanner_sink.flink.target import Target
from spanner_sink.mutation import Operation
from spanner_sink.options import Option, SpannerWriterOptions, unknown_key
from spanner_sink.schema import Schema
from spanner_sink.writer import SpannerWriter

_log = logging.getLogger(__name__)

# fmt: off
SINK_OPTIONS = {
    "parallelism": Option(
        "sink.parallelism", int, "Subtasks that write; by default as many as feed them.",
        1, 32_768),
    "batch_rows": Option(
        "sink.batch.max-rows", int, "Most rows that a subtask takes from Flink at once.",
        1, 1_000_000),
    "batch_interval": Option(
        "sink.batch.interval", timedelta, "How often a partial batch is taken.",
        timedelta(milliseconds=1), timedelta(days=1)),
}
# fmt: on

# The writer's 32 requests of 500 rows, all in flight at once.
_BATCH_ROWS = 16_000
# Wide rows come in smaller batches, as long values do (see padding.py).
_BATCH_CELLS = 500_000
_TABLE_OPTIONS = {"primary_key", "operation", "ignore_deletes", "allow_column_reset"}


@dataclass(frozen=True)
class SpannerSink:
    """Where and how to write. One sink can serve any number of tables and streams.

    All of it is pickled into the job graph, so it takes the path of a key file and never a key.
    `on_failure` runs on the workers; without it, or `emit_refused`, a refused row fails the job.
    `preflight` checks the input against the database's schema before the job starts; turn it
    off where the client cannot reach Spanner.
    """

    database: str
    _: KW_ONLY
    options: SpannerWriterOptions | None = None
    emulator_endpoint: str | None = None
    service_account_key_file: str | PathLike[str] | None = None
    on_failure: FailureHandler | None = None
    parallelism: int | None = None
    batch_rows: int | None = None
    batch_interval: timedelta | float = timedelta(milliseconds=500)
    preflight: bool = True

    def __post_init__(self) -> None:
        for name, option in SINK_OPTIONS.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, option.check(name, value))
        self._new_writer(self.on_failure)  # It checks the other arguments, and opens nothing.

    def write_table(
        self,
        table: Table,
        name: str,
        *,
        primary_key: str | Sequence[str] | None = None,
        operation: Operation = Operation.INSERT_OR_UPDATE,
        ignore_deletes: bool = False,
        allow_column_reset: bool = False,
        emit_refused: bool = False,
    ) -> SpannerWrite:
        """Write an append-only or updating Table to the Spanner table `name`, matching by name.

        The job starts with `env.execute()`. `primary_key` is needed only without preflight.
        """
        if not isinstance(table, Table):
            raise ConfigurationError(f"write_table takes a Table, not a {type(table).__name__}")
        target = Target(
            table=name,
            key=_names(primary_key),
            operation=operation,
            ignore_deletes=ignore_deletes,
            allow_column_reset=allow_column_reset,
        )
        j_tenv = table._t_env._j_tenv
        j_env = j_tenv.getPlanner().getExecEnv()
        target, j_rows = _plan_table(j_tenv, table._j_table, target, self._read_schema())
        return attach(j_env, *self._build(j_env, j_rows, target, emit_refused))

    def write_stream(
        self,
        stream: DataStream,
        serializer: Serializer | None = None,
        *,
        table: str | None = None,
        changelog_mode: ChangelogMode | None = None,
        emit_refused: bool = False,
        **table_options: Any,
    ) -> SpannerWrite:
        """Write a DataStream. The job starts with `env.execute()`.

        Give either a `serializer`, which returns a Mutation, several, or None to skip a record;
        or, for a stream of typed Rows, a `table` and any option of `write_table`. Those Rows must
        be inserts unless `changelog_mode` says otherwise.
        """
        if not isinstance(stream, DataStream):
            kind = type(stream).__name__
            raise ConfigurationError(f"write_stream takes a DataStream, not a {kind}")
        for name in table_options.keys() - _TABLE_OPTIONS:
            raise unknown_key(name, _TABLE_OPTIONS)
        j_env = stream._j_data_stream.getExecutionEnvironment()
        if serializer is None and table is not None:
            key = _names(table_options.pop("primary_key", None))
            target = Target(table=table, key=key, **table_options)
            schema = self._read_schema()
            j_tenv = scratch_table_env(j_env)
            j_table = rows_as_table(j_tenv, stream, changelog_mode, target, schema)
            target, j_rows = _plan_table(j_tenv, j_table, target, schema)
            check_order(stream, j_rows)
            return attach(j_env, *self._build(j_env, j_rows, target, emit_refused))
        if not callable(serializer) or table or changelog_mode or table_options:
            raise ConfigurationError(
                "write_stream takes either a serializer, or table= and that table's options"
            )

        self._read_schema()  # A wrong database is better found now than on the workers.
        assembly = self._assembly(j_env, _BATCH_ROWS)
        j_packed = assembly.serialize(stream, serializer, self.parallelism)
        j_results = assembly.write_mutations(j_packed, WriteMutations(self._output(emit_refused)))
        j_sink = assembly.finish(j_packed, j_results, "Spanner")
        return attach(j_env, j_sink, assembly.refused(j_results) if emit_refused else None)

    def _build(
        self, j_env: Java, j_rows: Java, target: Target, emit_refused: bool = False
    ) -> tuple[Java, DataStream | None]:
        """The sink for a planned query's rows, and its refused records if they are asked for."""
        assembly = self._assembly(j_env, min(_BATCH_ROWS, _BATCH_CELLS // len(target.fields)))
        j_shuffled = assembly.shuffle(j_rows, target, self.parallelism)
        function = WriteColumns(self._output(emit_refused), target)
        j_results = assembly.write_columns(j_shuffled, target, function)
        j_sink = assembly.finish(j_shuffled, j_results, f"Spanner {target.table}")
        return j_sink, assembly.refused(j_results) if emit_refused else None

    def _assembly(self, j_env: Java, default_rows: int) -> Assembly:
        assert isinstance(self.batch_interval, timedelta)
        return Assembly(j_env, self.batch_rows or default_rows, self.batch_interval)

    def _output(self, emit_refused: bool) -> Output:
        if emit_refused and self.on_failure:
            raise ConfigurationError("Choose either on_failure or emit_refused")
        return Output(self._new_writer, self.on_failure, emit_refused)

    def _new_writer(self, on_failure: FailureHandler | None) -> SpannerWriter:
        return SpannerWriter(
            self.database,
            options=self.options,
            emulator_endpoint=self.emulator_endpoint,
            service_account_key_file=self.service_account_key_file,
            on_failure=on_failure,
        )

    def _read_schema(self) -> Schema | None:
        """The live schema, unless it is left to the workers."""
        if not self.preflight:
            return None
        if self.service_account_key_file and not Path(self.service_account_key_file).exists():
            _log.warning(
                "The key file %s is not on this machine, so only the workers will check the schema",
                self.service_account_key_file,
            )
            return None
        try:
            with self._new_writer(None) as writer:
                return writer.schema
        except SpannerSinkError as error:
            error.add_note(
                "If only the workers can reach Spanner, turn off preflight ('sink.preflight')."
            )
            raise


def _plan_table(
    j_tenv: Java, j_table: Java, target: Target, schema: Schema | None
) -> tuple[Target, Java]:
    """The target, completed and checked, and the transformation that gives the table's rows."""
    row = j_table.getResolvedSchema().toSourceRowDataType().getLogicalType()
    to_data_type = flink().table.api.DataTypes.of
    # Nullable, so that a stray NULL is one refused row and not Flink's reason to fail the job.
    columns = [(f.getName(), to_data_type(f.getType()).nullable()) for f in row.getFields()]
    target, j_operation = plan(j_tenv, j_table.getQueryOperation(), columns, target, schema)
    [j_rows], _ = translate(j_tenv, [j_operation])
    return target, j_rows


def _names(key: str | Sequence[str] | None) -> tuple[str, ...]:
    return (key,) if isinstance(key, str) else tuple(key or ())
