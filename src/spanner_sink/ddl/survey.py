"""Looks at all of a table's values, a batch at a time, and keeps only what types are still open."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.ddl import from_text, from_values, keys
from spanner_sink.ddl.from_text import Read
from spanner_sink.ddl.types import FLOAT64, NUMERIC, STRING, Choices, common, in_dialect
from spanner_sink.encoding import arrays, streams
from spanner_sink.errors import ConfigurationError
from spanner_sink.schema import Column, ColumnType, Table

_NULL_WORDS = arrays.strings(["NA", "N/A", "n/a", "NULL", "null", "None", "\\N"])
_SLICE_ROWS, _SLICE_BYTES = 1 << 16, 16 << 20


@dataclass
class _Seen:
    name: str
    choices: Choices | None = None
    """None until there has been a value."""
    all_text: bool = True
    """Whether every value came as text, so that STRING is always a way out."""
    null_words: set[str] = field(default_factory=set)
    """Cells such as NA, which a column of any type but STRING would store as NULL."""
    hint: str | None = None

    def narrow(self, choices: Choices | None, *, text: bool = False) -> None:
        self.choices = common(self.choices, choices)
        self.all_text &= text or choices is None

    def note(self) -> str | None:
        if self.null_words and self.choices and self.choices[0] != STRING:
            words = sorted(self.null_words)
            flags = " ".join(f"--null '{word}'" for word in words)
            cause = " and ".join(words)
            return f"{self.name} is text only because of {cause}; if that means NULL, pass {flags}"
        return self.hint and f"{self.name} is text; {self.hint}"

    def best(self, postgres: bool, key: bool = False) -> ColumnType:
        if self.choices is None or (self.null_words and self.all_text):
            return STRING
        choices = self.choices
        if key and self.all_text:  # As numbers, the keys 1.1 and 1.10 would be one.
            choices = [each for each in choices if each not in (NUMERIC, FLOAT64)]
        choices = in_dialect(choices, postgres) + [STRING] * self.all_text
        if not choices:
            raise ConfigurationError(
                f"No one type holds all the values of column {self.name!r:.200}: convert them"
            )
        usable = (each for each in choices if not key or keys.can_be_key(each, postgres))
        return next(usable, choices[0])


class Survey:
    """Infers the narrowest types that hold every value it is shown, in constant memory.

    Columns are told apart by name, ignoring case, and keep the order in which they first came.
    """

    def __init__(self) -> None:
        self._seen: dict[str, _Seen] = {}

    def _column(self, name: str) -> _Seen:
        return self._seen.setdefault(name.lower(), _Seen(name))

    def add_arrow(self, data: Any) -> None:
        """Take in Arrow data, or a schema, which stands for every value that it allows."""
        if isinstance(data, pa.Schema):
            keys.check_distinct(data.names, "The data")
            for each in data:
                if not streams.is_row_label(each.name):
                    self._column(each.name).narrow(from_values.from_arrow(each, None))
            return
        schema, batches = streams.open_batches(data)
        keys.check_distinct(schema.names, "The data")
        doubtful = [at for at, each in enumerate(schema) if from_values.depends_on_values(each)]
        for at, each in enumerate(schema):
            nothing = pa.nulls(0, streams.plain_type(each)) if at in doubtful else None
            self._column(each.name).narrow(from_values.from_arrow(each, nothing))
        for batch in batches if doubtful else ():
            batch = batch.select(doubtful)
            while len(batch):
                columns, _ = streams.next_slice(batch, _SLICE_ROWS, _SLICE_BYTES)
                for each, values in zip(batch.schema, columns, strict=True):
                    self._column(each.name).narrow(from_values.from_arrow(each, values))
                batch = batch.slice(len(columns[0]))

    def add_values(self, name: str, values: Sequence[Any]) -> None:
        """Take in Python values of one column."""
        self._column(name).narrow(from_values.from_python(values))

    def add_text(
        self, name: str, text: pa.Array, read: Read | None = None, *, postgres: bool = False
    ) -> None:
        """Take in the cells of one column of a text file. Nulls and empty cells fit any type.

        Args:
            read: how the cells will be converted for a type, such as by a decimal comma.
            postgres: PostgreSQL wrote them, so `t`, `{1,2}` and `\\x00ff` are not text.
        """
        seen = self._column(name)
        if seen.choices == [STRING]:
            return
        text = from_text.without_blanks(text)
        if (words := pc.is_in(text, _NULL_WORDS)).true_count:
            seen.null_words.update(text.filter(words).unique().to_pylist())
            text = text.filter(pc.invert(words))
        if len(text):
            read = read or from_text.as_it_is
            seen.narrow(from_text.from_text(text, read, postgres, among=seen.choices), text=True)
            if seen.choices == [STRING]:
                seen.hint = from_text.hint(text)

    def add_json(
        self, name: str, values: Sequence[Any], number: type[str], read: Read | None = None
    ) -> None:
        """Take in parsed JSON values of one column, whose numbers are text of class `number`."""
        choices = from_text.from_json(values, number, read or from_text.as_it_is)
        self._column(name).narrow(choices, text=True)

    def declare(self, name: str, type: ColumnType) -> None:
        """Take a column's type from the source's own schema."""
        in_both_dialects = in_dialect([type], postgres=False)
        self._column(name).narrow([type] if in_both_dialects else [type, STRING])

    def columns(self, *, postgres: bool = False) -> list[Column]:
        """All are nullable. One in which no value was seen is STRING."""
        return [Column(seen.name, seen.best(postgres)) for seen in self._seen.values()]

    def table(self, name: str, key: Sequence[str] = (), *, postgres: bool = False) -> Table:
        """The table's definition. With no `key`, it gains a column of generated UUIDs."""
        in_key = {part.lower() for part in key}
        columns = [
            Column(seen.name, seen.best(postgres, lower in in_key))
            for lower, seen in self._seen.items()
        ]
        return keys.with_key(name, columns, key, postgres=postgres)

    def notes(self) -> list[str]:
        """What a user may want to know of the choices made, with no value of theirs in it."""
        return [note for seen in self._seen.values() if (note := seen.note())]


def column_type(given: pa.Field | pa.DataType, *, postgres: bool = False) -> ColumnType:
    """The type for a column that is to hold any value of an Arrow type."""
    described = given if isinstance(given, pa.Field) else pa.field("", given)
    seen = _Seen(described.name)
    seen.narrow(from_values.from_arrow(described, None))
    return seen.best(postgres)
