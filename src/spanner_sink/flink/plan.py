"""Planning a sink on the client. The result is a stage: the JSON that Topology.java reads."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

from spanner_sink.flink.columns import FlinkType, fields_of
from spanner_sink.flink.routes import table_route
from spanner_sink.flink.settings import SinkSettings
from spanner_sink.flink.target import Target
from spanner_sink.flink.task import Subtask, Task, pack_task
from spanner_sink.flink.with_clause import from_with_clause
from spanner_sink.flink.write_rows import WriteRows
from spanner_sink.mutation import Operation
from spanner_sink.schema import Schema

Stage = dict[str, Any]
Dumps = Callable[[Any], bytes]
_BATCH_ROWS = 16_000


def stage(
    settings: SinkSettings,
    opener: Callable[[Subtask], Task],
    table: str | None = None,
    dumps: Dumps = pickle.dumps,
) -> Stage:
    assert isinstance(settings.batch_interval, timedelta)
    _, project, _, instance, _, database = settings.database.split("/")
    return {
        "task": pack_task(opener, dumps),
        "name": f"Spanner {table}" if table else "Spanner",
        "parallelism": settings.parallelism,
        "batch_rows": settings.batch_rows or _BATCH_ROWS,
        "batch_millis": settings.batch_interval // timedelta(milliseconds=1),
        "namespace": f"spanner://{project}:{instance}",
        "dataset": f"{database}.{table}" if table else database,
    }


def table_stage(
    settings: SinkSettings,
    target: Target,
    schema: Schema | None,
    names: Sequence[str],
    emit_refused: bool = False,
    dumps: Dumps = pickle.dumps,
) -> Stage:
    """`names` are the columns of the input, of which the target's fields may be only some."""
    if schema:
        target.check(schema)
    route_by, route = table_route(settings, target, schema)
    opener = partial(WriteRows, settings, target, emit_refused)
    return stage(settings, opener, target.table, dumps) | {
        "columns": [names.index(field.name) for field in target.fields],
        "layouts": [field.layout for field in target.fields],
        "route_by": [names.index(name) for name in route_by],
        "route": route,
    }


def plan_insert(
    options: Mapping[str, str],
    row: FlinkType,
    key: Sequence[str],
    updating: bool,
    listed: Sequence[str] | None = None,
) -> Stage:
    """For an INSERT in SQL. Columns that its column list omits are not written."""
    settings, target = from_with_clause(options)
    fields = tuple(each for each in fields_of(row) if not listed or each.name in listed)
    operation = Operation.INSERT_OR_UPDATE if key else Operation.INSERT
    target = replace(target, fields=fields, key=tuple(key), operation=operation)
    schema = settings.preflight_schema(target.table)
    target = replace(target, key=target.find_key([each.name for each in fields], schema))
    if updating:
        target.check_changelog(schema)
    return table_stage(settings, target, schema, row["names"])
