package spannersink;

import org.apache.flink.core.io.IOReadableWritable;
import org.apache.flink.runtime.io.network.api.writer.SubtaskStateMapper;
import org.apache.flink.runtime.plugable.SerializationDelegate;
import org.apache.flink.streaming.runtime.partitioner.StreamPartitioner;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.table.data.RowData;
import org.apache.flink.util.MathUtils;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Objects;

/**
 * Gives each record a route, from 0 to 32,767, and sends it to subtask route % parallelism.
 *
 * <p>Checkpoints record routes, so a row's route must be the same in every release. It is not a
 * keyBy, whose input batch mode would sort, nor a partitionCustom, which a job with unaligned
 * checkpoints cannot have.
 */
@SuppressWarnings("rawtypes") // Janino makes no bridge methods.
final class Router extends StreamPartitioner {
    private static final long serialVersionUID = 1L;
    private final Field[] key;
    private final int base;

    /** Rows go by these fields; with none, all take the base route. */
    Router(Field[] key, int base) {
        this.key = key;
        this.base = base;
        disableUnalignedCheckpoints();
    }

    int route(Object record) {
        if (record instanceof byte[]) { // A worker's output starts with its route.
            return ByteBuffer.wrap((byte[]) record).getShort();
        }
        int hash = 0;
        for (Field field : key) {
            Object value = field.read((RowData) record);
            hash =
                    31 * hash
                            + (value instanceof byte[]
                                    ? Arrays.hashCode((byte[]) value)
                                    : Objects.hashCode(value));
        }
        return key.length == 0 ? base : MathUtils.murmurHash(hash) & 0x7fff;
    }

    @Override
    public int selectChannel(IOReadableWritable wrapped) {
        StreamRecord record = (StreamRecord) ((SerializationDelegate) wrapped).getInstance();
        return numberOfChannels == 1 ? 0 : route(record.getValue()) % numberOfChannels;
    }

    @Override
    public StreamPartitioner copy() {
        return new Router(key, base);
    }

    @Override
    public SubtaskStateMapper getDownstreamSubtaskStateMapper() {
        return SubtaskStateMapper.FULL;
    }

    @Override
    public boolean isPointwise() {
        return false;
    }

    @Override
    public String toString() {
        return "SPANNER";
    }
}
