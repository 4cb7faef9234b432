import pickle
import random
from dataclasses import FrozenInstanceError
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanner_sink import (
    ConfigurationError,
    FailedMutation,
    Mutation,
    OrderingMode,
    RecoveryExhaustedError,
    RowRefusedError,
    RpcPriority,
    SpannerWriterOptions,
    WriteMethod,
)
from spanner_sink.options import OPTIONS
from spanner_sink.schema import ColumnType, Kind, parse_type


def test_defaults():
    options = SpannerWriterOptions.defaults()
    assert options == SpannerWriterOptions()
    assert (options.max_batch_cells, options.max_batch_mutations) == (5000, 500)
    assert options.max_batch_bytes == 2**20
    assert (options.max_commit_delay, options.rpc_priority) == (None, None)
    assert options.batch_write_timeout == timedelta(seconds=30)
    assert options.recovery_initial_backoff == timedelta(milliseconds=500)
    assert options.recovery_max_backoff == timedelta(seconds=10)
    assert options.recovery_max_attempts == 10
    assert options.ordering is OrderingMode.PER_KEY


def test_options_are_values():
    options = SpannerWriterOptions(max_commit_delay=0.1, rpc_priority="LOW")
    same = SpannerWriterOptions(
        max_commit_delay=timedelta(milliseconds=100), rpc_priority=RpcPriority.LOW
    )
    assert len({options, same, pickle.loads(pickle.dumps(options))}) == 1
    assert "max_batch_cells=5000" in repr(options)
    with pytest.raises(FrozenInstanceError):
        options.max_batch_cells = 1


@pytest.mark.parametrize(
    ("name", "value", "says"),
    [
        ("max_batch_cells", 80_001, "1 to 80,000"),
        ("max_batch_mutations", 0, "1 to 80,000"),
        ("max_batch_mutations", 1.5, "whole number"),
        ("max_batch_mutations", True, "whole number"),
        ("max_batch_mutations", None, "whole number"),
        ("max_batch_bytes", 100 * 2**20 + 1, "104,857,600"),
        ("max_commit_delay", 0.501, "0 to 0.5 s"),
        ("batch_write_timeout", 0, "0.001"),
        ("linger", float("nan"), "duration"),
        ("linger", 1e300, "duration"),
        ("recovery_max_backoff", 0.1, "at least recovery_initial_backoff"),
        ("ordering", "sorted", "none, per-key"),
        ("transaction_tag", "a\nb", "printable ASCII"),
        ("transaction_tag", "x" * 51, "1 to 50"),
        ("max_rows_per_second", -1, "0.001"),
    ],
)
def test_a_bad_value_names_the_option_and_its_range(name, value, says):
    with pytest.raises(ConfigurationError, match=f"{name} .*{says}"):
        SpannerWriterOptions(**{name: value})


def test_the_rpc_follows_from_ordering_and_commit_delay():
    def chosen(**given):
        options = SpannerWriterOptions(**given)
        return options.effective_write_method, options.effective_max_in_flight

    assert chosen() == (WriteMethod.COMMIT, 96)
    assert chosen(ordering="none") == (WriteMethod.BATCH_WRITE, 1)
    assert chosen(ordering="none", max_commit_delay=0) == (WriteMethod.COMMIT, 1)
    assert chosen(write_method="batch-write", max_in_flight=4) == (WriteMethod.BATCH_WRITE, 4)
    with pytest.raises(ConfigurationError, match="no commit delay"):
        chosen(write_method="batch-write", max_commit_delay=0.1)


def test_backoff_doubles_to_the_cap_with_jitter():
    schedule, rng = SpannerWriterOptions().to_recovery_schedule(), random.Random(1)
    for failures, nominal in [(1, 0.5), (2, 1), (3, 2), (5, 8), (6, 10), (10**6, 10)]:
        waits = {schedule.backoff(failures, rng).total_seconds() for _ in range(50)}
        assert len(waits) > 40
        assert 0.75 * nominal <= min(waits) <= max(waits) <= min(1.25 * nominal, 10)


def test_with_keys_take_flinks_spellings():
    assert [str(mode) for mode in OrderingMode] == ["none", "per-key"]
    assert SpannerWriterOptions.from_keys(
        {
            "sink.buffer-flush.max-size": "2 mb",
            "sink.buffer-flush.linger": "250",
            "sink.batch-write.timeout": "1min",
            "sink.recovery.max-backoff": "PT1M30S",
            "sink.ordering-mode": "PER_KEY",
        }
    ) == SpannerWriterOptions(
        max_batch_bytes=2 << 20, linger=0.25, batch_write_timeout=60, recovery_max_backoff=90
    )
    with pytest.raises(ConfigurationError, match=r"nearest is 'sink\.rpc-priority'"):
        SpannerWriterOptions.from_keys({"sink.rpc-prority": "low"})


def soup(*words):
    return st.lists(st.sampled_from(words) | st.text(max_size=2), max_size=8).map("".join)


@settings(max_examples=500, derandomize=True, database=None, deadline=None)
@given(
    st.sampled_from(list(OPTIONS)),
    soup(*["0", "1", "9999999999", ".", "-", "e", "ms", "s", "h", "mb", "PT", "nan", "٣"]),
)
def test_any_option_text_is_read_or_refused(name, text):
    try:
        options = SpannerWriterOptions.from_keys({OPTIONS[name].key: text})
    except ConfigurationError:
        return
    assert isinstance(getattr(options, name), OPTIONS[name].kind)


@settings(max_examples=500, derandomize=True, database=None, deadline=None)
@given(
    soup(
        *["ARRAY<", ">", "STRING", "(", ")", "MAX", "9", "[]", "text", "ENUM<", "(vector_length=>"]
    ),
    st.booleans(),
)
def test_any_type_name_gives_a_type(name, postgres):
    assert isinstance(parse_type(name, postgres=postgres).kind, Kind)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ARRAY<STRING(12)>", ColumnType(Kind.STRING, True, 12)),
        ("ARRAY<FLOAT32>(vector_length=>3)", ColumnType(Kind.FLOAT32, True, None, 3)),
        ("ENUM<a.B>", ColumnType(Kind.INT64)),
        ("`a.B`", ColumnType(Kind.NAMED)),
        ("character varying(5)[]", ColumnType(Kind.STRING, True, 5)),
        ("real[] vector length 2", ColumnType(Kind.FLOAT32, True, None, 2)),
    ],
)
def test_type_names(name, expected):
    assert parse_type(name, postgres=name[0].islower()) == expected


def test_errors_survive_pickling_and_hold_no_values():
    mutation = Mutation.insert("T", {"Id": "secret"})
    failure = FailedMutation(mutation=mutation, status="X", reason="why", message="secret")
    refused = pickle.loads(pickle.dumps(RowRefusedError(failure)))
    assert refused.failure == failure
    assert "secret" not in f"{refused} {refused!r} {failure!r} {mutation!r}"
    spent = pickle.loads(pickle.dumps(RecoveryExhaustedError("no", "ABORTED", {"T": 2})))
    assert (str(spent), spent.status, spent.unwritten) == ("no", "ABORTED", {"T": 2})
