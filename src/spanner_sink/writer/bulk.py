"""The arguments of `write_rows` and `write_arrow`, checked before any row is taken."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.shape import Form
from spanner_sink.errors import ConfigurationError, SchemaError
from spanner_sink.mutation import ROW_OPERATIONS, Operation
from spanner_sink.writer.pipeline import Pipeline

Part = tuple[Form, Sequence[int], Vector | None]
"""A form, which of the input's columns it takes, and which of its rows (None for all)."""


def row_operation(operation: Operation | str) -> Operation:
    if operation not in ROW_OPERATIONS:
        raise ConfigurationError(f"operation must be one of {', '.join(ROW_OPERATIONS)}")
    return Operation(operation)


def resolve_part(
    pipeline: Pipeline, table: str, columns: Sequence[str], operation: Operation | str
) -> Part:
    """Resolve a bulk write. What would refuse every row is an error, and no row's fault."""
    operation = row_operation(operation)
    if isinstance(columns, str) or not all(isinstance(name, str) for name in columns):
        raise ConfigurationError("columns must be a sequence of names")
    if operation is Operation.DELETE:
        found = pipeline.table(table)
        places = {found.column(name).name: at for at, name in enumerate(columns)}
        if missing := [name for name in found.key if name not in places]:
            raise SchemaError(f"Deleting from {found.name} needs key column {missing[0]}")
        wanted = [places[name] for name in found.key]
        return Form(Operation.DELETE, table, (), (len(wanted),)), wanted, None
    form = Form(operation, table, tuple(columns))
    shape = pipeline.shape(form)
    if shape.fault and pipeline.refresh():
        shape = pipeline.shape(form)
    if shape.fault:
        column = f", column {shape.fault.column}" if shape.fault.column else ""
        raise SchemaError(f"Table {shape.table_name}{column}: {shape.fault.reason}")
    return form, range(len(columns)), None


def per_row(values: Any, kinds: str, complaint: str) -> Vector | None:
    """A copy, since the caller may reuse its array."""
    array = None if values is None else np.asarray(values).copy()
    if array is not None and array.size and (array.ndim != 1 or array.dtype.kind not in kinds):
        raise ConfigurationError(complaint)
    return array
