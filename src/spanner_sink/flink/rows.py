"""A DataStream of typed Rows as a Table, so that no Python runs per row."""

from pyflink.datastream import DataStream, KeyedStream
from pyflink.table import ChangelogMode

from spanner_sink.errors import ConfigurationError
from spanner_sink.flink.jvm import Java, flink, is_a
from spanner_sink.flink.target import Target
from spanner_sink.schema import Schema


def scratch_table_env(j_env: Java) -> Java:
    """A streaming table environment with the configuration of `j_env`, and no tie to it.

    Its stateless operators serve a batch job equally.
    """
    configuration = flink().configuration.Configuration(j_env.getConfiguration())
    configuration.setString("execution.runtime-mode", "STREAMING")
    scratch = flink().streaming.api.environment.StreamExecutionEnvironment(configuration)
    return flink().table.api.bridge.java.StreamTableEnvironment.create(scratch)


def in_scratch(j_tenv: Java, stream: DataStream) -> Java:
    if isinstance(stream, KeyedStream):
        stream = stream._origin_stream  # The sink routes the rows itself.
    j_stream = stream._j_data_stream
    flink().python.util.PythonConfigUtil.configPythonOperator(j_stream.getExecutionEnvironment())
    streams = flink().streaming.api.datastream
    return streams.DataStream(j_tenv.execEnv(), j_stream.getTransformation())


def rows_as_table(
    j_tenv: Java,
    stream: DataStream,
    mode: ChangelogMode | None,
    target: Target,
    schema: Schema | None,
) -> Java:
    if not isinstance(mode, ChangelogMode | None):
        raise ConfigurationError("changelog_mode must be a ChangelogMode, such as its upsert()")
    j_stream = in_scratch(j_tenv, stream)
    if not is_a(j_stream.getType(), "RowTypeInfo") and not is_a(
        j_stream.getType(), "ExternalTypeInfo"
    ):
        raise ConfigurationError(
            "Without a serializer, the stream must be typed with Types.ROW_NAMED"
        )

    j_mode = (mode or ChangelogMode.insert_only())._j_changelog_mode
    kinds = {kind.name() for kind in j_mode.getContainedKinds()}
    derived = j_tenv.fromDataStream(j_stream).getResolvedSchema()
    names = list(derived.getColumnNames())
    # An upsert stream means nothing without its key. A retracting one says what it retracts.
    upserts = kinds != {"INSERT"} and "UPDATE_BEFORE" not in kinds
    key = target.find_key(names, schema) if upserts else ()
    if upserts and not key:
        raise ConfigurationError("A stream of upserts needs the primary key's columns")

    builder = flink().table.api.Schema.newBuilder()
    exact = is_a(j_stream.getType(), "RowTypeInfo")
    for name, j_type in zip(names, derived.getColumnDataTypes(), strict=True):
        j_type = _keep_decimal_exact(name, j_type) if exact else j_type
        builder.column(name, j_type.notNull() if name in key else j_type)
    if key:
        builder.primaryKey(list(key))
    return j_tenv.fromChangelogStream(j_stream, builder.build(), j_mode)


def check_order(stream: DataStream, j_rows: Java) -> None:
    """Batch mode sorts the input of an operator that keeps state, and loses each key's order."""
    j_stream = stream._j_data_stream
    settings = j_stream.getExecutionEnvironment().getConfiguration()
    if settings.get(flink().configuration.ExecutionOptions.RUNTIME_MODE).name() == "STREAMING":
        return
    theirs = {step.getId() for step in j_stream.getTransformation().getTransitivePredecessors()}
    for step in j_rows.getTransitivePredecessors():
        ours = step.getId() not in theirs and is_a(step, "OneInputTransformation")
        if ours and step.getStateKeySelector():
            raise ConfigurationError(
                "Outside streaming mode Flink would reorder this changelog. Run the job in "
                "streaming mode, or give write_stream a serializer"
            )


def _keep_decimal_exact(name: str, j_type: Java) -> Java:
    """Flink reads a BigDecimal as DECIMAL(38, 18), which rounds, and is NULL past 20 digits."""
    if is_a(j_type.getLogicalType(), "DecimalType"):
        serializer = flink().api.common.typeutils.base.BigDecSerializer.INSTANCE
        return flink().table.api.DataTypes.RAW(j_type.getConversionClass(), serializer)
    if _holds_decimal(j_type.getLogicalType()):
        raise ConfigurationError(
            f"Flink would round the BIG_DEC values inside field {name!r}: "
            "give them as text, or use a serializer"
        )
    return j_type


def _holds_decimal(logical: Java) -> bool:
    return is_a(logical, "DecimalType") or any(map(_holds_decimal, logical.getChildren()))
