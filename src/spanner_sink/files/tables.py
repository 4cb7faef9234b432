"""Finds the table for each of a load's files, after making those that the flags ask for."""

from collections import Counter
from dataclasses import replace

from spanner_sink import ddl
from spanner_sink.errors import SchemaError
from spanner_sink.files import plan
from spanner_sink.files.choices import Choices
from spanner_sink.files.discovery import Inputs
from spanner_sink.files.settings import InputError
from spanner_sink.files.source import Source
from spanner_sink.files.summary import Summary
from spanner_sink.files.survey import survey
from spanner_sink.files.target import Target
from spanner_sink.mutation import Operation
from spanner_sink.rpc.client import Client
from spanner_sink.schema import Schema

_MOST_NAMES = 32
"""Each name that is no table costs a read, so past this many the whole catalog is cheaper."""


def find_targets(
    inputs: Inputs, choices: Choices, client: Client, summary: Summary, *, dry_run: bool
) -> tuple[list[Target], Schema]:
    """In the order in which their tables load."""
    settings, possible = choices.settings, inputs.possible_tables()
    schema = client.schema(possible if len(possible) <= _MOST_NAMES else None)
    if settings.create or settings.add_columns:
        schema = _make_room(inputs, choices, client, schema, summary.notes, dry_run)
    targets, forced = [], inputs.table is not None
    for source, name in zip(inputs.sources, inputs.table_names(schema), strict=True):
        table = schema.find(name)
        if table or (source.format.routes and not forced):
            targets.append(Target(source, table, choices, summary))
        elif settings.create:
            why = "is not checked in a dry run" if dry_run else "names no columns"
            summary.notes[f"{source.name} has no table, and {why}"] = 0
        else:
            _require(client.schema(), name, None if forced else source)
            raise SchemaError(f"Table {name} was made after the load began; run it again")
    tables = {target.named.name: target.named for target in targets if target.named}
    choices.tables = set(tables)
    order = {name: at for at, name in enumerate(plan.parents_first([*tables.values()], schema))}
    targets.sort(
        key=lambda target: order[target.named.name] if target.named else len(order),
        reverse=settings.operation is Operation.DELETE,
    )
    return targets, schema


def _make_room(
    inputs: Inputs,
    choices: Choices,
    client: Client,
    schema: Schema,
    notes: Counter[str],
    dry_run: bool,
) -> Schema:
    """Applies `--create` and `--add-columns`, or in a dry run says what they would do."""
    tables = survey(inputs, choices, schema, notes)
    if not tables:
        return schema
    all_were_read = choices.settings.add_columns or not any(map(schema.find, choices.tables))
    if all_were_read and (complaint := choices.unused()):
        raise InputError(complaint)
    if dry_run:
        for statement in ddl.plan(client, tables, create=True, add_columns=True):
            notes[f"A real load would run {statement}"] = 0
        if choices.settings.add_columns:
            choices.settings = replace(choices.settings, ignore_unknown_columns=True)
        return schema
    ddl.apply(client, tables, create=True, add_columns=True)
    for table in tables:
        if schema.find(table.name):
            notes[f"Added to {table.name}: {', '.join(each.name for each in table.columns)}"] = 0
        else:
            notes[f"Created table {table.name}"] = 0
    return client.schema({table.name for table in (*schema, *tables)})


def _require(schema: Schema, name: str, source: Source | None) -> None:
    """`source` is the file that gave the name, if one did."""
    try:
        schema.table(name)
    except SchemaError as error:
        if source is None:
            raise SchemaError(f"{error}. --create makes it") from None
        sheet = "" if source.sheet is None else ", choose a sheet with --sheet"
        advice = f"Name the table with --table{sheet}, or make it with --create"
        raise SchemaError(f"{source.name}: {error}. {advice}") from None
