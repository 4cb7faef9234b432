package spannersink;

import org.apache.flink.table.data.ArrayData;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.types.logical.ArrayType;
import org.apache.flink.table.types.logical.LogicalType;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;

/** Rows as column buffers. columns.py chooses each column's layout, and reads the frame. */
final class RowBatch extends Batch {
    private static final long serialVersionUID = 1L;
    private static final int BOOLEAN = 0, LONG = 1, FLOAT = 2, DOUBLE = 3, DECIMAL = 4;
    private static final int TIMESTAMP = 5, STRING = 6, BYTES = 7, OBJECT_TEXT = 8, JSON = 9;
    private static final int NULL = 10, ARRAY = 16;

    private final Field[] fields;
    private final int[] layouts;
    private final Router router;
    private transient List<Buffer> buffers;
    private transient Buffer kinds, routes;
    private transient Column[] columns;
    private transient int size;

    RowBatch(Field[] fields, int[] layouts, Router router) {
        this.fields = fields;
        this.layouts = layouts;
        this.router = router;
    }

    @Override
    int add(Object record) throws java.io.IOException {
        if (buffers == null) {
            buffers = new ArrayList<Buffer>();
            kinds = new Buffer();
            routes = new Buffer();
            columns = new Column[fields.length];
            for (int at = 0; at < fields.length; at++) {
                columns[at] = new Column(fields[at].type, layouts[at]);
            }
        }
        RowData row = (RowData) record;
        kinds.room(1).put(row.getRowKind().toByteValue());
        routes.room(2).putShort((short) router.route(row));
        for (int at = 0; at < fields.length; at++) {
            columns[at].add(fields[at].read(row));
        }
        return size;
    }

    /** Each buffer after its length, padded to eight bytes, in the order they were made. */
    @Override
    byte[] take(int count) {
        ByteBuffer frame = allocate(size + 16 * buffers.size());
        for (Buffer buffer : buffers) {
            ByteBuffer bytes = buffer.bytes;
            frame.putLong((long) bytes.position()).put(bytes.array(), 0, bytes.position());
            frame.position((frame.position() + 7) & ~7);
            // A buffer that one large value has grown does not stay large.
            buffer.bytes = bytes.capacity() / 4 > bytes.position() + 64 ? allocate(64) : bytes;
            buffer.bytes.position(0);
        }
        size = 0;
        return frame.array();
    }

    private static ByteBuffer allocate(int capacity) {
        return ByteBuffer.allocate(capacity).order(ByteOrder.LITTLE_ENDIAN);
    }

    private final class Buffer {
        ByteBuffer bytes = allocate(64);

        Buffer() {
            buffers.add(this);
        }

        ByteBuffer room(int length) {
            size += length;
            if (bytes.remaining() < length) {
                bytes =
                        allocate(2 * bytes.position() + length)
                                .put(bytes.array(), 0, bytes.position());
            }
            return bytes;
        }
    }

    /** Whether each value is present; its fixed part, or where it ends; and its variable part. */
    private final class Column {
        private final Buffer present = new Buffer(), fixed = new Buffer(), rest = new Buffer();
        private final LogicalType type;
        private final int layout;
        private Column elements;
        private ArrayData.ElementGetter getter;

        Column(LogicalType type, int layout) {
            this.type = type;
            this.layout = Math.min(layout, ARRAY);
            if (layout >= ARRAY) {
                LogicalType element = ((ArrayType) type).getElementType();
                elements = new Column(element, layout - ARRAY);
                getter = layout == ARRAY + NULL ? null : ArrayData.createElementGetter(element);
            }
        }

        void add(Object value) throws java.io.IOException {
            boolean isNull = value == null;
            present.room(1).put((byte) (isNull ? 0 : 1));
            switch (layout) {
                case NULL:
                    break;
                case BOOLEAN:
                    fixed.room(1).put((byte) (Boolean.TRUE.equals(value) ? 1 : 0));
                    break;
                case LONG:
                    fixed.room(8).putLong(isNull ? 0L : ((Number) value).longValue());
                    break;
                case FLOAT:
                    fixed.room(4).putFloat(isNull ? 0f : ((Float) value).floatValue());
                    break;
                case DOUBLE:
                    fixed.room(8).putDouble(isNull ? 0d : ((Double) value).doubleValue());
                    break;
                case DECIMAL:
                    addDecimal((DecimalData) value);
                    break;
                case TIMESTAMP:
                    fixed.room(8).putLong(isNull ? 0L : ((TimestampData) value).getMillisecond());
                    rest.room(4)
                            .putInt(isNull ? 0 : ((TimestampData) value).getNanoOfMillisecond());
                    break;
                case ARRAY:
                    ArrayData array = (ArrayData) value;
                    for (int at = 0; !isNull && at < array.size(); at++) {
                        elements.add(
                                array.isNullAt(at)
                                        ? (Object) null
                                        : getter.getElementOrNull(array, at));
                    }
                    fixed.room(4).putInt(elements.present.bytes.position());
                    break;
                default:
                    if (!isNull) {
                        byte[] bytes = toBytes(value);
                        rest.room(bytes.length).put(bytes);
                    }
                    fixed.room(4).putInt(rest.bytes.position());
            }
        }

        private byte[] toBytes(Object value) throws java.io.IOException {
            switch (layout) {
                case STRING:
                    return ((StringData) value).toBytes();
                case BYTES:
                    return (byte[]) value;
                case JSON:
                    return Worker.JSON.writeValueAsBytes(Field.toJson(value, type));
                default:
                    return value.toString().getBytes(StandardCharsets.UTF_8);
            }
        }

        /** The unscaled value, as a 128-bit integer. */
        private void addDecimal(DecimalData value) {
            ByteBuffer out = fixed.room(16);
            if (value == null || value.isCompact()) {
                long unscaled = value == null ? 0L : value.toUnscaledLong();
                out.putLong(unscaled).putLong(unscaled >> 63);
            } else {
                java.math.BigInteger unscaled = value.toBigDecimal().unscaledValue();
                out.putLong(unscaled.longValue()).putLong(unscaled.shiftRight(64).longValue());
            }
        }
    }
}
