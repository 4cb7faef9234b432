"""Sorted Parquet is written at several key ranges at once, and ends as it would from one end."""

from itertools import accumulate
from unittest import mock

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanner_sink.files import checkpoints, parts, plan
from spanner_sink.files.formats import Bounds
from tests.files.support import as_parquet, put, quick
from tests.helpers import rows_of, writes

groups = st.lists(st.lists(st.integers(0, 40), min_size=1, max_size=3), max_size=5)


@quick
@given(st.lists(groups, min_size=1, max_size=4), st.booleans())
def test_every_row_is_in_one_lane_and_no_key_in_two(files, ordered):
    if ordered:
        keys = iter(sorted(key for file in files for group in file for key in group))
        files = [[[next(keys) for _ in group] for group in file] for file in files]
    bounds = [
        [
            Bounds(end, min(g), max(g))
            for end, g in zip(accumulate(map(len, file)), file, strict=True)
        ]
        for file in files
    ]
    with mock.patch.object(plan, "LEAST_LANE_ROWS", 1):
        spans = plan.lanes(bounds)
    rows = [[key for group in file for key in group] for file in files]
    taken = [(key, s.lane) for s in spans for key in rows[s.file][s.first : s.last or None]]
    assert [key for key, _ in taken] == [key for file in rows for key in file]
    assert len(set(taken)) == len(dict(taken))


@pytest.fixture
def sorted_parts(monkeypatch):
    monkeypatch.setattr(plan, "LEAST_LANE_ROWS", 1)
    monkeypatch.setattr(parts, "_TURN_ROWS", 10)
    monkeypatch.setattr(checkpoints.Checkpoints, "due", True)
    for start in (0, 120):
        table = pa.table({"Id": range(start, start + 120)})
        put({f"items/part-{start}.parquet": as_parquet(table, row_group_size=20)})


@pytest.mark.usefixtures("sorted_parts")
def test_the_first_commits_are_spread_over_the_keys(embedded):
    embedded.load("items")
    starts = [int(rows_of(request)[0][0]) for request in writes(embedded.local)]
    assert starts[:7] == [0, 40, 80, 120, 160, 200, 10]


@pytest.mark.usefixtures("sorted_parts")
def test_every_lane_resumes_where_it_stopped(embedded):
    embedded.local.faults.next("Commit", 8).delay(0)
    embedded.local.faults.next("Commit").lose_reply("PERMISSION_DENIED")
    embedded.load("items", "--operation", "insert", code=1)
    assert embedded.load("items", "--operation", "insert", "--resume").counts == (160, 150, 0, 10)
    assert embedded.rows("Items", "Id") == [(key,) for key in range(240)]
