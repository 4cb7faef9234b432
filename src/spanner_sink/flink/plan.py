"""Planning a sink on the client. The result is a stage: the JSON that Topology.java reads."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

from spanner_sink.debezium import Debezium
from spanner_sink.errors import ConfigurationError
from spanner_sink.flink.columns import Family, FlinkType, fields_of
from spanner_sink.flink.routes import table_route, topics_are_apart
from spanner_sink.flink.settings import SinkSettings
from spanner_sink.flink.target import Target
from spanner_sink.flink.task import Subtask, Task, pack_task
from spanner_sink.flink.with_clause import debezium_from, from_with_clause, settings_from
from spanner_sink.flink.write_events import WriteEvents
from spanner_sink.flink.write_rows import WriteRows
from spanner_sink.mutation import Operation
from spanner_sink.schema import Schema

Stage = dict[str, Any]
Dumps = Callable[[Any], bytes]
_BATCH_ROWS = 16_000
SMALL_BATCH_ROWS = 4_000
"""Where Python works on each record, so that it overlaps with Flink and Spanner sooner."""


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
    opener = partial(WriteRows, settings, target, (route_by, route), emit_refused)
    return stage(settings, opener, target.table, dumps) | {
        "columns": [names.index(field.name) for field in target.fields],
        "layouts": [field.layout for field in target.fields],
        "route_by": [names.index(name) for name in route_by],
        "route": route,
    }


def events_stage(
    settings: SinkSettings,
    debezium: Debezium,
    row: FlinkType,
    emit_refused: bool = False,
    dumps: Dumps = pickle.dumps,
) -> Stage:
    """For raw events: a column of values, and perhaps their keys and topics."""
    if settings.exactly_once:
        raise ConfigurationError(
            "Debezium events need no exactly-once: written again, they leave the same rows"
        )
    fields = [replace(each, name=each.name.lower()) for each in fields_of(row)]
    if len(fields) == 1:
        fields = [replace(fields[0], name="value")]
    names = [each.name for each in fields]
    texts = all(each.family in (Family.STRING, Family.BYTES) and not each.array for each in fields)
    if not (texts and {"value"} <= set(names) <= {"topic", "key", "value"}):
        raise ConfigurationError(
            "Debezium events need the column value, and may have topic and key; "
            f"each is STRING or BYTES. These have {', '.join(f'{f.name} {f}' for f in fields)}"
        )
    schema = settings.preflight_schema()
    by_topic = "topic" in names and schema is not None and topics_are_apart(debezium, schema)
    sent = [each for each in fields if each.name != "topic"]
    opener = partial(WriteEvents, settings, debezium, sent, emit_refused)
    return stage(settings, opener, dumps=dumps) | {
        "batch_rows": settings.batch_rows or SMALL_BATCH_ROWS,
        "columns": [names.index(each.name) for each in sent],
        "layouts": [each.layout for each in sent],
        "route_by": [names.index("topic")] if by_topic else [],
        "route": 0,
    }


def plan_insert(
    options: Mapping[str, str],
    row: FlinkType,
    key: Sequence[str],
    updating: bool,
    listed: Sequence[str] | None = None,
) -> Stage:
    """For an INSERT in SQL. Columns that its column list omits are not written."""
    if "format" in options:
        if updating:
            raise ConfigurationError("A stream of Debezium events must hold only inserts")
        return events_stage(settings_from(options), debezium_from(options), row)
    settings, target = from_with_clause(options)
    fields = tuple(each for each in fields_of(row) if not listed or each.name in listed)
    operation = Operation.INSERT_OR_UPDATE if key else Operation.INSERT
    target = replace(target, fields=fields, key=tuple(key), operation=operation)
    schema = settings.preflight_schema(target.table)
    target = replace(target, key=target.find_key([each.name for each in fields], schema))
    if updating:
        target.check_changelog(schema)
    return table_stage(settings, target, schema, row["names"])
