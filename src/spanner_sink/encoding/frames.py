"""pandas frames, whose own export to Arrow can change or drop what they hold.

It gives an `object` column one type, so that a time beside a date loses its hours and each dict
gains the keys of the others, and it keeps an evenly spaced index only as a note.
"""

import sys
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

import pyarrow as pa

# Arrow takes a column unchanged if all its values are of just one of these classes.
_EXPORTED = (str, bytes, bool, int, float, date, Decimal)


class Objects(NamedTuple):
    """A frame that must be written as Python values."""

    names: list[str]
    rows: list[tuple[Any, ...]]

    @property
    def num_rows(self) -> int:
        return len(self.rows)


def is_pandas(data: Any) -> bool:
    return isinstance(data, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def from_pandas(frame: Any) -> "pa.Table | Objects":
    """The columns, and the levels of the index that have names of their own. NaN is NULL."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    named = [*frame.items(), *((name, frame.index.get_level_values(name)) for name in levels)]
    names, columns = [str(name) for name, _ in named], [column for _, column in named]
    if all(map(_exports_unchanged, columns)):
        # What Arrow cannot hold is the fault of single rows, and its error would quote them.
        with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
            return pa.table([pa.array(column, from_pandas=True) for column in columns], names)
    return Objects(names, list(zip(*map(_values, columns), strict=True)))


def _exports_unchanged(column: Any) -> bool:
    if hasattr(column.dtype, "categories"):
        return _exports_unchanged(column.dtype.categories)
    if column.dtype != object:
        return True
    classes = set(map(type, column.dropna().to_numpy()))
    return len(classes) <= 1 and classes.issubset(_EXPORTED)


def _values(column: Any) -> list[Any]:
    pairs = zip(column.array, column.isna().tolist(), strict=True)
    return [None if missing else value for value, missing in pairs]
