"""The cases, and who runs each. A contender's name has its settings after a slash."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

from benchmarks.trial import Contender
from benchmarks.workloads import WORKLOADS

LATENCIES = (0, 1, 20)
"""Of the long run, in milliseconds."""
BUSY_CAPACITY = 1_000


@dataclass(frozen=True)
class Case:
    title: str
    workload: str
    size: int
    contenders: Sequence[Contender]
    more: Sequence[Contender] = ()
    """Those that only the long run times."""
    latencies: tuple[int, ...] = (20,)
    conditions: dict[str, Any] = field(default_factory=dict)
    """Fields of `server.Conditions`."""
    repeats: int = 3
    idle: bool = False
    """Whether it mostly waits, and so can run beside the others, on a server of its own."""


_adbc = partial(Contender, writer="adbc.ingest", input="whole_tables")
_google = partial(Contender, writer="google.commits", input="whole_tuples")
_flink = partial(Contender, input="row_count", meter="steady_state")


def _variant(base: Contender, name: str, **settings: Any) -> Contender:
    return replace(base, name=f"{base.name}/{name}", settings=base.settings | settings)


# The peers' best settings are the winners of `--search`.
_ADBC_BEST = {threads: {"batch_write": True, "threads": threads} for threads in (8, 16)}
_JAVA_BEST = {
    "sink.buffer-flush.max-mutations": "10000",
    "sink.buffer-flush.max-cells": "80000",
    "sink.buffer-flush.max-size": "16 mb",
}

WRITE_ARROW = Contender("write_arrow", "ours.write_arrow", "mixed_tables")
WRITE_ROWS = Contender("write_rows", "ours.write_rows", "mixed_tuples", share=0.4)
WRITE = Contender("write", "ours.write", "mixed_dicts", share=0.25)
EXACTLY_ONCE = _variant(WRITE_ARROW, "exactly-once", exactly_once=True)
LARGE_BATCHES = _variant(
    WRITE_ARROW, "large-batches", max_batch_mutations=2_000, max_batch_cells=80_000
)
REPLICA = Contender("replica", "ours.write_arrow", "mixed_tables", {"replica": True})
ADBC = _adbc("adbc/defaults", share=0.05)
ADBC_BEST = [_adbc(f"adbc/{n}-threads", settings=each) for n, each in _ADBC_BEST.items()]
GOOGLE = _google("google/defaults", share=0.01)
GOOGLE_BEST = _google(
    "google/threads", settings={"rows_per_commit": 2_000, "threads": 4}, share=0.06
)


def _whole(*contenders: Contender) -> list[Contender]:
    return [replace(each, share=1) for each in contenders]


def _of(workload: str, contenders: Sequence[Contender], **fields: Any) -> Case:
    each = WORKLOADS[workload]
    return replace(Case(each.description, workload, each.rows, contenders), **fields)


def _small() -> Iterator[tuple[str, Case]]:
    batch_write = _adbc("adbc/batch-write", settings={"batch_write": True})
    transaction = _google("google/transaction", settings={"method": "transaction"})
    bare = Contender("bare-grpc", "bare.calls", "row_count")
    short = [WRITE, _variant(WRITE, "exactly-once", exactly_once=True), GOOGLE]
    more = [WRITE_ARROW, WRITE_ROWS, transaction, ADBC, batch_write, bare]
    yield "one-row", Case("One row, flushed", "sequential", 1, short, more)
    yield "hundred-rows", Case("100 rows, flushed", "sequential", 100, [], short + more)


def _bulk() -> Iterator[tuple[str, Case]]:
    peers, rest = ADBC_BEST, [LARGE_BATCHES, ADBC, GOOGLE, GOOGLE_BEST]
    by_row = [WRITE_ROWS, WRITE]
    headline = [WRITE_ARROW, EXACTLY_ONCE, *by_row, *peers, ADBC, GOOGLE_BEST]
    yield "sequential", _of("sequential", headline, more=[LARGE_BATCHES, GOOGLE])
    near = {"title": "8 columns, on a fast network", "latencies": (1,)}
    yield "near", _of("sequential", [WRITE_ARROW, *peers], **near)
    many_threads = _adbc("adbc/64-threads", settings={"batch_write": True, "threads": 64})
    extras = {"events": [ADBC], "foreign-key": [REPLICA], "large": [many_threads]}
    for name in BULK:
        # spanner-adbc only inserts, which Spanner would refuse where keys repeat.
        adbc = not WORKLOADS[name].repeats_keys
        short = [WRITE_ARROW, *(peers if adbc else [GOOGLE_BEST])]
        short += extras.get(name, [])
        more = [c for c in by_row + rest if c not in short and (adbc or c is not ADBC)]
        yield name, _of(name, short, more=more)


def _patterns() -> Iterator[tuple[str, Case]]:
    insert = replace(WRITE_ARROW, settings={"operation": "insert"})
    yield "hot-row", _of("hot-row", [WRITE_ARROW], more=_whole(WRITE, GOOGLE))
    yield "uuid", _of("uuid", [insert], more=_whole(WRITE, *ADBC_BEST))
    sparse = [
        Contender("write", "ours.write", "sparse_dicts"),
        Contender("google/dicts", "google.dicts", "sparse_dicts"),
    ]
    yield "sparse", _of("sparse", sparse)
    groups = [
        Contender("submit", "ours.submit", "pairs"),
        Contender("google/groups", "google.groups", "pairs", share=0.2),
    ]
    yield "groups", Case("Atomic groups of two rows", "random", 60_000, groups)
    submit = Contender("submit", "ours.submit_from_tasks", "pairs")
    tasks = [
        submit,
        _variant(submit, "exactly-once", exactly_once=True),
        Contender("google/async", "google.commit_from_tasks", "pairs", share=0.25),
    ]
    title = "200 asyncio tasks, each awaiting groups of two rows"
    yield "asyncio", Case(title, "random", 12_000, tasks)
    yield "in-order", _of("in-order", [REPLICA])
    yield "held", _of("held", [REPLICA])
    yield "refused", _of("refused", [WRITE_ARROW], conditions={"poisoned": True}, repeats=1)
    yield "existing", _of("existing", [insert], conditions={"exists": True}, repeats=1)


def _busy() -> Iterator[tuple[str, Case]]:
    aborts = {"title": "8 columns, 5% of commits aborted", "conditions": {"aborts": 0.05}}
    yield "aborts", _of("sequential", [WRITE_ARROW], more=[GOOGLE_BEST], **aborts)
    yield (
        "overload",
        Case(
            f"16 writers, a server that takes {BUSY_CAPACITY:,} rows a second",
            "sequential",
            64_000,
            [Contender("write_arrow", "ours.writers", "whole_tables", {"count": 16})],
            conditions={"capacity": BUSY_CAPACITY},
            repeats=1,
            idle=True,
        ),
    )
    yield (
        "key-ranges",
        Case(
            "Sorted rows into ten key ranges that each take 100,000 a second",
            "sequential",
            500_000,
            _loaders("parquet")[:-1],
            [WRITE_ARROW, *ADBC_BEST],
            conditions={"capacity": 100_000, "range_size": 50_000},
            repeats=1,
        ),
    )


def _loaders(kind: str) -> list[Contender]:
    # All load the same file: a smaller one would weigh a process's start more heavily.
    process = partial(Contender, input=f"{kind}_files", meter="whole_process")
    return [
        process("load", "ours.load"),
        *(process(each.name, "adbc.load", settings=each.settings) for each in ADBC_BEST),
        process("adbc/defaults", "adbc.load"),
    ]


def _files() -> Iterator[tuple[str, Case]]:
    for kind, title in (("csv", "CSV"), ("parquet", "Parquet")):
        load, fewer_threads, best, defaults = _loaders(kind)
        more = [_variant(load, "exactly-once", exactly_once=True), fewer_threads, defaults]
        yield kind, _of("sequential", [load, best], more=more, title=f"A {title} file, 8 columns")


def _flink_jobs() -> Iterator[tuple[str, Case]]:
    table = [
        _flink("flink-sql", "flink.sql"),
        _flink("flink-table", "flink.table"),
        _flink("java/large-batches", "flink.java", settings=_JAVA_BEST, share=0.4),
    ]
    # The serializer can run a bundle ahead of the writer, so it needs many rows although slow.
    stream = _flink("flink-datastream", "flink.datastream", share=0.3)
    defaults = _flink("java/defaults", "flink.java", share=0.05)
    case = Case("Flink, 8 columns, one subtask", "sequential", 1_200_000, [*table, stream])
    # Staged rows arrive a checkpoint at a time, so this pair runs for several.
    long = _flink("flink-sql/long", "flink.sql", share=8)
    once = _variant(long, "exactly-once", **{"sink.delivery-guarantee": "exactly-once"})
    yield "flink", replace(case, more=[defaults, long, once])
    yield "flink-0ms", replace(case, contenders=table, latencies=(0,))


BULK = [
    *("random", "zipf", "wide", "large", "nested", "interleaved", "foreign-key"),
    *("events", "vectors", "unique", "narrow", "ledger", "messages"),
]
CASES = dict([*_small(), *_bulk(), *_patterns(), *_busy(), *_files(), *_flink_jobs()])


def search(case: Case) -> Case:
    """The case with the settings from which the peers' best are picked."""
    if case.contenders[0].meter == "steady_state":
        rows = "sink.buffer-flush.max-mutations"
        grid = [
            _flink(f"java/{n}", "flink.java", settings=_JAVA_BEST | {rows: str(n)}, share=0.3)
            for n in (2_000, 5_000, 10_000)
        ]
        return replace(case, contenders=grid, more=())
    grid = [
        _adbc(f"adbc/{rpc}-x{n}", settings={"batch_write": rpc != "commit", "threads": n})
        for rpc, n in product(("commit", "batch-write"), (8, 16, 32, 64))
    ]
    for method, rows, n in product(("batch", "group"), (500, 2_000, 10_000), (4, 16)):
        settings = {"method": method, "rows_per_commit": rows, "threads": n}
        grid.append(_google(f"google/{method}-{rows}-x{n}", settings=settings, share=0.08))
    return replace(case, contenders=grid, more=())
