"""From one event to what it asks of one Spanner table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from spanner_sink.debezium import events, values
from spanner_sink.debezium.events import BadEvent, Event, Field, Message, Origin
from spanner_sink.debezium.settings import Debezium, find
from spanner_sink.debezium.targets import Context, Target, Targets
from spanner_sink.failure_json import Unsupported
from spanner_sink.mutation import Mutation, Operation
from spanner_sink.schema import Column, Kind

_NEVER_LARGE = {Kind.BOOL, Kind.INT64, Kind.FLOAT32, Kind.FLOAT64, Kind.DATE, Kind.TIMESTAMP}
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
_FILLERS = (None, 0, "", "AA==", "{}", "1970-01-01T00:00:00.000000Z", "1970-01-01T00:00:00Z")
"""What Debezium puts in `before` for a column that PostgreSQL did not log."""
_NIL_UUID = "00000000-0000-0000-0000-000000000000"
_MOST_LAYOUTS = 64


class Change(NamedTuple):
    op: str
    """Debezium's letter: `c`reate, `r`ead in a snapshot, `u`pdate, `d`elete or `t`runcate."""
    target: Target
    write: Mutation | None = None
    """The row as it now is, without its `unavailable` columns."""
    unavailable: tuple[str, ...] = ()
    old_key: dict[str, Any] | None = None
    """The key of the row that goes: a delete's, or that of an update which changes it."""
    doubtful: tuple[str, ...] = ()
    """Columns taken for the source's key, of which the event gives reason to doubt it."""
    origin: Origin | None = None
    fault: BadEvent | None = None
    """Why `write` must be refused."""


def may_be_large(column: Column) -> bool:
    return column.type.array or column.type.kind not in _NEVER_LARGE


class Decoder:
    """Reads events in the order of their stream. Not thread-safe."""

    def __init__(self, context: Context) -> None:
        self._settings = context.settings
        self._placeholders = values.placeholders(context.settings.placeholder)
        self.targets = Targets(context)

    def decode(self, value: Message, key: Message = None) -> Change | None:
        """None for a message that asks nothing. Raises `BadEvent` if this one is at fault."""
        event = events.parse(value)
        target = None if event is None else self.targets.of(event.source)
        if event is None or event.op is None or target is None:
            return None
        if event.op == "t":
            return Change("t", target)
        message_key = None
        if key and (target.source_key is None or event.op == "d"):
            message_key = events.parse_key(key)
        if event.op == "d":
            row = (event.before or {}) | (message_key or {})
            return self._delete(event, target, row, message_key)
        if message_key:
            self._layout(target, event, event.after or {})  # It may add the key's columns.
            target.learn_key(list(message_key))
        return self._write(event, event.op, target, event.after or {})

    def _layout(self, target: Target, event: Event, row: dict[str, Any]) -> "Layout":
        schema = bytes(event.schema)
        layout: Layout | None = target.layouts.get(signature := (schema, *row))
        if layout is None or (layout.untyped and any(row[n] is not None for n in layout.untyped)):
            if len(target.layouts) >= _MOST_LAYOUTS:
                target.layouts.clear()
            layout = Layout(target, events.fields(schema), row, self._settings)
            target.layouts[signature] = layout
        return layout

    def _write(self, event: Event, op: str, target: Target, after: dict[str, Any]) -> Change:
        layout = self._layout(target, event, after)
        names = layout.columns
        row = [after[name] for name in layout.kept] if layout.kept else list(after.values())
        absent = [at for at in layout.large if row[at] in self._placeholders] if op != "r" else []
        for at in absent:
            row[at] = None
        fault = layout.convert(row)
        old_key, doubtful = self._moved(event, target, layout) if op == "u" else (None, ())
        if not absent:
            write = Mutation(Operation.INSERT_OR_UPDATE, target.table.name, names, tuple(row))
            return Change(op, target, write, (), old_key, doubtful, event.source, fault)
        # An upsert could make a row that lacks the values for good.
        known = {name: row[at] for at, name in enumerate(names) if at not in absent}
        write, unavailable = Mutation.update(target.table.name, known), [names[at] for at in absent]
        if set(unavailable) & set(target.key):
            fault = BadEvent("a key that the source marks as unavailable")
        return Change(op, target, write, tuple(unavailable), old_key, doubtful, event.source, fault)

    def _moved(
        self, event: Event, target: Target, layout: "Layout"
    ) -> tuple[dict[str, Any] | None, tuple[str, ...]]:
        """An update's old key if it has changed, and the columns whose change could be unseen."""
        before, after, sources = event.before, event.after or {}, layout.sources(target.key)
        if before and all(before.get(name) is not None for name in sources):
            if all(before[name] == after[name] for name in sources):
                return None, ()
            return layout.key(target.key, before), target.unproven(layout.filled(sources, before))
        # Under one key column, a row that is absent is far more often new to Spanner than moved.
        return None, target.unproven(target.key) if len(target.key) > 1 else ()

    def _delete(
        self, event: Event, target: Target, row: dict[str, Any], message_key: dict[str, Any] | None
    ) -> Change:
        if all(value is None for value in row.values()):
            raise BadEvent("a delete whose `before` lacks the table's key")
        layout = self._layout(target, event, row)
        if message_key:
            target.learn_key(list(message_key))
        filled = layout.filled(layout.sources(target.key), row)
        target.proven.update(set(target.key) - set(filled))
        old_key = layout.key(target.key, row)
        return Change("d", target, None, (), old_key, target.unproven(filled), event.source)


class Layout:
    """How to read the rows of one table that have the same fields under the same schema."""

    def __init__(
        self, target: Target, fields: dict[str, Field], row: dict[str, Any], settings: Debezium
    ) -> None:
        self._target = target
        self._fields = {name: fields.get(name, {}) for name in row}
        for name, field in self._fields.items():
            names = [f"{table}.{name}" for table in (*target.names, target.table.name)]
            for spelled in find(settings.types, names)[:1]:
                self._fields[name] = values.declared(spelled, field)
        try:
            matched, self.untyped = target.match(self._fields, row)
            self._converters = {
                name: values.converter(
                    self._fields[name], column.type, settings, f"{target.table.name}.{column.name}"
                )
                for name, column in matched.items()
            }
        except (AttributeError, LookupError, TypeError):
            raise BadEvent("not a well-formed Kafka Connect schema") from None
        self._sources = {column.name: name for name, column in matched.items()}
        self._names = {name: column.name for name, column in matched.items()}
        self._steps = [(at, step) for at, step in enumerate(self._converters.values()) if step]
        self.kept = list(matched) if len(matched) < len(row) else None
        self.columns = tuple(self._sources)
        self.large = [at for at, column in enumerate(matched.values()) if may_be_large(column)]

    def convert(self, row: list[Any]) -> BadEvent | None:
        """Decode a row in place. Returns the first fault, if a value has one."""
        fault = None
        for at, step in self._steps:
            if (value := row[at]) is not None:
                try:
                    row[at] = step(value)
                except _MALFORMED as error:
                    fault = fault or _fault(error, self.columns[at])
                    # Wrapped, so that a replay cannot write it in the sense that was refused here.
                    row[at] = Unsupported(str(value))
        return fault

    def sources(self, key: Sequence[str]) -> list[str]:
        """The event's names for these columns."""
        if lacking := [column for column in key if column not in self._sources]:
            raise self._target.key_needed(f"the event has no {lacking[0]}")
        if not key:
            raise self._target.key_needed("Spanner generates the whole key")
        return [self._sources[column] for column in key]

    def key(self, key: Sequence[str], row: dict[str, Any]) -> dict[str, Any]:
        decoded = {}
        for column, name in zip(key, self.sources(key), strict=True):
            step, value = self._converters[name], row[name]
            try:
                decoded[column] = step(value) if step and value is not None else value
            except _MALFORMED as error:
                raise _fault(error, column) from None
        return decoded

    def filled(self, names: Sequence[str], before: dict[str, Any]) -> list[str]:
        """The columns whose old value may be Debezium's own, standing in for one not logged."""
        return [
            self._names[name]
            for name in names
            if before[name] in (*_FILLERS, _NIL_UUID, self._fields[name].get("default"))
        ]


def _fault(error: Exception, column: str) -> BadEvent:
    reason = str(error) if isinstance(error, BadEvent) else "not encoded as its type should be"
    return BadEvent(reason, column)
