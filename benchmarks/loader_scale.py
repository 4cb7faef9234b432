"""How `spanner-sink load` scales: time and peak memory at 1 million and 10 million rows.

    python -m benchmarks.loader_scale [csv] [jsonl] [parquet]

The server only acknowledges, at 20 ms a write. Exits with 1 if memory grows or time is not linear.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from benchmarks import workloads
from benchmarks.server import Server, counting_server

SIZES = (1_000_000, 10_000_000)
_STEP = 250_000

# A child's peak counts its parent's at the time of the fork, so the loader reports its own.
_LOADER = """
import atexit, pathlib, sys
from spanner_sink.cli import main
atexit.register(lambda: sys.stderr.write(pathlib.Path("/proc/self/status").read_text()))
main()
"""


def write(path: Path, rows: int) -> None:
    (table,) = workloads.sequential(_STEP).values()
    starts = range(0, rows, _STEP)
    if path.suffix == ".jsonl":
        rest = [json.dumps(row, default=str)[1:] for row in table.drop_columns("Id").to_pylist()]
        with path.open("w") as file:
            for start in starts:
                file.writelines(f'{{"Id": {n}, {text}\n' for n, text in enumerate(rest, start))
        return
    kind = csv.CSVWriter if path.suffix == ".csv" else parquet.ParquetWriter
    with kind(path, table.schema) as writer:
        for start in starts:
            writer.write_table(table.set_column(0, "Id", pa.array(np.arange(_STEP) + start)))


def measure(path: Path, rows: int, server: Server) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak MiB of the whole process."""
    server.reset(0.02)
    command = [sys.executable, "-c", _LOADER, "load", path, "--database", server.database]
    command += ["--emulator-endpoint", server.endpoint, "--progress-file", f"{path}.progress"]
    start, before = time.perf_counter(), os.times()
    status = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    seconds, cpu = time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])
    arrived = sum(count for _, count in server.acknowledged())
    if arrived != rows:
        raise RuntimeError(f"{arrived:,} of {rows:,} rows arrived")
    return seconds, cpu, int(status.partition("VmHWM:")[2].split()[0]) / 1024


def main() -> int:
    scales = True
    print("| Format | Rows | Seconds | CPU seconds | Peak MiB |\n|---|---|---|---|---|")
    with counting_server() as server, tempfile.TemporaryDirectory() as directory:
        for extension in sys.argv[1:] or ("csv", "jsonl", "parquet"):
            path, results = Path(directory, f"Orders.{extension}"), []
            for rows in SIZES:
                write(path, rows)
                results.append(measure(path, rows, server))
                seconds, cpu, peak = results[-1]
                print(
                    f"| {extension} | {rows:,} | {seconds:.1f} | {cpu:.1f} | {peak:.0f} |",
                    flush=True,
                )
                path.unlink()
            (_, small_cpu, small_peak), (_, cpu, peak) = results
            linear = cpu <= 1.2 * small_cpu * SIZES[1] / SIZES[0]
            scales &= linear and peak <= min(1.5 * small_peak, 1024)
    return 0 if scales else 1


if __name__ == "__main__":
    sys.exit(main())
