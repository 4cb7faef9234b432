package spannersink;

import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.util.RawValue;
import org.apache.flink.table.data.ArrayData;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.MapData;
import org.apache.flink.table.data.RawValueData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.types.logical.IntType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.LogicalTypeRoot;
import org.apache.flink.table.types.logical.RawType;
import org.apache.flink.table.types.logical.utils.LogicalTypeChecks;

import java.io.Serializable;
import java.time.LocalDate;
import java.time.LocalTime;
import java.time.format.DateTimeFormatter;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/** Reads one field of a row. */
final class Field implements Serializable {
    private static final long serialVersionUID = 1L;
    final LogicalType type;
    private final int position;
    private final RowData.FieldGetter getter;

    Field(LogicalType type, int position) {
        this.type = type;
        this.position = position;
        // As NOT NULL, since read() has looked.
        getter =
                type.is(LogicalTypeRoot.NULL)
                        ? null
                        : RowData.createFieldGetter(type.copy(false), position);
    }

    @SuppressWarnings("unchecked")
    Object read(RowData row) {
        if (row.isNullAt(position)) {
            return null;
        }
        Object value = getter.getFieldOrNull(row);
        if (type instanceof RawType) {
            TypeSerializer<Object> serializer = ((RawType<Object>) type).getTypeSerializer();
            return ((RawValueData<Object>) value).toObject(serializer);
        }
        return value;
    }

    /** A nested value as Jackson takes it, spelled as Flink's JSON_STRING spells it. */
    static Object toJson(Object value, LogicalType type) {
        if (value == null) {
            return null;
        }
        List<LogicalType> parts = type.getChildren();
        Map<String, Object> object = new TreeMap<String, Object>();
        switch (type.getTypeRoot().name()) {
            case "ARRAY":
                return toJsonList((ArrayData) value, (LogicalType) parts.get(0));
            case "MAP":
            case "MULTISET":
                LogicalType item =
                        parts.size() > 1 ? (LogicalType) parts.get(1) : (LogicalType) new IntType();
                List<Object> keys =
                        toJsonList(((MapData) value).keyArray(), (LogicalType) parts.get(0));
                List<Object> items = toJsonList(((MapData) value).valueArray(), item);
                for (int at = 0; at < keys.size(); at++) {
                    if (keys.get(at) == null) {
                        throw new IllegalArgumentException("JSON cannot hold a map's NULL key");
                    }
                    object.put((String) keys.get(at), items.get(at));
                }
                return object;
            case "ROW":
            case "STRUCTURED_TYPE":
                List<String> names = LogicalTypeChecks.getFieldNames(type);
                for (int at = 0; at < names.size(); at++) {
                    Field field = new Field((LogicalType) parts.get(at), at);
                    object.put(
                            (String) names.get(at),
                            toJson(field.read((RowData) value), field.type));
                }
                return object;
            case "CHAR":
            case "VARCHAR":
                return value.toString();
            case "DECIMAL":
                return new RawValue(((DecimalData) value).toBigDecimal().toPlainString());
            case "VARIANT":
                return new RawValue(value.toString());
            case "DATE":
                return LocalDate.ofEpochDay(((Integer) value).longValue()).toString();
            case "TIME_WITHOUT_TIME_ZONE":
                return DateTimeFormatter.ISO_LOCAL_TIME.format(
                        LocalTime.ofNanoOfDay(((Integer) value).longValue() * 1000000L));
            case "TIMESTAMP_WITHOUT_TIME_ZONE":
                return DateTimeFormatter.ISO_LOCAL_DATE_TIME.format(
                        ((TimestampData) value).toLocalDateTime());
            case "TIMESTAMP_WITH_LOCAL_TIME_ZONE":
                return DateTimeFormatter.ISO_LOCAL_DATE_TIME.format(
                                ((TimestampData) value).toLocalDateTime())
                        + "Z";
            default:
                return value;
        }
    }

    private static List<Object> toJsonList(ArrayData array, LogicalType element) {
        List<Object> list = new ArrayList<Object>();
        for (int at = 0; at < array.size(); at++) {
            Object item =
                    array.isNullAt(at)
                            ? (Object) null
                            : ArrayData.createElementGetter(element).getElementOrNull(array, at);
            list.add(toJson(item, element));
        }
        return list;
    }
}
