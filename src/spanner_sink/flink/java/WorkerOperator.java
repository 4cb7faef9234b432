package spannersink;

import org.apache.flink.api.common.ExecutionConfig;
import org.apache.flink.api.common.operators.ProcessingTimeService.ProcessingTimeCallback;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.OperatorStateStore;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeutils.base.array.BytePrimitiveArraySerializer;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.jobgraph.JobType;
import org.apache.flink.runtime.state.StateInitializationContext;
import org.apache.flink.runtime.state.StateSnapshotContext;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.operators.OutputTypeConfigurable;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;

/**
 * Runs one worker: sends it batches, emits its output, and keeps its state.
 *
 * <p>The state is opaque. On a restore every subtask gets all the shared entries, and each own
 * entry goes to one subtask.
 */
public final class WorkerOperator extends AbstractStreamOperator<Object>
        implements OneInputStreamOperator<Object, Object>,
                BoundedOneInput,
                ProcessingTimeCallback,
                OutputTypeConfigurable<Object> {
    private static final long serialVersionUID = 1L;
    private static final int MAX_BATCH_BYTES = 2 << 20;
    private static final long TICK_MILLIS = 100;

    private final String id = UUID.randomUUID().toString();
    private final String task;
    private final Batch batch;
    private final int maxRows;
    private final long interval;
    private final Configuration python;
    private final boolean routed, shipsFiles;

    private transient Worker worker;
    private transient PythonFiles files;
    private transient ListState<byte[]> sharedState, ownState;
    private transient List<byte[]> shared, own;
    private transient int rows;
    private transient long lastSent, restoredFrom;
    private transient boolean ended, inGraph;

    WorkerOperator(
            JsonNode stage, Batch batch, boolean routed, Configuration python, boolean shipsFiles) {
        this.task = stage.required("task").asText();
        this.maxRows = stage.required("batch_rows").asInt();
        this.interval = stage.required("batch_millis").asLong();
        this.batch = batch;
        this.routed = routed;
        this.python = python;
        this.shipsFiles = shipsFiles;
    }

    /** Flink calls this as it builds a job's graph. */
    @Override
    public void setOutputType(TypeInformation<Object> type, ExecutionConfig config) {
        inGraph = true;
    }

    public boolean isInGraph() {
        return inGraph;
    }

    @Override
    public void initializeState(StateInitializationContext context) throws Exception {
        restoredFrom = context.getRestoredCheckpointId().orElse(0L);
        OperatorStateStore store = context.getOperatorStateStore();
        // Union state stops checkpoints once some subtasks have finished and others have not.
        // That cannot happen behind a Router, and without one it does not matter who gets an entry.
        sharedState =
                routed
                        ? store.getUnionListState(describe("shared"))
                        : store.getListState(describe("shared"));
        ownState = store.getListState(describe("own"));
    }

    private static ListStateDescriptor<byte[]> describe(String name) {
        return new ListStateDescriptor<byte[]>(name, BytePrimitiveArraySerializer.INSTANCE);
    }

    @Override
    public void open() throws Exception {
        ProcessBuilder command = Python.onTaskManager(python);
        if (shipsFiles) {
            String[] scratch = getRuntimeContext().getTaskManagerRuntimeInfo().getTmpDirectories();
            files = new PythonFiles(python, getRuntimeContext(), scratch, command);
        }
        worker = new Worker(command, new Metrics(getRuntimeContext()));
        restore(Worker.SHARED_STATE, sharedState);
        restore(Worker.OWN_STATE, ownState);
        ObjectNode open = Worker.command("open").put("task", task).put("routed", routed);
        int subtask = getRuntimeContext().getTaskInfo().getIndexOfThisSubtask();
        open.put("subtask", subtask).put("name", id + "-" + restoredFrom + "-" + subtask);
        open.put("parallelism", getRuntimeContext().getTaskInfo().getNumberOfParallelSubtasks());
        Configuration job = getRuntimeContext().getJobConfiguration();
        Duration every = (Duration) job.get(CheckpointingOptions.CHECKPOINTING_INTERVAL);
        boolean streaming = getContainingTask().getEnvironment().getJobType() == JobType.STREAMING;
        open.put("checkpoint_millis", streaming && every != null ? every.toMillis() : 0L);
        worker.send(open);
        lastSent = System.nanoTime();
        long tick = Math.min(interval, TICK_MILLIS);
        getProcessingTimeService().scheduleWithFixedDelay(this, tick, tick);
    }

    @SuppressWarnings("unchecked")
    private void restore(byte kind, ListState<byte[]> state) throws Exception {
        for (Object entry : (Iterable<byte[]>) state.get()) {
            worker.send(kind, (byte[]) entry);
        }
        state.clear();
    }

    @Override
    public void processElement(StreamRecord<Object> record) throws Exception {
        int size = batch.add(record.getValue());
        if (++rows >= maxRows || size >= MAX_BATCH_BYTES) {
            sendBatch();
        }
    }

    private void sendBatch() throws Exception {
        if (rows > 0) {
            worker.send(Worker.DATA, batch.take(rows));
            rows = 0;
        }
        lastSent = System.nanoTime();
        receive(false);
    }

    @Override
    public void onProcessingTime(long time) throws Exception {
        if (ended) {
            return;
        }
        // While the worker is busy, a partial batch may as well go on filling.
        if (worker.isIdle()) {
            if (System.nanoTime() - lastSent >= interval * 1000000L) {
                sendBatch();
            }
            worker.send(Worker.command("tick"));
        }
        receive(false);
    }

    /** Takes what the worker has sent; if asked to wait, everything up to its next answer. */
    private void receive(boolean wait) throws Exception {
        for (Worker.Frame frame = worker.receive(wait);
                frame != null;
                frame = worker.receive(wait)) {
            if (frame.kind == Worker.ANSWER) {
                return;
            } else if (frame.kind == Worker.OUTPUT) {
                output.collect(new StreamRecord<Object>(frame.body));
            } else {
                (frame.kind == Worker.SHARED_STATE ? shared : own).add(frame.body);
            }
        }
    }

    private void call(JsonNode command) throws Exception {
        sendBatch();
        worker.send(command);
        receive(true);
    }

    /** Here and not in snapshotState, so that the last output goes ahead of the barrier. */
    @Override
    public void prepareSnapshotPreBarrier(long checkpoint) throws Exception {
        shared = new ArrayList<byte[]>();
        own = new ArrayList<byte[]>();
        call(Worker.command("snapshot").put("checkpoint", checkpoint));
    }

    @Override
    public void snapshotState(StateSnapshotContext context) throws Exception {
        super.snapshotState(context);
        sharedState.update(shared);
        ownState.update(own);
    }

    @Override
    public void notifyCheckpointComplete(long checkpoint) throws Exception {
        super.notifyCheckpointComplete(checkpoint);
        call(Worker.command("completed").put("checkpoint", checkpoint));
    }

    @Override
    public void endInput() throws Exception {
        ended = true;
        call(Worker.command("finish"));
    }

    @Override
    public void close() throws Exception {
        try {
            if (worker != null
                    && !getContainingTask().isCanceled()
                    && !getContainingTask().isFailing()) {
                worker.send(Worker.command("close"));
                while (worker.receive(true).kind != Worker.ANSWER) {
                    // Output that follows the last checkpoint is made again after a restore.
                }
            }
        } finally {
            if (worker != null) {
                worker.kill();
            }
            if (files != null) {
                files.close();
            }
            super.close();
        }
    }
}
