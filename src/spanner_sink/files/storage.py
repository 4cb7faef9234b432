"""Finds and opens files: local ones, pipes, and those of any file system that pyarrow has."""

import lzma
import os
import re
import stat
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Protocol

import pyarrow as pa

from spanner_sink.files.settings import InputError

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
_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+]*)://([^/?]*)/?([^?]*)\??(.*)", re.DOTALL)
_has_wildcard = re.compile(r"[*?[]").search


@contextmanager
def reading(name: str, *errors: type[Exception]) -> Iterator[None]:
    """Turns what the libraries raise into an error that names the file."""
    try:
        yield
    except _READ_ERRORS as error:
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot read {name}: {cause or 'it may be damaged'}") from error
    except errors as error:  # Their text may quote the file.
        raise InputError(f"Cannot read {name}: it is damaged, or of another format") from error


@dataclass(frozen=True)
class File:
    """A file, a directory or a pipe."""

    system: "_System" = field(repr=False)
    path: str
    name: str
    """For messages: as the user wrote it, less any credentials."""
    size: int | None = None
    """None for a pipe, which can be read only once."""
    modified: int | None = None
    is_directory: bool = False

    @property
    def identity(self) -> str:
        """The same from any working directory."""
        return os.path.realpath(self.path) if self.system is _LOCAL else self.name

    @property
    def parts(self) -> list[str]:
        """The names of the directories above it, and its own."""
        if self.system is _LOCAL:
            return os.path.abspath(self.path).split(os.sep)
        return self.path.split("/")

    def open(self) -> Any:
        return self.system.open(self.path)

    def children(self) -> list["File"]:
        """In the order that people count, with part 2 before part 10."""

        def counting(file: File) -> list[Any]:
            pieces = re.split(r"([0-9]+)", file.path)
            return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]

        with reading(self.name):
            return sorted(self.system.children(self.path), key=lambda f: (counting(f), f.path))


def find(location: str) -> tuple[list[File], bool]:
    """What a path, URL or pattern names, and whether it was a pattern. `-` is standard input."""
    if location == "-":
        return [File(_LOCAL, "-", "standard input")], False
    system: _System = _LOCAL
    path = name = location
    if url := _URL.fullmatch(location):
        scheme, authority, key, query = url.groups()
        if scheme == "file":
            path = name = f"/{key}"
        else:
            system = remote = _Remote(scheme, authority, query)
            path = f"{remote.root}/{key}".rstrip("/")
            name = remote.name(path)
    with reading(name):
        try:
            return [system.stat(path)], False
        except FileNotFoundError:
            if not _has_wildcard(path):
                raise
        steps = path.split("/")
        fixed = next(index for index, step in enumerate(steps) if _has_wildcard(step))
        top = system.stat("/".join(steps[:fixed]) or ("/" if fixed else "."))
    if found := list({each.path: each for each in _matches(top, steps[fixed:])}.values()):
        return found, True
    raise InputError(f"No file matches {name}")


def public_name(location: str) -> str:
    """A URL less its credentials and options."""
    url = _URL.fullmatch(location)
    return f"{url[1]}://{url[2].rpartition('@')[2]}/{url[3]}" if url else location


def is_hidden(name: str) -> bool:
    """Markers such as _SUCCESS, checksums, work in progress, and the lock of an open workbook."""
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def _matches(top: File, steps: list[str]) -> Iterator[File]:
    if not any(steps):
        if top.is_directory or not steps:
            yield top
        return
    step, rest = steps[0], steps[1:]
    if step in ("**", ""):
        yield from _matches(top, rest)
    for child in top.children() if top.is_directory and step else ():
        name = child.parts[-1]
        if is_hidden(name) and not is_hidden(step):
            continue
        if step == "**":
            yield from _matches(child, steps) if child.is_directory else ()
        elif fnmatchcase(name, step):
            yield from _matches(child, rest)


class _System(Protocol):
    def stat(self, path: str) -> File: ...
    def children(self, path: str) -> list[File]: ...
    def open(self, path: str) -> Any: ...


class _Local:
    def stat(self, path: str) -> File:
        status = os.stat(path)
        size = status.st_size if stat.S_ISREG(status.st_mode) else None
        return File(self, path, path, size, status.st_mtime_ns, stat.S_ISDIR(status.st_mode))

    def children(self, path: str) -> list[File]:
        found = []
        for name in os.listdir(path):
            child = name if path == "." else os.path.join(path, name)
            # An editor's lock is a hidden link to nowhere.
            if os.path.exists(child) or not is_hidden(name):
                with reading(child):
                    found.append(self.stat(child))
        return found

    def open(self, path: str) -> Any:
        if path == "-":
            return open(sys.stdin.fileno(), "rb", closefd=False)
        return open(path, "rb")


_LOCAL = _Local()


class _Remote:
    """The options and credentials in a URL are pyarrow's. The path is taken as it stands."""

    def __init__(self, scheme: str, authority: str, query: str) -> None:
        from pyarrow import fs

        user, _, host = authority.rpartition("@")
        if ":" in host and not host.rpartition(":")[2].isdigit():
            raise InputError(f"Write a / in the secret of a {scheme}:// URL as %2F")
        # Azure names the container where the others put credentials.
        shown = f"{user}@{host}" if scheme.startswith("abfs") and ":" not in user else host
        self._prefix = f"{scheme}://{shown}"
        if scheme in ("gs", "gcs") and "retry_limit_seconds=" not in query:
            query = f"retry_limit_seconds=60&{query}".rstrip("&")  # Not a silent quarter hour.
        try:
            self._system, root = fs.FileSystem.from_uri(f"{scheme}://{authority}/?{query}")
        except (OSError, ValueError, pa.ArrowException) as error:
            cause = str(error).partition("\n")[0].replace(authority, shown)
            cause = cause.replace(f"?{query}", "") if query else cause
            raise InputError(f"Cannot read {self._prefix}: {cause}") from None
        self.root: str = root.rstrip("/")
        self._listed: dict[str, dict[str, File]] = {}

    def name(self, path: str) -> str:
        return self._prefix + path.removeprefix(self.root)

    def stat(self, path: str) -> File:
        from pyarrow import fs

        info = self._system.get_file_info(path)
        if info.type == fs.FileType.NotFound:
            raise FileNotFoundError("no such object")
        return self._file(info)

    def children(self, path: str) -> list[File]:
        if path not in self._listed:
            self._list(path)
        return list(self._listed[path].values())

    def _list(self, top: str) -> None:
        """Everything below at once. Asked for one level, pyarrow leaves out the directories of
        Cloud Storage that have no marker object, which is most of them."""
        from pyarrow import fs

        self._listed[top] = {}
        for info in self._system.get_file_info(fs.FileSelector(top, recursive=True)):
            file = self._file(info)
            while len(file.path) > len(top):
                parent = file.path.rpartition("/")[0]
                self._listed.setdefault(parent, {})[file.path] = file
                file = File(self, parent, self.name(parent), is_directory=True)
            if not info.is_file:
                self._listed.setdefault(info.path.rstrip("/"), {})

    def open(self, path: str) -> Any:
        return self._system.open_input_file(path)

    def _file(self, info: Any) -> File:
        path = info.path.rstrip("/")
        return File(self, path, self.name(path), info.size, info.mtime_ns, not info.is_file)
