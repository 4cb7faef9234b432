package spannersink;

import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.api.common.typeinfo.PrimitiveArrayTypeInfo;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.common.typeutils.base.array.BytePrimitiveArraySerializer;
import org.apache.flink.api.connector.sink2.Sink;
import org.apache.flink.api.connector.sink2.SinkWriter;
import org.apache.flink.api.connector.sink2.WriterInitContext;
import org.apache.flink.api.dag.Transformation;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ArrayNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamSink;
import org.apache.flink.streaming.api.datastream.SingleOutputStreamOperator;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.streaming.api.lineage.LineageDataset;
import org.apache.flink.streaming.api.lineage.LineageDatasetFacet;
import org.apache.flink.streaming.api.lineage.LineageVertex;
import org.apache.flink.streaming.api.lineage.LineageVertexProvider;
import org.apache.flink.streaming.api.transformations.OneInputTransformation;
import org.apache.flink.streaming.api.transformations.PartitionTransformation;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.utils.LogicalTypeChecks;

import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Builds a sink's operators from a stage, which is the JSON that plan.py makes. */
public final class Topology {
    /** A type as columns.py reads it. */
    public static ObjectNode describe(LogicalType type) {
        ObjectNode node = Worker.JSON.createObjectNode();
        node.put("root", type.getTypeRoot().name()).put("text", type.asSummaryString());
        node.put("nullable", type.isNullable());
        ArrayNode children = node.putArray("children");
        for (LogicalType child : type.getChildren()) {
            children.add(describe(child));
        }
        if (LogicalTypeChecks.isCompositeType(type)) {
            node.putPOJO("names", LogicalTypeChecks.getFieldNames(type));
        }
        return node;
    }

    /** Routes rows to the workers. The result is the workers' output. */
    public static SingleOutputStreamOperator<Object> writeRows(
            DataStream<Object> rows, LogicalType type, String json) throws Exception {
        JsonNode stage = Worker.parse(json);
        Router router =
                new Router(
                        fields(type, stage.required("route_by")), stage.required("route").asInt());
        // Rows with no key are dealt out, or stay where they are if the parallelism allows.
        boolean anywhere =
                stage.required("route_by").size() == 0 && stage.required("route").isNull();
        int[] layouts = (int[]) Worker.JSON.treeToValue(stage.required("layouts"), int[].class);
        return run(
                anywhere ? rows : routed(rows, router),
                rows,
                stage,
                new RowBatch(fields(type, stage.required("columns")), layouts, router));
    }

    /** Gives records to workers where they are. The result is routed mutations. */
    public static SingleOutputStreamOperator<Object> serialize(
            DataStream<Object> records, TypeSerializer<Object> serializer, String json)
            throws Exception {
        JsonNode stage = Worker.parse(json);
        boolean shuffled = records.getTransformation() instanceof PartitionTransformation;
        // Said outright, since batch mode deals records out over an edge that it cannot chain.
        DataStream<Object> input =
                shuffled || stage.hasNonNull("parallelism") ? records : records.forward();
        input =
                new DataStream<Object>(
                        records.getExecutionEnvironment(), input.getTransformation());
        return run(
                input,
                shuffled ? (DataStream<Object>) null : records,
                stage,
                new Batch.OfRecords(serializer));
    }

    /** Routes the output of serialize to the workers that write it. */
    @SuppressWarnings("unchecked")
    public static SingleOutputStreamOperator<Object> writeMutations(
            DataStream<Object> mutations, String json) throws Exception {
        Batch batch =
                new Batch.OfRecords(
                        (TypeSerializer<Object>) (Object) BytePrimitiveArraySerializer.INSTANCE);
        return run(
                routed(mutations, new Router(new Field[0], 0)),
                mutations,
                Worker.parse(json),
                batch);
    }

    /**
     * An operator's id in a savepoint depends on how many operators are chained to it. So one that
     * may have state, such as a source or the materializer, always gets one, however rows go on.
     */
    static DataStream<Object> withStableId(DataStream<Object> rows) {
        Object last = rows.getTransformation();
        if (last instanceof OneInputTransformation
                && ((OneInputTransformation<?, ?>) last).getStateKeySelector() == null) {
            return rows;
        }
        DataStream<Object> same = rows.map(new Identity(), rows.getType()).name("To Spanner");
        follow(same.getTransformation(), rows.getTransformation());
        return same;
    }

    /** Ends the stream in a sink, which is where Flink looks for lineage. */
    public static DataStreamSink<Object> end(DataStream<Object> output, String json) {
        JsonNode stage = Worker.parse(json);
        DataStreamSink<Object> sink =
                output.sinkTo(new End(stage)).name(stage.required("name").asText());
        follow(sink.getTransformation(), output.getTransformation());
        return sink;
    }

    private static Field[] fields(LogicalType row, JsonNode positions) {
        List<LogicalType> types = row.getChildren();
        Field[] fields = new Field[positions.size()];
        for (int at = 0; at < fields.length; at++) {
            int position = positions.required(at).asInt();
            fields[at] = new Field((LogicalType) types.get(position), position);
        }
        return fields;
    }

    /**
     * Even at parallelism 1: operators' ids follow the graph's shape, and must survive rescaling.
     */
    @SuppressWarnings("unchecked")
    private static DataStream<Object> routed(DataStream<Object> input, Router router) {
        return new DataStream<Object>(
                input.getExecutionEnvironment(),
                new PartitionTransformation<Object>(input.getTransformation(), router));
    }

    @SuppressWarnings("unchecked")
    private static SingleOutputStreamOperator<Object> run(
            DataStream<Object> input, DataStream<Object> feeder, JsonNode stage, Batch batch)
            throws Exception {
        StreamExecutionEnvironment env = input.getExecutionEnvironment();
        Object step = input.getTransformation();
        boolean routed =
                step instanceof PartitionTransformation
                        && (Object) ((PartitionTransformation<?>) step).getPartitioner()
                                instanceof Router;
        boolean shipsFiles = Python.hasFiles(env.getConfiguration());
        Configuration python = shipsFiles ? PythonFiles.ship(env) : new Configuration();
        String executable = Python.setting(env.getConfiguration(), "python.executable");
        if (executable != null) {
            python.setString("python.executable", executable);
        }
        TypeInformation<Object> bytes =
                (TypeInformation<Object>)
                        (Object) PrimitiveArrayTypeInfo.BYTE_PRIMITIVE_ARRAY_TYPE_INFO;
        SingleOutputStreamOperator<Object> output =
                input.transform(
                        stage.required("name").asText(),
                        bytes,
                        new WorkerOperator(stage, batch, routed, python, shipsFiles));
        if (stage.hasNonNull("parallelism")) {
            output.setParallelism(stage.required("parallelism").asInt());
        } else if (feeder != null) {
            follow(output.getTransformation(), feeder.getTransformation());
        }
        return output;
    }

    private static void follow(Transformation<?> step, Transformation<?> input) {
        step.setParallelism(input.getParallelism(), input.isParallelismConfigured());
    }

    static final class Identity implements MapFunction<Object, Object> {
        private static final long serialVersionUID = 1L;

        @Override
        public Object map(Object row) {
            return row;
        }
    }

    /** Discards the workers' output, and says what they write to. */
    static final class End
            implements Sink<Object>, LineageVertexProvider, LineageVertex, LineageDataset {
        private static final long serialVersionUID = 1L;
        private final String namespace, dataset;

        End(JsonNode stage) {
            namespace = stage.required("namespace").asText();
            dataset = stage.required("dataset").asText();
        }

        @Override
        public SinkWriter<Object> createWriter(WriterInitContext context)
                throws java.io.IOException {
            return new DiscardingSink<Object>().createWriter(context);
        }

        @Override
        public LineageVertex getLineageVertex() {
            return this;
        }

        @Override
        public List<LineageDataset> datasets() {
            return java.util.Collections.singletonList((LineageDataset) this);
        }

        @Override
        public String name() {
            return dataset;
        }

        @Override
        public String namespace() {
            return namespace;
        }

        @Override
        public Map<String, LineageDatasetFacet> facets() {
            return new HashMap<String, LineageDatasetFacet>();
        }
    }
}
