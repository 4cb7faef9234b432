"""An updating Table: running totals by customer, kept current in Spanner."""

from pyflink.datastream import StreamExecutionEnvironment
from pyflink.table import StreamTableEnvironment
from pyflink.table.expressions import col

from spanner_sink.flink import SpannerSink
from spanner_sink.testing import LocalSpanner

DDL = "CREATE TABLE Totals (Customer STRING(MAX), Orders INT64, Spent INT64) PRIMARY KEY (Customer)"


def main():
    with LocalSpanner(DDL) as local:
        env = StreamExecutionEnvironment.get_execution_environment().set_parallelism(2)
        t_env = StreamTableEnvironment.create(env)
        orders = t_env.from_elements(
            [("c-17", 30), ("c-42", 5), ("c-17", 12)], ["Customer", "Amount"]
        )
        totals = orders.group_by(col("Customer")).select(
            col("Customer"), col("Amount").count.alias("Orders"), col("Amount").sum.alias("Spent")
        )

        sink = SpannerSink(local.database, emulator_endpoint=local.endpoint)
        sink.write_table(totals, "Totals")
        env.execute()

        print("Totals:", local.rows("Totals"))


if __name__ == "__main__":
    main()
