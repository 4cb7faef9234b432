"""Tables of Python values: lists of dicts, and pandas frames.

Arrow's own import would change or drop what they hold. It gives a column one type, so that a time
beside a date loses its hours and each dict gains the keys of the others, and it keeps a frame's
evenly spaced index only as a note.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from operator import itemgetter
from typing import Any, NamedTuple

import pyarrow as pa

from spanner_sink.errors import ConfigurationError

# Arrow takes a column unchanged if all its values are of just one of these classes.
_EXPORTED = (str, bytes, bool, int, float, date, Decimal)


class Objects(NamedTuple):
    """Rows that must be written as Python values."""

    names: list[str]
    rows: list[tuple[Any, ...]]

    @property
    def num_rows(self) -> int:
        return len(self.rows)


class Records(NamedTuple):
    """Dicts that may differ in their keys. Each writes only the columns that it names."""

    dicts: Iterable[Mapping[str, Any]]
    num_rows: int | None


def adapt(data: Any) -> Any:
    """A pandas frame or some dicts as `Objects`, `Records` or Arrow. Anything else as it is."""
    if is_pandas(data):
        return from_pandas(data)
    if isinstance(data, list | tuple):
        return _from_dicts(data)
    if isinstance(data, Iterator) and not hasattr(data, "__arrow_c_stream__"):
        return Records(map(_mapping, data), None)
    return data


def _from_dicts(dicts: list[Any] | tuple[Any, ...]) -> Objects | Records:
    if set(map(type, dicts)) != {dict}:
        # Not by key below: a defaultdict would make up a value.
        return Records(list(map(_mapping, dicts)), len(dicts))
    names = list(dicts[0])
    if len(names) > 1 and set(map(len, dicts)) == {len(names)}:
        with suppress(KeyError):
            return Objects(names, list(map(itemgetter(*names), dicts)))
    return Records(dicts, len(dicts))


def _mapping(row: Any) -> Mapping[str, Any]:
    if not isinstance(row, Mapping):
        raise ConfigurationError(
            f"write_arrow takes rows that are dicts, not {type(row).__name__}; see write_rows"
        )
    return row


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
