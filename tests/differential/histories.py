"""Random steps over few values, so that they keep running into each other.

A step is a list of mutations: usually one, else an atomic group.
"""

from spanner_sink import Mutation
from tests.differential.schemas import TEXT

_OPERATIONS = {"insert_or_update": 7, "insert": 3, "update": 3, "replace": 1, "delete": 2.5}
_OPERATIONS |= {"delete_range": 0.3, "delete_all": 0.05}


def candidates(draw, schema, count):
    size, complete = draw.choice([2, 2, 3, 3, 5]), draw.choice([0.4, 0.8, 1])
    weights = [weight * (0.1 + draw.random()) for weight in _OPERATIONS.values()]
    groups, stickiness = draw.choice([0, 0, 0.15]), draw.choice([0, 0.7])
    table = schema.tables[0]

    def mutation():
        nonlocal table
        table = table if draw.random() < stickiness else draw.choice(schema.tables)
        (operation,) = draw.choices(list(_OPERATIONS), weights)
        return _mutation(draw, table, operation, size, complete)

    for _ in range(count):
        yield [mutation() for _ in range(draw.randint(2, 3) if draw.random() < groups else 1)]


def _mutation(draw, table, operation, size, complete):
    given = [name for name in table.key if name not in table.generated]
    row = {name: draw.randrange(2 if at else size) for at, name in enumerate(given)}
    key = (row[given[0]] % 2, *row.values()) if "shard" in table.key else tuple(row.values())
    if operation == "delete":
        return Mutation.delete(table.name, key)
    if operation == "delete_range":
        prefix = key[: draw.randint(1, len(key))]
        end = (*prefix[:-1], prefix[-1] + draw.randint(1, 2))
        return Mutation.delete_range(table.name, prefix, end)
    if operation == "delete_all":
        return Mutation.delete_all(table.name)
    for name in table.writable:
        needed = name in table.required and operation != "update"
        if name not in row and (needed or draw.random() < complete):
            value = None if draw.random() < 0.25 else draw.randrange(size)
            row[name] = str(value) if name == TEXT and value is not None else value
    return getattr(Mutation, operation)(table.name, row)
