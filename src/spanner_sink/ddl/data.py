"""A table for whatever `write_arrow` takes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from spanner_sink.ddl import changes, keys
from spanner_sink.ddl.survey import Survey
from spanner_sink.encoding import frames, streams
from spanner_sink.errors import ConfigurationError
from spanner_sink.schema import Table

if TYPE_CHECKING:
    from spanner_sink.writer.api import SpannerWriter


def define_table(
    name: str, data: Any, *, key: str | Sequence[str] = (), postgres: bool = False
) -> Table:
    """The definition of a table that holds all of `data`.

    A stream or a lazy frame is not read: its schema alone decides.
    """
    survey, data = Survey(), frames.adapt(data)
    if isinstance(data, frames.Objects):
        _add_columns(
            survey, data.names, ([row[at] for row in data.rows] for at in range(len(data.names)))
        )
    elif isinstance(data, frames.Records):
        if data.num_rows is None:
            raise ConfigurationError("Making a table would use up this iterator: give a list")
        columns = defaultdict(list)
        for row in data.dicts:
            for column, value in row.items():
                columns[column].append(value)
        _add_columns(survey, list(columns), columns.values())
    elif isinstance(data, pa.Schema) or streams.known_length(data) is not None:
        survey.add_arrow(data)
    else:
        survey.add_arrow(streams.open_batches(data)[0])
    return survey.table(name, [key] if isinstance(key, str) else key, postgres=postgres)


def _add_columns(survey: Survey, names: list[str], columns: Iterable[list[Any]]) -> None:
    if not all(isinstance(name, str) for name in names):
        raise ConfigurationError("The names of columns must be text")
    keys.check_distinct(names, "The data")
    for name, values in zip(names, columns, strict=True):
        survey.add_values(name, values)


def create_table(
    writer: "SpannerWriter",
    name: str,
    data: Any,
    *,
    key: str | Sequence[str] = (),
    add_columns: bool = False,
) -> list[str]:
    """Make the table for `data` in the writer's database, unless it exists. Writes no rows.

    With `add_columns`, a table that exists gains the columns that it lacks.
    Returns the statements that were run.
    """
    table = define_table(name, data, key=key, postgres=writer.client.schema([name]).postgres)
    return changes.apply(writer.client, [table], add_columns=add_columns)
