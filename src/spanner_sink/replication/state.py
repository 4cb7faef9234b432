"""Held changes as the bytes of a checkpoint. Users keep these, so a version never changes.

Version 1 is the line `spanner-sink held changes 1`, and then, compressed by zlib, a line for each
change in the order received. A line is a dead letter, which keeps every value intact; its `input`
has what else is known of the change. A delete names its key's columns.
"""

import zlib
from collections.abc import Iterable, Iterator

from spanner_sink import failure_json
from spanner_sink.errors import ConfigurationError, SpannerSinkError
from spanner_sink.mutation import FailedMutation, Mutation
from spanner_sink.replication.change import Change, Origin

VERSION = 1
_MAGIC = b"spanner-sink held changes "


def dump(changes: Iterable[Change], now: float) -> bytes:
    """No bytes at all if there are no changes."""
    lines = [_line(each, now) for each in sorted(changes, key=lambda each: each.sequence)]
    if not lines:
        return b""
    return b"%s%d\n%s" % (_MAGIC, VERSION, zlib.compress("\n".join(lines).encode(), 1))


def _line(change: Change, now: float) -> str:
    known = {
        "age": now - change.held_at,
        "is_record": bool(change.records),
        "superseded": [list(origin) for origin in change.superseded],
        "after": change.after,
        "lost_parent": change.lost_parent,
    }
    values = tuple(change.row.values())
    letter = FailedMutation(
        mutation=Mutation(change.operation, change.table, tuple(change.row), values),
        status="",
        reason="",
        source=change.origin.source,
        position=change.origin.position,
        input=known,
    )
    return failure_json.dumps(letter)


def load(state: bytes, now: float) -> list[Change]:
    """The changes, still without their keys and sequence numbers."""
    if not state:
        return []
    head, _, body = bytes(state).partition(b"\n")
    version = head.removeprefix(_MAGIC)
    if not head.startswith(_MAGIC) or not version.isdigit():
        raise ConfigurationError("This is not a checkpoint of held changes")
    if version != b"%d" % VERSION:
        raise ConfigurationError(
            f"Held changes of version {version.decode():.9} need a newer spanner-sink"
        )
    try:
        return list(_changes(zlib.decompress(body), now))
    except (zlib.error, SpannerSinkError, LookupError, TypeError, ValueError):
        raise ConfigurationError("The checkpoint of held changes is damaged") from None


def _changes(lines: bytes, now: float) -> Iterator[Change]:
    for letter in map(failure_json.loads, lines.split(b"\n")):
        if letter.mutation is None or letter.position is None:
            raise ValueError
        operation, table, columns, values = letter.mutation
        known = letter.input
        yield Change(
            table,
            operation,
            dict(zip(columns, values, strict=True)),
            0,
            Origin(letter.source, letter.position),
            after=known["after"],
            records=int(known["is_record"]),
            superseded=[Origin(*origin) for origin in known["superseded"]],
            held_at=now - known["age"],
            tried=True,
            waited=True,
            lost_parent=known["lost_parent"],
        )
