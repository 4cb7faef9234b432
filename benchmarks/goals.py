"""The ratios that the project holds itself to."""

from dataclasses import dataclass

from benchmarks.plan import FLINK_SIZE, FULL_SIZE
from benchmarks.workloads import WORKLOADS


@dataclass(frozen=True)
class Goal:
    label: str
    ours: str
    against: str
    """Globs of contenders; the best of them counts."""
    metric: str
    latency_ms: int
    must: float | None = None
    aim: float | None = None
    size: int = FULL_SIZE
    workload: str = "sequential"
    against_workload: str | None = None


def against_peers(java: str) -> list[Goal]:
    """`java` names the Java connector, or what stood in for it."""
    return [
        Goal("`write_arrow`", "write_arrow", "adbc/defaults", "cpu_rate", 0, 2, 3),
        Goal("`write_arrow`", "write_arrow", "adbc/defaults", "rate", 20, 3, 6),
        Goal(
            "`write_arrow`, 2,000 rows a request", "write_arrow/large-batches", "adbc/*", "rate", 20
        ),
        Goal("`write_arrow`", "write_arrow", "google/*", "cpu_rate", 0, 5),
        Goal("`write_rows`", "write_rows", "google/*", "cpu_rate", 0, 5, 8),
        Goal("`write`", "write", "google/*", "cpu_rate", 0, 2, 4),
        Goal("`load`, CSV", "load-csv", "adbc-csv/defaults", "rate", 20, 3, 5),
        Goal("`load`, Parquet", "load-parquet", "adbc-parquet/defaults", "rate", 20, 3, 5),
        Goal("Flink Table", "flink-table", java, "rate", 20, 3, 8, FLINK_SIZE),
        Goal("Flink SQL", "flink-sql", java, "rate", 20, 3, 8, FLINK_SIZE),
        Goal("Flink DataStream", "flink-datastream", java, "rate", 20, 1.5, 3, FLINK_SIZE),
        Goal("Flink Table", "flink-table", java, "rate", 0, size=FLINK_SIZE),
        Goal("Flink SQL", "flink-sql", java, "rate", 0, size=FLINK_SIZE),
        Goal("Flink DataStream", "flink-datastream", java, "rate", 0, size=FLINK_SIZE),
        Goal("One row, `write` and `flush`", "write", "google/transaction", "rate", 0, 1, 2, 1),
        Goal("One row: two empty gRPC calls", "bare-grpc", "google/transaction", "rate", 0, size=1),
        Goal("One row: two empty gRPC calls", "bare-grpc", "adbc/batch-write", "rate", 20, size=1),
    ]


def _overlap(workload: str, must: float, ours: str = "write_arrow", clean: str = "") -> Goal:
    each = WORKLOADS[workload]
    label = f"{each.description}, `{ours}`"
    return Goal(
        label, ours, "write_arrow/serial", "rate", 20, must, None, each.rows, workload, clean
    )


AGAINST_SERIAL = [
    _overlap("sequential", 10),
    _overlap("zipf", 5),
    _overlap("interleaved", 5),
    _overlap("interleaved", 5, "write"),
    _overlap("foreign-key", 5),
    _overlap("foreign-key", 5, "write"),
    # Against clean rows: the serial writer would slow down too, and flatter the ratio.
    _overlap("refused", 2, clean="sequential"),
]
REPLAY_SECONDS = 60
