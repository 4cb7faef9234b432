"""How a converter turns rows away, and hands the odd ones to Python.

A converter takes an Arrow array and returns it in normal form for one Spanner type. It never
raises for a bad value: it names the rows to `reject`, and what it returns for them is ignored.
"""

import re
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding import arrays
from spanner_sink.encoding.arrays import Vector

Reject: TypeAlias = Callable[[Vector, str], None]
"""Takes row indices and a reason, which must not quote the value."""


class Invalid(str):
    """A reason for which Spanner would answer INVALID_ARGUMENT, not FAILED_PRECONDITION."""

    __slots__ = ()


class BadValue(Exception):
    """One value cannot be stored. The argument is the reason."""


class WrongType(Exception):
    """No value of this Arrow type can be stored in the column."""


def within(reject: Reject, rows: Vector) -> Reject:
    """A `reject` for a derived array whose element i belongs to row rows[i]."""
    return lambda indices, reason: reject(rows[indices], reason)


def matches(text: pa.Array, pattern: str, *, anywhere: bool = False) -> Vector:
    search = re.search if anywhere else re.fullmatch
    if len(text) <= 16:  # Arrow compiles the pattern at every call; Python remembers it.
        found = [search(pattern, one) if one is not None else None for one in text.to_pylist()]
        return np.array([match is not None for match in found], bool)
    return arrays.true(pc.match_substring_regex(text, pattern if anywhere else f"^(?:{pattern})$"))


def each(values: list[Any], convert: Callable[[Any], Any], reject: Reject) -> list[Any]:
    """Convert one value at a time; those that raise `BadValue` are rejected and become None."""
    out = []
    for index, value in enumerate(values):
        try:
            out.append(None if value is None else convert(value))
        except BadValue as error:
            reject(np.array([index]), error.args[0])
            out.append(None)
    return out


def respell(
    text: pa.Array, usual: Vector, convert: Callable[[str], str], reject: Reject
) -> pa.Array:
    """The text with every value that is not `usual` rewritten in Python, or rejected."""
    rows = arrays.where(text, ~usual)
    if not len(rows):
        return text
    spelled = each(arrays.take(text, rows).to_pylist(), convert, within(reject, rows))
    order = np.arange(len(text))
    order[rows] = np.arange(len(text), len(text) + len(rows))
    return arrays.take(pa.concat_arrays([text, pa.array(spelled, pa.string())]), order)


def bisect(
    values: pa.Array,
    fast: Callable[[pa.Array, Reject], pa.Array],
    slow: Callable[[pa.Array, Reject], pa.Array],
    reject: Reject,
) -> pa.Array:
    """`fast` on all it can take, `slow` on the short stretches where it raises.

    Arrow's casts fail as a whole and do not say where.
    """
    try:
        return fast(values, reject)
    except pa.ArrowInvalid:
        if len(values) <= 32:
            return slow(values, reject)
    halves = np.array_split(np.arange(len(values)), 2)
    return pa.concat_arrays(
        [bisect(values.slice(h[0], len(h)), fast, slow, within(reject, h)) for h in halves]
    )
