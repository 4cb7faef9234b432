"""The two shapes in which a task hands over what is to be written."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from spanner_sink.mutation import Mutation, Operation
from spanner_sink.writer import SpannerWriter


class Rows(NamedTuple):
    """Arrow data for one table. Where `deletes` is true, the row's key is deleted."""

    table: str
    operation: Operation
    data: Any
    deletes: Any = None

    def write(self, writer: SpannerWriter, positions: Any) -> None:
        writer.write_arrow(
            self.table,
            self.data,
            operation=self.operation,
            deletes=self.deletes,
            positions=positions,
        )


Head = tuple[Operation, str, tuple[str, ...]]
Run = tuple[Head, list[tuple[Any, ...]]]
"""Mutations that differ only in their values."""


class Runs(NamedTuple):
    """A serializer's mutations."""

    runs: Sequence[Run]

    def write(self, writer: SpannerWriter, positions: Any) -> None:
        write, numbers = writer.write, iter(positions.tolist())
        for head, rows in self.runs:
            for values, position in zip(rows, numbers, strict=False):
                write(tuple.__new__(Mutation, (*head, values)), position=position)


Changes = Rows | Runs
