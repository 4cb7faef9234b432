"""Who runs what. A name is a library or an interface, then after a slash its settings."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

from benchmarks.trial import Contender, Trial
from benchmarks.workloads import WORKLOADS

LATENCIES = (0, 20)
REPEATS = ROUNDS = 3
SMALL_SIZES = (1, 100)
FULL_SIZE = WORKLOADS["sequential"].rows
FLINK_SIZE = 600_000

INTERFACES = {
    "write_arrow": ["write_arrow*", "adbc/*", "google/*"],
    "write_rows": ["write_rows", "google/*"],
    "write": ["write", "write_arrow/serial", "google/*", "bare-grpc"],
    "load": ["load-*", "adbc-*"],
    "flink": ["flink-*", "java/*"],
}
"""The contenders that each interface is compared with."""

_adbc = partial(Contender, writer="adbc.ingest", input="whole_tables")
_google = partial(Contender, writer="google.commits", input="whole_tuples")
_flink = partial(Contender, input="row_count", meter="steady_state")

# The peers' best settings are the winners of `--search`: one by CPU, one by rows a second.
_ADBC_BEST = {"batch_write": True, "threads": 8}
_JAVA_BEST = {
    "sink.buffer-flush.max-mutations": "10000",
    "sink.buffer-flush.max-cells": "80000",
    "sink.buffer-flush.max-size": "16 mb",
}

WRITE_ARROW = Contender("write_arrow", "ours.write_arrow", "mixed_tables")
WRITE_ROWS = Contender("write_rows", "ours.write_rows", "mixed_tuples")
WRITE = Contender("write", "ours.write", "mixed_dicts")
SERIAL = replace(WRITE_ARROW, name="write_arrow/serial", settings={"max_in_flight": 1}, share=0.05)
TUNED = replace(
    WRITE_ARROW,
    name="write_arrow/large-batches",
    settings={"max_batch_mutations": 2_000, "max_batch_cells": 80_000},
)
ADBC = [
    _adbc("adbc/defaults", share=0.1),
    _adbc("adbc/batch-write", settings={"batch_write": True}, share=0.1),
    _adbc("adbc/threads", settings=_ADBC_BEST, share=0.5),
]
GOOGLE = [
    _google("google/defaults", share=0.02),
    _google("google/many-rows", settings={"rows_per_commit": 10_000}, share=0.08),
    _google("google/threads", settings={"rows_per_commit": 2_000, "threads": 4}, share=0.08),
]
TRANSACTION = _google("google/transaction", settings={"method": "transaction"})
BARE = Contender("bare-grpc", "bare.calls", "row_count")


def _trial(contender: Contender, workload: str, size: int, *latencies: int) -> Trial:
    return Trial(contender, workload, size, latencies or LATENCIES, REPEATS)


def _library() -> Iterator[Trial]:
    for name, workload in WORKLOADS.items():
        if workload.exists:
            inserts = replace(WRITE_ARROW, settings={"operation": "insert"})
            yield replace(_trial(inserts, name, workload.rows, 20), repeats=1)
        elif workload.poisoned:
            yield _trial(WRITE_ARROW, name, workload.rows, 20)
        else:
            headline = name == "sequential"
            by_row = [replace(each, share=1 if headline else 0.4) for each in (WRITE_ROWS, WRITE)]
            if workload.repeats_keys:
                peers = GOOGLE  # spanner-adbc only inserts, which Spanner would refuse here.
            else:  # Each peer's first and last settings are its defaults and its fastest.
                peers = ADBC + GOOGLE if headline else [ADBC[0], ADBC[-1], GOOGLE[0], GOOGLE[-1]]
            for contender in [WRITE_ARROW, *by_row, *peers]:
                yield _trial(contender, name, workload.rows)
            yield _trial(TUNED, name, workload.rows, 20)
    for name in ("sequential", "zipf", "interleaved", "foreign-key"):
        yield _trial(SERIAL, name, WORKLOADS[name].rows, 20)
    small = [WRITE_ARROW, WRITE_ROWS, WRITE, TRANSACTION, GOOGLE[0], *ADBC[:2], BARE]
    # These take a millisecond, much of it waking the server, and one process differs from the
    # next. So the contenders take turns, and their samples are pooled.
    for _, size, contender in product(range(ROUNDS), SMALL_SIZES, small):
        yield _trial(contender, "sequential", size)


def _loaders() -> Iterator[Trial]:
    for kind in ("csv", "parquet"):
        process = partial(Contender, input=f"{kind}_files", meter="whole_process")
        # All load the same file: a smaller one would weigh a process's start more heavily.
        ours = process(f"load-{kind}", "ours.load")
        best = process(f"adbc-{kind}/threads", "adbc.load", settings=_ADBC_BEST)
        for contender in (ours, best):
            yield _trial(contender, "sequential", FULL_SIZE, 20)
            yield replace(_trial(contender, "sequential", FULL_SIZE, 0), repeats=1)
        defaults = process(f"adbc-{kind}/defaults", "adbc.load")
        yield replace(_trial(defaults, "sequential", FULL_SIZE), repeats=1)


def _flink_jobs(java_jar: str | None) -> Iterator[Trial]:
    job = partial(_trial, workload="sequential", size=FLINK_SIZE)
    yield job(_flink("flink-table", "flink.table"))
    yield job(_flink("flink-sql", "flink.sql"))
    # Slow, yet it needs all the rows: the serializer can run a bundle ahead of the writer.
    datastream = job(_flink("flink-datastream", "flink.datastream"))
    yield replace(datastream, latencies=(0,), repeats=1)
    yield replace(datastream, latencies=(20,))
    if java_jar:
        baseline = _flink("java/defaults", "flink.java")
        yield job(_flink("java/large-batches", "flink.java", settings=_JAVA_BEST))
    else:
        baseline = _flink("flink-sql/none", "flink.sql", settings={"sink.ordering-mode": "none"})
    yield replace(job(baseline), latencies=(0,))
    yield replace(job(replace(baseline, share=0.1)), latencies=(20,))


def trials(java_jar: str | None) -> list[Trial]:
    every = [*_library(), *_loaders(), *_flink_jobs(java_jar)]
    return [replace(trial, java_jar=java_jar) for trial in every]


def search(java_jar: str | None) -> list[Trial]:
    """The settings from which each peer's best were picked."""
    grid = [
        _adbc(f"adbc/{rpc}-x{n}", settings={"batch_write": rpc != "commit", "threads": n})
        for rpc, n in product(("commit", "batch-write"), (1, 4, 8, 16, 32))
    ]
    grid = [replace(each, share=0.4) for each in grid]
    for method, rows, n in product(("batch", "group"), (500, 2_000, 10_000), (1, 4, 16)):
        settings = {"method": method, "rows_per_commit": rows, "threads": n}
        grid.append(_google(f"google/{method}-{rows}-x{n}", settings=settings, share=0.08))
    for rows in (2_000, 5_000, 10_000) if java_jar else ():
        settings = _JAVA_BEST | {"sink.buffer-flush.max-mutations": str(rows)}
        grid.append(_flink(f"java/{rows}", "flink.java", settings=settings, share=0.6))
    return [replace(_trial(each, "sequential", FULL_SIZE), java_jar=java_jar) for each in grid]
