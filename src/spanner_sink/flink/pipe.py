"""The worker's end of its pipes to the Java bridge, and the entries of its state.

A frame is one byte for its kind, four for its length, and its body.
"""

import json
import os
import struct
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from typing import Any

from spanner_sink.errors import ConfigurationError

_HEADER = struct.Struct(">ci")
_STATE_VERSION = b"1"


class Kind(bytes, Enum):
    COMMAND = b"C"
    """To the worker: a JSON object."""
    DATA = b"D"
    """To the worker: a batch of records."""
    SHARED_STATE = b"U"
    """Either way: an entry that every subtask gets on a restore."""
    OWN_STATE = b"S"
    """Either way: an entry that one subtask gets on a restore."""
    ANSWER = b"A"
    """JSON that ends a command."""
    OUTPUT = b"O"
    """A record for the next operator."""
    METRICS = b"M"
    LOG = b"L"
    ERROR = b"E"
    """Why the worker is about to exit."""


class Pipe:
    """Takes over standard input and output, so that user code cannot read or print into them."""

    def __init__(self) -> None:
        self._input = os.fdopen(os.dup(0), "rb")
        self._output = os.fdopen(os.dup(1), "wb")
        self._lock = threading.Lock()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        if sys.platform == "linux":
            import fcntl

            # Each read of the usual 64 KiB would wait for the interpreter's lock.
            with suppress(OSError):
                for end in (self._input, self._output):
                    fcntl.fcntl(end, fcntl.F_SETPIPE_SZ, 1 << 20)

    def __iter__(self) -> Iterator[tuple[Kind, bytes]]:
        """The frames that arrive, until the bridge has gone."""
        while len(header := self._input.read(_HEADER.size)) == _HEADER.size:
            kind, length = _HEADER.unpack(header)
            if len(body := self._input.read(length)) == length:
                yield Kind(kind), body

    def send(self, kind: Kind, body: bytes) -> None:
        """Ends the process if the bridge has gone: its successor may be writing already."""
        try:
            with self._lock:
                self._output.write(_HEADER.pack(kind.value, len(body)))
                self._output.write(body)
                self._output.flush()
        except OSError:
            os._exit(1)

    def send_json(self, kind: Kind, value: Any) -> None:
        self.send(kind, json.dumps(value).encode())

    def save(self, kind: Kind, name: str, content: bytes) -> None:
        """Put an entry in the checkpoint being taken, unless it is empty."""
        if content:
            self.send(kind, b"%s %s\n%s" % (name.encode(), _STATE_VERSION, content))


class Restored:
    """The entries of the checkpoint that the job was restored from."""

    def __init__(self) -> None:
        self._entries: dict[str, list[bytes]] = {}

    def add(self, entry: bytes) -> None:
        header, _, content = entry.partition(b"\n")
        name, _, version = header.partition(b" ")
        if version != _STATE_VERSION:
            raise ConfigurationError("This checkpoint was made by a newer release of spanner-sink")
        self._entries.setdefault(name.decode(), []).append(content)

    def take(self, name: str) -> list[bytes]:
        return self._entries.pop(name, [])

    def check_all_taken(self) -> None:
        if self._entries:
            raise ConfigurationError(
                f"The checkpoint has state ({', '.join(self._entries)}) that this sink would "
                "drop. Restore it with the input and the delivery guarantee that it was made with"
            )
