"""What a reader makes of one stretch of a file, and how that is handed to the writer."""

import heapq
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding import arrays, scalars
from spanner_sink.encoding.layouts import plain
from spanner_sink.failure_json import Unsupported
from spanner_sink.files.output import Output
from spanner_sink.files.settings import Settings
from spanner_sink.files.target import Target
from spanner_sink.files.text.records import Integers, Mask
from spanner_sink.files.values import cells
from spanner_sink.files.values.base import Cells
from spanner_sink.mutation import FailedMutation, Mutation, Operation
from spanner_sink.schema import Column, Kind, Table

_Faults = dict[str, tuple[str, str]]
"""By column, the reason for refusing a cell and the cell's text."""


class Unparsed(NamedTuple):
    """A record that never became a row."""

    position: int
    reason: str
    text: str


@dataclass
class Stretch(ABC):
    """Consecutive records of one file."""

    positions: Integers
    end: int
    """Every record up to this position is in this stretch or an earlier one."""
    _: KW_ONLY
    notes: Counter[str] = field(default_factory=Counter)
    """Remarks on values that were loaded as they stand but may be meant otherwise."""
    fraction: float | None = None
    """How far through the file this is, where the reader knows better than the byte count."""

    @property
    def is_empty(self) -> bool:
        return not len(self.positions)

    @abstractmethod
    def send(self, output: Output, source: str, after: int, until: int) -> None:
        """Hand over the records past position `after`, up to and including `until`."""


@dataclass(kw_only=True)
class Batch(Stretch):
    """Rows of one table, in columns."""

    target: Target
    values: dict[str, pa.Array] = field(default_factory=dict)
    absent: dict[str, Mask] = field(default_factory=dict)
    """The rows that say nothing of a column, which is not the same as NULL."""
    faults: dict[int, _Faults] = field(default_factory=dict)
    unparsed: list[Unparsed] = field(default_factory=list)

    @property
    def table(self) -> Table:
        return self.target.table

    @property
    def is_empty(self) -> bool:
        return not (len(self.positions) or self.unparsed)

    def remark(self, column: str, text: str, count: int) -> None:
        self.notes[f"{self.table.name}.{column}: {text}"] += count

    def add_text(self, column: Column, text: pa.Array, *, csv: bool = False) -> None:
        settings, seen = self.target.settings, self.target.evidence[column.name]
        self.add(column.name, text, cells.convert(text, column.type, settings, csv=csv, seen=seen))

    def add_json(self, column: Column, values: list[Any], settings: Settings) -> None:
        seen = self.target.evidence[column.name]
        self.add(column.name, *cells.from_json(values, column.type, settings, seen))

    def add(self, name: str, text: pa.Array, converted: Cells) -> None:
        self.values[name] = converted.values
        for row, reason in converted.faults.items():
            self.faults.setdefault(row, {})[name] = (reason, str(text[row].as_py()))
        type = self.table.column(name).type
        if type.kind is Kind.STRING and not type.array and not self.target.settings.style:
            trimmed = pc.utf8_trim_whitespace(converted.values)
            if count := pc.not_equal(converted.values, trimmed).true_count:
                self.remark(name, "spaces around text were kept; --trim removes them", count)

    def add_objects(self, rows: list[dict[str, Any]], settings: Settings) -> None:
        """Take in parsed JSON objects, whose keys are already the names of columns."""
        counts = Counter(name for row in rows for name in row)
        for name, count in counts.items():
            self.add_json(self.table.column(name), [row.get(name) for row in rows], settings)
            if count < len(rows):
                self.absent[name] = np.array([name not in row for row in rows])

    def send(self, output: Output, source: str, after: int, until: int) -> None:
        for name, value in self.target.partition.items():
            if name not in self.values:  # A file that has the column knows better.
                text = pa.repeat(pa.scalar(value, pa.string()), len(self.positions))
                self.add_text(self.table.column(name), text)

        # Rows that differ in their columns fit no one Arrow table, so they go one at a time.
        ragged = self.absent or any(name not in self.values for name in self.target.required)
        singly = np.full(len(self.positions), bool(ragged))
        singly[list(self.faults)] = True
        start, stop = self.positions.searchsorted([after, until], "right").tolist()
        rows = self._records(start + np.flatnonzero(singly[start:stop]), source)
        unparsed = (
            (position, _refusal(source, position, reason, mutation=None, input=text))
            for position, reason, text in self.unparsed
            if after < position <= until
        )
        for position, record in heapq.merge(unparsed, rows, key=itemgetter(0)):
            if output.in_order:  # Otherwise one call takes all the rows between the refused ones.
                row = int(self.positions.searchsorted(position))
                self._send_columns(output, start + np.flatnonzero(~singly[start:row]), source)
                start = row
            if isinstance(record, Mutation):
                output.replica.write(record, source=source, position=position)
            else:
                output.replica.refuse(record)
        self._send_columns(output, start + np.flatnonzero(~singly[start:stop]), source)

    def _send_columns(self, output: Output, rows: Integers, source: str) -> None:
        if not len(rows):
            return
        data, unbroken = pa.record_batch(self.values), rows[-1] - rows[0] < len(rows)
        output.replica.write_arrow(
            self.table.name,
            data.slice(rows[0], len(rows)) if unbroken else data.take(arrays.from_numpy(rows)),
            operation=self.target.settings.operation,
            source=source,
            positions=self.positions[rows],
        )

    def _records(
        self, rows: Integers, source: str
    ) -> Iterator[tuple[int, Mutation | FailedMutation]]:
        if not len(rows):
            return
        table, operation, required = (
            self.table,
            self.target.settings.operation,
            self.target.required,
        )
        taken = {name: _python(values.take(rows)) for name, values in self.values.items()}
        absent = {name: mask.tolist() for name, mask in self.absent.items()}
        for index, row in enumerate(rows.tolist()):
            values = {
                name: column[index]
                for name, column in taken.items()
                if name not in absent or not absent[name][row]
            }
            faults = self.faults.get(row, {}) | {
                name: (f"a {'key' if name in table.key else 'NOT NULL'} column is missing", "")
                for name in required
                if name not in values
            }
            # Wrapped, so that a replay cannot write the text in the sense that was refused here.
            for name, (_, text) in faults.items():
                values[name] = Unsupported(text)
            if operation is Operation.DELETE:
                mutation = Mutation.delete(table.name, [values[name] for name in table.key])
            else:
                mutation = Mutation(operation, table.name, tuple(values), tuple(values.values()))
            position = int(self.positions[row])
            if faults:
                name, (reason, _) = next(iter(faults.items()))
                yield position, _refusal(source, position, reason, mutation=mutation, column=name)
            else:
                yield position, mutation


def _refusal(source: str, position: int, reason: str, **fields: Any) -> FailedMutation:
    fields |= {"source": source, "position": position, "message": reason}
    return FailedMutation(status="INVALID_ARGUMENT", reason=reason, **fields)


def _python(values: pa.Array) -> list[Any]:
    if values.type in (pa.string(), pa.int64(), pa.bool_()):
        simple: list[Any] = values.to_pylist()
        return simple
    return [scalars.to_python(each) for each in plain(values)]
