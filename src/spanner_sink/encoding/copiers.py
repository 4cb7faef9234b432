"""Finds the copier for each mutation, under one reading of the schema."""

from collections import Counter
from typing import Any

from spanner_sink.encoding.copying import Copier
from spanner_sink.encoding.shape import Form, resolve
from spanner_sink.encoding.sparse import Padding
from spanner_sink.errors import ConfigurationError
from spanner_sink.mutation import Mutation, Operation
from spanner_sink.schema import Schema

_MOST_COPIERS = 4096
_MOST_FORMS = 32
"""Of one operation on one table. Rows of any further form are treated as sparse."""


class Copiers:
    """Its methods raise `SchemaError` for a form that does not fit the schema."""

    def __init__(self, schema: Schema, *, sparse: bool) -> None:
        self.schema, self._sparse = schema, sparse
        self.usual: dict[object, Copier] = {}
        """By a mutation's first three fields, for callers that have no time to make a Form."""
        self._by_form: dict[Form, Copier] = {}
        self._forms: Counter[tuple[Operation, str]] = Counter()
        self._paddings: dict[tuple[Operation, str], Padding] = {}

    def of(self, form: Form) -> Copier:
        if copier := self._by_form.get(form):
            return copier
        shape = resolve(form, self.schema)
        if len(self._by_form) > _MOST_COPIERS:
            self._by_form, self.usual = {}, {}
        copier = self._by_form[form] = Copier(shape)
        if not shape.fault and form.operation is not Operation.DELETE_RANGE:
            self.usual[form[:3]] = copier
        if self._sparse and form.columns and shape.table:
            self._forms[form[:2]] += 1
            if self._forms[form[:2]] == _MOST_FORMS:
                self._paddings[form[:2]] = Padding(*form[:2], shape.table, self.schema)
        return copier

    def copy(self, mutation: Mutation) -> tuple[Copier, tuple[Any, ...], int]:
        """The mutation's copier, its row, and about how many bytes that holds."""
        if not isinstance(mutation, Mutation):
            raise ConfigurationError(f"write takes a Mutation, not {type(mutation).__name__}")
        copier = self.usual.get(mutation[:3])
        if copier is None or copier.width != len(mutation.values):
            padding = self._paddings.get(mutation[:2])
            if padding and (copy := padding.copy(mutation)):
                return copy
            copier = self.of(Form.of(mutation))
        return copier, *copier.one(mutation.values)
