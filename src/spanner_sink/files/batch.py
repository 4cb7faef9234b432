"""What a reader makes of one stretch of a file, and how that is handed to the writer."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding import times
from spanner_sink.failure_json import Unsupported
from spanner_sink.files import cells, columns
from spanner_sink.files.records import Integers, Mask
from spanner_sink.files.settings import Settings
from spanner_sink.mutation import FailedMutation, Mutation, Operation
from spanner_sink.schema import Kind, Table
from spanner_sink.writer import SpannerWriter

_Faults = dict[str, tuple[str, str]]
"""By column, the reason for refusing a cell and the cell's text."""


class Unparsed(NamedTuple):
    """A record that never became a row."""

    position: int
    reason: str
    text: str


@dataclass
class Batch:
    table: Table
    positions: Integers
    end: int
    """Every record up to this position is in this batch or an earlier one."""
    values: dict[str, pa.Array] = field(default_factory=dict)
    absent: dict[str, Mask] = field(default_factory=dict)
    """The rows that say nothing of a column, which is not the same as NULL."""
    faults: dict[int, _Faults] = field(default_factory=dict)
    deletes: Mask | None = None
    """Set for a changelog."""
    truncates: bool = False
    """Whether the record at `end` empties the table."""
    unparsed: list[Unparsed] = field(default_factory=list)
    skipped: list[int] = field(default_factory=list)
    notes: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By column, remarks on values that were loaded as they stand but may be meant otherwise."""
    fraction: float | None = None
    """How far through the file this is, where the reader knows better than the byte count."""

    def add(self, name: str, text: pa.Array, converted: cells.Cells) -> None:
        self.values[name] = converted.values
        for row, reason in converted.faults.items():
            self.faults.setdefault(row, {})[name] = (reason, text[row].as_py())
        type = self.table.column(name).type
        if type.kind is Kind.STRING and not type.array:
            trimmed = pc.utf8_trim_whitespace(converted.values)
            if count := pc.not_equal(converted.values, trimmed).true_count:
                self.notes[name, "spaces around text were kept; --trim removes them"] += count

    def add_objects(self, rows: list[dict[str, Any]], settings: Settings) -> None:
        """Take in parsed JSON objects, whose keys are already the names of columns."""
        counts = Counter(name for row in rows for name in row)
        for name, count in counts.items():
            values = [row.get(name) for row in rows]
            self.add(name, *cells.from_json(values, self.table.column(name).type, settings))
            if count < len(rows):
                self.absent[name] = np.array([name not in row for row in rows])

    def send(
        self, writer: SpannerWriter, operation: Operation, source: str, after: int, until: int
    ) -> None:
        """Hand over the records past position `after`, up to and including `until`."""

        def refuse(position: int, reason: str, **fields: Any) -> None:
            fields |= {"source": source, "position": position, "message": reason}
            writer.refuse(FailedMutation(status="INVALID_ARGUMENT", reason=reason, **fields))

        for position, reason, text in self.unparsed:
            if after < position <= until:
                refuse(position, reason, mutation=None, input=text)
        if skipped := sum(after < position <= until for position in self.skipped):
            writer.skip(skipped)

        wanted = (self.positions > after) & (self.positions <= until)
        required = columns.required(self.table, operation)
        by_row = wanted.copy() if self._is_ragged(required) else np.zeros_like(wanted)
        by_row[list(self.faults)] = wanted[list(self.faults)]
        for row, mutation, faults in self._mutations(np.flatnonzero(by_row), operation, required):
            position = int(self.positions[row])
            if faults:
                name, (reason, _) = next(iter(faults.items()))
                refuse(position, reason, mutation=mutation, column=name)
            else:
                writer.write(mutation, source=source, position=position)
        self._send_columns(writer, wanted & ~by_row, operation, source)
        if self.truncates and after < self.end == until:
            writer.write(Mutation.delete_all(self.table.name), source=source, position=self.end)

    def _is_ragged(self, required: list[str]) -> bool:
        """Whether the rows differ in their columns, so that no one Arrow table can hold them."""
        if any(name not in self.values for name in required):
            return True
        if self.deletes is None:
            return bool(self.absent)
        return any((absent & ~self.deletes).any() for absent in self.absent.values())

    def _send_columns(
        self, writer: SpannerWriter, rows: Mask, operation: Operation, source: str
    ) -> None:
        if not rows.any():
            return
        data = pa.record_batch(self.values)
        deletes = None if self.deletes is None else self.deletes[rows]
        if deletes is not None and deletes.all():
            operation, deletes = Operation.DELETE, None
        writer.write_arrow(
            self.table.name,
            data if rows.all() else data.filter(pa.array(rows)),
            operation=operation,
            deletes=deletes,
            source=source,
            positions=self.positions[rows],
        )

    def _mutations(
        self, rows: Integers, operation: Operation, required: list[str]
    ) -> Iterator[tuple[int, Mutation, _Faults]]:
        if not len(rows):
            return
        table = self.table
        key = [name for name in table.key if name in required]
        taken = {name: _python(values.take(rows)) for name, values in self.values.items()}
        absent = {name: mask.tolist() for name, mask in self.absent.items()}
        for index, row in enumerate(rows.tolist()):
            values = {
                name: column[index]
                for name, column in taken.items()
                if name not in absent or not absent[name][row]
            }
            faults = self.faults.get(row, {}) | {
                name: ("a key column is missing", "") for name in key if name not in values
            }
            # Wrapped, so that a replay cannot write the text in the sense that was refused here.
            for name, (_, text) in faults.items():
                values[name] = Unsupported(text)
            kind = operation
            if self.deletes is not None:
                if self.deletes[row]:
                    kind = Operation.DELETE
                elif any(name not in values for name in required):
                    kind = Operation.UPDATE  # An upsert must give them even for an existing row.
            if kind is Operation.DELETE:
                mutation = Mutation.delete(table.name, [values[name] for name in table.key])
            else:
                mutation = Mutation(kind, table.name, tuple(values), tuple(values.values()))
            yield row, mutation, faults


def _python(values: pa.Array) -> list[Any]:
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return [times.to_python(each) if each.is_valid else None for each in values]
    result: list[Any] = values.to_pylist()
    return result
