"""A held change is neither lost nor applied twice, wherever a writer stops."""

import pyarrow as pa
import pytest

from spanner_sink import ConfigurationError, FencedError, Mutation
from tests.replication.support import SHOP, put, replica, seed, write

EVENTS = """
CREATE TABLE Events (
    K STRING(36) DEFAULT (GENERATE_UUID()), Buyer INT64,
    FOREIGN KEY (Buyer) REFERENCES Customers (Id)
) PRIMARY KEY (K);
"""


def attempt(local, changes, state=b"", on_failure=None):
    """One run, which stops with whatever it holds."""
    writer = replica(local, on_failure, exactly_once="feed")
    writer.restore(state)
    write(writer, *changes)
    state = writer.checkpoint()
    resume = writer.resume_position()
    writer.close(flush=False)
    return state, resume


@pytest.mark.parametrize("restores", [False, True], ids=["replayed", "restored and replayed"])
def test_a_held_row_with_no_key_of_its_own_is_written_once(local_spanner, restores):
    local = local_spanner(SHOP + EVENTS)
    changes = [put("Plain", Id=1), Mutation.insert("Events", {"Buyer": 7}), put("Plain", Id=2)]
    state, resume = attempt(local, changes)
    assert (local.rows("Events"), resume) == ([], 1)
    seed(local, put("Customers", Id=7))
    for _ in range(2):
        with replica(local, exactly_once="feed") as writer:
            writer.restore(state * restores)
            write(writer, *changes)
            writer.flush()
            assert writer.resume_position() == 3
        assert local.rows("Events", ["Buyer"]) == [(7,)]


def test_a_superseded_change_does_not_come_back(shop):
    changes = [put("Orders", Id=1, Buyer=7), put("Orders", Id=1, Buyer=None, Total=2)]
    assert attempt(shop, changes) == (b"", 2)
    seed(shop, put("Customers", Id=7))
    attempt(shop, changes)
    assert shop.rows("Orders") == [(1, None, 2)]


def test_a_delete_that_is_held_among_the_rows_of_a_batch_stays_open(shop):
    seed(shop, put("Orders", Id=2), put("Lines", Id=2, Line=1))
    for resume in (11, 31):
        writer = replica(shop, exactly_once="feed")
        orders, deletes = pa.table({"Id": [1, 2, 3]}), [False, True, False]
        writer.write_arrow("Orders", orders, deletes=deletes, source="log", positions=[10, 20, 30])
        writer.checkpoint()
        assert resume <= writer.resume_position("log") <= resume + 9
        writer.close(flush=False)
        seed(shop, Mutation.delete("Lines", (2, 1)))
    assert shop.rows("Orders", ["Id"]) == [(1,), (3,)]


def test_a_truncate_is_not_repeated_over_later_rows(shop):
    seed(shop, put("Plain", Id=1))
    for _ in range(2):
        assert attempt(shop, [Mutation.delete_all("Plain"), put("Plain", Id=2)]) == (b"", 2)
        assert shop.rows("Plain", ["Id"]) == [(2,)]


def test_a_bad_version_is_blamed_once_and_the_one_before_it_is_kept(shop):
    refused = []
    changes = [put("Orders", Id=1, Total=total) for total in (1, 2, -3)]
    for _ in range(2):
        with replica(shop, refused.append, exactly_once="feed") as writer:
            write(writer, *changes)
    assert [failure.position for failure in refused] == [2]
    assert shop.rows("Orders", ["Total"]) == [(2,)]


def test_metrics_count_each_record_once(shop):
    with replica(shop, exactly_once="feed") as writer:
        write(writer, put("Lines", Id=1, Line=1), put("Orders", Id=1), put("Orders", Id=1))
        writer.write_rows("Plain", ["Id"], [(1,), (2,)])
    metrics = writer.metrics()
    assert (metrics.received, metrics.written, metrics.refused, metrics.skipped) == (5, 5, 0, 0)


def test_a_writer_that_was_replaced_deletes_nothing(shop):
    seed(shop, put("Orders", Id=1), put("Lines", Id=1, Line=1))
    old = replica(shop, exactly_once="feed", options={"linger": 60})
    old.write(Mutation.delete("Orders", 1))
    with replica(shop, exactly_once="feed"), pytest.raises(FencedError):
        old.end_input()
    with pytest.raises(FencedError):
        old.close()
    assert len(shop.rows("Lines")) == 1


def test_forgetting_progress_lets_the_same_positions_be_written_again(shop):
    for total in (1, 2):
        with replica(shop, exactly_once="feed") as writer:
            writer.write(put("Orders", Id=1, Total=total))
            writer.forget_progress()
    assert shop.rows("Orders", ["Total"]) == [(2,)]


def test_positions_must_rise_even_for_changes_that_are_held(embedded_shop):
    with replica(embedded_shop, exactly_once="feed") as writer:
        writer.write(Mutation.delete("Orders", 1), position=5)
        with pytest.raises(ConfigurationError, match="must rise"):
            writer.write(put("Plain", Id=1), position=5)
