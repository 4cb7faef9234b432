"""A DataStream of order events, written to two tables through a serializer."""

import json
import sys

from pyflink.datastream import StreamExecutionEnvironment

from spanner_sink import Mutation
from spanner_sink.flink import SpannerSink
from spanner_sink.replication import HoldOptions
from spanner_sink.testing import LocalSpanner

DDL = """
CREATE TABLE Orders (OrderId INT64 NOT NULL, Customer STRING(MAX)) PRIMARY KEY (OrderId);
CREATE TABLE OrderLines (OrderId INT64 NOT NULL, Line INT64 NOT NULL, Item STRING(MAX))
  PRIMARY KEY (OrderId, Line), INTERLEAVE IN PARENT Orders ON DELETE CASCADE;
"""
EVENTS = [
    '{"type": "placed", "order": 1, "customer": "c-17", "items": ["tea", "pot"]}',
    '{"type": "placed", "order": 2, "customer": "c-42", "items": ["mug"]}',
    '{"type": "viewed", "order": 1}',
    '{"type": "cancelled", "order": 2}',
    '{"type": "placed", "order": 3}',
]


def serialize(event):
    order = event["order"]
    if event["type"] == "cancelled":
        return Mutation.delete("Orders", order)
    if event["type"] != "placed":
        return None
    return [
        Mutation.insert_or_update("Orders", {"OrderId": order, "Customer": event["customer"]}),
        *(
            Mutation.insert_or_update("OrderLines", {"OrderId": order, "Line": line, "Item": item})
            for line, item in enumerate(event["items"], 1)
        ),
    ]


def main():
    with LocalSpanner(DDL) as local:
        env = StreamExecutionEnvironment.get_execution_environment().set_parallelism(2)
        env.set_python_executable(sys.executable)
        # Parsed in one subtask and then keyed, so that each order's events keep their order.
        events = env.from_collection(EVENTS).map(json.loads).set_parallelism(1)
        by_order = events.key_by(lambda event: event["order"])

        # No event deletes an order's lines, so its delete need not wait for theirs.
        hold = HoldOptions(cascade="at-once")
        sink = SpannerSink(local.database, emulator_endpoint=local.endpoint, hold=hold)
        write = sink.write_stream(by_order, serialize, emit_refused=True)
        # Route these anywhere. Collecting them here also runs the job.
        with write.refused.execute_and_collect() as refused:
            for failure in refused:
                print("Refused:", failure.input, failure.message)

        print("Orders:", local.rows("Orders"))
        print("OrderLines:", local.rows("OrderLines"))


if __name__ == "__main__":
    main()
