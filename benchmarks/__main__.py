"""`python -m benchmarks`: run the plan or a part of it, and report."""

import os
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import BadParameter, Option

from benchmarks import plan, report
from benchmarks.results import Record, Results, machine, matches
from benchmarks.server import counting_server
from benchmarks.trial import Trial, TrialError, run_apart, run_here

_ROOT = Path(__file__).parent.parent
_ENTERED = "SPANNER_SINK_BENCH_ENTERED"


def main(
    interface: Annotated[
        list[str] | None, Option(help=f"With its peers: {', '.join(plan.INTERFACES)}.")
    ] = None,
    contender: Annotated[list[str] | None, Option(help="A name, or a glob: 'adbc/*'.")] = None,
    workload: Annotated[list[str] | None, Option(help=", ".join(plan.WORKLOADS))] = None,
    latency: Annotated[list[int] | None, Option(help="0 or 20 ms a write.")] = None,
    size: Annotated[list[int] | None, Option(help="Rows in the case, as reported.")] = None,
    repeats: Annotated[int | None, Option(min=1, help="Runs for each median.")] = None,
    scale: Annotated[float, Option(min=0, help="Write this part of the rows.")] = 1,
    java_jar: Annotated[
        Path | None,
        Option(envvar="JAVA_CONNECTOR_JAR", exists=True, help="The Java connector's SQL jar."),
    ] = None,
    merge: Annotated[bool, Option("--merge", help="Update the saved results.")] = False,
    render: Annotated[bool, Option("--render", help="Only redo the page and chart.")] = False,
    search: Annotated[bool, Option("--search", help="Try the peers' settings.")] = False,
    here: Annotated[bool, Option("--here", help="Write from this process, to profile.")] = False,
    results: Annotated[Path, Option(help="The raw results.")] = _ROOT / "benchmarks/results.json",
    page: Annotated[Path, Option(help="The tables' page.")] = _ROOT / "docs/performance.md",
) -> None:
    """Time the writer beside its peers. Filters may be repeated.

    A complete run replaces the saved results, the page's tables and the chart. A filtered run only
    prints, unless --merge is given.
    """
    if render:
        return _publish(Results.read(results), results, page)
    experiment = search or here or scale != 1
    if merge and experiment:
        raise BadParameter("--search, --here and --scale give results that are not for saving")
    saved = Results.read(results) if merge and results.exists() else Results(machine())
    if saved.machine != machine():
        raise BadParameter(f"the saved results are from another machine: {saved.machine}")

    jar = java_jar and str(java_jar.resolve())
    with_peers = [name for each in interface or () for name in plan.INTERFACES.get(each, ())]
    trials = [
        replace(
            trial,
            contender=replace(trial.contender, share=trial.contender.share * scale),
            latencies=latencies,
            repeats=repeats or trial.repeats,
        )
        for trial in (plan.search(jar) if search else plan.trials(jar))
        if (latencies := tuple(ms for ms in trial.latencies if not latency or ms in latency))
        and (not interface or matches(trial.contender.name, with_peers))
        and (not contender or matches(trial.contender.name, contender))
        and (not workload or trial.workload in workload)
        and (not size or trial.size in size)
    ]
    if not trials:
        raise BadParameter("nothing in the plan matches these filters")

    records, failures = _run(trials, here)
    saved.merge(records)
    print(report.markdown(saved if merge else Results(saved.machine, records)))
    filtered = interface or contender or workload or latency or size or repeats
    if merge or not (filtered or experiment):
        # What failed now must not live on as an older figure.
        lost = {(t.contender.name, t.workload, t.size, ms) for t in failures for ms in t.latencies}
        saved.records = [record for record in saved.records if record.key not in lost]
        _publish(saved, results, page)
    if failures:
        names = ", ".join(f"{each.contender.name} on {each.workload}" for each in failures)
        sys.exit(f"Failed: {names}")
    return None


def _run(trials: list[Trial], here: bool) -> tuple[list[Record], list[Trial]]:
    records: dict[object, Record] = {}
    failures = []
    start = time.monotonic()

    def say(text: str) -> None:
        print(f"{time.monotonic() - start:4.0f} s  {text}", file=sys.stderr, flush=True)

    with counting_server() as server:
        for trial in trials:
            try:
                for fields in (run_here if here else run_apart)(trial, server):
                    record = Record(**fields)
                    say(report.progress(record))
                    if earlier := records.get(record.key):
                        record = replace(record, samples=earlier.samples + record.samples)
                    records[record.key] = record
            except TrialError as error:
                failures.append(trial)
                say(f"{trial.contender.name} failed on {trial.workload}: {error}")
    return list(records.values()), failures


def _publish(saved: Results, results: Path, page: Path) -> None:
    saved.write(results)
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
