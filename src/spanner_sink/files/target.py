"""What a file is read for: its table, and which of its names stands for which column."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property

from spanner_sink.ddl.names import legal_name
from spanner_sink.encoding.shape import missing_column
from spanner_sink.errors import SchemaError
from spanner_sink.files.choices import Choices
from spanner_sink.files.source import Source
from spanner_sink.files.summary import Summary
from spanner_sink.files.values.binary import Evidence
from spanner_sink.mutation import Operation
from spanner_sink.schema import Column, Table


class Target:
    def __init__(
        self, source: Source, table: Table | None, choices: Choices, summary: Summary
    ) -> None:
        self.source, self.settings, self.summary = source, choices.settings, summary
        self.named = table
        """None only for a format whose records name their own tables."""
        self.evidence: dict[str, Evidence] = defaultdict(Evidence)
        self.choices = choices

    @property
    def table(self) -> Table:
        if self.named is None:
            raise SchemaError(f"{self.source.name}: name the table with --table")
        return self.named

    @cached_property
    def partition(self) -> dict[str, str | None]:
        """The values that the file's path gives, by column."""
        source, given = self.source, self.source.partition
        # A file that is named itself may lie in such a directory for reasons of its own.
        lenient = not source.listed or self.settings.ignore_unknown_columns
        matched = self._match(list(given), source.name, lenient)
        values = list(given.values())
        return {column.name: values[index] for index, column in matched.items()}

    @cached_property
    def required(self) -> list[str]:
        """The columns without which no row can be written."""
        names: list[str] = []
        while column := missing_column(self.table, self.settings.operation, names):
            names.append(column.name)
        return names

    def knows(self, name: str) -> bool:
        """Whether it names a column, or the user has spoken of it."""
        return self.choices.mentions(name) or find_column(self.table, name.strip()) is not None

    def match(self, names: Sequence[str], where: str) -> dict[int, Column]:
        """The column that each name stands for, by index, leaving out those not to be sent."""
        return self._match(names, where, self.settings.ignore_unknown_columns)

    def require(self, names: Collection[str], where: str) -> None:
        table, given = self.table, {*names, *self.partition}
        if lacking := [n for n in self.required if n not in given]:
            hint = "" if set(lacking) & set(table.key) else "; --operation update would not need it"
            raise SchemaError(
                f"{where}: a required column of table {table.name} is missing: "
                f"{', '.join(lacking)}{hint}"
            )
        if not names:
            raise SchemaError(f"{where}: no name in the file is a column of table {table.name}")

    def _match(self, names: Sequence[str], where: str, lenient: bool) -> dict[int, Column]:
        table, deletes = self.table, self.settings.operation is Operation.DELETE
        matched: dict[int, Column] = {}
        seen = set()
        choice = [self.choices.column_for(table.name, name) for name in names]
        exact = {each.lower() for each in choice if each}
        for index, (name, chosen) in enumerate(zip(names, choice, strict=True)):
            column = find_column(table, chosen) if chosen else None
            if column and column.name.lower() in exact and not table.find(chosen or ""):
                column = None  # `Price %` is not Price where the file has that too.
            if column is None:
                if chosen is not None and not lenient:
                    try:
                        table.column(chosen)
                    except SchemaError as error:
                        raise SchemaError(
                            f"{where}: {error}. Pass --rename, --add-columns, or "
                            "--ignore-unknown-columns to load without it"
                        ) from None
                self.summary.ignore(table.name, name.strip())
                continue
            if column.name in seen:
                raise SchemaError(f"{where}: column {column.name} is named twice")
            seen.add(column.name)
            if column.name in table.key or not (column.generated or deletes):
                matched[index] = column
            elif not deletes:
                self.summary.ignore(table.name, name.strip())
        return matched


def find_column(table: Table, name: str) -> Column | None:
    """By its own name, or by the one that `--create` gives where Spanner does not allow that."""
    return (
        table.find(name)
        or table.find(legal_name(name))
        or table.find(legal_name(name, postgres=True))
    )
