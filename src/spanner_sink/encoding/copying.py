"""The writer's own copy of Python rows, so that the caller may go on to change them."""

from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from operator import itemgetter, length_hint
from typing import Any

import numpy as np

from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.checks import BadValue
from spanner_sink.encoding.documents import json_text
from spanner_sink.encoding.rows import JsonText, ObjectRows, Origin
from spanner_sink.encoding.shape import Shape
from spanner_sink.errors import ConfigurationError
from spanner_sink.schema import ColumnType, Kind

# Kinds whose values may be mutable objects, and kinds whose values may be of any size.
_MUTABLE = frozenset({Kind.BYTES, Kind.JSON, Kind.NAMED, Kind.UNKNOWN})
_UNBOUNDED = _MUTABLE | {Kind.STRING}
_CELL_BYTES = 16  # A fair guess for every other type; sizes here only bound memory.


def row_values(row: Any) -> tuple[Any, ...]:
    """A copy of the row. Iterating a dict or a string would give values that nobody meant."""
    if type(row) is tuple:
        return row
    if isinstance(row, Mapping | Set | str | bytes) or not isinstance(row, Iterable):
        raise ConfigurationError(f"A row must be a sequence of values, not {type(row).__name__}")
    return tuple(row)


class Copier:
    """Copies rows of one form, and says about how many bytes they hold."""

    def __init__(self, shape: Shape) -> None:
        self.form = shape.form
        self.width = shape.form.width
        columns = {} if shape.form.key else shape.columns
        self._long = [at for at, c in columns.items() if c.type.kind in _UNBOUNDED]
        self._mutable = [
            (at, column.type)
            for at, column in columns.items()
            if column.type.array or column.type.kind in _MUTABLE
        ]
        self._row_bytes = _CELL_BYTES * self.width

    def one(self, row: tuple[Any, ...]) -> tuple[tuple[Any, ...], int]:
        size = self._row_bytes
        if self._mutable:
            row, size = self._copy(row)
        for at in self._long:
            size += length_hint(row[at])
        return row, size

    def many(self, rows: Sequence[tuple[Any, ...]]) -> tuple[Sequence[tuple[Any, ...]], int]:
        if self._mutable:
            copies = [*map(self.one, rows)]
            return [row for row, _ in copies], sum(size for _, size in copies)
        text = sum(sum(map(length_hint, map(itemgetter(at), rows))) for at in self._long)
        return rows, self._row_bytes * len(rows) + text

    def rows(
        self, sequence: Vector, rows: Sequence[tuple[Any, ...]], origins: Mapping[int, Origin]
    ) -> ObjectRows:
        return ObjectRows(self.form, sequence, rows, origins)

    def _copy(self, row: tuple[Any, ...]) -> tuple[tuple[Any, ...], int]:
        values, size = list(row), self._row_bytes
        for at, kind in self._mutable:
            value = values[at] = _snapshot(values[at], kind)
            if type(value) is list:
                long = kind.kind in _UNBOUNDED
                size += _CELL_BYTES * len(value) + (sum(map(length_hint, value)) if long else 0)
        return tuple(values), size


def _snapshot(value: Any, kind: ColumnType, element: bool = False) -> Any:
    if value is None or isinstance(value, (str, bytes)):
        return value
    if type(value) is list and kind.array and kind.kind not in _MUTABLE:
        return value.copy()
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if hasattr(value, "SerializeToString"):
        return value.SerializeToString()
    if (kind.array or kind.kind is Kind.UNKNOWN) and not element:
        if isinstance(value, np.ndarray) and value.ndim == 1:
            value = value.tolist() if value.dtype.kind in "biuf" else list(value)
        if isinstance(value, list | tuple):
            nested = kind.kind in _MUTABLE
            return [_snapshot(item, kind, True) for item in value] if nested else list(value)
    elif kind.kind is Kind.JSON and isinstance(value, list | tuple):
        return _serialised(value)
    wants_document = kind.kind in (Kind.JSON, Kind.UNKNOWN) and (element or not kind.array)
    return _serialised(value) if wants_document and isinstance(value, dict) else value


def _serialised(document: Any) -> Any:
    with suppress(BadValue):  # The encoder meets the same fault, and refuses the row.
        return JsonText(json_text(document))
    return document
