"""Changes that the writer has been given and may yet refuse.

A refusal comes back long after later changes of the same row were sent. The journal keeps enough
of each change to replay the outcomes in the order received: its key, and which columns it sets.
While nothing is held, entries are dropped unread, so the keys are worked out only on demand.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding import arrays
from spanner_sink.encoding.arrays import Vector
from spanner_sink.mutation import FailedMutation, Operation
from spanner_sink.replication.change import Change, Origin
from spanner_sink.replication.keys import Key, canonical
from spanner_sink.replication.layout import Layout, name_rows
from spanner_sink.replication.rules import Rules
from spanner_sink.schema import Kind

ALIAS = "\0held"
"""The source under which rows are sent, numbered afresh, when their own positions repeat."""

Refusals = dict[str | None, dict[int | None, FailedMutation]]
"""Those of one table, by the source and position under which the row was sent."""


class Entry(NamedTuple):
    operation: Operation
    columns: Collection[str]
    sequence: int
    origin: Origin
    key: Key | None


class Run(ABC):
    """Successive changes of one table."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.postponed: dict[int, Change] = {}
        """By row, the changes that were held at once and never sent."""

    @abstractmethod
    def entries(self, rows: Sequence[int]) -> list[Entry]: ...

    @abstractmethod
    def rows_with(self, keys: Collection[Key]) -> dict[int, Key]:
        """The rows that have one of the keys."""

    @abstractmethod
    def deletes(self) -> list[int]: ...

    @abstractmethod
    def take_refusals(self, refusals: Refusals) -> dict[int, FailedMutation]:
        """Remove those of its own rows, and return them by row."""


class Records(Run):
    """Changes that came one at a time."""

    def __init__(self, rules: Rules) -> None:
        super().__init__(rules)
        # A list for each field, because an object for each row would keep the collector busy.
        self.layouts: list[Layout] = []
        self.values: list[Sequence[Any]] = []
        self.sequences: list[int] = []
        self.sources: list[str | None] = []
        self.positions: list[int] = []
        self.aliased: set[int] = set()
        self.grouped: dict[int, Callable[[], object]] = {}
        """For part of an atomic group, whose refusal goes to its caller: if it was refused."""

    @property
    def last(self) -> int:
        return len(self.layouts) - 1

    def _keys(self, rows: Iterable[int]) -> dict[int, Key | None]:
        alike: dict[Layout, list[int]] = defaultdict(list)
        for row in rows:
            alike[self.layouts[row]].append(row)
        keys: dict[int, Key | None] = {}
        for layout, some in alike.items():
            values = [self.values[row] for row in some]
            keys.update(zip(some, layout.keys(values), strict=True))
        return keys

    def entries(self, rows: Sequence[int]) -> list[Entry]:
        keys, entries = self._keys(rows), []
        for row in rows:
            layout, sequence = self.layouts[row], self.sequences[row]
            key = None if row in self.grouped and self.grouped[row]() else keys[row]
            origin = Origin(self.sources[row], self.positions[row])
            entries.append(Entry(layout.operation, layout.names, sequence, origin, key))
        return entries

    def rows_with(self, keys: Collection[Key]) -> dict[int, Key]:
        own = self._keys(range(len(self.layouts)))
        return {row: key for row, key in own.items() if key and key in keys}

    def deletes(self) -> list[int]:
        return [at for at, each in enumerate(self.layouts) if each.operation is Operation.DELETE]

    def take_refusals(self, refusals: Refusals) -> dict[int, FailedMutation]:
        found = {}
        for row, origin in enumerate(zip(self.sources, self.positions, strict=True)):
            sent_as = (ALIAS, self.sequences[row]) if row in self.aliased else origin
            was_sent = row not in self.postponed and row not in self.grouped
            if was_sent and sent_as[1] in refusals.get(sent_as[0], ()):
                found[row] = refusals[sent_as[0]].pop(sent_as[1])
        return found


class Block(Run):
    """Changes that came in columns, and stay there."""

    def __init__(
        self,
        rules: Rules,
        operation: Operation,
        columns: Mapping[str, pa.Array],
        deleted: Vector | None,
        source: str | None,
        positions: Vector,
    ) -> None:
        super().__init__(rules)
        self.operation, self.columns = operation, frozenset(columns)
        self.source, self.positions = source, positions
        whole = operation is Operation.DELETE or deleted is None
        self.deleted: Vector = (
            np.full(len(positions), operation is Operation.DELETE) if whole else deleted  # type: ignore[assignment]
        )
        self.sequence = 0
        """That of its first row."""
        self.aliased = False
        named = all(name in columns for name in rules.key)
        self._key = [columns[name] for name in rules.key] if named else []

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def sent_as(self) -> tuple[str | None, Vector]:
        if self.aliased:
            return ALIAS, np.arange(self.sequence, self.sequence + len(self))
        return self.source, self.positions

    def keys(self, rows: Vector | None = None) -> list[Key | None]:
        if not self._key or (rows is not None and not len(rows)):
            return [None] * len(self.positions if rows is None else rows)
        parts = [
            canonical(column, values if rows is None else arrays.take(values, rows))
            for column, values in zip(self.rules.key_columns, self._key, strict=True)
        ]
        return name_rows(self.rules, list(zip(*parts, strict=True)))

    def entries(self, rows: Sequence[int]) -> list[Entry]:
        chosen = np.array(rows, np.int64)
        positions, deleted = self.positions[chosen].tolist(), self.deleted[chosen].tolist()
        return [
            Entry(
                Operation.DELETE if deletes else self.operation,
                self.columns,
                self.sequence + row,
                Origin(self.source, position),
                key,
            )
            for row, deletes, position, key in zip(
                rows, deleted, positions, self.keys(chosen), strict=True
            )
        ]

    @cached_property
    def _sieve(self) -> tuple[int, pa.Array] | None:
        """A key column whose values are canonical as they stand, and its place in the key."""
        for at, values in enumerate(self._key):
            kind = self.rules.key_columns[at].type.kind
            if kind is Kind.INT64 and pa.types.is_signed_integer(values.type):
                return at, values.cast(pa.int64())
            if kind is Kind.STRING and values.type == pa.string():
                return at, values
        return None

    def rows_with(self, keys: Collection[Key]) -> dict[int, Key]:
        rows = np.arange(len(self))
        if self._sieve and len(keys) < len(self):
            at, values = self._sieve
            wanted = pa.array([key[at] for key in keys if isinstance(key, tuple)], values.type)
            rows = arrays.true(pc.is_in(values, wanted)).nonzero()[0]
        found = zip(rows.tolist(), self.keys(rows), strict=True)
        return {row: key for row, key in found if key and key in keys}

    def deletes(self) -> list[int]:
        return self.deleted.nonzero()[0].tolist()  # type: ignore[no-any-return]

    def take_refusals(self, refusals: Refusals) -> dict[int, FailedMutation]:
        source, positions = self.sent_as
        failures = refusals.get(source, {})
        numbered = enumerate(positions.tolist()) if failures else ()
        return {row: failures.pop(number) for row, number in numbered if number in failures}


def as_received(failure: FailedMutation, origin: Origin) -> FailedMutation:
    return replace(failure, source=origin.source, position=origin.position)
