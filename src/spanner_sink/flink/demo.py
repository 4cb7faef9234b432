"""The demo's job, and the same answer worked out without Flink.

Events revise orders. An order is its latest event, and goes when that event cancels it; a
customer's row totals the orders that stand. So both tables see inserts, updates and deletes.
"""

from collections import defaultdict
from decimal import Decimal
from typing import Any

from pyflink.datastream import StreamExecutionEnvironment
from pyflink.table import StreamTableEnvironment

from spanner_sink.flink.sink import SpannerSink

EVENTS, ORDERS, CUSTOMERS, PARALLELISM = 10_000, 2_003, 101, 2

DDL = """\
CREATE TABLE DemoOrders (OrderId INT64 NOT NULL, Customer STRING(20), Total NUMERIC) \
PRIMARY KEY (OrderId);
CREATE TABLE DemoCustomers (Customer STRING(20) NOT NULL, Orders INT64, Spent NUMERIC) \
PRIMARY KEY (Customer);"""
COLUMNS = {
    "DemoOrders": ("OrderId", "Customer", "Total"),
    "DemoCustomers": ("Customer", "Orders", "Spent"),
}


def run_job(sink: SpannerSink) -> None:
    env = StreamExecutionEnvironment.get_execution_environment().set_parallelism(PARALLELISM)
    t_env = StreamTableEnvironment.create(env)
    t_env.execute_sql(f"""
        CREATE TABLE events (n BIGINT) WITH (
          'connector' = 'datagen', 'rows-per-second' = '1000000',
          'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '{EVENTS}')""")
    t_env.execute_sql(f"""
        CREATE VIEW orders AS
        SELECT OrderId, 'customer-' || CAST(latest % {CUSTOMERS} AS STRING) AS Customer,
               CAST(latest * 0.01 AS DECIMAL(12, 2)) AS Total
        FROM (SELECT n % {ORDERS} AS OrderId, MAX(n) AS latest FROM events GROUP BY n % {ORDERS})
        WHERE latest % 7 <> 0""")
    customers = """
        SELECT Customer, COUNT(*) AS Orders, SUM(Total) AS Spent FROM orders GROUP BY Customer"""
    sink.write_table(t_env.from_path("orders"), "DemoOrders")
    sink.write_table(t_env.sql_query(customers), "DemoCustomers")
    env.execute("spanner-sink demo")


def expected_rows() -> dict[str, list[tuple[Any, ...]]]:
    """Each table's rows in key order, from applying the events one at a time."""
    orders: dict[int, tuple[str, Decimal]] = {}
    for n in range(1, EVENTS + 1):
        orders.pop(n % ORDERS, None)
        if n % 7:
            orders[n % ORDERS] = (f"customer-{n % CUSTOMERS}", Decimal(n) / 100)
    totals = defaultdict(list)
    for customer, total in orders.values():
        totals[customer].append(total)
    return {
        "DemoOrders": sorted((key, *order) for key, order in orders.items()),
        "DemoCustomers": sorted((name, len(each), sum(each)) for name, each in totals.items()),
    }
