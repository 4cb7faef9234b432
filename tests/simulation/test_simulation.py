"""Under PER_KEY the database ends as if mutations were applied one at a time, in order."""

import random
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from spanner_sink import Mutation, SpannerWriter, SpannerWriterOptions
from spanner_sink.core import scheduler
from spanner_sink.core.reports import Reports
from spanner_sink.ordering import ledger
from spanner_sink.ordering.hazards import Hazards
from spanner_sink.ordering.plan import Plan
from spanner_sink.ordering.unique import Owners
from spanner_sink.rpc.writes import Writes
from spanner_sink.testing import LocalSpanner
from spanner_sink.writer.progress_table import GOOGLE_DDL, ProgressTable
from tests.simulation.histories import check, history, random_options
from tests.simulation.model import TABLES, ddl
from tests.simulation.server import LOG
from tests.simulation.world import World, Writer, simulate, simulate_crashes


@pytest.fixture(scope="module")
def schema():
    with (
        LocalSpanner(";".join([ddl(), LOG, GOOGLE_DDL]), engine="embedded") as local,
        SpannerWriter(local.database, emulator_endpoint=local.endpoint) as writer,
    ):
        return writer.client.schema()


def run(seeds, schema, simulate=simulate, **options):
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
    for event in ("request lost", "reply lost", "late", "session lost", "refused", "groups"):
        assert seen[event] > 100
    assert seen["schema changes"] > 30
    assert seen["most in flight"] > 1.5 * 400


def test_so_they_do_over_batch_write(schema):
    assert run(range(100), schema, write_method="batch-write")["refused"] > 100


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_ten_thousand_histories(schema):
    assert run(range(10_000), schema)["late"] > 1000


def test_every_record_is_applied_once_through_crashes(schema):
    seen = run(range(150), schema, simulate_crashes)
    assert min(seen[event] for event in ("late", "reply lost", "fenced", "skipped")) > 20


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_ten_thousand_histories_with_crashes(schema):
    assert run(range(10_000), schema, simulate_crashes)["fenced"] > 1000


def without_transaction_ids(patch):
    commit = Writes._commit

    def afresh(self, send):
        outcome = yield from commit(self, replace(send, in_doubt=None))
        return outcome._replace(forgotten=outcome.forgotten or send.in_doubt is not None)

    patch.setattr(Writes, "_commit", afresh)


SABOTAGE = {
    "transaction ids": without_transaction_ids,
    "waits": lambda patch: patch.setattr(scheduler, "_wait", lambda later, earlier: None),
    "waits between windows": lambda patch: patch.setattr(ledger.Ledger, "waits_for", lambda *_: ()),
    "hazards": lambda patch: patch.setattr(Hazards, "rounds", lambda self, rows, *_: [rows]),
    "unique holders": lambda patch: patch.setattr(Owners, "disputed_by", lambda *_: False),
    "groups": lambda patch: patch.setattr(Plan, "group_starts", lambda _, r: np.arange(len(r))),
    "once: fence": lambda patch: patch.setattr(ProgressTable, "_deletes", lambda *_: []),
    "once: refusals first": lambda patch: patch.setattr(Reports, "blocks_sending", False),
}


@pytest.mark.parametrize("part", SABOTAGE)
def test_the_simulation_notices_a_missing_safeguard(part, schema, monkeypatch):
    SABOTAGE[part](monkeypatch)
    with pytest.raises(AssertionError):
        run(range(400), schema, simulate_crashes if part.startswith("once") else simulate)


def test_the_rate_cap_spaces_requests_out(schema):
    world = World(random.Random(0), schema, 0, 0)
    writer = Writer(world, SpannerWriterOptions(max_rows_per_second=1000))
    for key in range(5000):
        writer.write(Mutation.insert("Plain", {"Id": key}), key)
    writer.finish()
    assert [later - earlier for earlier, later in pairwise(writer.sent)] == pytest.approx([0.5] * 9)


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
            check(mutations, failures, {name: local.rows(name) for name in TABLES})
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
