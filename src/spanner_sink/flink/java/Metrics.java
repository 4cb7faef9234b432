package spannersink;

import org.apache.flink.api.common.accumulators.LongCounter;
import org.apache.flink.api.common.functions.RuntimeContext;
import org.apache.flink.metrics.Gauge;
import org.apache.flink.metrics.MetricGroup;
import org.apache.flink.metrics.SimpleCounter;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

import java.util.HashMap;
import java.util.Map;

/** Publishes the numbers that a worker reports, each as [kind, name, value]. */
final class Metrics {
    private final RuntimeContext task;
    private final Map<String, Value> values = new HashMap<String, Value>();

    private static final class Value implements Gauge<Object> {
        final SimpleCounter counter = new SimpleCounter();
        LongCounter accumulator;

        @Override
        public Object getValue() {
            return Long.valueOf(counter.getCount());
        }
    }

    Metrics(RuntimeContext task) {
        this.task = task;
    }

    void update(JsonNode report) {
        for (int at = 0; at < report.size(); at++) {
            String kind = report.required(at).required(0).asText(),
                    name = report.required(at).required(1).asText();
            Value value = (Value) values.get(name);
            if (value == null) {
                value = register(kind, name);
                values.put(name, value);
            }
            long change = report.required(at).required(2).asLong() - value.counter.getCount();
            value.counter.inc(change);
            if (value.accumulator != null) {
                value.accumulator.add(change);
            }
        }
    }

    private Value register(String kind, String name) {
        Value value = new Value();
        if (kind.equals("accumulator")) {
            value.accumulator = task.getLongCounter(name);
            return value;
        }
        MetricGroup group = task.getMetricGroup();
        String[] path = name.split("\\.");
        for (int at = 0; at < path.length - 1; at++) {
            String[] pair = path[at].split("=");
            group = pair.length == 2 ? group.addGroup(pair[0], pair[1]) : group.addGroup(pair[0]);
        }
        if (kind.equals("gauge")) {
            group.gauge(path[path.length - 1], value);
        } else {
            group.counter(path[path.length - 1], value.counter);
        }
        return value;
    }
}
