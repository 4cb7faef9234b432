"""Where a load's records go."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from spanner_sink.replication import ReplicaWriter

_HELD = "held"


class Stage(Protocol):
    """Something of a format's own in front of the writer, with state that a resumed load needs."""

    def flush(self) -> None: ...
    def snapshot(self) -> bytes: ...
    def restore(self, states: list[bytes], /) -> None: ...


_Stage = TypeVar("_Stage", bound=Stage)


class Output:
    def __init__(self, replica: ReplicaWriter, *, dry_run: bool, in_order: bool) -> None:
        self.replica, self.dry_run = replica, dry_run
        self.in_order = in_order
        """Whether the writer needs refused records in their places among the others."""
        self._stages: dict[str, Any] = {}
        self._saved: dict[str, bytes] = {}

    def stage(self, name: str, make: Callable[[], _Stage]) -> _Stage:
        """The one stage of this name, for all the files of the load."""
        if name not in self._stages:
            self._stages[name] = make()
            if state := self._saved.get(name):
                self._stages[name].restore([state])
        found: _Stage = self._stages[name]
        return found

    def restore(self, states: dict[str, bytes]) -> None:
        self._saved = states
        if held := states.get(_HELD):
            self.replica.restore(held)

    def checkpoint(self, *, final: bool = False) -> dict[str, bytes]:
        """Waits for the writes so far, and returns what `restore` needs to carry on from here.

        `final` says that no record still to come can help those that are held back.
        """
        for stage in self._stages.values():
            stage.flush()
        if final:
            self.replica.end_input()
        states = {name: stage.snapshot() for name, stage in self._stages.items()}
        return self._saved | states | {_HELD: self.replica.checkpoint()}
