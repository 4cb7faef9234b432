"""The figures that the project holds itself to, and how each comes from the results."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks import plan
from benchmarks.results import Record, Results
from benchmarks.server import COMMIT_SECONDS

_ADBC_OR_GOOGLE = "adbc/* google/*"


class Figure(NamedTuple):
    value: float
    ours: Record
    against: Record | None = None


@dataclass(frozen=True)
class Goal:
    label: str
    measure: Callable[[Results], Figure | None]
    must: float | None = None
    aim: float | None = None
    form: str = "{:.2f}x"
    metric: str = "rate"
    lower_is_better: bool = False

    def verdict(self, value: float) -> str:
        def reaches(bar: float | None) -> bool:
            return bar is not None and (value <= bar if self.lower_is_better else value >= bar)

        if self.must is None:
            return ""
        return "aim met" if reaches(self.aim) else "met" if reaches(self.must) else "**missed**"


def _ratio(
    label: str,
    case: str,
    ours: str,
    against: str,
    *bars: float,
    metric: str = "rate",
    other_case: str | None = None,
) -> Goal:
    """`against` is globs of contenders, the best of which counts."""

    def measure(results: Results) -> Figure | None:
        latency = plan.CASES[case].latencies[0]
        mine = results.best(case, ours, latency, metric)
        theirs = results.best(other_case or case, against, latency, metric)
        if not (mine and theirs):
            return None
        return Figure(getattr(mine, metric) / getattr(theirs, metric), mine, theirs)

    return Goal(label, measure, *bars, metric=metric)


def _own(case: str, value: Callable[[Record], float], name: str = "write_arrow") -> Callable:
    def measure(results: Results) -> Figure | None:
        record = results.best(case, name, 20, "rate")
        return record and Figure(value(record), record)

    return measure


def _in_commits(label: str, case: str, must: float, aim: float) -> Goal:
    """A commit by transaction id takes two round trips and the server's time."""
    commits = _own(case, lambda r: r.seconds / (2 * r.latency_ms / 1000 + COMMIT_SECONDS))
    return Goal(label, commits, must, aim, "{:.1f} commits", lower_is_better=True)


def _bulk(case: str) -> Goal:
    title = plan.CASES[case].title
    return _ratio(f"`write_arrow`: {title}", case, "write_arrow", _ADBC_OR_GOOGLE, 1, 2)


_EIGHT = "`write_arrow`, 8 columns"
HEADLINES = [
    _ratio(_EIGHT, "sequential", "write_arrow", _ADBC_OR_GOOGLE, 1.5, 2.5),
    _ratio(f"{_EIGHT}, at 1 ms", "near", "write_arrow", _ADBC_OR_GOOGLE),
    _ratio(
        "`write_arrow`, NULLs and random keys, per CPU second",
        *("events", "write_arrow", "adbc/*"),
        metric="cpu_rate",
    ),
    _ratio("`write_rows`, from tuples", "sequential", "write_rows", "google/*"),
    _ratio("`write`, from dicts", "sequential", "write", "google/*"),
    _ratio("`write` and `flush` of one row", "one-row", "write", _ADBC_OR_GOOGLE),
    _ratio("`submit`, groups of two rows", "groups", "submit", "google/*"),
    _ratio("`submit` from 200 asyncio tasks", "asyncio", "submit", "google/*", 3, 10),
    _ratio("`load`, CSV", "csv", "load", "adbc/*", 1.5, 2.5),
    _ratio("`load`, Parquet", "parquet", "load", "adbc/*", 1.5, 2.5),
    _ratio("Flink SQL", "flink", "flink-sql", "java/*", 2, 3),
    _ratio("Flink SQL, at 0 ms", "flink-0ms", "flink-sql", "java/*", 2, 3),
    _ratio("Flink Table", "flink", "flink-table", "java/*", 2, 3),
    _ratio("Flink Table, at 0 ms", "flink-0ms", "flink-table", "java/*", 2, 3),
    _ratio("Flink DataStream, with a serializer", "flink", "flink-datastream", "java/*", 0.8, 1.5),
]
"""Against each peer at its best: the table in the manual."""
BULK = [_bulk(case) for case in plan.BULK]
GOALS = [
    *HEADLINES,
    *BULK,
    _ratio(
        "`write_arrow` per CPU second, against spanner-adbc's defaults",
        *("events", "write_arrow", "adbc/defaults", 3, 5),
        metric="cpu_rate",
    ),
    _ratio(
        "Dicts that omit their NULLs, per CPU second",
        *("sparse", "write", "google/*", 1, 3),
        metric="cpu_rate",
    ),
    _in_commits("20,000 writes of one row", "hot-row", 5, 2),
    _in_commits("20,000 rows with generated UUID keys", "uuid", 6, 3),
    _ratio(
        "5% of commits aborted, against none",
        *("aborts", "write_arrow", "write_arrow", 0.7, 0.9),
        other_case="sequential",
    ),
    Goal(
        "16 writers on a small server: writes that time out",
        _own("overload", lambda r: r.counter("abandoned") / r.counter("writes")),
        must=0,
        form="{:.0%}",
        lower_is_better=True,
    ),
    Goal(
        "16 writers on a small server: capacity used",
        _own("overload", lambda r: r.rate / plan.BUSY_CAPACITY),
        must=0.9,
        form="{:.0%}",
    ),
    Goal(
        "16 writers on a small server: the smallest share, of an equal one",
        _own("overload", lambda r: r.counter("fairness")),
        form="{:.0%}",
    ),
    _ratio("`load`, with a capacity for each key range", "key-ranges", "load", "adbc/*"),
    _ratio(
        "Exactly once, against the default",
        *("sequential", "write_arrow/exactly-once", "write_arrow", 0.8),
    ),
    _ratio("Exactly once, one flushed row", "one-row", "write/exactly-once", _ADBC_OR_GOOGLE),
    _ratio("Exactly once, from 200 asyncio tasks", "asyncio", "submit/exactly-once", "google/*"),
    _ratio("`ReplicaWriter` with nothing to hold", "foreign-key", "replica", "write_arrow"),
    _ratio(
        "`ReplicaWriter` with a tenth of the children early, against none",
        *("held", "replica", "replica"),
        other_case="in-order",
    ),
]
