"""The order in which tables load, and which parts of a table's files can load side by side."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from spanner_sink.files.formats import Bounds
from spanner_sink.schema import Schema, Table

LANES = 8
"""How many key ranges of a table are written at once. Each keeps a batch in memory."""
LEAST_LANE_ROWS = 50_000


class Span(NamedTuple):
    """The rows of a file past `first`, up to and including `last`; 0 stands for its end."""

    file: int
    first: int = 0
    last: int = 0
    lane: int = 0


def parents_first(tables: list[Table], schema: Schema) -> list[str]:
    """The tables' names, each after those it is interleaved in or refers to."""
    parents = {
        table.name: [each.name for each in schema.lineage(table)[:-1]]
        + [key.parent for key in table.foreign_keys if key.parent != table.name]
        for table in tables
    }
    while True:
        try:
            return list(TopologicalSorter(parents).static_order())
        except CycleError as error:
            # No order satisfies a cycle, so one of its foreign keys is disregarded.
            for parent, child in pairwise(error.args[1]):
                if schema.table(parent) not in schema.lineage(schema.table(child)):
                    parents[child].remove(parent)
                    break


def waits_for(table: Table, schema: Schema) -> set[str]:
    """The tables whose rows this one's may need."""
    return {each.name for each in schema.lineage(table)} | {k.parent for k in table.foreign_keys}


def rows_are_independent(table: Table) -> bool:
    """Whether rows with different keys give the same result in any order."""
    refers_to_itself = any(key.parent == table.name for key in table.foreign_keys)
    return bool(table.key) and not (refers_to_itself or any(i.unique for i in table.indexes))


def lanes(files: Sequence[Sequence[Bounds]]) -> list[Span]:
    """Cuts a table's files, taken end to end, into lanes of about equal length that share no key.

    Sorted input written from one end keeps a single split of Spanner busy at a time. A cut falls
    only where every earlier key is below every later one, so a key's last row still wins.
    """
    groups = [
        (file, start, bounds)
        for file, all_bounds in enumerate(files)
        for start, bounds in zip([0, *(each.end for each in all_bounds)], all_bounds, strict=False)
    ]
    rows = [0, *accumulate(bounds.end - start for _, start, bounds in groups)]
    highest = list(accumulate((bounds.high for *_, bounds in groups), max))
    lowest = list(accumulate((bounds.low for *_, bounds in reversed(groups)), min))[::-1]
    length = max(rows[-1] // LANES, LEAST_LANE_ROWS)
    lane_of, lane, began = [], 0, 0
    for index in range(len(groups)):
        long_enough = rows[index] - began >= length and lane < LANES - 1
        if long_enough and highest[index - 1] < lowest[index]:
            lane, began = lane + 1, rows[index]
        lane_of.append(lane)

    spans = [Span(file) for file, all_bounds in enumerate(files) if not all_bounds]
    for (file, lane), run in groupby(range(len(groups)), lambda at: (groups[at][0], lane_of[at])):
        members = [groups[at] for at in run]
        last = members[-1][2].end
        spans.append(Span(file, members[0][1], 0 if last == files[file][-1].end else last, lane))
    return sorted(spans)
