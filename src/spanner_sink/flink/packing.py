"""Mutations as bytes, for the hop from the serializer's operator to the writer's.

This runs for every record, and a plain pickle would cost more than all of the writing: it looks up
each class by name, and spells out the column names, every time. So all but the values is one
cached header, and the commonest values that are not built into pickle travel as text.
"""

import pickle
from collections.abc import Callable, Iterable
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

from spanner_sink.mutation import Mutation

_AS_TEXT: dict[type, tuple[Callable[[Any], str], Callable[[str], Any]]] = {
    Decimal: (str, Decimal),
    datetime: (datetime.isoformat, datetime.fromisoformat),
    date: (date.isoformat, date.fromisoformat),
    UUID: (str, UUID),
}
_Conversions = list[tuple[int, Callable[[Any], Any]]]


@lru_cache(4096)
def _header(head: tuple[Any, ...], types: tuple[type, ...]) -> tuple[bytes, _Conversions]:
    texts = [(at, kind) for at, kind in enumerate(types) if kind in _AS_TEXT]
    return pickle.dumps((head, texts)), [(at, _AS_TEXT[kind][0]) for at, kind in texts]


@lru_cache(4096)
def _read_header(header: bytes) -> tuple[tuple[Any, ...], _Conversions]:
    head, texts = pickle.loads(header)
    return head, [(at, _AS_TEXT[kind][1]) for at, kind in texts]


def pack(mutations: Iterable[Mutation]) -> bytes:
    packed = []
    for mutation in mutations:
        values: Any = mutation[3]
        header, conversions = _header(mutation[:3], tuple(map(type, values)))
        if conversions:
            values = list(values)
            for at, convert in conversions:
                values[at] = convert(values[at])
        packed.append((header, values))
    return pickle.dumps(packed, 5)


def unpack(header: bytes, values: Any) -> Mutation:
    """One of the pairs in the list that `pack` pickled."""
    head, conversions = _read_header(header)
    if conversions:
        for at, convert in conversions:
            values[at] = convert(values[at])
        values = tuple(values)
    return tuple.__new__(Mutation, (*head, values))
