"""`SpannerSink`: Tables and DataStreams to Spanner."""

import json
import pickle
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
from pyflink.datastream import DataStream, KeyedStream
from pyflink.table import ChangelogMode, Table

from spanner_sink.debezium import Debezium
from spanner_sink.errors import ConfigurationError
from spanner_sink.flink.changelog import changelog, row_type, translate
from spanner_sink.flink.columns import fields_of
from spanner_sink.flink.jvm import Java, describe_program, flink, ship_jar, topology
from spanner_sink.flink.launch import Refusals, SpannerWrite
from spanner_sink.flink.plan import SMALL_BATCH_ROWS, Stage, events_stage, stage, table_stage
from spanner_sink.flink.rows import check_order, in_scratch, rows_as_table, scratch_table_env
from spanner_sink.flink.serializing import Serialize, Serializer, WriteMutations
from spanner_sink.flink.settings import SinkSettings
from spanner_sink.flink.target import Target
from spanner_sink.mutation import Operation
from spanner_sink.options import unknown_key
from spanner_sink.schema import Schema

_TABLE_OPTIONS = {"primary_key", "operation", "ignore_deletes", "allow_column_reset"}


class SpannerSink(SinkSettings):
    """Where and how to write. One sink can serve any number of tables and streams.

    All of it is pickled into the job graph, so it takes the path of a key file and never a key.
    `on_failure` runs on the workers; without it, or `emit_refused`, a refused row fails the job.
    `preflight` checks the input against the database's schema before the job starts; turn it
    off where the client cannot reach Spanner.
    """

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
        schema = self.preflight_schema(name)
        j_rows, plan = self._plan(j_tenv, table._j_table, target, schema, emit_refused)
        return _write_rows(_environment_of(table), j_rows, plan, emit_refused)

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
            schema = self.preflight_schema(table)
            j_tenv = scratch_table_env(j_env)
            j_table = rows_as_table(j_tenv, stream, changelog_mode, target, schema)
            j_rows, plan = self._plan(j_tenv, j_table, target, schema, emit_refused)
            check_order(stream, j_rows)
            return _write_rows(j_env, j_rows, plan, emit_refused)
        if not callable(serializer) or table or changelog_mode or table_options:
            raise ConfigurationError(
                "write_stream takes either a serializer, or table= and that table's options"
            )

        self.preflight_schema()  # A wrong database is better found now than on the workers.
        return self._write_records(stream, serializer, emit_refused)

    def write_debezium(
        self,
        events: Table | DataStream,
        settings: Debezium | None = None,
        *,
        emit_refused: bool = False,
    ) -> SpannerWrite:
        """Write raw Debezium JSON for any number of tables. The job starts with `env.execute()`.

        The events are a Table or a typed stream: of text or bytes, or of rows with the fields
        `value` and, if there are any, `key` and `topic`.
        """
        if isinstance(events, Table):
            j_env, j_tenv, j_table = _environment_of(events), events._t_env._j_tenv, events._j_table
        elif isinstance(events, DataStream):
            j_env = events._j_data_stream.getExecutionEnvironment()
            j_tenv = scratch_table_env(j_env)
            j_table = j_tenv.fromDataStream(in_scratch(j_tenv, events))
        else:
            kind = type(events).__name__
            raise ConfigurationError(f"write_debezium takes a Table or a DataStream, not a {kind}")
        plan = events_stage(
            self._settings(emit_refused),
            settings or Debezium(),
            _describe(j_table),
            emit_refused,
            cloudpickle.dumps,
        )
        j_rows = translate(j_tenv, j_table, (), flink().table.connector.ChangelogMode.insertOnly())
        return _write_rows(j_env, j_rows, plan, emit_refused)

    def _settings(self, emit_refused: bool) -> SinkSettings:
        """A copy that a worker can load without PyFlink."""
        if emit_refused and self.on_failure:
            raise ConfigurationError("Choose either on_failure or emit_refused")
        if emit_refused and self.exactly_once:
            # They would be emitted after their checkpoint, and so be lost in a restart.
            raise ConfigurationError("Under exactly-once, refused rows need on_failure")
        return SinkSettings(**{each.name: getattr(self, each.name) for each in fields(self)})

    def _plan(
        self, j_tenv: Java, j_table: Java, target: Target, schema: Schema | None, emit_refused: bool
    ) -> tuple[Java, Stage]:
        """The transformation that gives the table's rows, and the stage that writes them."""
        row = _describe(j_table)
        key = target.find_key(row["names"], schema)
        target = replace(target, fields=tuple(fields_of(row)), key=key)
        settings = self._settings(emit_refused)
        plan = table_stage(settings, target, schema, row["names"], emit_refused, cloudpickle.dumps)
        return changelog(j_tenv, j_table, target, schema), plan

    def _write_records(
        self, stream: DataStream, serializer: Serializer, emit_refused: bool
    ) -> SpannerWrite:
        settings, j_stream = self._settings(emit_refused), stream._j_data_stream
        types, j_type = flink().streaming.api.utils.PythonTypeUtils, j_stream.getType()
        record_type = types.TypeInfoToProtoConverter.toTypeInfoProto(j_type, None).toByteArray()
        j_serializer = types.TypeInfoToSerializerConverter.typeInfoSerializerConverter(j_type)
        keyed = isinstance(stream, KeyedStream)

        opener = partial(Serialize, settings, serializer, bytes(record_type), keyed)
        first = stage(settings, opener, dumps=cloudpickle.dumps)
        first |= {"name": "Spanner serializer", "batch_rows": self.batch_rows or SMALL_BATCH_ROWS}
        j_mutations = topology().serialize(j_stream, j_serializer, json.dumps(first))
        writing = partial(WriteMutations, settings, emit_refused)
        # Each of its records is a batch already.
        second = stage(settings, writing, dumps=cloudpickle.dumps) | {"batch_rows": 1}
        return _end(
            topology().writeMutations(j_mutations, json.dumps(second)), second, emit_refused
        )


def _describe(j_table: Java) -> Any:
    return json.loads(topology().describe(row_type(j_table).getLogicalType()).toString())


def _environment_of(table: Table) -> Java:
    # Whenever Flink plans, the table's settings replace those of the environment.
    j_settings = table._t_env._j_tenv.getConfig().getConfiguration()
    if j_settings.containsKey("pipeline.jars"):
        ship_jar(j_settings)
    return table._t_env._get_j_env()


def _write_rows(j_env: Java, j_rows: Java, plan: Stage, emit_refused: bool) -> SpannerWrite:
    j_stream = flink().streaming.api.datastream.DataStream(j_env, j_rows)
    j_type = j_rows.getOutputType().getDataType().getLogicalType()
    return _end(topology().writeRows(j_stream, j_type, json.dumps(plan)), plan, emit_refused)


def _end(j_output: Java, plan: Stage, emit_refused: bool) -> SpannerWrite:
    topology().end(j_output, json.dumps(plan))
    ship_jar(j_output.getExecutionEnvironment().getConfiguration())
    describe_program()
    if not emit_refused:
        return SpannerWrite(j_output, None)
    refused = DataStream(j_output).map(pickle.loads).name("Spanner refusals")
    return SpannerWrite(j_output, Refusals(refused._j_data_stream))


def _names(key: str | Sequence[str] | None) -> tuple[str, ...]:
    return (key,) if isinstance(key, str) else tuple(key or ())
