"""Nothing is lost or reordered, and nothing grows, while everything around the writer fails."""

import itertools
import json
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from tests.soak import workload
from tests.soak.proxy import Proxy

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def soak(local, count, pause):
    local.requests.enabled = False
    chaos = local.faults.chaos(
        aborts=0.02, lost_replies=0.02, late_deliveries=0.02, lost_sessions=0.002, max_lateness=1
    )
    changes = itertools.cycle(
        [
            "ALTER TABLE Accounts ADD COLUMN Extra INT64",
            "CREATE INDEX ByVersion ON Items (Version)",
            "ALTER TABLE Accounts DROP COLUMN Extra",
            "DROP INDEX ByVersion",
        ]
    )
    with closing(Proxy(local.endpoint)) as proxy:
        troubles = {
            "cuts": proxy.cut,
            "schema changes": lambda: local.update_ddl(next(changes)),
            "restarts": lambda: local.restart(downtime=0.2),
            "dropped sessions": local.drop_sessions,
        }
        command = [sys.executable, workload.__file__, local.database, proxy.endpoint, str(count)]
        happened = Counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parent) as writer:
            try:
                for name in itertools.cycle(troubles):
                    try:
                        output, _ = writer.communicate(timeout=pause)
                        break
                    except subprocess.TimeoutExpired:
                        troubles[name]()
                        happened[name] += 1
            finally:
                writer.kill()
    assert writer.returncode == 0
    happened.update({name: fault.hits for name, fault in chaos.items()})
    local.faults.clear()

    report, accounts = json.loads(output), {}
    bad = {n for n, (_, wrong) in enumerate(workload.mutations(count, accounts)) if wrong}
    expected = sorted(accounts.items())
    assert local.rows("Accounts", ["Id", "Version"]) == [(key, row[0]) for key, row in expected]
    items = [(key, *item) for key, row in expected for item in sorted(row[1].items())]
    assert local.rows("Items") == items
    assert local.query("SELECT COUNT(*) FROM Log") == [(count // 20,)]
    pairs = range(0, count, workload.PAIR_EVERY)
    good = [number for number in pairs if number % workload.BAD_PAIR_EVERY]
    assert local.rows("Pairs") == [(number, side) for number in good for side in (0, 1)]
    assert report["pairs"] == [len(good), len(pairs) - len(good)]
    assert report["received"] == count + 2 * len(pairs) == report["written"] + report["refused"]
    assert set(report.pop("blamed")) <= bad
    assert report["refused"] >= len(bad)
    return report, happened


def test_a_short_soak(local_spanner):
    report, _ = soak(local_spanner(workload.DDL, engine="embedded"), 100_000, pause=1)
    assert report["retried"]


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_five_million_mutations(local_spanner):
    report, happened = soak(local_spanner(workload.DDL, engine="embedded"), 5_000_000, pause=2)
    megabytes, threads = zip(*report.pop("samples"), strict=True)
    print(f"\n{report}\n{dict(happened)}\nMiB {megabytes}\nthreads {threads}")
    assert min(happened.values()) >= 5
    assert max(megabytes[25:]) <= 1.2 * max(megabytes[:25])
    assert max(threads[25:]) <= max(threads[:25]) + 4
