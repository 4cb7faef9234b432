"""One input: a file or a pipe, compressed or not, or one sheet of a workbook."""

import hashlib
import lzma
import os
import select
import shutil
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from spanner_sink.files import storage
from spanner_sink.files.formats import Format
from spanner_sink.files.settings import InputError

COMPRESSIONS = {
    ".gz": "gzip",
    ".bz2": "bz2",
    ".zst": "zstd",
    ".lz4": "lz4",
    ".xz": "xz",
    ".zip": "zip",
}
_SAMPLE_BYTES = 1 << 20
_PIPE_PATIENCE = 0.2


@dataclass
class Source:
    file: storage.File
    format: Format
    stem: str
    """The file's name less its extensions, or the name that the file gives to its table."""
    extension: str = ""
    compression: str | None = None
    sheet: str | None = None
    partition: dict[str, str | None] = field(default_factory=dict)
    """The values that directories named KEY=VALUE give to all its rows."""
    listed: bool = False
    """Whether it was found in a directory or by a pattern, and not named itself."""
    unit: str = ""
    """What its positions count, where that is not the format's usual unit."""
    _raw: Any = None

    @property
    def name(self) -> str:
        return self.file.name + self._of_sheet

    @property
    def identity(self) -> str:
        """The same from any working directory."""
        return self.file.identity + self._of_sheet

    @property
    def _of_sheet(self) -> str:
        return "" if self.sheet is None else f"[{self.sheet}]"

    @property
    def is_pipe(self) -> bool:
        return self.file.size is None

    def place(self, position: int | None) -> str:
        return f"{self.name}, {self.unit or self.format.unit} {position}"

    def fingerprint(self) -> str:
        """Changes when the file does, at the cost of reading only its two ends."""
        size, digest = self.file.size or 0, hashlib.sha256()
        with storage.reading(self.name), self.file.open() as file:
            for offset in (0, max(0, size - _SAMPLE_BYTES)):
                file.seek(offset)
                digest.update(file.read(_SAMPLE_BYTES))
        return f"{size}:{self.file.modified}:{digest.hexdigest()[:32]}"

    def fraction_read(self) -> float:
        size = self.file.size
        return self._raw.tell() / size if size and self._raw and not self._raw.closed else 1.0

    @contextmanager
    def open(self, *, seekable: bool = False) -> Iterator[Any]:
        """The decompressed bytes. `seekable` copies them to a temporary file where it must."""
        with storage.reading(self.name), ExitStack() as stack:
            stream = self._raw = stack.enter_context(self.file.open())
            if self.compression:
                stream = stack.enter_context(self._decompress(stream))
            elif self.is_pipe and sys.platform != "win32":
                stream = _Pipe(stream.fileno())
            if seekable and (self.compression or self.is_pipe):
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, copy)
                copy.seek(0)
                stream = copy
            yield stream

    def _decompress(self, stream: Any) -> Any:
        if self.compression == "xz":
            return lzma.open(stream)
        if self.compression != "zip":
            return pa.CompressedInputStream(stream, self.compression)
        archive = zipfile.ZipFile(stream)
        members = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not member.filename.startswith("__MACOSX/")
        ]
        if len(members) != 1:
            raise InputError(f"{self.name} holds {len(members)} files, not one; unpack it first")
        try:
            return archive.open(members[0])
        except RuntimeError as error:
            raise InputError(
                f"{self.name} is encrypted or packed in an unusual way; unpack it first"
            ) from error


class _Pipe:
    """Fills a read while the producer keeps up, and returns what it has when that goes quiet."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def read(self, size: int) -> bytes:
        data = bytearray(os.read(self._descriptor, size))
        deadline = time.monotonic() + _PIPE_PATIENCE
        while 0 < len(data) < size and self._ready(deadline):
            if not (more := os.read(self._descriptor, size - len(data))):
                break
            data += more
        return bytes(data)

    def _ready(self, deadline: float) -> bool:
        left = deadline - time.monotonic()
        return left > 0 and bool(select.select([self._descriptor], [], [], left)[0])
