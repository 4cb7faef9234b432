"""Positions for records, kept in step with the writer although some records never reach it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from spanner_sink.encoding.arrays import Vector
from spanner_sink.errors import ConfigurationError
from spanner_sink.replication.change import Origin
from spanner_sink.writer import SpannerWriter


class Numbering:
    """Without `exactly_once` a position is only a label, by default the count of records."""

    def __init__(self, writer: SpannerWriter) -> None:
        self._writer = writer
        self.withheld = 0
        """Records that the writer counts as skipped, because they were held in its place."""

    def one(self, source: str | None, position: int | None) -> int:
        return self._writer.received if position is None else position

    def many(self, source: str | None, positions: Vector | None, count: int) -> Vector:
        return np.arange(count) + self._writer.received if positions is None else positions

    def withhold(self, source: str | None, positions: Sequence[int]) -> None:
        """Call this before any later record is written."""
        self.withheld += len(positions)
        self._writer.skip(len(positions))

    def is_repeat(self, source: str | None, position: int) -> bool:
        """Whether an earlier writer has settled the record, or held it in the checkpoint."""
        return False

    def may_repeat(self, source: str | None, first: int) -> bool:
        return False

    def note_restored(self, origins: Iterable[Origin]) -> None:
        pass

    def note_resumed(self, source: str | None) -> None:
        pass


class ExactNumbering(Numbering):
    """Positions identify records. They rise within a source, and by default count its records."""

    def __init__(self, writer: SpannerWriter) -> None:
        super().__init__(writer)
        self._next: dict[str | None, int] = defaultdict(int)
        self._resumed: set[str | None] = set()
        self._restored: dict[str | None, set[int]] = defaultdict(set)
        self._last_seen: dict[str | None, int] = {}

    def one(self, source: str | None, position: int | None) -> int:
        position = self._first(source, position)
        self._next[source] = position + 1
        return position

    def many(self, source: str | None, positions: Vector | None, count: int) -> Vector:
        first = self._first(source, None if positions is None else int(positions[0]))
        positions = np.arange(first, first + count) if positions is None else positions
        if (positions[1:] <= positions[:-1]).any():
            raise _not_rising(source)
        self._next[source] = int(positions[-1]) + 1
        return positions

    def withhold(self, source: str | None, positions: Sequence[int]) -> None:
        self._writer.keep_open(source, positions)
        super().withhold(source, positions)

    def _first(self, source: str | None, position: int | None) -> int:
        if position is None and source in self._resumed and not self._next[source]:
            raise ConfigurationError("After resume_position, give each record's position")
        if position is not None and position < self._next[source]:
            raise _not_rising(source)
        return self._next[source] if position is None else position

    def is_repeat(self, source: str | None, position: int) -> bool:
        return self.may_repeat(source, position) and (
            position in self._restored[source] or self._writer.is_settled(source, [position])[0]
        )

    def may_repeat(self, source: str | None, first: int) -> bool:
        if source not in self._last_seen:
            self._last_seen[source] = self._writer.last_settled(source)
        return first <= self._last_seen[source]

    def note_restored(self, origins: Iterable[Origin]) -> None:
        for source, position in origins:
            self._restored[source].add(position)
        for source, positions in self._restored.items():
            self._writer.keep_open(source, list(positions))
            self._last_seen[source] = max(self._writer.last_settled(source), *positions, -1)

    def note_resumed(self, source: str | None) -> None:
        self._resumed.add(source)


def _not_rising(source: str | None) -> ConfigurationError:
    return ConfigurationError(
        f"Under exactly_once the positions of source {source!r:.200} must rise"
    )
