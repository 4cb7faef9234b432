"""Random histories over few keys, so that mutations keep running into each other."""

from spanner_sink import Mutation, SpannerWriterOptions
from tests.simulation.model import TABLES, Model

GROUPS = [
    ["Plain"],
    ["Parent", "Child"],
    ["Parent", "Child", "Leaf"],
    ["Parent", "Owner", "Owned"],
    ["Owner", "Owned", "Note"],
    ["Parent", "Child", "Owner", "Owned", "Note"],
    ["Coded"],
    ["Coded", "Tagged"],
    ["Staff"],
    ["Pair"],
    ["Checked"],
    list(TABLES),
]
OPERATIONS = ["insert_or_update", "insert", "update", "replace", "delete", "delete_range"]


class Group(list):
    """Mutations given to `submit`. Any other record is one mutation given to `write`."""


def members(record):
    return record if isinstance(record, Group) else [record]


def history(rng, groups=0.0):
    """Most have few bad records, since a commit that fails is split and so hides nothing."""
    model, kept, leniency = Model(), [], rng.choice([0.03, 0.1, 0.3, 1])
    candidates = _candidates(rng)
    while candidates:
        if rng.random() < groups:
            record = Group(candidates[: rng.choice([1, 2, 2, 3, 5])])
        else:
            record = candidates[0]
        del candidates[: len(members(record))]
        if not model.apply_singly([members(record)]) or rng.random() < leniency:
            kept.append(record)
    return kept


def _candidates(rng):
    tables, keys = rng.choice(GROUPS), rng.choice([2, 3, 4, 8])
    weights = [rng.random() * weight for weight in (6, 3, 2, 1, 2, 0.3)]
    complete = rng.choice([0.6, 1, 1])
    mutations = []
    for _ in range(rng.randrange(10, 90)):
        name, operation = rng.choice(tables), rng.choices(OPERATIONS, weights)[0]
        # Spanner takes a replace for a write and a delete, which a cascading key forbids.
        if operation == "replace" and name in ("Owner", "Owned"):
            operation = "insert_or_update"
        spec = TABLES[name]
        key = tuple(rng.randrange(2 if at else keys) for at in range(len(spec.key)))
        if operation == "delete":
            mutations.append(Mutation.delete(name, key))
        elif operation == "delete_range":
            bounds = rng.choice([((), ()), (key[:1], (key[0] + 2,)), (key[:1], ())])
            mutations.append(Mutation.delete_range(name, *bounds, start_closed=rng.random() < 0.7))
        else:
            row = dict(zip(spec.key, key, strict=True))
            for column in spec.others:
                if rng.random() < complete:
                    free = column in "AB"
                    row[column] = rng.randrange(1000) if free else rng.choice([None, *range(keys)])
            mutations.append(getattr(Mutation, operation)(name, row))
    return mutations


def random_options(rng, **fixed):
    return SpannerWriterOptions(
        max_batch_mutations=rng.choice([1, 2, 3, 5, 10, 500, 500]),
        max_in_flight=rng.choice([2, 4, 32]),
        recovery_max_attempts=1000,
        **fixed,
    )


def check(records, failures, actual):
    """`actual` has the rows after the history. A failure's position is its record's index."""
    model = Model()
    expected = model.apply_singly(map(members, records))
    assert actual == model.rows()
    assert {f.position for f in failures if not f.possible_replay} <= expected
    # A CHECK violation is out of Spanner's sight once the same commit has overwritten it.
    for index in expected - {failure.position for failure in failures}:
        assert not isinstance(records[index], Group)
        assert TABLES[records[index].table].check
