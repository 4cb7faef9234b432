"""Reads files through once, to define tables that hold every value in them."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from spanner_sink import ddl
from spanner_sink.encoding import arrays
from spanner_sink.errors import ConfigurationError
from spanner_sink.files.choices import Choices
from spanner_sink.files.discovery import Inputs
from spanner_sink.files.settings import EmptyFileError, InputError, Settings, Style
from spanner_sink.files.source import Source
from spanner_sink.files.target import find_column
from spanner_sink.files.text.json_text import Number
from spanner_sink.files.values import cells
from spanner_sink.files.values.base import blanked
from spanner_sink.schema import ColumnType, Schema, Table


class _Sampler:
    """Takes the names and values in one table's files, and keeps those that need a column."""

    def __init__(self, name: str, existing: Table | None, choices: Choices, postgres: bool) -> None:
        self.settings = choices.settings
        self._name, self._existing = name, existing
        self._choices, self._postgres = choices, postgres
        self._survey = ddl.Survey()
        self._columns: dict[str, str] = {}
        """By a name in the files, its new column."""
        self._key: Sequence[str] = ()

    def header(self, names: Sequence[str]) -> list[int]:
        """Which of these names to give the values of."""
        wanted: dict[str, int] = {}
        for index, name in enumerate(names):
            chosen = self._choices.column_for(self._name, name) if name.strip() else None
            if chosen and not (self._existing and find_column(self._existing, chosen)):
                column = self._columns[name] = ddl.legal_name(chosen, postgres=self._postgres)
                if wanted.setdefault(column.lower(), index) != index:
                    raise InputError(
                        f"Two columns of {self._name} would be named {column}; pass --rename"
                    )
                self._survey.add_values(column, [])
        return list(wanted.values())

    def key(self, names: Sequence[str]) -> None:
        """The key that the export itself states."""
        self._key = self._key or names

    def declare(self, name: str, type: ColumnType) -> None:
        self._survey.declare(self._columns[name], type)

    def arrow(self, name: str, values: pa.Array) -> None:
        self._survey.add_arrow(pa.record_batch([values], [self._columns[name]]))

    def text(self, name: str, text: pa.Array) -> None:
        postgres = self.settings.style is Style.POSTGRES
        self._survey.add_text(self._columns[name], text, self._read, postgres=postgres)

    def json(self, name: str, values: list[Any]) -> None:
        if nulls := self.settings.null:
            values = [None if value in nulls else value for value in values]
        self._survey.add_json(self._columns[name], values, Number, self._read)

    def _read(self, text: pa.Array, type: ColumnType) -> pa.Array:
        values, faults = cells.convert(text, type, self.settings, csv=True)
        if not faults:
            return values
        return blanked(values, arrays.from_numpy(np.isin(np.arange(len(text)), list(faults))))

    def read(self, source: Source) -> None:
        if source.format.survey is None:
            raise ConfigurationError(f"{source.name}: no table can be made from this format")
        try:
            if source.file.size != 0:
                source.format.survey(source, self)
        except EmptyFileError:
            return
        names = list(source.partition)
        if source.listed or self._existing is None:
            for name in (names[index] for index in self.header(names)):
                self.text(name, pa.array([source.partition[name]], pa.string()))

    def table(self, notes: Counter[str]) -> Table | None:
        """The new table, or the new columns of one that exists. None if there are no columns."""
        if not self._columns:
            return None
        name, postgres = self._name, self._postgres
        for note in self._survey.notes():
            notes[f"{name}.{note}"] = 0
        for given, column in self._columns.items():
            if self._choices.column_for(name, given) != column:
                notes[f"{name}: {given} is named {column}, as Spanner requires"] = 0
        if self._existing:
            return Table(name, tuple(self._survey.columns(postgres=postgres)), ())
        # A key with a column left out would merge rows.
        stated = self._key if all(part in self._columns for part in self._key) else ()
        named = {given.strip().lower(): column for given, column in self._columns.items()}
        key = [named.get(part.lower(), part) for part in self._choices.key(name) or stated]
        if not key:
            notes[
                f"{name} is keyed by generated UUIDs, so a second load repeats its rows; see --key"
            ] = 0
        return self._survey.table(name, key, postgres=postgres)


def survey(inputs: Inputs, choices: Choices, schema: Schema, notes: Counter[str]) -> list[Table]:
    """The tables that `--create` makes, and the columns that `--add-columns` adds."""
    settings, samplers = choices.settings, {}
    names = inputs.table_names(schema)
    choices.tables = set(names)
    for source, name in zip(inputs.sources, names, strict=True):
        existing = schema.find(name)
        if source.format.routes and (existing or not settings.create):
            continue  # Such a format adds columns as it meets them.
        if settings.add_columns if existing else settings.create:
            if name.lower() not in samplers:
                samplers[name.lower()] = _Sampler(name, existing, choices, schema.postgres)
            inputs.copy_pipe(source)
            samplers[name.lower()].read(source)
    known = {"", *(name.lower() for name in names)}
    for name in (each.rpartition("=")[0] for each in settings.key if samplers):
        if name.strip().lower() not in known:
            raise InputError(f"--key names table {name}, which no file is for")
    return [table for sampler in samplers.values() if (table := sampler.table(notes))]


def define_tables(
    locations: Sequence[str],
    settings: Settings,
    *,
    table: str | None = None,
    postgres: bool = False,
    notes: Counter[str] | None = None,
) -> list[Table]:
    """The tables that `load --create` would make in an empty database."""
    notes = Counter() if notes is None else notes
    choices = Choices(replace(settings, create=True))
    with closing(Inputs(locations, settings, table, notes)) as inputs:
        tables = survey(inputs, choices, Schema([], postgres=postgres), notes)
    if not tables:
        raise InputError("The files name no columns")
    if complaint := choices.unused():
        raise InputError(complaint)
    return tables
