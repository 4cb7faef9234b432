"""Three ways to time one run. Memory is read from /proc, so this needs Linux."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa

from benchmarks.server import Server


class Sample(NamedTuple):
    rows: int
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def _resident_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) * 1024


def in_process(run: Callable[[], None], rows: int, server: Server) -> Sample:
    """A library call: all the threads of this process, and the memory that the call adds."""
    # Memory that was freed but kept would be used again unseen.
    for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
        pool.release_unused()
    Path("/proc/self/clear_refs").write_text("5")  # Restarts the peak.
    held = _resident_bytes("VmRSS")
    start, cpu = time.perf_counter(), time.process_time()
    run()
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    return Sample(rows, seconds, cpu, max(_resident_bytes("VmHWM") - held, 0))


def whole_process(run: Callable[[], None], rows: int, server: Server) -> Sample:
    """A command, from its start to its exit."""
    with _watching(server) as readings:
        start, before = time.perf_counter(), os.times()
        run()
        seconds, after = time.perf_counter() - start, os.times()
    cpu = sum(after[2:4]) - sum(before[2:4])
    return Sample(rows, seconds, cpu, max(memory for _, _, memory in readings))


def steady_state(run: Callable[[], None], rows: int, server: Server) -> Sample:
    """A Flink job, by the server's clock: from when a fifth of the rows had arrived to the last.

    That leaves out the start of the JVM, the job and the Python workers. Rows arrive in bursts,
    so the rate is the slope of a fitted line: its two ends alone would depend on where they fell.
    """
    with _watching(server) as readings:
        run()
    times, counts = np.array(server.acknowledged()).T
    arrived = counts.cumsum()
    steady = arrived >= rows / 5
    if steady.sum() < 3:
        raise RuntimeError(f"{rows:,} rows are too few to show a steady rate")
    read_at, cpu, memory = np.array(readings).T
    spent = np.column_stack([times - times[0], np.interp(times, read_at, cpu)])
    seconds, cpu_seconds = rows * np.polyfit(arrived[steady], spent[steady], 1)[0]
    return Sample(rows, seconds, cpu_seconds, int(memory.max()))


@contextmanager
def _watching(server: Server) -> Iterator[list[tuple[float, float, int]]]:
    """Readings of the time, and of the CPU seconds and memory of the processes under this one."""
    readings: list[tuple[float, float, int]] = []
    cpu: dict[int, float] = {}  # Keeps what a process had used when it ended.
    done = Event()

    def read() -> None:
        memory = 0
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if child.pid != server.pid:
                    cpu[child.pid] = sum(child.cpu_times()[:2])
                    memory += child.memory_info().rss
        readings.append((time.monotonic(), sum(cpu.values()), memory))

    def watch() -> None:
        while not done.wait(0.1):
            read()
        read()

    watcher = Thread(target=watch)
    watcher.start()
    try:
        yield readings
    finally:
        done.set()
        watcher.join()
