"""Which deletes wait, and for how long. No JVM is started."""

import random

import numpy as np
import pyarrow as pa
import pytest

from spanner_sink.flink import retractions
from spanner_sink.flink.columns import Batch
from spanner_sink.flink.retractions import Retractions

INSERT, BEFORE, AFTER, DELETE = range(4)


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = 0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(retractions, "time", clock := Clock())
    return clock


def batch(*changes):
    kinds, keys = zip(*changes, strict=True)
    data = pa.record_batch([pa.array(keys, pa.int64())], names=["Id"])
    return Batch(data, np.array(kinds, np.uint8), np.array([k or 0 for k in keys], np.uint16))


def released(waiting, **arguments):
    found = waiting.release(**arguments)
    return found[0]["Id"].to_pylist() if found else []


def test_a_harmless_delete_goes_at_once_and_a_retraction_after_a_second(clock):
    waiting = Retractions(("Id",), harmful=False, checkpoints=True)
    now, cancelled = waiting.sift(batch((BEFORE, 1), (DELETE, 2), (BEFORE, 3), (BEFORE, None)))
    assert (now.data["Id"].to_pylist(), cancelled, released(waiting)) == ([2], 0, [])
    assert waiting.sift(batch((AFTER, 3), (AFTER, None)))[1] == 2
    clock.now = 2
    assert released(waiting) == [1]


def test_a_harmful_delete_waits_for_a_checkpoint_too_unless_too_many_wait(clock, monkeypatch):
    waiting = Retractions(("Id",), harmful=True, checkpoints=True)
    waiting.sift(batch((DELETE, 1), (DELETE, 2)))
    waiting.snapshot()
    waiting.sift(batch((DELETE, 3), (INSERT, 1), (DELETE, 4)))
    assert released(waiting) == []
    clock.now = 60
    assert released(waiting) == [2]
    monkeypatch.setattr(retractions, "MAX_WAITING", 1)
    assert released(waiting) == [3]


@pytest.mark.parametrize("harmful", [False, True])
def test_random_changelogs_end_right_through_restores(clock, harmful):
    rng = random.Random(0)
    waiting = Retractions(("Id",), harmful=harmful, checkpoints=True)
    source, stored = set(), set()
    for _ in range(300):
        changes = [(rng.randrange(4), rng.randrange(200)) for _ in range(rng.randint(1, 9))]
        now, _ = waiting.sift(batch(*changes))
        passed = zip(now.kinds, now.data["Id"].to_pylist(), strict=True)
        for rows, applied in ((source, changes), (stored, passed)):
            for kind, key in applied:
                (rows.discard if kind % 2 else rows.add)(key)
        clock.now += rng.random()
        stored -= set(released(waiting))
        assert stored >= source
        if rng.random() < 0.1:
            state = waiting.snapshot()
            waiting = Retractions(("Id",), harmful=harmful, checkpoints=True)
            waiting.restore([state] if state else [], lambda routes: routes >= 0)
    assert stored - set(released(waiting, everything=True)) == source
