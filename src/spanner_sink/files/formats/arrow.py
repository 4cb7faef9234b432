"""Arrow's own format, as a file (Feather) or as a stream."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from spanner_sink.files.formats import _typed
from spanner_sink.files.settings import Settings
from spanner_sink.files.source import Source


class _Arrow(_typed.Reader):
    def __init__(self, file: Any, source: Source, settings: Settings) -> None:
        self._size = file.seek(0, 2)
        file.seek(0)
        self._indexed = file.read(6) == b"ARROW1"
        file.seek(0)
        self._file = file
        self._reader = (pa.ipc.open_file if self._indexed else pa.ipc.open_stream)(file)
        self.names = self._reader.schema.names
        self.types = {each.name: each.type for each in self._reader.schema}

    def pieces(self, names: list[str], after: int) -> Iterator[_typed.Piece]:
        reader, start = self._reader, 0
        stored = (
            map(reader.get_batch, range(reader.num_record_batches)) if self._indexed else reader
        )
        for whole in stored:
            whole.validate(full=True)  # The format is raw memory, and the kernels trust it.
            yield from _typed.slices(whole, names, start, self._file.tell() / self._size)
            start += len(whole)


FORMAT = _typed.format(_Arrow, ".arrow", ".arrows", ".feather", ".ipc")
