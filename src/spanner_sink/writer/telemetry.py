"""Metrics and a span for each write attempt, through the OpenTelemetry API."""

import weakref
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

from spanner_sink.core.actions import Send
from spanner_sink.core.outcomes import Outcome
from spanner_sink.errors import ConfigurationError
from spanner_sink.metrics import WriterMetrics

try:
    from opentelemetry import metrics, trace
except ImportError:
    raise ConfigurationError("opentelemetry=True needs the extra of that name") from None

_NAME = "spanner_sink"
_COUNTERS = (
    "received",
    "written",
    "refused",
    "skipped",
    "retried",
    "possibly_repeated",
    "requests",
    "bytes",
)
_GAUGES = ("buffered", "in_flight", "in_flight_limit")
_open: "weakref.WeakSet[Telemetry]" = weakref.WeakSet()
_closed: dict[tuple[str, str], int] = {}
"""What closed writers counted, by database and field, so that no counter ever falls."""


def _observe(field: str, _: object) -> Iterable[Any]:
    totals = {
        database: value for (database, name), value in _closed.copy().items() if name == field
    }
    for each in list(_open):
        totals[each.database] = totals.get(each.database, 0) + getattr(each.snapshot(), field)
    return [metrics.Observation(value, {"db.namespace": name}) for name, value in totals.items()]


@cache
def _instruments() -> Any:
    """An instrument can be registered only once, so each one sums the process's writers."""
    meter = metrics.get_meter(_NAME)
    for field in _COUNTERS:
        meter.create_observable_counter(f"{_NAME}.{field}", [partial(_observe, field)])
    for field in _GAUGES:
        meter.create_observable_gauge(f"{_NAME}.{field}", [partial(_observe, field)])
    return meter.create_histogram(f"{_NAME}.attempt.duration", unit="s")


class Telemetry:
    def __init__(self, database: str, snapshot: Callable[[], WriterMetrics]) -> None:
        self.database, self.snapshot = database, snapshot
        self._tracer, self._durations = trace.get_tracer(_NAME), _instruments()
        _open.add(self)

    def start(self, send: Send) -> Callable[[Outcome, float], None]:
        """Returns what to call with the attempt's outcome and duration."""
        operation = "BatchWrite" if send.batch_write else "Commit"
        labels = {"db.namespace": self.database, "db.operation.name": operation}
        span = self._tracer.start_span(
            operation,
            trace.set_span_in_context(trace.INVALID_SPAN),  # A commit serves many callers.
            trace.SpanKind.CLIENT,
            {
                **labels,
                "db.system.name": "gcp.spanner",
                "db.operation.batch.size": len(send.rows),
                f"{_NAME}.tables": sorted({run.shape.table_name for run in send.runs}),
                f"{_NAME}.bytes": send.size,
            },
        )

        def end(outcome: Outcome, seconds: float) -> None:
            # Only the code: Spanner's message may quote a row.
            if code := next((each.status.code for each in outcome.verdicts if each.status), None):
                labels["error.type"] = code
                span.set_attribute("error.type", code)
                span.set_status(trace.StatusCode.ERROR)
            span.end()
            self._durations.record(seconds, labels)

        return end

    def close(self) -> None:
        _open.discard(self)
        last = self.snapshot()
        for field in _COUNTERS:
            key = self.database, field
            _closed[key] = _closed.get(key, 0) + getattr(last, field)
