"""Rows of one form as the caller gave them, kept until they are settled.

They outlive their encoding because a refusal reports the values as given, and a schema change
encodes them again.
"""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa

from spanner_sink.encoding import arrays
from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.column import Values
from spanner_sink.encoding.scalars import to_python
from spanner_sink.encoding.shape import Form
from spanner_sink.mutation import FailedMutation, Mutation, Operation

Origin = tuple[str | None, int | None]
_SHORT = 2_000


class JsonText(str):
    """A document that was serialised on arrival, in case the caller goes on to change it."""

    __slots__ = ()


@dataclass(frozen=True, eq=False)
class Rows(ABC):
    form: Form
    sequence: Vector
    """For each row, how many mutations the writer had received before it."""
    random_keys: Sequence[pa.Array] = field(default=(), kw_only=True)
    """The keys that the writer has made for them, which must be the same in every attempt."""

    def __len__(self) -> int:
        return len(self.sequence)

    @abstractmethod
    def columns(self) -> Sequence[Values]: ...

    def take(self, rows: Vector) -> Self:
        keys = [arrays.take(array, rows) for array in self.random_keys]
        return replace(self, sequence=self.sequence[rows], random_keys=keys, **self._take(rows))

    @abstractmethod
    def _take(self, rows: Vector) -> dict[str, Any]:
        """The subclass's own fields, for just these rows."""

    @abstractmethod
    def values(self, row: int) -> tuple[Any, ...]: ...

    @abstractmethod
    def origin(self, row: int) -> Origin: ...

    def by_source(self, rows: Vector) -> Iterator[tuple[str | None, Vector, Vector]]:
        """Each source among these rows, with its rows and their positions as a failure has them."""
        found: dict[str | None, list[tuple[int, int]]] = defaultdict(list)
        for row, sequence in zip(rows.tolist(), self.sequence[rows].tolist(), strict=True):
            source, position = self.origin(row)
            found[source].append((row, sequence if position is None else position))
        for source, pairs in found.items():
            indices, positions = np.array(pairs).T
            yield source, indices, positions

    def mutation(self, row: int) -> Mutation:
        return Mutation(*self.form[:3], self.values(row))

    def failure(self, row: int, **cause: Any) -> FailedMutation:
        source, position = self.origin(row)
        return FailedMutation(
            mutation=self.mutation(row),
            source=source,
            position=int(self.sequence[row] if position is None else position),
            **cause,
        )


@dataclass(frozen=True, eq=False)
class ObjectRows(Rows):
    rows: Sequence[tuple[Any, ...]]
    origins: Mapping[int, Origin]
    """By sequence number, for the rows whose caller gave one."""

    def columns(self) -> Sequence[Values]:
        ranges = self.form.operation is Operation.DELETE_RANGE
        rows = [(*row[0], *row[1]) for row in self.rows] if ranges else self.rows
        # Not zip(*rows): an iterator for every row would set off the garbage collector.
        flat, width = list(chain.from_iterable(rows)), self.form.width
        return [flat[at::width] for at in range(width)]

    def _take(self, rows: Vector) -> dict[str, Any]:
        return {"rows": [self.rows[at] for at in rows.tolist()]}

    def values(self, row: int) -> tuple[Any, ...]:
        given = self.rows[row]
        return given if self.form.key else tuple(map(_as_given, given))

    def origin(self, row: int) -> Origin:
        return self.origins.get(int(self.sequence[row]), (None, None))


def _as_given(value: Any) -> Any:
    if isinstance(value, JsonText):
        # A lone string or null would mean something else if it were written again as it is.
        return json.loads(value) if value.startswith(("{", "[")) else str(value)
    return list(map(_as_given, value)) if type(value) is list else value


@dataclass(frozen=True, eq=False)
class ArrowRows(Rows):
    arrays: Sequence[pa.Array]
    source: str | None = None
    positions: Vector | None = None

    def columns(self) -> Sequence[Values]:
        return self.arrays

    def _take(self, rows: Vector) -> dict[str, Any]:
        return {
            "arrays": [arrays.take(array, rows) for array in self.arrays],
            "positions": None if self.positions is None else self.positions[rows],
        }

    def values(self, row: int) -> tuple[Any, ...]:
        return tuple(to_python(array[row]) for array in self.arrays)

    def origin(self, row: int) -> Origin:
        return self.source, None if self.positions is None else int(self.positions[row])

    def by_source(self, rows: Vector) -> Iterator[tuple[str | None, Vector, Vector]]:
        yield self.source, rows, (self.sequence if self.positions is None else self.positions)[rows]


def merge_small(inputs: Sequence[ArrowRows]) -> list[ArrowRows]:
    """Join the short ones that are alike, since encoding has a fixed cost for each."""
    groups: dict[object, list[ArrowRows]] = defaultdict(list)
    for rows in inputs:
        layout = rows.form, rows.source, rows.positions is None, *(a.type for a in rows.arrays)
        groups[layout if len(rows) < _SHORT else rows].append(rows)
    return [_concatenate(group) if group[1:] else group[0] for group in groups.values()]


def _concatenate(group: Sequence[ArrowRows]) -> ArrowRows:
    positions = [rows.positions for rows in group if rows.positions is not None]
    return replace(
        group[0],
        sequence=np.concatenate([rows.sequence for rows in group]),
        arrays=[
            pa.concat_arrays(list(parts)) for parts in zip(*(r.arrays for r in group), strict=True)
        ],
        positions=np.concatenate(positions) if positions else None,
    )
