"""Results as Markdown tables. What was not measured is left out."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks import goals
from benchmarks.results import Record, Results
from benchmarks.workloads import WORKLOADS

BEGIN, END = "<!-- results: begin -->", "<!-- results: end -->"
_METRICS = {"rate": "rows/s", "cpu_rate": "rows per CPU second"}
_NO_JAVA = (
    "The Java connector was not run. Its place is taken by `flink-sql/none`: our own SQL sink"
    " with ordering `none` and one request at a time, which is that connector's design."
)

Row = list[str]


def markdown(results: Results) -> str:
    names = {record.contender for record in results.records}
    stand_in = "flink-sql/none" in names and "java/defaults" not in names
    peers = goals.against_peers("flink-sql/none" if stand_in else "java/defaults")
    sections = [
        f"Measured on {results.machine}.",
        _table(
            "Against the peers",
            "Interface|Measure|Ours|Peer|Theirs|Ratio|Must|Aim|Result|Against its best",
            _peer_rows(results, peers),
        ),
        _NO_JAVA if stand_in else "",
        _table(
            "Every workload against the fastest peer, rows/s at 20 ms",
            "Workload|`write_arrow`|Fastest peer|Theirs|Ratio|No slower|With 2,000 rows a request"
            "|`write_rows` against Google's best|`write` against Google's best",
            _workload_rows(results),
        ),
        _table(
            "Against one 500-row request at a time, rows/s at 20 ms",
            "Workload|Defaults|One at a time|Ratio|Must|Result",
            _serial_rows(results),
        ),
        *_replays(results),
        _table(
            "Every measurement",
            "Workload|Contender|Latency|Rows written|Rows/s|Rows per CPU second|Peak MiB",
            _every_row(results),
            folded=True,
        ),
    ]
    return "\n\n".join(filter(None, sections))


def update_page(page: Path, results: Results, chart: Path) -> None:
    before, _, rest = page.read_text().partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise ValueError(f"{page} needs the lines {BEGIN} and {END}")
    picture = f"![Rows a second at 20 ms a write, beside the peers]({chart.name})"
    page.write_text(f"{before}{BEGIN}\n\n{picture}\n\n{markdown(results)}\n\n{END}{after}")


def _table(title: str, header: str, rows: Iterable[Row], folded: bool = False) -> str:
    columns, body = header.split("|"), list(rows)
    if not body:
        return ""
    lines = "\n".join(f"| {' | '.join(row)} |" for row in [columns, ["---"] * len(columns), *body])
    if folded:
        return f"<details><summary>{title}</summary>\n\n{lines}\n\n</details>"
    return f"### {title}\n\n{lines}"


def _times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.1f}x"


def _bar(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:g}x"


def _verdict(ratio: float, goal: goals.Goal) -> str:
    if goal.must is None:
        return ""
    if ratio < goal.must:
        return "**missed**"
    return "aim met" if goal.aim and ratio >= goal.aim else "met"


def _compare(results: Results, goal: goals.Goal) -> tuple[float, float, str] | None:
    """Our figure, theirs and their name."""
    ours = results.best(goal.ours, goal.workload, goal.size, goal.latency_ms, goal.metric)
    other = goal.against_workload
    case = (other, WORKLOADS[other].rows) if other else (goal.workload, goal.size)
    theirs = results.best(goal.against, *case, goal.latency_ms, goal.metric)
    if not (ours and theirs):
        return None
    return getattr(ours, goal.metric), getattr(theirs, goal.metric), f"`{theirs.contender}`"


def _ratio(results: Results, goal: goals.Goal) -> float | None:
    found = _compare(results, goal)
    return found and found[0] / found[1]


def _peer_rows(results: Results, peers: list[goals.Goal]) -> Iterator[Row]:
    for goal in peers:
        if found := _compare(results, goal):
            ours, theirs, name = found
            any_settings = replace(goal, against=goal.against.split("/")[0] + "/*")
            yield [
                goal.label,
                f"{_METRICS[goal.metric]}, {goal.latency_ms} ms",
                *(f"{ours:,.0f}", name, f"{theirs:,.0f}", f"**{_times(ours / theirs)}**"),
                *(_bar(goal.must), _bar(goal.aim), _verdict(ours / theirs, goal)),
                _times(_ratio(results, any_settings)),
            ]


def _cases(results: Results) -> list[tuple[str, int]]:
    cases = {(record.workload, record.size) for record in results.records}
    return sorted(cases, key=lambda case: (list(WORKLOADS).index(case[0]), -case[1]))


def _describe(workload: str, size: int) -> str:
    return f"{WORKLOADS[workload].description}, {size:,} row{'s' * (size > 1)}"


def _workload_rows(results: Results) -> Iterator[Row]:
    for workload, size in _cases(results):
        goal = goals.Goal("", "write_arrow", "adbc/* google/*", "rate", 20, 1, None, size, workload)
        if found := _compare(results, goal):
            ours, theirs, name = found
            by_row = (replace(goal, ours=n, against="google/*") for n in ("write_rows", "write"))
            yield [
                _describe(workload, size),
                *(f"{ours:,.0f}", name, f"{theirs:,.0f}", f"**{_times(ours / theirs)}**"),
                _verdict(ours / theirs, goal),
                _times(_ratio(results, replace(goal, ours="write_arrow/large-batches"))),
                *(_times(_ratio(results, each)) for each in by_row),
            ]


def _serial_rows(results: Results) -> Iterator[Row]:
    for goal in goals.AGAINST_SERIAL:
        if found := _compare(results, goal):
            ours, theirs, _ = found
            yield [
                *(goal.label, f"{ours:,.0f}", f"{theirs:,.0f}", f"**{_times(ours / theirs)}**"),
                *(_bar(goal.must), _verdict(ours / theirs, goal)),
            ]


def _replays(results: Results) -> Iterator[str]:
    for record in results.records:
        if WORKLOADS[record.workload].exists:
            seconds = record.rows / record.rate
            verdict = "met" if seconds <= goals.REPLAY_SECONDS else "**missed**"
            yield (
                f"Replaying {record.rows:,} inserts that all exist takes {seconds:.1f} s at"
                f" {record.latency_ms} ms, with every row reported"
                f" (must end within {goals.REPLAY_SECONDS} s: {verdict})."
            )


def _every_row(results: Results) -> Iterator[Row]:
    for case in _cases(results):
        records = [each for each in results.records if (each.workload, each.size) == case]
        for each in sorted(records, key=lambda each: (each.latency_ms, -each.rate)):
            yield [
                *(_describe(*case), f"`{each.contender}`", f"{each.latency_ms} ms"),
                *(f"{n:,.0f}" for n in (each.rows, each.rate, each.cpu_rate, each.peak_mib)),
            ]


def progress(record: Record) -> str:
    return (
        f"{record.workload:<12}{record.rows:>10,} rows {record.latency_ms:>3} ms"
        f"  {record.contender:<24}{record.rate:>10,.0f} rows/s"
        f"{record.cpu_rate:>11,.0f} per CPU s{record.peak_mib:>6,.0f} MiB"
    )
