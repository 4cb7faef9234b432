"""Python rows that each name their own columns, such as dicts that leave out their NULLs.

Encoding has a fixed cost for each form, and such rows can have as many forms as there are rows.
So they are padded to one form, each with a mask of the columns that it really has, and each goes
on the wire as a Mutation of its own. A column that is left out is never sent as NULL.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from spanner_sink.encoding import arrays, wire
from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.copying import Copier
from spanner_sink.encoding.rows import ObjectRows, Origin
from spanner_sink.encoding.shape import COMMIT_MUTATIONS, OPERATION_FIELDS, Form, Shape, resolve
from spanner_sink.mutation import Mutation, Operation
from spanner_sink.schema import Schema, Table


@dataclass(frozen=True, eq=False)
class SparseRows(ObjectRows):
    present: Vector
    """A row of booleans for each row."""

    def _take(self, rows: Vector) -> dict[str, Any]:
        return super()._take(rows) | {"present": self.present[rows]}

    def mutation(self, row: int) -> Mutation:
        columns, values = (
            tuple(compress(each, self.present[row]))
            for each in (self.form.columns, self.values(row))
        )
        return Mutation(*self.form[:2], columns, values)

    def common_form(self) -> Form:
        """With just the columns that every row has."""
        return Form(*self.form[:2], tuple(compress(self.form.columns, self.present.all(0))))

    def cells(self, shape: Shape) -> Vector:
        """The shape's count, less that of the columns each row leaves out."""
        assert shape.table
        indexed = [name for index in shape.table.indexes for name in (*index.key, *index.stored)]
        weights = [
            0 if c.has_default else 1 + indexed.count(c.name) for c in shape.columns.values()
        ]
        cells: Vector = shape.cells - ~self.present[:, [*shape.columns]] @ np.array(weights)
        return cells

    def assemble(self, shape: Shape, cells: Sequence[wire.Pieces]) -> wire.Pieces:
        """Each row as a field of a CommitRequest. `cells` may end with the random keys."""
        always = np.ones(len(self), bool)
        masks = [*(self.present[:, at] for at in shape.columns), *[always] * len(shape.random_keys)]
        columns = (*shape.columns.values(), *shape.random_keys)
        texts = [(1, shape.table_name), *((2, column.name) for column in columns)]  # Of a Write.
        names = [
            _repeated(wire.field(number, text.encode()), mask)
            for (number, text), mask in zip(texts, [always, *masks], strict=True)
        ]
        values = wire.wrap(3, wire.chain([*map(wire.optional, cells, masks)], len(self)))
        write = wire.wrap(
            OPERATION_FIELDS[shape.operation], wire.chain([*names, values], len(self))
        )
        return wire.wrap(COMMIT_MUTATIONS, write)


def _repeated(text: bytes, present: Vector) -> wire.Pieces:
    parts = arrays.take(arrays.binary([b"", text]), present.astype(np.int32))
    return wire.Pieces([parts], present * len(text))


class SparseCopier(Copier):
    """Its rows end with their masks, as bytes."""

    def rows(
        self, sequence: Vector, rows: Sequence[tuple[Any, ...]], origins: Mapping[int, Origin]
    ) -> SparseRows:
        present = np.frombuffer(b"".join([row[-1] for row in rows]), bool).reshape(len(rows), -1)
        used = present.any(0)
        kept = [*used.tolist(), False]
        form = self.form._replace(columns=tuple(compress(self.form.columns, kept)))
        narrowed = [tuple(compress(row, kept)) for row in rows]
        return SparseRows(form, sequence, narrowed, origins, present[:, used])


@dataclass
class Padding:
    """Pads the writes of one operation on one table."""

    operation: Operation
    name: str
    table: Table
    schema: Schema

    def __post_init__(self) -> None:
        self._copiers: dict[frozenset[str], SparseCopier] = {}
        self._writable = frozenset(c.name for c in self.table.columns if not c.generated)
        # Ordering must know whether these are written, so all rows of a form agree on them.
        required = (column.name for column in self.table.columns if column.required)
        self._decisive = frozenset({*self.schema.compared_columns(self.table), *required})

    def copy(self, mutation: Mutation) -> tuple[Copier, tuple[Any, ...], int] | None:
        """None for a mutation that is in any way unusual. May raise `SchemaError`."""
        _, _, columns, values = mutation
        given = dict(zip(columns, values, strict=False))
        if not (len(given) == len(columns) == len(values) > 0 and self._writable.issuperset(given)):
            return None
        decisive = self._decisive.intersection(given)
        if not (copier := self._copiers.get(decisive)):
            unused = self._decisive - decisive
            names = (c.name for c in self.table.columns if c.name in self._writable - unused)
            form = Form(self.operation, self.name, tuple(names), sparse=True)
            copier = self._copiers[decisive] = SparseCopier(resolve(form, self.schema))
        names_of_form = copier.form.columns
        padded = (*map(given.get, names_of_form), bytes(map(given.__contains__, names_of_form)))
        return copier, *copier.one(padded)
