"""Change events, real and made up, and a sink to give them to."""

import json
from contextlib import contextmanager
from pathlib import Path

from spanner_sink import SpannerWriterOptions
from spanner_sink.debezium import Debezium, DebeziumSink
from spanner_sink.replication import HoldOptions, ReplicaWriter
from tests.helpers import QUICK

EVENTS = Path(__file__).with_name("events")
UNAVAILABLE = "__debezium_unavailable_value"


def real(name):
    return (EVENTS / f"{name}.json").read_bytes().splitlines()


def event(op, before=None, after=None, *, table="T", fields=None, **source):
    """`fields` maps columns to their schemas."""
    payload = {"before": before, "after": after, "op": op, "source": {"table": table, **source}}
    if fields is None:
        return json.dumps(payload)
    row = {"field": "after", "fields": [{"field": name, **each} for name, each in fields.items()]}
    return json.dumps({"schema": {"fields": [row]}, "payload": payload})


def replica(local, on_failure=None, **arguments):
    return ReplicaWriter(
        local.database,
        emulator_endpoint=local.endpoint,
        options=SpannerWriterOptions(**QUICK),
        hold=HoldOptions(timeout=2),
        alone=True,
        on_failure=on_failure,
        **arguments,
    )


@contextmanager
def sink(local, on_failure=None, **settings):
    with replica(local, on_failure) as writer:
        yield DebeziumSink(writer, Debezium(**settings))
        writer.end_input()


def apply(local, events, message_keys=None, on_failure=None, **settings):
    with sink(local, on_failure, **settings) as opened:
        opened.write_many(events, message_keys, positions=range(len(events)))
