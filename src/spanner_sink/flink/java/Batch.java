package spannersink;

import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.core.memory.DataOutputSerializer;

import java.io.IOException;
import java.io.Serializable;

/** Collects records for the worker's next data frame. */
abstract class Batch implements Serializable {
    private static final long serialVersionUID = 1L;

    /** Adds a record, and returns the batch's size in bytes. */
    abstract int add(Object record) throws IOException;

    /** Returns the frame for this many records, and empties the batch. */
    abstract byte[] take(int count) throws IOException;

    /** A count, and then the records one after another as a Flink serializer writes them. */
    static final class OfRecords extends Batch {
        private static final long serialVersionUID = 1L;
        private final TypeSerializer<Object> serializer;
        private transient DataOutputSerializer buffer;

        OfRecords(TypeSerializer<Object> serializer) {
            this.serializer = serializer;
        }

        @Override
        int add(Object record) throws IOException {
            if (buffer == null) {
                buffer = new DataOutputSerializer(1 << 16);
                buffer.writeInt(0);
            }
            serializer.serialize(record, buffer);
            return buffer.length();
        }

        @Override
        byte[] take(int count) throws IOException {
            buffer.writeIntUnsafe(count, 0);
            byte[] frame = buffer.getCopyOfBuffer();
            buffer.setPosition(4);
            return frame;
        }
    }
}
