"""Where a load's records go."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from spanner_sink.writer import SpannerWriter


class Stage(Protocol):
    """Something of a format's own in front of the writer, with state that a resumed load needs."""

    def flush(self) -> None: ...
    def snapshot(self) -> bytes: ...
    def restore(self, states: list[bytes], /) -> None: ...


_Stage = TypeVar("_Stage", bound=Stage)


class Output:
    def __init__(self, replica: SpannerWriter, *, dry_run: bool) -> None:
        self.dry_run = dry_run
        self.replica = self.writer = replica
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

    def checkpoint(self) -> dict[str, bytes]:
        """Waits for the writes so far, and returns what `restore` needs to carry on from here."""
        for stage in self._stages.values():
            stage.flush()
        self.replica.flush()
        return self._saved | {name: stage.snapshot() for name, stage in self._stages.items()}
