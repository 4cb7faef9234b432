"""A changelog in which 5% of the changes delete a parent, with and without its foreign key.

    python -m benchmarks.parent_deletes [CHANGES ...]

The same rows go through `ReplicaWriter` to the counting server twice: as the tables stand, and
after the foreign key is dropped. Every call takes 20 ms. The time runs until `flush` returns.
"""

import statistics
import sys
import time
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from benchmarks.server import Server, counting_server
from benchmarks.workloads import WORKLOADS
from spanner_sink.replication import ReplicaWriter

LATENCY, REPEATS, CHANGES_PER_BATCH = 0.020, 7, 5_000

Batch = tuple[str, pa.Table, np.ndarray]


def changelog(changes: int) -> Iterator[Batch]:
    """A fifth are of parents, and a quarter of the parents go, with their four children."""
    parents, children = WORKLOADS["foreign-key"].generate(changes).values()
    deleted = np.random.default_rng(0).random(len(parents)) < 0.25
    step = CHANGES_PER_BATCH // 5
    for start in range(0, len(parents), step):
        yield "Bills", parents.slice(start, step), deleted[start : start + step]
        some = children.slice(4 * start, 4 * step)
        yield "BillLines", some, deleted[some["Id"].to_numpy()]


def measure(server: Server, batches: list[Batch]) -> tuple[float, int]:
    """The median seconds, and the commits of one run."""
    seconds = []
    for _ in range(REPEATS):
        with ReplicaWriter(server.database, emulator_endpoint=server.endpoint) as writer:
            writer.table("Bills"), writer.table("BillLines")
            server.reset(LATENCY)
            start = time.perf_counter()
            for table, rows, deletes in batches:
                writer.write_arrow(table, rows, deletes=deletes)
            writer.flush()
            seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), int(server.counters()["writes"])


def main(sizes: list[int]) -> None:
    inputs = {size: list(changelog(size)) for size in sizes}
    with counting_server() as server:
        constrained = {size: measure(server, batches) for size, batches in inputs.items()}
        with ReplicaWriter(server.database, emulator_endpoint=server.endpoint) as writer:
            [key] = writer.table("BillLines").foreign_keys
            writer.client.update_ddl([f"ALTER TABLE BillLines DROP CONSTRAINT {key.name}"])
        free = {size: measure(server, batches) for size, batches in inputs.items()}
    print("| Changes | With the foreign key | Without | Ratio | Commits |\n|---|---|---|---|---|")
    for size in sizes:
        (slow, commits), (fast, fewest) = constrained[size], free[size]
        rates = f"{size / slow:,.0f}/s | {size / fast:,.0f}/s"
        print(f"| {size:,} | {rates} | {fast / slow:.2f} | {commits} against {fewest} |")


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [10_000, 500_000])
