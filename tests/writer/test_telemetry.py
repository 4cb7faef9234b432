"""Metrics and spans reach OpenTelemetry's providers, with no row value in them."""

import json
import subprocess
import sys

from tests.helpers import KV

# The providers can be set once in a process.
PROGRAM = """
import json, sys
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from spanner_sink import Mutation, SpannerWriter

reader, spans, provider = InMemoryMetricReader(), InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))
for key in (1, 2):
    with SpannerWriter(sys.argv[1], emulator_endpoint=sys.argv[2], opentelemetry=True) as writer:
        writer.write(Mutation.insert("T", {"Id": key, "V": 987654}))
[scope] = [s for s in reader.get_metrics_data().resource_metrics[0].scope_metrics
           if s.scope.name == "spanner_sink"]
values = {m.name: getattr(m.data.data_points[0], "value", None) for m in scope.metrics}
print(json.dumps([values, [(s.name, dict(s.attributes)) for s in spans.get_finished_spans()]]))
"""


def test_a_span_for_each_attempt_and_counters_that_outlive_their_writers(embedded):
    local = embedded(KV)
    local.faults.next("Commit").fail("ABORTED", "over key 987654")
    command = [sys.executable, "-c", PROGRAM, local.database, local.endpoint]
    output = subprocess.check_output(command, text=True, timeout=100)
    values, spans = json.loads(output)
    assert (values["spanner_sink.written"], values["spanner_sink.retried"]) == (2, 1)
    assert "spanner_sink.attempt.duration" in values
    assert [(name, labels.get("error.type")) for name, labels in spans] == [
        ("Commit", "ABORTED"),
        ("Commit", None),
        ("Commit", None),
    ]
    assert spans[0][1]["spanner_sink.tables"] == ["T"]
    assert "987654" not in output
