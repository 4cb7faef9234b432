"""Under a name, each record is applied once, whatever crashes."""

import json
import random
import subprocess
import sys

import pyarrow as pa
import pytest

from spanner_sink import (
    ConfigurationError,
    FencedError,
    Mutation,
    RowRefusedError,
    SchemaError,
    SpannerWriter,
    SpannerWriterOptions,
    WriterStateError,
)
from tests.helpers import FAMILY, KV, QUICK, eventually

LOG = {
    "googlesql": """CREATE SEQUENCE Ids OPTIONS (sequence_kind = 'bit_reversed_positive');
        CREATE TABLE log (id INT64 DEFAULT (GET_NEXT_SEQUENCE_VALUE(SEQUENCE Ids)), n INT64)
        PRIMARY KEY (id)""",
    "postgresql": """CREATE SEQUENCE ids BIT_REVERSED_POSITIVE;
        CREATE TABLE log (id bigint DEFAULT nextval('ids'), n bigint, PRIMARY KEY (id))""",
}
PROGRESS = "spanner_sink_progress"


def once(local, on_failure=None, name="feed", **options):
    return SpannerWriter(
        local.database,
        emulator_endpoint=local.endpoint,
        on_failure=on_failure,
        exactly_once=name,
        options=SpannerWriterOptions(**QUICK | options),
    )


def entry(number):
    return Mutation.insert("log", {"n": number})


def logged(local):
    return sorted(number for (number,) in local.rows("log", ["n"]))


@pytest.mark.parametrize("dialect", LOG)
def test_a_replay_skips_what_is_settled_by_count_or_by_position(local_spanner, dialect):
    local = local_spanner(LOG[dialect], dialect=dialect)
    for count in (600, 1100):
        with once(local) as writer:
            writer.write_rows("log", ["n"], [(n,) for n in range(count)])
            later = pa.table({"n": range(5000, 5000 + count)})
            writer.write_arrow("log", later, source="b", positions=range(10, 10 + 7 * count, 7))
    assert (writer.metrics().written, writer.metrics().skipped) == (1000, 1200)
    assert logged(local) == [*range(1100), *range(5000, 6100)]
    with once(local) as writer:
        assert [*map(writer.resume_position, (None, "b", "c"))] == [1100, 4 + 7 * 1100, 0]
    with once(local, name="other") as writer:
        assert writer.resume_position("b") == 0


def test_only_the_unsettled_middle_is_written_after_a_crash(embedded):
    local = embedded(LOG["googlesql"])
    old = once(local, linger=0, max_batch_mutations=1).open()
    late = local.faults.next("Commit", when=lambda r: b"\x1a\x0242" in r.SerializeToString()).hold()
    old.write_rows("log", ["n"], [(41,), (42,), (43,)])
    eventually(lambda: logged(local) == [41, 43])
    with once(local) as new:
        assert new.is_settled(None, range(4)).tolist() == [True, False, True, False]
        new.write_rows("log", ["n"], [(41,), (42,), (43,)])
    late.release()
    with pytest.raises(FencedError, match="'feed'"):
        old.close()
    assert logged(local) == [41, 42, 43]


def test_opening_fences_the_earlier_writer(local_spanner):
    local = local_spanner(KV)
    old = once(local, pytest.fail).open()
    old.table("T")
    with once(local):
        with pytest.raises(FencedError):
            old.transact(lambda _: [Mutation.insert("T", {"Id": 2})])
        old.write(Mutation.insert("T", {"Id": 1}))
        with pytest.raises(FencedError):
            old.close()
    assert local.rows("T") == []


def test_one_flushed_row_takes_one_call(embedded):
    local = embedded(KV)
    with once(local) as writer:
        writer.table("T")
        local.requests.clear()
        writer.write(Mutation.insert("T", {"Id": 1}))
        writer.flush()
        assert [call[0] for call in local.requests if "Sql" not in call[0]] == ["Commit"]


def test_a_reply_lost_with_its_session_leaves_no_doubt(embedded):
    local = embedded(LOG["googlesql"])
    with once(local, pytest.fail) as writer:
        local.faults.next("Commit").lose_reply()
        local.faults.next("Commit").fail("NOT_FOUND", "Session not found")
        assert writer.submit(entry(1)).result(30)
    assert logged(local) == [1]


def test_a_refused_row_is_reported_and_not_written_by_a_replay(local_spanner):
    local, failures = local_spanner(FAMILY), []
    records = [Mutation.insert("F", {"Id": 1, "P": 5}), Mutation.insert("P", {"Id": 5})]
    for _ in range(2):
        with once(local, failures.append) as writer:
            for record in records:
                writer.write(record)
    assert ([each.position for each in failures], local.rows("F")) == ([0], [])


def test_a_refused_group_is_refused_again_until_a_flush_has_followed(embedded):
    local, orphan = embedded(FAMILY), Mutation.insert("F", {"Id": 1, "P": 5})
    old = once(local)
    assert old.submit(orphan).exception(30)
    old.submit(Mutation.insert("P", {"Id": 5})).result(30)
    with once(local) as new:
        assert isinstance(new.submit(orphan).exception(30), RowRefusedError)
    with once(local) as new:
        assert new.resume_position() == 2
    assert local.rows("F") == []
    with pytest.raises(FencedError):
        old.close()


def test_a_record_kept_open_is_settled_only_by_the_group_that_says_so(embedded):
    local = embedded(LOG["googlesql"])
    with once(local) as writer:
        writer.keep_open("s", [1, 2])
        for position in (0, 3):
            writer.write(entry(position), source="s", position=position)
        writer.submit(entry(2), settles=[("s", 2)])
    with once(local) as writer:
        assert writer.is_settled("s", range(4)).tolist() == [True, False, True, True]
        writer.submit(settles=[("s", 1)]).result(30)
        assert writer.resume_position("s") == 4


def test_progress_stays_small_and_can_be_forgotten(embedded):
    local, keys = embedded(KV), random.Random(0).sample(range(10**9), 30_000)
    with once(local, max_batch_mutations=50, max_in_flight=8) as writer:
        writer.write_arrow("T", pa.table({"Id": keys}))
        writer.flush()
        rows = local.rows(PROGRESS, ["shard", "progress"])
        assert len(rows) <= 3 * 8 + 4
        assert len({shard for shard, _ in rows}) >= 8
        assert sum(len(text or "") for _, text in rows) < 100_000
        assert writer.resume_position() == 30_000
        writer.forget_progress()
    assert local.rows(PROGRESS) == []


def test_progress_of_format_version_1_is_read_and_a_later_one_is_not(embedded):
    local = embedded(KV)
    once(local).open().close()
    text = '{"version":1,"step":7,"settled":[{"s":[0,5]},{"s":[5,2,1,1],"":[0,3]}],"refused":{}}'
    row = {"shard": 3, "name": "feed", "step": 0, "slot": 900, "progress": text}
    with SpannerWriter(local.database, emulator_endpoint=local.endpoint) as plain:
        plain.submit(Mutation.insert(PROGRESS, row)).result(30)
        with once(local) as writer:
            assert (writer.resume_position("s"), writer.last_settled("s")) == (7, 8)
        plain.write(Mutation.update(PROGRESS, row | {"progress": json.dumps({"version": 2})}))
    with pytest.raises(ConfigurationError, match="version 2"):
        once(local).open()


def test_without_leave_to_create_the_table_the_error_gives_its_ddl(embedded):
    local = embedded(KV)
    local.faults.next("UpdateDatabaseDdl").fail("PERMISSION_DENIED")
    with pytest.raises(SchemaError, match="PERMISSION_DENIED") as error:
        once(local).open()
    local.update_ddl(str(error.value).partition("\n")[2])
    local.faults.outage("PERMISSION_DENIED", method="UpdateDatabaseDdl")
    once(local).open().close()


def test_uses_that_would_skip_new_records_are_errors(embedded):
    local = embedded(LOG["googlesql"])
    with once(local) as writer:
        writer.write(entry(1), source="s", position=5)
        for position in (5, 4, -1):
            with pytest.raises(ConfigurationError, match="must rise"):
                writer.write(entry(2), source="s", position=position)
        writer.resume_position("t")
        with pytest.raises(ConfigurationError, match="give each record's position"):
            writer.write(entry(3), source="t")
    with pytest.raises(WriterStateError, match="one `with` block"), writer:
        pass
    assert logged(local) == [1]


PROGRAM = """
import sys
from spanner_sink import SpannerWriter, SpannerWriterOptions

database, endpoint, total = sys.argv[1:]
options = SpannerWriterOptions(max_batch_mutations=100, max_in_flight=8)
settings = {"emulator_endpoint": endpoint, "options": options}
with SpannerWriter(database, exactly_once="feed", **settings) as writer:
    start = writer.resume_position("numbers")
    numbers = range(start, int(total))
    writer.write_rows("log", ["n"], ((n,) for n in numbers), source="numbers", positions=numbers)
"""


@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_a_program_that_is_killed_leaves_exactly_its_input(embedded, kills):
    local, total = embedded(LOG["googlesql"]), 8000 * kills
    local.requests.enabled, local.faults.latency = False, 0.05
    local.faults.chaos(aborts=0.05, lost_replies=0.05, late_deliveries=0.05, max_lateness=2)
    command = [sys.executable, "-c", PROGRAM, local.database, local.endpoint, str(total)]

    def stored():
        return local.query("SELECT COUNT(*) FROM log")[0][0]

    for _ in range(kills):
        before = stored()
        with subprocess.Popen(command) as process:
            eventually(lambda n=before: stored() > n + 500 or process.poll() is not None, 120)
            process.kill()
        assert process.returncode == -9
    local.faults.clear()
    subprocess.run(command, check=True, timeout=200)
    assert logged(local) == list(range(total))
