"""Exactly-once against a real writer, with the test in the place of Flink. No JVM is started."""

import os
import time
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from spanner_sink import FencedError, Operation
from spanner_sink.flink import staging
from spanner_sink.flink.changes import Rows
from spanner_sink.flink.pipe import Pipe, Restored
from spanner_sink.flink.staging import ExactlyOnce
from spanner_sink.flink.task import Subtask
from spanner_sink.replication import ReplicaWriter

LOG = "CREATE TABLE Log (K STRING(36) DEFAULT (GENERATE_UUID()), N INT64) PRIMARY KEY (K)"
MAX_BYTES = 1 << 20


class Checkpoint(Pipe):
    def __init__(self):
        self.entries = []

    def send(self, kind, body):
        self.entries.append(body)


@pytest.fixture
def local(local_spanner):
    return local_spanner(LOG)


@pytest.fixture
def start(local):
    """Starts a subtask from some entries of a checkpoint."""
    writers = []

    def open_writer(name):
        writer = ReplicaWriter(local.database, emulator_endpoint=local.endpoint, exactly_once=name)
        writers.append(writer)
        return writer.open()

    def start(index, entries=()):
        pipe, restored = Checkpoint(), Restored()
        for entry in entries:
            restored.add(entry)
        subtask = Subtask(pipe, restored, index, 2, True, f"test-{len(writers)}", 1000)
        return ExactlyOnce(open_writer, subtask, MAX_BYTES), pipe.entries

    yield start
    for writer in writers:
        with suppress(FencedError):
            writer.close(flush=False)


def stage(subtask, values):
    subtask.write(Rows("Log", Operation.INSERT, pa.table({"N": values})), np.zeros(len(values)))


def test_one_subtask_takes_over_from_two_and_fences_them(local, start):
    (first, saved_first), (second, saved_second) = start(0), start(1)
    for subtask, values in ((first, [1, 2]), (second, [3, 4])):
        stage(subtask, values)
        subtask.snapshot(1)
        stage(subtask, [99])  # After the checkpoint, so Flink would replay it.
    first.completed(1)
    first.close()

    heir, _ = start(0, saved_first + saved_second)
    second.completed(1)  # A worker that Flink has given up on gets the news late.
    with pytest.raises(FencedError):
        second.close()
    stage(heir, [5])
    heir.finish()
    heir.snapshot(2)
    heir.completed(2)

    assert sorted(n for _, n in local.rows("Log")) == [1, 2, 3, 4, 5]


def test_input_is_slowed_to_the_limit_for_an_interval(start, monkeypatch):
    waits = []
    clock = SimpleNamespace(monotonic=lambda: 0, time_ns=time.time_ns, sleep=waits.append)
    monkeypatch.setattr(staging, "time", clock)
    subtask, _ = start(0)
    for _ in range(8):
        stage(subtask, np.frombuffer(os.urandom(MAX_BYTES // 8), np.int64))
    assert waits[:3] == [0, 0, 0]
    assert waits[-1] == pytest.approx(1, abs=0.1)
