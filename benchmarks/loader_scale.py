"""How `spanner-sink load` scales: time and peak memory at 1 million and 10 million rows.

    python -m benchmarks.loader_scale [FORMAT...]

A workbook is timed at a tenth of Excel's limit, and at the limit. The server only acknowledges, at
20 ms a call. Exits with 1 if time is not linear, if memory passes 1 GiB, or if it grows by half for
a format that is read row by row.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import polars
import pyarrow as pa
from pyarrow import csv, orc, parquet

from benchmarks import workloads
from benchmarks.server import Server, counting_server

SIZES = (1_000_000, 10_000_000)
EXCEL_SIZES = (104_857, 1_048_575)
_STEP = 250_000

# A child's peak counts its parent's at the time of the fork, so the loader reports its own.
_LOADER = """
import atexit, pathlib, sys
from spanner_sink.cli import main
atexit.register(lambda: sys.stderr.write(pathlib.Path("/proc/self/status").read_text()))
main()
"""


def _tables(rows: int) -> Iterator[pa.Table]:
    (table,) = workloads.sequential(_STEP).values()
    for start in range(0, rows, _STEP):
        yield table.set_column(0, "Id", pa.array(np.arange(_STEP) + start))[: rows - start]


def _write_arrow(kind, path: Path, rows: int, **options) -> None:
    with kind(str(path), next(_tables(1)).schema, **options) as writer:
        for table in _tables(rows):
            writer.write_table(table)


def _write_orc(path: Path, rows: int) -> None:
    with orc.ORCWriter(str(path)) as writer:
        for table in _tables(rows):
            writer.write(table)


def _write_avro(path: Path, rows: int) -> None:
    # Polars writes a block for each chunk, and Avro's own writers keep blocks small.
    batches = [b for table in _tables(rows) for b in table.to_batches(max_chunksize=1000)]
    frame = polars.from_arrow(pa.Table.from_batches(batches), rechunk=False)
    naive = polars.col(polars.Datetime).dt.replace_time_zone(None)
    frame.with_columns(naive).write_avro(path, "snappy", name="Orders")


def _write_json(path: Path, rows: int) -> None:
    sample = next(_tables(rows)).drop_columns("Id").to_pylist()
    rest = [json.dumps(row, default=str)[1:] for row in sample]
    opening, between, closing = ("[", ",", "]") if path.suffix == ".json" else ("", "\n", "\n")
    with path.open("w") as file:
        for n in range(rows):
            file.write(f'{between if n else opening}{{"Id": {n}, {rest[n % _STEP]}')
        file.write(closing)


def _write_excel(path: Path, rows: int) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.append(next(_tables(1)).schema.names)
    for table in _tables(rows):
        for row in table.to_pylist():
            sheet.append(
                [v.replace(tzinfo=None) if isinstance(v, datetime) else v for v in row.values()]
            )
    book.save(path)


_COPY = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
FORMATS = {
    "csv": ("csv", partial(_write_arrow, csv.CSVWriter)),
    "postgres": ("txt", partial(_write_arrow, csv.CSVWriter, write_options=_COPY)),
    "jsonl": ("jsonl", _write_json),
    "json": ("json", _write_json),
    "parquet": ("parquet", partial(_write_arrow, parquet.ParquetWriter)),
    "orc": ("orc", _write_orc),
    "avro": ("avro", _write_avro),
    "excel": ("xlsx", _write_excel),
}


def measure(path: Path, rows: int, server: Server) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak MiB of the whole process."""
    server.reset(0.02)
    command = [sys.executable, "-c", _LOADER, "load", path, "--database", server.database]
    command += ["--emulator-endpoint", server.endpoint, "--progress-file", f"{path}.progress"]
    command += ["--style", "postgres"] * (path.suffix == ".txt")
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
        for name in sys.argv[1:] or FORMATS:
            extension, write = FORMATS[name]
            path, results = Path(directory, f"Orders.{extension}"), []
            for rows in EXCEL_SIZES if name == "excel" else SIZES:
                write(path, rows)
                results.append(measure(path, rows, server))
                seconds, cpu, peak = results[-1]
                print(f"| {name} | {rows:,} | {seconds:.1f} | {cpu:.1f} | {peak:.0f} |", flush=True)
                path.unlink()
            (_, small_cpu, small_peak), (_, cpu, peak) = results
            # A million rows do not reach the bound of Parquet or ORC, and Excel has its own limit.
            flat = name in ("parquet", "orc", "excel") or peak <= 1.5 * small_peak
            scales &= cpu <= 12 * small_cpu and flat and peak <= 1024
    return 0 if scales else 1


if __name__ == "__main__":
    sys.exit(main())
