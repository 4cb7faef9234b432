"""Debezium's envelope in Kafka Connect's JSON, with or without its schema."""

from decimal import Decimal
from typing import Any, TypeAlias

import msgspec

from spanner_sink.errors import SpannerSinkError

Message: TypeAlias = bytes | str | None
Field: TypeAlias = dict[str, Any]
"""Kafka Connect's schema of one value. Empty where the event has none."""

MAX_EVENT_BYTES = 128 << 20
"""Above the largest commit that Spanner takes."""

_NO_SCHEMA = msgspec.Raw(b"null")


class DebeziumError(SpannerSinkError):
    """The stream cannot be read on without a setting, through no fault of a single event."""


class BadEvent(ValueError):
    """One event is at fault. The text is a reason for refusing it, free of values."""

    def __init__(self, reason: str, column: str | None = None) -> None:
        super().__init__(reason)
        self.column = column


class Origin(msgspec.Struct, gc=False):
    """The members of an event's `source` that say where the change was made."""

    connector: str | None = None
    db: str | None = None
    schema: str | None = None
    table: str | None = None
    lsn: int | str | None = None
    file: str | None = None
    pos: int | None = None
    row: int | None = None

    def names(self) -> list[str]:
        """The ways to name the table, the fullest first."""
        parts = [part for part in (self.db, self.schema, self.table) if part and self.table]
        return [".".join(parts[start:]) for start in range(len(parts))]

    def place(self) -> str | None:
        """The place in the source's log, which the two halves of a key change share."""
        if self.lsn is None and self.pos is None:
            return None
        return f"{self.lsn} {self.file} {self.pos} {self.row}"


class Event(msgspec.Struct, gc=False):
    op: str | None = None
    before: dict[str, Any] | None = None
    after: dict[str, Any] | None = None
    source: Origin | None = None
    schema: msgspec.Raw = _NO_SCHEMA
    """Left as text, since it is most of an event and seldom changes."""
    payload: "Event | msgspec.UnsetType | None" = msgspec.UNSET
    # These tell the connector's other messages from a change event that is damaged.
    ddl: Any = msgspec.UNSET
    event_count: Any = msgspec.UNSET


class _Heartbeat(msgspec.Struct, forbid_unknown_fields=True):
    ts_ms: int


# A number with a fraction stays decimal, so that no double ever rounds it.
_event = msgspec.json.Decoder(Event | None, float_hook=Decimal).decode
_json = msgspec.json.Decoder(float_hook=Decimal).decode
to_json = msgspec.json.Encoder(decimal_format="number").encode


def parse(message: Message) -> Event | None:
    """The change event, or None for a tombstone and for a message that changes no row."""
    if not message:
        return None
    if len(message) > MAX_EVENT_BYTES:
        raise BadEvent(f"an event of more than {MAX_EVENT_BYTES >> 20} MiB")
    try:
        outer = event = _event(message)
        if outer is not None and outer.payload is not msgspec.UNSET:
            event = outer.payload
            if event is not None:
                event.schema = outer.schema
        if event is None or event.op == "m":
            return None
        if event.op is None:
            if event.ddl is msgspec.UNSET and event.event_count is msgspec.UNSET:
                msgspec.convert(_unwrapped(message), _Heartbeat)
            return None
    except msgspec.ValidationError:
        raise BadEvent("not a well-formed Debezium change event") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError, ArithmeticError):
        raise BadEvent("not valid JSON") from None
    row = event.before if event.op == "d" else event.after
    if event.op != "t" and (event.op not in ("c", "r", "u", "d") or not (row or event.op == "d")):
        raise BadEvent("not a well-formed Debezium change event")
    return event


def parse_key(message: bytes | str) -> dict[str, Any] | None:
    """The source's key columns and their values. None for a table that has no key."""
    try:
        key = _unwrapped(message)
    except (msgspec.DecodeError, UnicodeError, RecursionError, ArithmeticError):
        key = ()
    if not isinstance(key, dict | None):
        raise DebeziumError(
            "A message key is not a JSON object; set key.converter to JsonConverter"
        )
    # The router that merges topics adds this member, which is no column.
    return key and {name: key[name] for name in key if name != "__dbz__physicalTableIdentifier"}


def _unwrapped(message: bytes | str) -> Any:
    value = _json(message)
    wrapped = isinstance(value, dict) and value.keys() == {"schema", "payload"}
    return value["payload"] if wrapped and isinstance(value["schema"], dict | None) else value


def fields(schema: bytes) -> dict[str, Field]:
    """The schema of each column, from that of the envelope."""
    try:
        sides = {side["field"]: side for side in (_json(schema) or {"fields": ()})["fields"]}
        row = sides.get("after") or sides.get("before") or {"fields": ()}
        return {each["field"]: each for each in row["fields"]}
    except (LookupError, TypeError, ValueError, ArithmeticError, RecursionError):
        raise BadEvent("not a well-formed Kafka Connect schema") from None
