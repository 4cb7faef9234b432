"""Which subtask writes a row.

A row's changes must reach one subtask, and so must rows that can only commit together, such as two
that swap a unique value. Under exactly-once a held change cannot move to another writer, so there
all rows that can be held take route 0, which leads to the first subtask at any parallelism.
"""

import zlib
from collections import Counter

from spanner_sink.debezium import Debezium
from spanner_sink.flink.settings import SinkSettings
from spanner_sink.flink.target import Target
from spanner_sink.flink.task import ROUTES
from spanner_sink.mutation import Operation
from spanner_sink.replication import holds, routing
from spanner_sink.schema import Schema

Route = tuple[tuple[str, ...], int | None]
"""The fields whose hash is a row's route, or else the route that all rows take, if any."""


def route_of(key: bytes) -> int:
    return zlib.crc32(key) % ROUTES


def table_route(settings: SinkSettings, target: Target, schema: Schema | None) -> Route:
    may_hold = schema is None or holds(schema, target.table)
    if settings.exactly_once and (may_hold or target.operation is Operation.UPDATE):
        return (), 0
    if schema is None or not may_hold:
        return target.key, None
    group, columns = routing(schema, [target.table])[target.table]
    if not columns:
        return (), route_of(group.encode())
    shared = {name.lower() for name in columns}
    return tuple(name for name in target.key if name.lower() in shared) or target.key, None


def fixed_routes(settings: SinkSettings, schema: Schema, *, keyed: bool) -> dict[str, int]:
    """For a serializer: the tables, in lower case, whose rows all take one route.

    Related tables stay together, so that one record's mutations stay in order. The key of a keyed
    stream already keeps each row in one place, and serves unless different rows must meet.
    """
    routes = routing(schema, [table.name for table in schema])
    fixed: dict[str, int] = {}
    for family in _families(schema):
        meet = any(
            not set(routes[name].columns) >= _given_key(schema, name) or not routes[name].columns
            for name in family
        )
        held = any(holds(schema, name) for name in family)
        if held and (meet or not keyed or settings.exactly_once):
            route = 0 if settings.exactly_once else route_of(min(family).encode())
            fixed |= dict.fromkeys(map(str.lower, family), route)
    return fixed


def _given_key(schema: Schema, name: str) -> set[str]:
    table = schema.table(name)
    return {column for column in table.key if not table.column(column).generated}


def _families(schema: Schema) -> set[frozenset[str]]:
    """The sets of tables that interleaving and foreign keys tie together."""
    family = {table.name: frozenset([table.name]) for table in schema}
    for table in schema:
        parents = [table.parent, *(key.parent for key in table.foreign_keys)]
        joined = family[table.name].union(*(family[name] for name in parents if name in family))
        family |= dict.fromkeys(joined, joined)
    return set(family.values())


def topics_are_apart(debezium: Debezium, schema: Schema) -> bool:
    """Whether the events of different source tables never have to commit together."""
    routes = routing(schema, [table.name for table in schema])
    groups = Counter(route.group for route in routes.values())
    targets = Counter(name.lower() for name in debezium.tables.values() if name)
    return not debezium.table and max([*groups.values(), *targets.values(), 1]) == 1
