"""Dead letters keep every refused row, exactly, whatever happens to their writers."""

import json
import math
import multiprocessing
import os
import pickle
import stat
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from google.api_core.datetime_helpers import DatetimeWithNanoseconds
from hypothesis import given, settings
from hypothesis import strategies as st

from spanner_sink import ConfigurationError, DeadLetters, FailedMutation, KeyRange, Mutation
from spanner_sink import dead_letters as module
from spanner_sink.failure_json import DeadLetterError, Unsupported, dumps, loads

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def failure(value=1, position=0):
    return FailedMutation(
        mutation=Mutation.insert("T", {"V": value}),
        status="ALREADY_EXISTS",
        reason="duplicate key",
        position=position,
    )


def round_trip(value):
    return loads(dumps(failure(value)).encode()).values["V"]


scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.decimals(),
    st.text(st.characters()),
    st.binary(),
    st.dates(),
    st.times().map(lambda clock: clock.replace(fold=0)),
    st.timedeltas(),
    st.datetimes(timezones=st.sampled_from([None, UTC, timezone(timedelta(hours=-7))])).map(
        lambda moment: moment.replace(fold=0)
    ),
    st.uuids(),
)
values = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(st.sampled_from(["dict", "int", "a", 1, "\ud800"]), inner)
    ),
    max_leaves=8,
)


@quick
@given(values)
def test_values_come_back_with_their_types(value):
    assert repr(round_trip(value)) == repr(value)


def test_nanoseconds_survive():
    for value in [
        pd.Timestamp("2024-01-02T03:04:05.000000789Z"),
        DatetimeWithNanoseconds(2024, 1, 2, 3, 4, 5, nanosecond=789, tzinfo=UTC),
    ]:
        assert round_trip(value).rfc3339() == "2024-01-02T03:04:05.000000789Z"
    moment = np.datetime64("2024-01-02T03:04:05.123456789")
    assert round_trip(moment) == moment


def test_numpy_and_pandas_values_become_the_python_ones_they_equal():
    assert round_trip(np.int64(2**63 - 1)) == 2**63 - 1
    assert round_trip(np.float32(0.1)) == float(np.float32(0.1))
    assert round_trip(np.array([[1, 2], [3, 4]])) == [[1, 2], [3, 4]]
    assert round_trip(np.bool_(True)) is True
    assert round_trip([pd.NaT, pd.NA]) == [None, None]
    assert round_trip(10**5000) == 10**5000


def test_junk_is_described_and_never_comes_back_as_text():
    class Hostile:
        def __repr__(self):
            raise RuntimeError

    cycle = []
    cycle += [cycle, cycle]
    deep = []
    for _ in range(5000):
        deep = [deep]
    assert round_trip({1}) == Unsupported("{1}")
    assert round_trip(Unsupported("{1}")) == Unsupported("{1}")
    assert round_trip(Unsupported("\ud800")) == Unsupported("\\ud800")
    assert isinstance(round_trip({10**5000}), Unsupported)
    assert isinstance(round_trip(Hostile()), Unsupported)
    assert isinstance(round_trip(np.timedelta64(5, "ns")), Unsupported)
    assert [type(item) for item in round_trip(cycle)] == [Unsupported, Unsupported]
    assert "Unsupported" in repr(round_trip(deep))


VERSION_1 = r"""
{"version":1,"source":"a.csv","position":7,"status":"FAILED_PRECONDITION","reason":"too long","message":"m","column":"S","possible_replay":true,"operation":"insert_or_update","table":"T","columns":["A","B","C","D","E","F","G","H","I","J","K","L","M","N","O","P"],"values":[null,{"int":"9007199254740993"},{"float":"-inf"},{"decimal":"1.50"},"é",{"bytes":"/wA="},{"date":"2024-02-29"},{"datetime":"2024-02-29T01:02:03.000004+00:00"},{"uuid":"00000000-0000-0000-0000-000000000001"},[1.5,true,{"tuple":[1]}],{"dict":{"a":{"pairs":[[1,2]]}}},{"broken_text":"7aCA"},{"time":"01:02:00"},{"timedelta":[1,2,3]},{"datetime64":"2024-01-01"},{"unsupported":"{1}"}]}
{"version":1,"source":null,"position":0,"status":"UNIMPLEMENTED","reason":"r","message":"","column":null,"possible_replay":false,"operation":"delete_range","table":"T","columns":[],"values":[{"tuple":[1]},{"tuple":[2]},true,false]}
{"version":1,"source":"b.jsonl","position":2,"status":"INVALID_ARGUMENT","reason":"not JSON","message":"","column":null,"possible_replay":false,"input":"{oops"}
"""  # noqa: E501


def test_version_1_stays_readable(tmp_path):
    (tmp_path / "refused-1.jsonl").write_text(VERSION_1, encoding="utf-8")
    write, delete, unparsed = DeadLetters(tmp_path)
    assert write.mutation.values == (
        *(None, 2**53 + 1, -math.inf, Decimal("1.50"), "é", b"\xff\0", date(2024, 2, 29)),
        *(datetime(2024, 2, 29, 1, 2, 3, 4, UTC), UUID(int=1), [1.5, True, (1,)], {"a": {1: 2}}),
        *("\ud800", time(1, 2), timedelta(1, 2, 3), np.datetime64("2024-01-01")),
        Unsupported("{1}"),
    )
    assert (write.source, write.position, write.column) == ("a.csv", 7, "S")
    assert write.possible_replay
    assert delete.mutation == Mutation.delete_range("T", 1, 2)
    assert isinstance(delete.values, KeyRange)
    assert (unparsed.mutation, unparsed.input) == (None, "{oops")
    lines = VERSION_1.replace('"version":1', '"version":2').split("\n")[1:-1]
    assert [dumps(each) for each in (write, delete, unparsed)] == lines


def test_a_list_is_no_column_name():
    with pytest.raises(DeadLetterError, match="malformed"):
        loads(dumps(failure()).replace('["V"]', '[["V"]]'))


def test_a_later_version_is_named():
    with pytest.raises(DeadLetterError, match="version 3 needs a newer"):
        loads('{"version":3}')


def write_many(letters, first):
    letters.open()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(letters, (failure("x" * 9000, first + n) for n in range(100))))
    letters.close()


def test_threads_processes_and_restarts_share_a_directory(tmp_path):
    letters = DeadLetters(tmp_path / "a" / "b")
    letters(failure(position=0))
    context = multiprocessing.get_context("fork")
    workers = [context.Process(target=write_many, args=(letters, first)) for first in (1, 101)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    write_many(letters, 201)
    write_many(letters, 301)
    write_many(pickle.loads(pickle.dumps(letters)), 401)
    assert sorted(each.position for each in letters) == list(range(501))


def test_flush_syncs_what_was_written(tmp_path, monkeypatch):
    letters = DeadLetters(tmp_path)
    letters(failure())
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor)))
    letters.flush()
    letters.close()
    assert [each.st_ino for each in synced] == [letters.files()[0].stat().st_ino]
    assert synced[0].st_size == len(dumps(failure(), "0" * 16)) + 1


def test_only_the_owner_can_read_and_a_clean_run_leaves_no_file(tmp_path):
    letters = DeadLetters(tmp_path / "new")
    letters.open()
    letters.close()
    assert list(letters.directory.iterdir()) == []
    letters(failure())
    letters.close()
    assert stat.S_IMODE(letters.directory.stat().st_mode) == 0o700
    assert stat.S_IMODE(letters.files()[0].stat().st_mode) == 0o600


def test_an_unwritable_path_is_caught_on_opening(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(DeadLetterError, match="Cannot write dead letters in"):
        DeadLetters(tmp_path / "file" / "below").open()
    with pytest.raises(ConfigurationError, match="not a URL"):
        DeadLetters("gs://bucket/letters")


def test_a_relative_path_means_the_same_place_on_a_worker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shipped = pickle.dumps(DeadLetters("letters"))
    monkeypatch.chdir("/")
    assert pickle.loads(shipped).directory == tmp_path / "letters"


def test_a_line_torn_anywhere_costs_only_itself(tmp_path):
    line = dumps(failure("é€")).encode()
    for cut in range(len(line) + 1):
        (tmp_path / "refused-1.jsonl").write_bytes(line + b"\n" + line[:cut])
        assert len(list(DeadLetters(tmp_path))) == (2 if cut == len(line) else 1)


@pytest.mark.parametrize("damaged", [b'{"secret\n', b'{"version":1,"secret":1}', b"[" * 10**6])
def test_other_damage_is_reported_by_line_without_values(tmp_path, damaged):
    (tmp_path / "refused-1.jsonl").write_bytes(dumps(failure()).encode() + b"\n" + damaged)
    with pytest.raises(DeadLetterError, match=r"refused-1\.jsonl, line 2: not") as caught:
        list(DeadLetters(tmp_path))
    assert "secret" not in str(caught.value)


def test_a_line_past_the_limit_is_neither_written_nor_read(tmp_path, monkeypatch):
    letters = DeadLetters(tmp_path)
    letters(failure("x" * 2000))
    monkeypatch.setattr(module, "MAX_LINE_BYTES", 1000)
    with pytest.raises(DeadLetterError, match="Too large"):
        letters(failure("x" * 2000))
    letters.close()
    with pytest.raises(DeadLetterError, match="line 1: over"):
        list(letters)


any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("019-:TZe.+", max_size=30),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(
            st.sampled_from(
                [
                    *("int", "float", "decimal", "bytes", "date", "datetime", "datetime64"),
                    *("dict", "pairs", "tuple", "time", "timedelta", "uuid", "broken_text"),
                ]
            ),
            inner,
            max_size=1,
        )
    ),
    max_leaves=5,
)


@quick
@given(st.sampled_from(VERSION_1.split("\n")[1:-1]).map(json.loads), st.data())
def test_an_altered_record_is_refused_or_can_be_stored_again(record, data):
    record[data.draw(st.sampled_from(sorted(record)))] = data.draw(any_json)
    try:
        failed = loads(json.dumps(record))
    except DeadLetterError:
        return
    assert failed.summary()
    assert dumps(loads(dumps(failed))) == dumps(failed)
