"""ORC, read a stripe at a time."""

from collections.abc import Iterator
from typing import Any

from spanner_sink.files.formats import _typed
from spanner_sink.files.settings import Settings
from spanner_sink.files.source import Source


class _Orc(_typed.Reader):
    def __init__(self, file: Any, source: Source, settings: Settings) -> None:
        from pyarrow import orc

        self._file = orc.ORCFile(file)
        self.names = self._file.schema.names
        self.types = {each.name: each.type for each in self._file.schema}

    def pieces(self, names: list[str], after: int) -> Iterator[_typed.Piece]:
        start = 0
        for index in range(self._file.nstripes):
            whole = self._file.read_stripe(index, names)
            yield from _typed.slices(whole, names, start, (start + len(whole)) / self._file.nrows)
            start += len(whole)


FORMAT = _typed.format(_Orc, ".orc")
