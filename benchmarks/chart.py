"""The chart: rows a second at 20 ms a call, one panel for each way of using the project."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.results import Results

_PANELS = {
    "sequential": "Library",
    "csv": "Loading a CSV file, whole process",
    "parquet": "Loading a Parquet file, whole process",
    "flink": "Flink, one subtask",
}
_PEERS = ("adbc/", "google/", "java/")
# Text stays text, and the same results give the same file.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}


def draw(results: Results, path: Path) -> None:
    panels = {
        title: sorted(
            (each.rate, each.contender)
            for each in results.records
            if (each.case, each.latency_ms) == (case, 20)
        )
        for case, title in _PANELS.items()
    }
    heights = [len(bars) + 1 for bars in panels.values()]
    with matplotlib.rc_context(_STYLE):
        figure = Figure((8, 1 + 0.26 * sum(heights)), layout="constrained")
        figure.suptitle("Rows a second, eight columns, 20 ms a call (spanner-sink in blue)")
        axes = figure.subplots(len(panels), sharex=True, height_ratios=heights)
        for plot, (title, bars) in zip(axes, panels.items(), strict=True):
            rates, names = [rate for rate, _ in bars], [name for _, name in bars]
            colours = ["#9aa0a6" if name.startswith(_PEERS) else "#1a73e8" for name in names]
            plot.bar_label(plot.barh(names, rates, color=colours), fmt="{:,.0f}", padding=3)
            plot.set_title(title, loc="left", fontweight="bold")
            plot.margins(x=0.12)
            plot.tick_params(left=False, bottom=False, labelbottom=False)
            plot.spines[["top", "right", "bottom"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None})
