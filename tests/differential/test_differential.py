"""The writer leaves the rows, and refuses the steps, that one commit for each step does.

The other side is Google's client. A disagreement is cut down to a minimal case.
"""

import random
from contextlib import closing
from functools import partial

import pytest

from tests.differential.histories import candidates
from tests.differential.schemas import random_schema
from tests.differential.sides import Sides

SCHEMAS, QUICK_SCHEMAS, STEPS = 500, 10, 80


def history(draw, sides):
    """Most have few bad steps, since a commit that fails is split and so hides nothing."""
    leniency = draw.choice([0.03, 0.1, 0.3, 1])
    steps = candidates(draw, sides.schema, STEPS)
    return [step for step in steps if not sides.commit(step) or draw.random() < leniency]


def _row_and_columns(schema, mutation):
    key = next(table.key for table in schema.tables if table.name == mutation.table)
    row = dict(zip(mutation.columns, mutation.values, strict=False))
    return mutation.table, [row.get(name) for name in key], set(row)


def is_stated_exception(schema, message, step, later):
    """Whether docs/guarantees.md lets a shared commit accept a step that is refused when alone."""
    if message.startswith("Check constraint"):
        written = [_row_and_columns(schema, m) for each in later for m in each]
        return any(m.columns and _row_and_columns(schema, m) in written for m in step)
    for table in schema.tables:
        for column in table.generated:
            if f"null value for column: {table.name}.{column} " in message:
                return True
        for name, columns in table.unique.items():
            if f"UNIQUE violation on index {name}," in message and table.generated & set(columns):
                return True
    return False


def disagreement(sides, write, steps):
    """The steps, less the stated exceptions, and the two outcomes; or None if they agree."""
    while True:
        expected, actual = sides.one_by_one(steps), write(steps)
        if expected.agrees(actual):
            return None
        at = min(expected.refused.keys() ^ actual.refused.keys(), default=None)
        message = expected.refused.get(at)
        if not (message and is_stated_exception(sides.schema, message, steps[at], steps[at + 1 :])):
            return steps, expected, actual
        steps = steps[:at] + steps[at + 1 :]


def shrink(check, found):
    size = len(found[0])
    while size := size // 2:
        start = 0
        while start < len(steps := found[0]):
            smaller = check(steps[:start] + steps[start + size :])
            found, start = (smaller, start) if smaller else (found, start + size)
    return found


def describe(schema, options, steps, expected, actual):
    lines = [schema.ddl, str(options)]
    for at, step in enumerate(steps):
        shown = [
            f"{m.operation} {m.table} {dict(zip(m.columns, m.values, strict=False)) or m.values}"
            for m in step
        ]
        lines.append(f"{at}: {' + '.join(shown)}")
    return "\n".join([*lines, f"One by one: {expected}", f"The writer: {actual}"])


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(seed, marks=[pytest.mark.slow] if seed >= QUICK_SCHEMAS else [])
        for seed in range(SCHEMAS)
    ],
)
def test_writer_agrees_with_one_commit_for_each_step(local_spanner, seed):
    draw = random.Random(seed)
    schema = random_schema(draw)
    options = {"max_batch_mutations": draw.choice([3, 5, 10, 500, 500])}
    flush_every = draw.choice([7, 1000, 1000])
    with closing(Sides(local_spanner(schema.ddl, dialect=schema.dialect), schema)) as sides:
        write = partial(sides.writer, options=options, flush_every=flush_every)
        check = partial(disagreement, sides, write)
        if found := check(history(draw, sides)):
            setup = options | {"flush_every": flush_every}
            pytest.fail(describe(schema, setup, *shrink(check, found)), pytrace=False)
