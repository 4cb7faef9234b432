"""Racing tables, subtasks, restarts and rescaling, on histories with swaps, cascades and cycles."""

import pytest

from spanner_sink.replication import change, planner
from tests.replication.simulation.world import World


def run(seed, **options):
    world = World(seed, **options)
    world.run()
    return world


def first_that_differs(**options):
    worlds = (run(seed, **options) for seed in range(300))
    return next((w for w in worlds if w.replica.rows != w.history.final), None)


def test_the_replica_ends_equal_and_only_bad_rows_are_blamed():
    assert {seed: faults for seed in range(300) if (faults := run(seed).faults())} == {}


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 10_000, 1_000))
def test_ten_thousand_histories(first):
    seeds = range(first, first + 1_000)
    assert {seed: faults for seed in seeds if (faults := run(seed).faults())} == {}


def test_it_fails_if_refused_changes_are_not_held(monkeypatch):
    monkeypatch.setattr(change, "waiting_may_help", lambda failure: False)
    assert first_that_differs()


def test_it_fails_if_deletes_cascade_at_once():
    assert first_that_differs(cascade="at-once")


def test_it_fails_if_changes_are_not_tried_together(monkeypatch):
    together = planner.strongly_connected

    def one_by_one(steps, needs):
        for unit in together(steps, needs):
            for step in unit if len(unit) > 1 else ():
                step.blocker = next(iter(step.needs.values()))
            yield unit

    monkeypatch.setattr(planner, "strongly_connected", one_by_one)
    assert first_that_differs()
