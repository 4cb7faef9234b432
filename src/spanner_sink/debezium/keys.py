"""Where the source's key is not given, Spanner's stands in for it while that finds the rows."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from spanner_sink.debezium.decoder import Change
from spanner_sink.debezium.targets import Target
from spanner_sink.replication import ReplicaWriter


def new_key(change: Change) -> dict[str, Any]:
    row = dict(zip(change.write.columns, change.write.values, strict=True)) if change.write else {}
    return {name: row.get(name) for name in change.target.key}


def is_stored(replica: ReplicaWriter, target: Target, key: dict[str, Any]) -> bool:
    return replica.stored_row(target.table.name, key, list(target.key)) is not None


class KeyCheck:
    """For one batch. Usually one read of each table shows that its updates all find their rows."""

    def __init__(self, replica: ReplicaWriter, changes: Iterable[Change]) -> None:
        self._replica = replica
        by_target: defaultdict[Target, list[Change]] = defaultdict(list)
        for change in changes:
            by_target[change.target].append(change)
        self._sound = {target for target, own in by_target.items() if self._finds_all(target, own)}

    def check(self, change: Change) -> None:
        """In the change's turn. Raises `DebeziumError` to ask for the key."""
        target, old_key = change.target, change.old_key
        doubtful = target.unproven(change.doubtful)
        if doubtful and old_key is not None:
            if not is_stored(self._replica, target, old_key):
                raise target.key_needed(f"the source may not have logged the old {doubtful[0]}")
            target.proven.update(doubtful)
        elif (
            doubtful
            and target not in self._sound
            and not is_stored(self._replica, target, new_key(change))
        ):
            raise target.key_needed("an update of a row that is not under its key may move it")

    def _finds_all(self, target: Target, changes: list[Change]) -> bool:
        if len(target.key) < 2 or not target.unproven(target.key):
            return True
        if target.key != target.table.key:
            return False
        created, wanted = set(), {}
        for change in changes:
            key = tuple(new_key(change).values())
            if not change.doubtful:
                created.add(repr(key))
            elif change.old_key is None and repr(key) not in created:
                wanted[repr(key)] = key
        if not wanted:
            return True
        self._replica.checkpoint()
        found = self._replica.client.read(target.table, target.key, wanted.values())
        return len(found) == len(wanted)
