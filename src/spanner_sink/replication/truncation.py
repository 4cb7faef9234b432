"""Empties a table: in one commit if that is safe and Spanner takes it, else row by row.

Row by row, each delete is held like any other while the row has children, and is superseded if
the row is written again. So a truncate that lags behind its children's table destroys nothing.
"""

from spanner_sink.mutation import Mutation, Operation
from spanner_sink.replication.change import Change, Origin
from spanner_sink.replication.keeper import Keeper
from spanner_sink.replication.layout import keys_of, layout_of
from spanner_sink.replication.rules import Rules


def truncate(keeper: Keeper, rules: Rules, source: str | None, position: int | None) -> None:
    children = {link.child for link in rules.waits_for} - {rules.name}
    with keeper.alone():
        origin = Origin(source, keeper.numbering.one(source, position))
        if keeper.numbering.is_repeat(*origin):
            keeper.writer.skip()
            return
        keeper.held.forget(rules.name)
        keeper.report()
        keeper.numbering.withhold(source, [origin.position])
        tables = [keeper.held.book[name].table for name in children]
        done = keeper.store.truncate(rules, tables, origin)
    if not done:
        _delete_each_row(keeper, rules, origin)
    if keeper.exactly_once and not done:
        # A replay of it must not find later records settled, and delete their rows.
        keeper.settle(lambda change: change.table == rules.name)
    with keeper.turn:
        keeper.store.settle([origin])
        keeper.held.written += 1


def _delete_each_row(keeper: Keeper, rules: Rules, origin: Origin) -> None:
    backlog = keeper.backlog
    for page in keeper.store.pages(rules):
        keeper.make_room()
        names = tuple(page[0])
        layout = layout_of(rules, Mutation(Operation.DELETE, rules.name, names, names))
        with keeper.lock:
            for row, key in zip(page, keys_of(rules, page), strict=True):
                change = Change(rules.name, Operation.DELETE, row, backlog.sequence, origin, key)
                change.records = 0
                backlog.postpone(layout, change)
        keeper.cycle()
