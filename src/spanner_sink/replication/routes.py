"""Which rows must reach the same writer, when several write in parallel.

Changes that wait for each other in a circle settle only in one commit, so they must be held in
one place. Circles among rows follow circles among kinds of change, and those the schema tells.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from spanner_sink.replication.graph import strongly_connected
from spanner_sink.replication.rules import Rulebook, Rules, SourceKeys
from spanner_sink.schema import Schema


class Route(NamedTuple):
    """Rows with the same group and the same values in `columns` must reach the same writer."""

    group: str
    columns: tuple[str, ...]


class _Kind(NamedTuple):
    table: str
    deletes: bool


def routing(
    schema: Schema, tables: Iterable[str], source_keys: SourceKeys | None = None
) -> dict[str, Route]:
    """A route for each of the tables that are written, under the name given."""
    book = Rulebook(schema, source_keys)
    written = {name: book[name] for name in tables}
    names = sorted({rules.name for rules in written.values()})

    def awaited(kind: _Kind) -> list[_Kind]:
        return [each for each in _awaited(book, kind) if each.table in names]

    together = {name: {name} for name in names}
    columns = {name: book[name].key for name in names}
    kinds = [_Kind(name, deletes) for name in names for deletes in (False, True)]
    for circle in strongly_connected(kinds, awaited):
        if len(circle) > 1 or circle[0] in awaited(circle[0]):
            group = set().union(*(together[kind.table] for kind in circle))
            for name in group:
                together[name] = group
                columns[name] = () if len(group) > 1 else _shared_by_circle(book[name])
    return {
        given: Route(min(together[rules.name]), columns[rules.name])
        for given, rules in written.items()
    }


def _awaited(book: Rulebook, kind: _Kind) -> Iterator[_Kind]:
    rules = book[kind.table]
    if not kind.deletes:
        yield from (_Kind(link.parent, False) for link in rules.parents)
        if rules.uniques:
            yield from (_Kind(rules.name, False), _Kind(rules.name, True))
    for link in rules.children:
        # A write can take away what children refer to, unless that is part of the row's name.
        if kind.deletes or rules.moves or not set(link.referenced) <= set(rules.key):
            yield _Kind(link.child, True)
            if not set(link.columns) <= set(book[link.child].key):
                yield _Kind(link.child, False)


def _shared_by_circle(rules: Rules) -> tuple[str, ...]:
    """The key columns, such as a tenant, in which all rows of a circle within a table agree."""
    shared = set(rules.key).intersection(*(index.key for index in rules.uniques))
    for link in rules.parents:
        if link.parent == rules.name:
            pairs = zip(link.columns, link.referenced, strict=True)
            shared &= {ours for ours, theirs in pairs if ours == theirs}
    return tuple(name for name in rules.key if name in shared)
