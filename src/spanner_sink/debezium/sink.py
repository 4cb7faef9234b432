"""Applies change events to a replica.

PostgreSQL does not log a large value that an update left alone, and Debezium reports a change of
key as a delete and then a create. The only copy of such a value is therefore in the row that is
about to be deleted, and must be read first. Where the create is in the same batch, that read is
made only if it is needed. Where a table's last event in a batch is a delete, nothing yet tells
whether a create will follow, so the row's large values are read and kept until the next event.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from spanner_sink import failure_json
from spanner_sink.debezium.decoder import Change, Decoder, may_be_large
from spanner_sink.debezium.events import BadEvent, DebeziumError, Message
from spanner_sink.debezium.keys import KeyCheck, is_stored, new_key
from spanner_sink.debezium.settings import Debezium
from spanner_sink.debezium.targets import Context, Rename, Target
from spanner_sink.errors import ConfigurationError, SchemaError
from spanner_sink.mutation import FailedMutation, Mutation
from spanner_sink.replication import ReplicaWriter

STATE_VERSION = 1


class _Deleted(NamedTuple):
    place: str | None
    values: dict[str, Any]
    position: int | None


class DebeziumSink:
    """Writes the events of any number of source tables. One thread may use it at a time.

    All events of one source table must come to one sink, each row's in order. Give it
    `dry_run` if the replica has that.
    """

    unit = "position"
    """What an error calls a position."""

    def __init__(
        self,
        replica: ReplicaWriter,
        settings: Debezium | None = None,
        *,
        rename: Rename = lambda table, column: column,
        dry_run: bool = False,
    ) -> None:
        settings = settings or Debezium()
        if dry_run and settings.add_columns:
            settings = replace(settings, add_columns=False, ignore_unknown_columns=True)
        self._replica, self._dry_run = replica, dry_run
        self._decoder = Decoder(Context(settings, replica, rename))
        self._source_keys: dict[str, tuple[str, ...]] = {}
        self._deleted: dict[str, _Deleted] = {}
        self._waiting: dict[str, Callable[..., None]] = {}
        """Within a batch, the deletes that go only after their row has its new key."""

    def write(
        self,
        value: Message,
        key: Message = None,
        *,
        source: str | None = None,
        position: int | None = None,
    ) -> None:
        """Write one message. `write_many` is faster, as it needs fewer reads."""
        positions = None if position is None else [position]
        self.write_many([value], [key], source=source, positions=positions)

    def write_many(
        self,
        values: Sequence[Message],
        keys: Sequence[Message] | None = None,
        *,
        source: str | None = None,
        positions: Iterable[int] | None = None,
    ) -> None:
        """Write messages in order: each one's JSON value and, if there are any, its JSON key."""
        numbers: list[Any] = [None] * len(values) if positions is None else [*map(int, positions)]
        keys = [None] * len(values) if keys is None else keys
        if isinstance(values, bytes | str) or not len(values) == len(keys) == len(numbers):
            raise ConfigurationError("values, keys and positions must be sequences of one length")
        self._decoder.targets.refresh()
        changes: list[Change | BadEvent | None] = []
        position = None
        try:
            for value, key, position in zip(values, keys, numbers, strict=True):  # noqa: B007
                try:
                    changes.append(self._decoder.decode(value, key))
                except BadEvent as fault:
                    changes.append(fault)
            following = _following(changes)
            check = KeyCheck(self._replica, (each for each in changes if isinstance(each, Change)))
            for at, (change, position) in enumerate(zip(changes, numbers, strict=True)):
                if isinstance(change, Change):
                    if change.doubtful and not change.fault and self._is_written(source, position):
                        check.check(change)
                    self._apply(change, following.get(at), source, position)
                elif change is None:
                    self._replica.skip()
                else:
                    self._refuse(change, None, _text(values[at]), source, position)
        except (DebeziumError, SchemaError) as error:
            if position is None:
                raise
            place = f"{source or 'the input'}, {self.unit} {position}"
            raise type(error)(f"{place}: {error}") from None

    def flush(self) -> None:
        """Nothing waits here, so flush or checkpoint the replica to make the events safe."""

    def snapshot(self) -> bytes:
        """What must be stored with the replica's checkpoint. It can hold row values."""
        deleted = {table: list(each) for table, each in self._deleted.items()}
        state = {"version": STATE_VERSION, "deleted": failure_json.encode_value(deleted)}
        return json.dumps(state).encode() if deleted else b""

    def restore(self, states: Iterable[bytes], keep: Callable[[Any], bool] | None = None) -> None:
        """Take back snapshots, before the first write.

        After rescaling, give each sink all of them, and a `keep` that says whether the event at a
        position would now come to this sink.
        """
        for state in map(json.loads, filter(None, states)):
            if state["version"] != STATE_VERSION:
                raise DebeziumError(f"State of version {state['version']} needs a newer release")
            for table, each in failure_json.decode_value(state["deleted"]).items():
                if keep is None or keep(_Deleted(*each).position):
                    self._deleted[table] = _Deleted(*each)

    def _is_written(self, source: str | None, position: int | None) -> bool:
        """Whether this run writes the event. If not, the stored rows say nothing about it."""
        if self._replica.exactly_once and position is not None:
            return not (self._dry_run or self._replica.is_settled(source, [position])[0])
        return not self._dry_run

    def _apply(
        self, change: Change, following: Change | None, source: str | None, position: int | None
    ) -> None:
        replica, target = self._replica, change.target
        table = target.table.name
        if target.source_key and self._source_keys.get(table) != target.source_key:
            replica.set_source_key(table, target.source_key)
            self._source_keys[table] = target.source_key
        if change.fault:
            self._refuse(change.fault, change.write, None, source, position)
        elif change.op == "t":
            replica.write(Mutation.delete_all(table), source=source, position=position)
        elif change.write is None:
            self._delete(change, following, source, position)
            return
        else:
            if change.old_key is not None:
                if replica.exactly_once:  # Its two halves would need a position each.
                    raise target.key_needed("an update changes the key, under exactly-once")
                self._delete(change, change, source, position)
            self._write(change, change.write, source, position)
        self._deleted.pop(table, None)

    def _delete(
        self, change: Change, heir: Change | None, source: str | None, position: int | None
    ) -> None:
        """`heir` is the table's next write, if that is known."""
        replica, target, key = self._replica, change.target, change.old_key or {}
        table, place = target.table.name, _place(change)
        if heir is None:
            columns = [] if target.logs_whole_rows else _large_columns(target)
        else:
            columns = list(heir.unavailable) if _inherits(heir, place) else []
        self._deleted.pop(table, None)
        delete = partial(replica.delete_row, table, key, source=source, position=position)
        if row := columns and replica.stored_row(table, key, columns):
            self._deleted[table] = _Deleted(place, row, position)
            # Exactly-once needs positions in their order, so there the delete cannot wait.
            if heir is not None and not replica.exactly_once:
                self._waiting[table] = delete
                return
        delete()

    def _write(
        self, change: Change, write: Mutation, source: str | None, position: int | None
    ) -> None:
        replica, deleted = self._replica, self._deleted.get(write.table)
        if deleted is None or not _inherits(change, deleted.place):
            replica.write(write, source=source, position=position)
            return
        # If the new row is there, an earlier run has moved the values, and they may be newer.
        key, known = new_key(change), deleted.values.keys() >= set(change.unavailable)
        if known and not is_stored(replica, change.target, key):
            row = dict(zip(write.columns, write.values, strict=True))
            row |= {name: deleted.values[name] for name in change.unavailable}
            write = Mutation.insert_or_update(write.table, row)
        replica.write(write, source=source, position=position)
        replica.checkpoint()  # The values must not stay in memory alone.
        if delete := self._waiting.pop(write.table, None):
            delete(after=key)

    def _refuse(
        self,
        fault: BadEvent,
        mutation: Mutation | None,
        text: Any,
        source: str | None,
        position: int | None,
    ) -> None:
        failure = FailedMutation(
            mutation=mutation,
            status="INVALID_ARGUMENT",
            reason=str(fault),
            message=str(fault),
            column=fault.column,
            source=source,
            position=position,
            input=text,
        )
        self._replica.refuse(failure)


def _following(changes: Sequence[object]) -> dict[int, Change]:
    """For each delete, the next change of its table."""
    following: dict[int, Change] = {}
    waiting: dict[Target, int] = {}
    for at, change in enumerate(changes):
        if isinstance(change, Change):
            if change.target in waiting:
                following[waiting.pop(change.target)] = change
            if change.op == "d":
                waiting[change.target] = at
    return following


def _place(change: Change) -> str | None:
    return change.origin.place() if change.origin else None


def _inherits(change: Change, place: str | None) -> bool:
    """Whether this ends a key change begun at that place in the log, and lacks some values."""
    moved = change.op == "c" or change.old_key is not None
    return bool(change.unavailable) and moved and not change.fault and _place(change) == place


def _large_columns(target: Target) -> list[str]:
    columns = (each for each in target.table.columns if may_be_large(each) and not each.generated)
    return [column.name for column in columns if column.name not in target.key]


def _text(message: Message) -> Any:
    try:
        return message.decode().strip() if isinstance(message, bytes) else message
    except UnicodeDecodeError:
        return message
