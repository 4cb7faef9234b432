"""Under PER_KEY the database ends as if mutations were applied one at a time, in order."""

import random
from collections import Counter

import pytest

from spanner_sink import Mutation, SpannerWriter
from spanner_sink.rpc.writes import Writes
from spanner_sink.scheduling import ledger, scheduler, unique
from spanner_sink.scheduling.hazards import Hazards
from spanner_sink.testing import LocalSpanner
from tests.simulation.histories import check, history, random_options
from tests.simulation.model import TABLES, Model, ddl
from tests.simulation.world import simulate


@pytest.fixture(scope="module")
def schema():
    with (
        LocalSpanner(ddl(), engine="embedded") as local,
        SpannerWriter(local.database, emulator_endpoint=local.endpoint) as writer,
    ):
        return writer.schema


def run(seeds, schema, **options):
    seen = Counter()
    for seed in seeds:
        try:
            seen += simulate(seed, schema, **options)
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise
    return seen


def test_random_histories_end_in_the_serial_state(schema):
    seen = run(range(400), schema)
    for event in ("request lost", "reply lost", "late", "session lost", "refused"):
        assert seen[event] > 100
    assert seen["most in flight"] > 2 * 400


def test_so_they_do_over_batch_write(schema):
    assert run(range(100), schema, write_method="batch-write")["refused"] > 100


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_ten_thousand_histories(schema):
    assert run(range(10_000), schema)["late"] > 1000


def without_the_fence(monkeypatch):
    commit = Writes._commit

    def forgetful(self, request):
        request.window.maybe_written[request.rows] |= request.in_doubt is not None
        request.in_doubt = None
        return commit(self, request)

    monkeypatch.setattr(Writes, "_commit", forgetful)


SABOTAGE = {
    "fence": without_the_fence,
    "waits": lambda patch: patch.setattr(scheduler, "_wait", lambda later, earlier: None),
    "waits between windows": lambda patch: patch.setattr(ledger.Ledger, "waits_for", lambda *_: ()),
    "hazards": lambda patch: patch.setattr(Hazards, "rounds", lambda self, rows, _: [rows]),
    "unique holders": lambda patch: patch.setattr(unique, "_with_several_owners", lambda _: []),
}


@pytest.mark.parametrize("part", SABOTAGE)
def test_the_simulation_notices_a_missing_safeguard(part, schema, monkeypatch):
    SABOTAGE[part](monkeypatch)
    with pytest.raises(AssertionError):
        run(range(400), schema)


def replay_over_grpc(local, seeds, **options):
    for seed in seeds:
        rng, failures = random.Random(seed), []
        mutations = history(rng)
        chosen = random_options(
            rng, linger=0, recovery_initial_backoff=0.002, recovery_max_backoff=0.01, **options
        )
        connection = {"emulator_endpoint": local.endpoint, "options": chosen}
        with SpannerWriter(local.database, on_failure=failures.append, **connection) as writer:
            for mutation in mutations:
                writer.write(mutation)
        try:
            check(mutations, failures, {name: local.rows(name) for name in TABLES}, Model())
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
        with SpannerWriter(local.database, **connection) as writer:
            for name in reversed(TABLES):
                writer.write(Mutation.delete_all(name))


def test_histories_over_grpc_with_chaos():
    with LocalSpanner(ddl(), engine="embedded") as local:
        chaos = local.faults.chaos(
            aborts=0.1, lost_replies=0.1, late_deliveries=0.1, lost_sessions=0.03, max_lateness=0.02
        )
        replay_over_grpc(local, range(30))
        assert all(fault.hits for fault in chaos.values())


def test_histories_on_the_default_engine():
    """On Google's emulator, where installed, this also holds the model against it."""
    with LocalSpanner(ddl()) as local:
        replay_over_grpc(local, range(30, 45))
