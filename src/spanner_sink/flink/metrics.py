"""The writer's metrics, reported as Flink's."""

from typing import Any

from spanner_sink.metrics import WriterMetrics

_COUNTERS = ("received", "written", "refused", "skipped", "retried", "requests", "bytes")


class MetricsReporter:
    def __init__(self, group: Any) -> None:
        self._group = group = group.add_group("spanner")
        self._counters = {name: group.counter(name) for name in _COUNTERS}
        self._errors: dict[str, Any] = {}
        self._last = WriterMetrics()
        # Flink's gauges hold whole numbers.
        group.gauge("in_flight_limit", lambda: self._last.in_flight_limit)
        group.gauge("latency_p50_ms", lambda: round(self._last.latency_p50 * 1000))
        group.gauge("latency_p99_ms", lambda: round(self._last.latency_p99 * 1000))

    def report(self, now: WriterMetrics) -> None:
        for name, counter in self._counters.items():
            counter.inc(getattr(now, name) - getattr(self._last, name))
        for status, count in now.errors.items():
            if status not in self._errors:
                self._errors[status] = self._group.add_group("status", status).counter("errors")
            self._errors[status].inc(count - self._last.errors.get(status, 0))
        self._last = now
