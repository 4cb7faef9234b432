"""The shapes in which a task hands over what is to be written, and their form in a checkpoint."""

import pickle
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from spanner_sink import failure_json
from spanner_sink.flink.columns import from_bytes, to_bytes
from spanner_sink.mutation import FailedMutation, Mutation, Operation
from spanner_sink.replication import ReplicaWriter


class Rows(NamedTuple):
    """Arrow data for one table. Where `deletes` is true, the row's key is deleted."""

    table: str
    operation: Operation
    data: Any
    deletes: Any = None

    def write(self, writer: ReplicaWriter, source: str | None, positions: Any) -> None:
        writer.write_arrow(
            self.table,
            self.data,
            operation=self.operation,
            deletes=self.deletes,
            source=source,
            positions=positions,
        )


Head = tuple[Operation, str, tuple[str, ...]]
Run = tuple[Head, list[tuple[Any, ...]]]
"""Mutations that differ only in their values."""


class Runs(NamedTuple):
    """A serializer's mutations."""

    runs: Sequence[Run]

    def write(self, writer: ReplicaWriter, source: str | None, positions: Any) -> None:
        write, numbers = writer.write, iter(positions.tolist())
        for head, rows in self.runs:
            for values, position in zip(rows, numbers, strict=False):
                write(tuple.__new__(Mutation, (*head, values)), source=source, position=position)


class Failures(NamedTuple):
    """Records that a serializer could not turn into mutations."""

    failures: Sequence[FailedMutation]

    def write(self, writer: ReplicaWriter, source: str | None, positions: Any) -> None:
        for failure, position in zip(self.failures, positions.tolist(), strict=True):
            writer.refuse(replace(failure, source=source, position=position))


Changes = Rows | Runs | Failures


def dump(changes: Changes) -> bytes:
    """A pickle of built-in types, but for a serializer's own values."""
    plain: tuple[Any, ...]
    match changes:
        case Rows(table, operation, data, deletes):
            plain = (
                "rows",
                table,
                str(operation),
                to_bytes(data),
                bytes(b"" if deletes is None else deletes),
            )
        case Runs(runs):
            plain = "runs", [(str(operation), *names, rows) for (operation, *names), rows in runs]
        case Failures(failures):
            plain = "failures", list(map(failure_json.dumps, failures))
    return pickle.dumps(plain, 5)


def load(content: bytes) -> Changes:
    kind, *parts = pickle.loads(content)
    if kind == "runs":
        return Runs([((Operation(op), table, names), rows) for op, table, names, rows in parts[0]])
    if kind == "failures":
        return Failures(list(map(failure_json.loads, parts[0])))
    table, operation, data, deletes = parts
    mask = np.frombuffer(deletes, bool) if deletes else None
    return Rows(table, Operation(operation), from_bytes(data), mask)
