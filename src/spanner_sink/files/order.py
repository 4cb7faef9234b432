"""The order in which tables load."""

from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from spanner_sink.schema import Schema, Table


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
