"""Where bytes come from: a file, a pipe or Cloud Storage, compressed or not."""

import hashlib
import lzma
import os
import select
import shutil
import stat
import sys
import tempfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa

from spanner_sink.files.settings import Format, InputError

_FORMATS = {
    ".csv": Format.CSV,
    ".txt": Format.CSV,
    ".tsv": Format.TSV,
    ".tab": Format.TSV,
    ".jsonl": Format.JSONL,
    ".ndjson": Format.JSONL,
    ".json": Format.JSONL,
    ".parquet": Format.PARQUET,
    ".arrow": Format.ARROW,
    ".arrows": Format.ARROW,
    ".feather": Format.ARROW,
    ".ipc": Format.ARROW,
}
_COMPRESSIONS = {
    ".gz": "gzip",
    ".bz2": "bz2",
    ".zst": "zstd",
    ".lz4": "lz4",
    ".xz": "xz",
    ".zip": "zip",
}
_READ_ERRORS = (
    OSError,
    EOFError,
    MemoryError,
    UnicodeDecodeError,
    pa.ArrowException,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
)
_SAMPLE_BYTES = 1 << 20
_PIPE_PATIENCE = 0.2


class Source:
    """One input, as named on the command line. `-` is standard input."""

    def __init__(self, location: str, format: Format | None = None) -> None:
        self._raw: Any = None
        self._remote: Any = None
        self.name = self._path = location
        self.size: int | None = None
        """None for a pipe, which can be read only once."""
        with self.reading():
            if location == "-":
                self.name = "standard input"
            elif location.startswith("gs://"):
                self._find_remote(location)
            elif "://" in location:
                raise InputError("Only local files and gs:// URLs can be loaded")
            else:
                self._find_local()

        path = PurePath(self._path)
        self._compression = _COMPRESSIONS.get(path.suffix.lower())
        if self._compression:
            path = path.with_suffix("")
        known = format or _FORMATS.get(path.suffix.lower(), Format.CSV if self.is_pipe else None)
        if known is None:
            raise InputError(
                f"{self.name}: its name does not tell its format; pass --format {'|'.join(Format)}"
            )
        self.format = known
        self.stem = None if location == "-" else path.stem

    @property
    def is_pipe(self) -> bool:
        return self.size is None

    @property
    def identity(self) -> str:
        """The same from any working directory."""
        return self.name if self._remote else str(Path(self._path).resolve())

    def fingerprint(self) -> str:
        """Changes when the file does, at the cost of reading only its two ends."""
        assert self.size is not None
        digest = hashlib.sha256()
        with self.reading(), self._open_raw() as file:
            for offset in (0, max(0, self.size - _SAMPLE_BYTES)):
                file.seek(offset)
                digest.update(file.read(_SAMPLE_BYTES))
        return f"{self.size}:{self._modified}:{digest.hexdigest()[:32]}"

    def fraction_read(self) -> float:
        return self._raw.tell() / self.size if self.size and not self._raw.closed else 1.0

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turns what the libraries raise into an error that names the file."""
        try:
            yield
        except _READ_ERRORS as error:
            cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
            raise InputError(f"Cannot read {self.name}: {cause or 'it may be damaged'}") from error

    @contextmanager
    def open(self, *, seekable: bool = False) -> Iterator[Any]:
        """The decompressed bytes. `seekable` copies them to a temporary file where it must."""
        with self.reading(), ExitStack() as stack:
            stream = self._raw = stack.enter_context(self._open_raw())
            if self._compression:
                stream = stack.enter_context(self._decompress(stream))
            elif self.is_pipe and sys.platform != "win32":
                stream = _Pipe(stream.fileno())
            if seekable and (self._compression or self.is_pipe):
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, copy)
                copy.seek(0)
                stream = copy
            yield stream

    def _find_local(self) -> None:
        status = os.stat(self._path)
        if stat.S_ISDIR(status.st_mode):
            raise InputError(f"{self.name} is a directory; name the files in it")
        if stat.S_ISREG(status.st_mode):
            self.size, self._modified = status.st_size, status.st_mtime_ns

    def _find_remote(self, url: str) -> None:
        from pyarrow import fs

        address, _, query = url.removeprefix("gs://").partition("?")
        authority, _, key = address.partition("/")
        self._path = f"{authority.rpartition('@')[2]}/{key}"
        self.name = f"gs://{self._path}"
        if "retry_limit_seconds=" not in query:  # Arrow would try in silence for a quarter hour.
            query = f"retry_limit_seconds=60&{query}".rstrip("&")
        self._remote, _ = fs.FileSystem.from_uri(f"gs://{authority}/?{query}")
        info = self._remote.get_file_info(self._path)
        if not info.is_file:
            raise InputError(f"Cannot read {self.name}: no such object")
        self.size, self._modified = info.size, info.mtime_ns

    def _open_raw(self) -> Any:
        if self._remote:
            return self._remote.open_input_file(self._path)
        if self._path == "-":
            return open(sys.stdin.fileno(), "rb", closefd=False)
        return open(self._path, "rb")

    def _decompress(self, stream: Any) -> Any:
        if self._compression == "xz":
            return lzma.open(stream)
        if self._compression != "zip":
            return pa.CompressedInputStream(stream, self._compression)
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
