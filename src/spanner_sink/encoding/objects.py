"""Python values to Arrow, with no guessing.

Arrow's own inference would turn an int beside a float into a float and drop nanoseconds, so a
column is divided by the class of its values, and each class has one lossless way across.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import repeat
from types import NoneType
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pyarrow as pa

from spanner_sink.encoding.arrays import Vector
from spanner_sink.encoding.checks import BadValue, Reject, WrongType, each
from spanner_sink.encoding.documents import json_text
from spanner_sink.encoding.printing import digits_text, duration_text, time_text
from spanner_sink.encoding.times import nanosecond_text
from spanner_sink.schema import NUMBERS, Kind


def _moment_text(moment: Any) -> str:
    """pandas counts `nanosecond` past the microsecond; Google's client, past the second."""
    nanos = getattr(moment, "nanosecond", 0)
    return nanosecond_text(moment, moment.microsecond * 1000 + nanos % 1000)


def _day(moment: Any) -> Any:
    if moment.tzinfo or moment.time() != time() or getattr(moment, "nanosecond", 0):
        raise BadValue("has a time of day or a zone, which a DATE would drop")
    return moment.date()


def _datetime64_text(moment: np.datetime64) -> str | None:
    return None if np.isnat(moment) else str(moment)


def _integer_text(number: int) -> str:
    return str(Decimal(number))  # str(int) refuses numbers of over 4,300 digits.


class _Route(NamedTuple):
    """How one class of value crosses to Arrow."""

    arrow: pa.DataType
    natural: Kind
    """The type to write it as when the column's is not known."""
    convert: Callable[[Any], Any] | None = None
    only: frozenset[Kind] | None = None
    """For values that cross as text: the columns that may take them, as text could fill more."""


_TIMESTAMP = frozenset({Kind.TIMESTAMP})
_STRING = frozenset({Kind.STRING})
_TEXT = pa.string()
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MISSING = _Route(pa.null(), Kind.STRING, lambda _: None)
_DOCUMENT = _Route(_TEXT, Kind.JSON, json_text, frozenset({Kind.JSON}))
_HUGE_INTEGER = _Route(_TEXT, Kind.INT64, _integer_text, NUMBERS)
_DATETIME = _Route(pa.timestamp("us"), Kind.TIMESTAMP, None, _TIMESTAMP)
_MIDNIGHT = _Route(pa.date32(), Kind.DATE, _day)
_UUID_BYTES = _Route(pa.binary(), Kind.BYTES, operator.attrgetter("bytes"))
_DECIMAL_DIGITS = _Route(_TEXT, Kind.STRING, digits_text)
_ROUTES: list[tuple[Any, _Route]] = [
    (str, _Route(_TEXT, Kind.STRING)),
    (bool | np.bool_, _Route(pa.bool_(), Kind.BOOL)),
    (int | np.integer, _Route(pa.int64(), Kind.INT64)),
    (float, _Route(pa.float64(), Kind.FLOAT64)),
    (np.float16 | np.float32, _Route(pa.float32(), Kind.FLOAT32, float)),
    (bytes | bytearray | memoryview, _Route(pa.binary(), Kind.BYTES)),
    (Decimal, _Route(_TEXT, Kind.NUMERIC, str, NUMBERS)),
    (datetime, _Route(_TEXT, Kind.TIMESTAMP, _moment_text, _TIMESTAMP)),
    (date, _Route(pa.date32(), Kind.DATE)),
    (np.datetime64, _Route(_TEXT, Kind.TIMESTAMP, _datetime64_text, _TIMESTAMP | {Kind.DATE})),
    (time, _Route(_TEXT, Kind.STRING, time_text, _STRING)),
    (timedelta, _Route(_TEXT, Kind.STRING, duration_text, _STRING)),
    (UUID, _Route(_TEXT, Kind.UUID, str, _STRING | {Kind.UUID})),
    (dict | list | tuple, _DOCUMENT),
]


@lru_cache(maxsize=256)
def _route(cls: type) -> _Route | None:
    if cls is NoneType or cls.__name__ in ("NAType", "NaTType"):  # pandas' two ways to say None
        return _MISSING
    if cls is datetime:
        return _DATETIME
    if cls is np.timedelta64:  # numpy makes it an integer
        return None
    if hasattr(cls, "SerializeToString"):
        return _Route(pa.binary(), Kind.BYTES, operator.methodcaller("SerializeToString"))
    return next((route for base, route in _ROUTES if issubclass(cls, base)), None)


def is_missing(value: Any) -> bool:
    return _route(value.__class__) is _MISSING


def natural_kind(values: Sequence[Any]) -> Kind:
    routes = (_route(cls) for cls in dict.fromkeys(map(type, values)))
    kinds = [route.natural for route in routes if route and route is not _MISSING]
    return Kind.FLOAT64 if Kind.FLOAT64 in kinds else next(iter(kinds), Kind.STRING)


def by_class(values: Sequence[Any]) -> Iterator[tuple[type, Vector | None, Sequence[Any]]]:
    """Each class with its rows and values. Rows are None where one class, and None, is all."""
    classes = set(map(type, values))
    if len(classes) > 1:
        classes.discard(NoneType)
    if len(classes) <= 1:
        yield next(iter(classes), NoneType), None, values
        return
    rows: dict[type, list[int]] = {}
    for row, cls in enumerate(map(type, values)):
        rows.setdefault(cls, []).append(row)
    for cls, some in rows.items():
        yield cls, np.array(some), [values[row] for row in some]


def to_arrow(cls: type, values: Sequence[Any], kind: Kind, reject: Reject) -> pa.Array:
    """Values of one class, and None, as an array that the converter for `kind` reads rightly."""
    route = _route(cls)
    if kind is Kind.JSON and route is not _MISSING and not issubclass(cls, str):
        route = _DOCUMENT
    elif kind is Kind.DATE and route is not _MISSING and issubclass(cls, datetime):
        route = _MIDNIGHT
    elif kind is Kind.BYTES and issubclass(cls, UUID):
        route = _UUID_BYTES
    elif kind is Kind.STRING and issubclass(cls, Decimal):
        route = _DECIMAL_DIGITS
    try:
        return _cross(route, values, kind, reject)
    except (OverflowError, pa.ArrowInvalid):
        if not issubclass(cls, int | np.integer):
            raise
        return _cross(_HUGE_INTEGER, [v if v is None else int(v) for v in values], kind, reject)


def _cross(route: _Route | None, values: Sequence[Any], kind: Kind, reject: Reject) -> pa.Array:
    if route is None or (route.only and kind not in route.only):
        raise WrongType
    if route is _DATETIME and getattr(values[0], "tzinfo", None) is UTC:
        # Arrow asks each value for its offset, which subtraction skips when the zones are one.
        with suppress(TypeError):
            ages = list(map(operator.sub, values, repeat(_EPOCH)))
            return pa.array(ages, pa.duration("us")).view(route.arrow)
    elif route.convert is str:
        values = [value if value is None else str(value) for value in values]
    elif route.convert:
        values = each(list(values), route.convert, reject)
    try:
        return pa.array(values, route.arrow)
    except UnicodeEncodeError:
        return pa.array(each(list(values), _encodable, reject), route.arrow)


def _encodable(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise BadValue("text with a lone surrogate, which UTF-8 cannot hold") from None
