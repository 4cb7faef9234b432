"""`python -m benchmarks`: run the plan or a part of it, and report."""

import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, BadParameter, Option

from benchmarks import plan, report
from benchmarks.results import Record, Results, machine, matches
from benchmarks.server import counting_server
from benchmarks.trial import Trial, TrialError, run_apart, run_here

_ROOT = Path(__file__).parent.parent
_ENTERED = "SPANNER_SINK_BENCH_ENTERED"


def main(
    cases: Annotated[list[str] | None, Argument(help=", ".join(plan.CASES))] = None,
    contender: Annotated[
        list[str] | None, Option("--contender", "-c", help="A name, or a glob: 'adbc/*'.")
    ] = None,
    latency: Annotated[list[int] | None, Option(min=0, help="Milliseconds a call.")] = None,
    full: Annotated[bool, Option("--full", help="Every contender, at 0, 1 and 20 ms.")] = False,
    repeats: Annotated[int | None, Option(min=1, help="Runs for each median.")] = None,
    scale: Annotated[float, Option(min=0, help="Write this part of the rows.")] = 1,
    baseline: Annotated[
        Path | None, Option(exists=True, help="A Python with another version, to time beside ours.")
    ] = None,
    java_jar: Annotated[
        Path | None,
        Option(envvar="JAVA_CONNECTOR_JAR", exists=True, help="The Java connector's SQL jar."),
    ] = None,
    merge: Annotated[bool, Option("--merge", help="Update the saved results.")] = False,
    render: Annotated[bool, Option("--render", help="Only redo the pages and chart.")] = False,
    search: Annotated[bool, Option("--search", help="Try the peers' settings.")] = False,
    here: Annotated[bool, Option("--here", help="Write from this process, to profile.")] = False,
    results: Annotated[Path, Option(help="The raw results.")] = _ROOT / "benchmarks/results.json",
    page: Annotated[Path, Option(help="The manual's page.")] = _ROOT / "docs/performance.md",
) -> None:
    """Time the writer beside its peers. Options that select may be repeated.

    A complete run replaces the saved results, the page's table and the chart. A part only prints,
    unless --merge is given.
    """
    if render:
        return _publish(Results.read(results), results, page)
    if unknown := set(cases or ()) - plan.CASES.keys():
        raise BadParameter(f"no case {min(unknown)}; there are {', '.join(plan.CASES)}")
    experiment = search or here or baseline or scale != 1
    if merge and experiment:
        raise BadParameter("--search, --here, --baseline and --scale give results not for saving")
    saved = Results.read(results) if merge and results.exists() else Results(machine())
    if saved.machine != machine():
        raise BadParameter(f"the saved results are from another machine: {saved.machine}")

    trials = []
    for name in cases or (["sequential"] if search else plan.CASES):
        case = plan.search(plan.CASES[name]) if search else plan.CASES[name]
        for trial in _trials(name, case, contender, full):
            if trial.contender.writer == "flink.java" and not java_jar:
                print(f"Left out {trial.contender.name}: it needs --java-jar", file=sys.stderr)
                continue
            trial = replace(
                trial,
                contender=replace(trial.contender, share=trial.contender.share * scale),
                latencies=tuple(latency or trial.latencies),
                repeats=repeats or trial.repeats,
                java_jar=java_jar and str(java_jar.resolve()),
            )
            trials.append(trial)
            if baseline and trial.contender.ours:
                other = replace(trial.contender, name=f"{trial.contender.name}@baseline")
                trials.append(replace(trial, contender=other, python=str(baseline.absolute())))
    if not trials:
        raise BadParameter("nothing in the plan matches these filters")

    records, failures = _run(trials, here)
    saved.merge(records)
    print(report.details(saved if merge else Results(saved.machine, records)))
    if merge or not (cases or contender or latency or repeats or experiment):
        # What failed now must not live on as an older figure.
        lost = {(t.case, t.contender.name, ms) for t in failures for ms in t.latencies}
        saved.records = [record for record in saved.records if record.key not in lost]
        _publish(saved, results, page)
    if failures:
        sys.exit("Failed: " + ", ".join(f"{t.contender.name} in {t.case}" for t in failures))
    return None


def _trials(name: str, case: plan.Case, wanted: list[str] | None, full: bool) -> Iterator[Trial]:
    latencies = case.latencies
    if full and latencies == (20,) and not case.conditions:
        latencies = plan.LATENCIES
    for each in [*case.contenders, *(case.more if full or wanted else ())]:
        if not wanted or matches(each.name, wanted):
            yield Trial(
                name, each, case.workload, case.size, latencies, case.repeats, case.conditions
            )


def _run(trials: list[Trial], here: bool) -> tuple[list[Record], list[Trial]]:
    records, failures = [], []
    start = time.monotonic()

    def say(text: str) -> None:
        print(f"{time.monotonic() - start:4.0f} s  {text}", file=sys.stderr, flush=True)

    def in_turn(some: list[Trial]) -> None:
        if not some:
            return
        with counting_server() as server:
            for trial in some:
                try:
                    for fields in (run_here if here else run_apart)(trial, server):
                        records.append(record := Record(**fields))
                        say(report.progress(record))
                except TrialError as error:
                    failures.append(trial)
                    say(f"{trial.contender.name} failed in {trial.case}: {error}")

    idle = [trial for trial in trials if plan.CASES[trial.case].idle and not here]
    with ThreadPoolExecutor(1) as pool:
        beside = pool.submit(in_turn, idle)
        in_turn([trial for trial in trials if trial not in idle])
        beside.result()
    return records, failures


def _publish(saved: Results, results: Path, page: Path) -> None:
    saved.write(results)
    results.with_suffix(".md").write_text(f"# Results\n\n{report.details(saved)}")
    from benchmarks import chart

    picture = page.with_suffix(".svg")
    chart.draw(saved, picture)
    report.update_page(page, saved, picture)


if __name__ == "__main__":
    # Start again with loopback only: Flink listens on every interface, and no peer is to call out.
    if not {_ENTERED, "SPANNER_SINK_LOOPBACK"} & os.environ.keys():
        loopback = _ROOT / "scripts/loopback"
        command = [loopback, sys.executable, *sys.orig_argv[1:]]
        os.execve(loopback, command, os.environ | {_ENTERED: "1"})
    typer.run(main)
