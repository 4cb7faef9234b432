"""One Arrow value as Python's, for a report of a refused row."""

from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa

from spanner_sink.encoding import arrays, printing, times


def to_python(scalar: pa.Scalar) -> Any:
    """A value in a plain layout, losing nothing: what Python's types cannot hold becomes text."""
    kind, types = scalar.type, pa.types
    if not scalar.is_valid:
        return None
    if isinstance(kind, pa.BaseExtensionType):
        return UUID(bytes=scalar.value.as_py())
    if types.is_map(kind):
        keys, items = (list(map(to_python, part)) for part in scalar.values.flatten())
        pairs = list(zip(keys, items, strict=True))
        return pairs if types.is_nested(kind.key_type) else _members(pairs)
    if types.is_struct(kind):
        return _members([(part.name, to_python(scalar[at])) for at, part in enumerate(kind)])
    if types.is_list(kind):
        return list(map(to_python, scalar.values))
    if types.is_timestamp(kind) or types.is_date(kind):
        return times.to_python(scalar)
    if types.is_temporal(kind) or types.is_decimal(kind):
        alone = pa.repeat(scalar, 1)
        if types.is_decimal(kind):
            return Decimal(arrays.as_text(alone)[0].as_py())
        faults: list[Any] = []
        text = printing.to_text(alone, lambda rows, _: faults.extend(rows))
        return scalar.value if faults else text[0].as_py()
    return scalar.as_py()


def _members(pairs: list[tuple[Any, Any]]) -> Any:
    members = dict(pairs)
    return members if len(members) == len(pairs) else pairs
