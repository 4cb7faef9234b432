package spannersink;

import org.apache.flink.api.connector.sink2.Sink;
import org.apache.flink.api.dag.Transformation;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ArrayNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamSink;
import org.apache.flink.streaming.api.datastream.SingleOutputStreamOperator;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.ValidationException;
import org.apache.flink.table.catalog.ResolvedCatalogTable;
import org.apache.flink.table.catalog.ResolvedSchema;
import org.apache.flink.table.catalog.UniqueConstraint;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.ProviderContext;
import org.apache.flink.table.connector.sink.DataStreamSinkProvider;
import org.apache.flink.table.connector.sink.DynamicTableSink;
import org.apache.flink.table.connector.sink.SinkV2Provider;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.factories.DynamicTableFactory;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.types.RowKind;

import java.util.Optional;

/** An INSERT into a Spanner table. Python checks it and plans its stage. */
final class SpannerTableSink implements DynamicTableSink {
    private final DynamicTableFactory.Context context;
    private final ResolvedCatalogTable table;
    private Boolean updating;

    SpannerTableSink(DynamicTableFactory.Context context) {
        this.context = context;
        this.table = context.getCatalogTable();
    }

    /** A table as plan.py reads it. */
    static ObjectNode describe(String command, ResolvedCatalogTable table) {
        ResolvedSchema schema = table.getResolvedSchema();
        ObjectNode question = Worker.command(command).putPOJO("options", table.getOptions());
        question.set("row", Topology.describe(schema.toPhysicalRowDataType().getLogicalType()));
        question.putArray("key");
        if (schema.getPrimaryKey().isPresent()) {
            question.putPOJO("key", ((UniqueConstraint) schema.getPrimaryKey().get()).getColumns());
        }
        return question;
    }

    /**
     * Takes whatever the query gives. The planner then sends the row as it was before an update,
     * which is the only sign that a key has changed, and still adds its materializer where
     * retractions can race.
     */
    @Override
    public ChangelogMode getChangelogMode(ChangelogMode requested) {
        boolean inserts = requested.containsOnly(RowKind.INSERT);
        // The planner also asks what the sink would do with every kind of change.
        updating = Boolean.valueOf(!inserts && !Boolean.FALSE.equals(updating));
        // Only an upsert sink may have ON CONFLICT over inserts, but one must then have it, or keep
        // every row in state. So sql.py names the tables whose inserts have the clause.
        String named =
                String.valueOf(
                        Python.setting(context.getConfiguration(), "spanner-sink.on-conflict"));
        boolean upserts =
                "upsert".equals(table.getOptions().get("sink.changelog-mode"))
                        || (inserts
                                && named.contains(
                                        context.getObjectIdentifier().asSerializableString()));
        return upserts && table.getResolvedSchema().getPrimaryKey().isPresent()
                ? ChangelogMode.upsert()
                : requested;
    }

    @Override
    @SuppressWarnings("deprecation") // What replaces getTargetColumns is not in Flink 2.0.
    public DynamicTableSink.SinkRuntimeProvider getSinkRuntimeProvider(
            DynamicTableSink.Context insert) {
        ObjectNode question =
                describe("plan", table).put("updating", Boolean.TRUE.equals(updating));
        if (insert.getTargetColumns().isPresent()) {
            ArrayNode listed = question.putArray("listed");
            for (int[] path : (int[][]) insert.getTargetColumns().get()) {
                listed.add((String) table.getResolvedSchema().getColumnNames().get(path[0]));
            }
        }
        try {
            JsonNode stage = Worker.ask(Python.onClient(context.getConfiguration()), question);
            return new Provider(context.getPhysicalRowDataType().getLogicalType(), stage);
        } catch (Exception error) {
            throw new ValidationException(error.getMessage());
        }
    }

    @Override
    public DynamicTableSink copy() {
        SpannerTableSink copy = new SpannerTableSink(context);
        copy.updating = updating;
        return copy;
    }

    @Override
    public String asSummaryString() {
        return "Spanner";
    }

    /**
     * The planner builds the operators through the first interface, and lineage from the second.
     */
    private static final class Provider implements DataStreamSinkProvider, SinkV2Provider {
        private final LogicalType type;
        private final JsonNode stage;

        Provider(LogicalType type, JsonNode stage) {
            this.type = type;
            this.stage = stage;
        }

        @Override
        @SuppressWarnings("unchecked")
        public DataStreamSink<?> consumeDataStream(ProviderContext ids, DataStream<RowData> rows) {
            try {
                StreamExecutionEnvironment env = rows.getExecutionEnvironment();
                if (Python.hasFiles(env.getConfiguration())) {
                    PythonFiles.ship(env);
                }
                // Operators made in the user's environment would run again at its next execute().
                StreamExecutionEnvironment scratch =
                        new StreamExecutionEnvironment(
                                new Configuration((Configuration) env.getConfiguration()));
                DataStream<Object> input =
                        new DataStream<Object>(
                                scratch,
                                (Transformation<Object>) (Object) rows.getTransformation());
                input = Topology.withStableId(input);
                SingleOutputStreamOperator<Object> output =
                        Topology.writeRows(input, type, stage.toString());
                DataStreamSink<Object> end = Topology.end(output, stage.toString());
                if (ids.generateUid("spanner").isPresent()) {
                    output.uid((String) ids.generateUid("spanner").get());
                    end.uid((String) ids.generateUid("spanner-end").get());
                }
                return end;
            } catch (Exception error) {
                throw new ValidationException("Cannot build the Spanner sink", error);
            }
        }

        @Override
        @SuppressWarnings("unchecked")
        public Sink<RowData> createSink() {
            return (Sink<RowData>) (Object) new Topology.End(stage);
        }

        @Override
        public Optional<Integer> getParallelism() {
            return Optional.ofNullable((Integer) stage.required("parallelism").numberValue());
        }
    }
}
