"""A writer's metrics, under their names in Flink."""

import json
from collections.abc import Mapping

from spanner_sink.flink.task import Metric
from spanner_sink.replication import ReplicaMetrics

ACCUMULATOR = "spanner-sink "
"""Starts the names of the accumulators, from which a client can sum up a job."""
TOTALS = ("received", "written", "refused", "skipped")

Cause = tuple[str | None, str | None, str, str]
"""A refusal's table, column, status and reason."""


def flink_metrics(now: ReplicaMetrics, causes: Mapping[Cause, int]) -> list[Metric]:
    counters = {
        "numRecordsSend": now.written,
        "numBytesSend": now.bytes,
        "numRecordsSendErrors": now.refused,
        **{
            f"spanner.{n}": getattr(now, n)
            for n in (*TOTALS, "retried", "requests", "bytes", "superseded")
        },
        **{f"spanner.status={name}.errors": count for name, count in now.errors.items()},
    }
    gauges = {
        "currentSendTime": now.latency_p50 * 1000,
        "spanner.held": now.held,
        "spanner.held_bytes": now.held_bytes,
        "spanner.oldest_held_ms": now.oldest_held_seconds * 1000,
        "spanner.in_flight_limit": now.in_flight_limit,
        "spanner.latency_p50_ms": now.latency_p50 * 1000,
        "spanner.latency_p99_ms": now.latency_p99 * 1000,
    }
    return [
        *(("counter", name, value) for name, value in counters.items()),
        *(("gauge", name, round(value)) for name, value in gauges.items()),
        *(("accumulator", ACCUMULATOR + name, getattr(now, name)) for name in TOTALS),
        *(("accumulator", ACCUMULATOR + json.dumps(cause), n) for cause, n in causes.items()),
    ]
