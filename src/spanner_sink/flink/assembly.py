"""Building the sink's operators.

They are planned in a scratch environment that starts as a copy of the user's configuration. Flink
copies a table environment's settings into its execution environment whenever it plans, so working
in the user's would change the batch sizes of their own Python functions.
"""

import sys
from collections.abc import Sequence
from datetime import timedelta

import pytz  # type: ignore[import-untyped]
from pyflink.common import Types
from pyflink.datastream import DataStream, KeyedStream
from pyflink.java_gateway import get_gateway
from pyflink.table.udf import udf
from pyflink.util.java_utils import is_local_deployment

from spanner_sink.flink.columns import Family, carrier
from spanner_sink.flink.functions import Serialize, Serializer, WriteFunction, unpack_refused
from spanner_sink.flink.jvm import Java, flink, int_array, is_a
from spanner_sink.flink.padding import Argument, padded
from spanner_sink.flink.planning import key_selector
from spanner_sink.flink.target import Target

# A bundle is the batches that Java may prepare while Python is still writing the first.
_BATCHES_PER_BUNDLE = 8
_INPUT = "rows_in AS input"


def scratch_table_env(j_env: Java, settings: dict[str, str] | None = None) -> Java:
    """A streaming table environment with the configuration of `j_env`, and no tie to it.

    Its stateless operators serve a batch job equally.
    """
    configuration = flink().configuration.Configuration(j_env.getConfiguration())
    configuration.setString("execution.runtime-mode", "STREAMING")
    # PyFlink does this for the users of its Table API, and the sink is one.
    if is_local_deployment(configuration) and not configuration.containsKey("python.executable"):
        configuration.setString("python.executable", sys.executable)
    for key, value in (settings or {}).items():
        configuration.setString(key, value)
    scratch = flink().streaming.api.environment.StreamExecutionEnvironment(configuration)
    return flink().table.api.bridge.java.StreamTableEnvironment.create(scratch)


class Assembly:
    """Builds one sink. Each step takes a Java transformation and returns the next."""

    def __init__(self, j_env: Java, batch_rows: int, batch_interval: timedelta) -> None:
        self._j_env = j_env
        self._batch_rows = batch_rows
        settings = {
            "python.fn-execution.arrow.batch.size": str(batch_rows),
            "python.fn-execution.bundle.size": str(batch_rows * _BATCHES_PER_BUNDLE),
            "python.fn-execution.bundle.time": str(batch_interval // timedelta(milliseconds=1)),
            "python.execution-mode": "process",
            "table.exec.mini-batch.enabled": "false",
            "table.exec.source.cdc-events-duplicate": "false",
        }
        self._j_tenv = scratch_table_env(j_env, settings)
        self._avoid_unknown_time_zone()

    def _avoid_unknown_time_zone(self) -> None:
        """PyFlink's worker hangs on a zone that pytz lacks, such as GMT+08:00, used or not.

        The operators of a slot share one worker and its zone, so ours then gets its own.
        """
        config = self._j_tenv.getConfig()
        zone = (
            self._j_tenv.execEnv().getConfiguration().getString("table.local-time-zone", "default")
        )
        zones = get_gateway().jvm.java.time.ZoneId
        try:
            pytz.timezone((zones.systemDefault() if zone == "default" else zones.of(zone)).getId())
        except pytz.UnknownTimeZoneError:
            config.set("table.local-time-zone", "UTC")
            config.set("python.fn-execution.memory.managed", "false")
            self._j_tenv.execEnv().getConfiguration().removeKey("python.loopback-server.address")

    def _stream(self, j_input: Java) -> Java:
        return flink().streaming.api.datastream.DataStream(self._j_tenv.execEnv(), j_input)

    def shuffle(self, j_rows: Java, target: Target, parallelism: int | None) -> Java:
        """Send each key's rows to one subtask.

        Even at parallelism 1: operators' ids follow the graph's shape, and a savepoint must
        restore at any parallelism.
        """
        partitioners = flink().streaming.runtime.partitioner
        if target.key:
            names = [field.name for field in target.fields]
            positions = int_array([names.index(name) for name in target.key])
            selector = key_selector(self._j_tenv.getPlanner(), j_rows, positions)
            # Flink replaces the 128 with the operator's maximum parallelism.
            partitioner = partitioners.KeyGroupStreamPartitioner(selector, 128)
        elif parallelism or any(field.family is Family.BIG_DECIMAL for field in target.fields):
            # A BigDecimal can be read as bytes only once it has crossed the network.
            partitioner = partitioners.RebalancePartitioner()
        else:
            return j_rows
        shuffled = flink().streaming.api.transformations.PartitionTransformation(
            j_rows, partitioner
        )
        _set_parallelism(shuffled, parallelism, j_rows)
        return shuffled

    def write_columns(self, j_rows: Java, target: Target, function: WriteFunction) -> Java:
        j_tenv = self._j_tenv
        prefix = ""
        if target.updating:
            # A function cannot see a row's kind; this bridge turns it into a field, f0.
            row_type = j_rows.getOutputType().getDataType().getLogicalType()
            row_info = flink().table.runtime.typeutils.InternalTypeInfo.of(row_type)
            changes = j_tenv.fromChangelogStream(self._stream(j_rows))
            j_rows = j_tenv.toRetractStream(changes, row_info).getTransformation()
            prefix = "f1."
        arguments = [
            (expression.format(f"input.{prefix}c{position}"), carrier(field).bulk)
            for position, field in enumerate(target.fields)
            for expression in carrier(field).expressions
        ]
        kind: list[Argument] = [("f0", None)] * target.updating
        return self._call(j_rows, function, *padded(_INPUT, kind + arguments))

    def serialize(
        self, stream: DataStream, serializer: Serializer, parallelism: int | None
    ) -> Java:
        # Not as a KeyedStream, whose operator would load keyed state and, in batch mode, sort.
        j_input = stream._j_data_stream.getTransformation()
        function = Serialize(serializer, keyed=isinstance(stream, KeyedStream))
        j_env = flink().streaming.api.environment.StreamExecutionEnvironment(
            self._j_tenv.execEnv().getConfiguration()
        )
        # Its results come out when a bundle ends, and the writer has nothing to do until then.
        j_env.getConfiguration().setString("python.fn-execution.bundle.size", str(self._batch_rows))
        j_stream = flink().streaming.api.datastream.DataStream(j_env, j_input)
        packed = DataStream(j_stream).process(function, Types.PRIMITIVE_ARRAY(Types.BYTE()))
        j_packed = packed.name("Spanner serializer")._j_data_stream.getTransformation()
        # At any parallelism but its input's, Flink would deal the records out and lose their order.
        _set_parallelism(j_packed, parallelism, j_input)
        if not parallelism and is_a(j_input, "PartitionTransformation"):
            j_packed.setParallelism(self._j_env.getParallelism(), False)
        flink().python.util.PythonConfigUtil.configPythonOperator(j_env)
        return j_packed

    def write_mutations(self, j_packed: Java, function: WriteFunction) -> Java:
        # Operators that use managed memory share one Python process, and so one core.
        self._j_tenv.getConfig().set("python.fn-execution.memory.managed", "false")
        # Said outright, since batch mode deals records out over an edge that it cannot chain.
        forward = flink().streaming.runtime.partitioner.ForwardPartitioner()
        j_input = flink().streaming.api.transformations.PartitionTransformation(j_packed, forward)
        j_results = step = self._call(j_input, function, ["f0"], _INPUT)
        # In a task of its own, or the serializer would stand idle while a batch is written.
        while not (j_before := step.getInputs().get(0)).equals(j_input):
            step = j_before
        step.setChainingStrategy(flink().streaming.api.operators.ChainingStrategy.HEAD)
        return j_results

    def _call(
        self, j_input: Java, function: WriteFunction, arguments: Sequence[str], source: str
    ) -> Java:
        wrapped = udf(
            function, result_type="BYTES", func_type="pandas", deterministic=False, name="spanner"
        )
        j_tenv = self._j_tenv
        j_tenv.createTemporarySystemFunction("spanner", wrapped._java_user_defined_function())
        j_tenv.createTemporaryView("rows_in", j_tenv.fromDataStream(self._stream(j_input)))
        call = f"SELECT spanner({', '.join(arguments)}) AS refused FROM {source}"
        # As a stream, the result counts as used, so the planner cannot drop the call.
        return j_tenv.toDataStream(j_tenv.sqlQuery(call)).getTransformation()

    def finish(self, j_input: Java, j_results: Java, name: str) -> Java:
        """End in a sink, with every operator since `j_input` at its parallelism."""
        discard = flink().streaming.api.functions.sink.v2.DiscardingSink()
        j_sink = self._stream(j_results).sinkTo(discard).name(name).getTransformation()
        step, fixed = j_sink, None
        if not self._j_env.isChainingEnabled():
            # Or batch mode may give each operator its own, and deal a key's rows out among them.
            fixed = max(j_input.getParallelism(), 0) or max(self._j_env.getParallelism(), 1)
        while not step.equals(j_input):
            _set_parallelism(step, fixed, j_input)
            if step.getName().startswith("PythonCalc"):
                step.setName(name)
            step = step.getInputs().get(0)
        return j_sink

    def refused(self, j_results: Java) -> DataStream:
        """The refused records, as a stream in the user's environment."""
        j_tenv = self._j_tenv
        j_tenv.createTemporaryView("results", j_tenv.fromDataStream(self._stream(j_results)))
        packed = j_tenv.sqlQuery("SELECT refused FROM results WHERE refused IS NOT NULL")
        j_packed = j_tenv.toDataStream(packed).getTransformation()
        stream = DataStream(flink().streaming.api.datastream.DataStream(self._j_env, j_packed))
        return stream.flat_map(unpack_refused).name("Spanner refusals")


def _set_parallelism(j_step: Java, parallelism: int | None, j_input: Java) -> None:
    if parallelism:
        j_step.setParallelism(parallelism)
    else:
        j_step.setParallelism(j_input.getParallelism(), j_input.isParallelismConfigured())
