"""Chooses which held changes can be applied now, and which only together.

Changes that need each other form one unit. A bad row is blocked by itself, and takes along only
those that cannot do without it.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from spanner_sink.mutation import Mutation
from spanner_sink.replication.change import Blocker, Change, Origin
from spanner_sink.replication.graph import strongly_connected
from spanner_sink.replication.keys import Key
from spanner_sink.replication.rules import Rulebook, Rules
from spanner_sink.replication.survey import Reader, Step, Survey


class Plan(NamedTuple):
    units: list[list[Step]]
    """What can be applied. A unit shares a commit, and needs none of those after it."""
    blocked: list[Step]
    """One with no blocker of its own waits for another of these, or lost a value to a unit."""


def plan(
    changes: Sequence[Change],
    book: Rulebook,
    reader: Reader,
    is_held: Callable[[str, Key], bool],
) -> Plan:
    steps = Survey(changes, book, reader, is_held).steps
    steps.sort(key=lambda step: (step.change.deletes, step.change.refusals, step.change.sequence))
    result = Plan([], [])
    if not any(step.needs or step.takes or step.requires for step in steps):
        # Deletes by themselves, which are the usual case, cannot get in each other's way.
        result.units.extend([step] for step in steps if not step.blocker)
        result.blocked.extend(step for step in steps if step.blocker)
        return result
    accepted: set[Step] = set()
    taken: set[object] = set()
    required: set[object] = set()
    removed: set[object] = set()
    for unit in strongly_connected(steps, lambda step: step.needs):
        members = set(unit)
        takes = [value for step in unit for value in step.takes]
        requires = {value for step in unit for value in step.requires}
        removes = {value for step in unit for value in step.removes}
        if len(set(takes)) < len(takes) or requires & removes:
            for step in unit:
                step.blocker = step.blocker or _contradiction(step.rules)
        if (
            not any(step.blocker for step in unit)
            and all(need in accepted or need in members for step in unit for need in step.needs)
            and taken.isdisjoint(takes)
            and removed.isdisjoint(requires)
            and required.isdisjoint(removes)
        ):
            result.units.append(unit)
            accepted |= members
            taken.update(takes)
            required |= requires
            removed |= removes
        else:
            result.blocked.extend(unit)
    return result


def ordered_mutations(steps: Iterable[Step]) -> list[tuple[Mutation, Origin]]:
    """In the order of one commit. Those that are alike come together, and encode faster."""
    ranked = [(*each, step.change.origin) for step in steps for each in step.mutations()]
    ranked.sort(key=lambda each: (each[0], each[1][:3]))
    return [(mutation, origin) for _, mutation, origin in ranked]


def _contradiction(rules: Rules) -> Blocker:
    message = f"Changes of {rules.name} that can only commit together break a constraint together"
    return Blocker("FAILED_PRECONDITION", "it contradicts a change that it depends on", message)
