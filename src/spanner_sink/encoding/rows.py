"""Rows of one form as the caller gave them, kept until they are settled.

They outlive their encoding because a refusal reports the values as given, and a schema change
encodes them again.
"""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa

from spanner_sink.encoding import arrays, times
from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.column import Values
from spanner_sink.encoding.documents import document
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

    def __len__(self) -> int:
        return len(self.sequence)

    @abstractmethod
    def columns(self) -> Sequence[Values]: ...

    @abstractmethod
    def take(self, rows: Vector) -> Self: ...

    @abstractmethod
    def values(self, row: int) -> tuple[Any, ...]: ...

    @abstractmethod
    def origin(self, row: int) -> Origin: ...

    def failure(self, row: int, **cause: Any) -> FailedMutation:
        source, position = self.origin(row)
        return FailedMutation(
            mutation=Mutation(*self.form[:3], self.values(row)),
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

    def take(self, rows: Vector) -> Self:
        return replace(self, sequence=self.sequence[rows], rows=[self.rows[at] for at in rows])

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

    def take(self, rows: Vector) -> Self:
        return replace(
            self,
            sequence=self.sequence[rows],
            arrays=[arrays.take(array, rows) for array in self.arrays],
            positions=None if self.positions is None else self.positions[rows],
        )

    def values(self, row: int) -> tuple[Any, ...]:
        return tuple(_to_python(array[row]) for array in self.arrays)

    def origin(self, row: int) -> Origin:
        return self.source, None if self.positions is None else int(self.positions[row])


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


def _to_python(scalar: pa.Scalar) -> Any:
    """The value, losing nothing: a time that `datetime` cannot hold becomes text."""
    kind = scalar.type
    if scalar.is_valid and pa.types.is_list(kind):
        return [_to_python(element) for element in scalar]
    if scalar.is_valid and (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
        return times.to_python(scalar)
    if scalar.is_valid and pa.types.is_nested(kind):
        return document(scalar.as_py(), kind)
    return scalar.as_py()
