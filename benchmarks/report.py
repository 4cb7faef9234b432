"""The results as Markdown: a short table for the manual, and every goal and measurement."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from benchmarks import goals, plan
from benchmarks.results import Record, Results

BEGIN, END = "<!-- results: begin -->", "<!-- results: end -->"


def progress(record: Record) -> str:
    return (
        f"{record.case:12} {record.contender:26} {record.latency_ms:2} ms"
        f" {record.rate:11,.0f} rows/s {record.cpu_rate:11,.0f} per CPU s"
        f" {record.counter('writes'):6,.0f} writes"
    )


def details(results: Results) -> str:
    heads = ["Measure", "Ours", "Against", "Theirs", "Figure", "Must", "Aim", "Result"]
    rows = [
        [
            *_compared(goal, figure),
            *("" if bar is None else goal.form.format(bar) for bar in (goal.must, goal.aim)),
            goal.verdict(figure.value),
        ]
        for goal, figure in _measured(goals.GOALS, results)
    ]
    parts = [f"Measured on {results.machine}."]
    if rows:
        parts += ["## Goals", "Rows a second at 20 ms a call, unless stated.", _table(heads, rows)]
    return "\n\n".join([*parts, "## Every measurement", _measurements(results)]) + "\n"


def update_page(page: Path, results: Results, picture: Path) -> None:
    before, _, rest = page.read_text().partition(BEGIN)
    heads = ["Rows a second", "Ours", "Best peer", "Theirs", "Ratio"]
    parts = [
        f"![Rows a second at 20 ms a call, beside the peers]({picture.name})",
        _table(heads, [_compared(*each) for each in _measured(goals.HEADLINES, results)]),
    ]
    if bulk := sorted((f.value, f.ours.case) for _, f in _measured(goals.BULK, results)):
        (low, worst), (high, best) = bulk[0], bulk[-1]
        parts.append(
            f"On {len(bulk)} other workloads, `write_arrow` runs at {low:.2f}x (`{worst}`) to"
            f" {high:.2f}x (`{best}`) the speed of the best peer."
        )
    parts.append(f"Measured on {results.machine}.")
    page.write_text("\n\n".join([before + BEGIN, *parts, END + rest.partition(END)[2]]))


def _measured(
    wanted: Iterable[goals.Goal], results: Results
) -> Iterator[tuple[goals.Goal, goals.Figure]]:
    return ((goal, figure) for goal in wanted if (figure := goal.measure(results)))


def _compared(goal: goals.Goal, figure: goals.Figure) -> list[str]:
    value, ours, against = figure
    theirs = ["", ""]
    if against:
        theirs = [f"`{against.contender}`", f"{getattr(against, goal.metric):,.0f}"]
    mine = f"{getattr(ours, goal.metric):,.0f}"
    return [goal.label, mine, *theirs, f"**{goal.form.format(value)}**"]


def _measurements(results: Results) -> str:
    order = list(plan.CASES)
    records = sorted(results.records, key=lambda r: (order.index(r.case), r.latency_ms, -r.rate))
    heads = ["Case", "Contender", "ms", "Rows", "Rows/s", "Per CPU second", "Writes", "Peak MiB"]
    rows = []
    for r in records:
        numbers = (r.latency_ms, r.rows, r.rate, r.cpu_rate, r.counter("writes"), r.peak_mib)
        rows.append([f"`{r.case}`", f"`{r.contender}`", *(f"{n:,.0f}" for n in numbers)])
    return _table(heads, rows)


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heads, ["---"] * len(heads), *rows])
