"""The log of the calls that the stand-in has received."""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from spanner_sink.testing.protos import METHODS, WRITES


class Request(NamedTuple):
    method: str
    message: Any
    """A raw protobuf message, such as a CommitRequest."""
    metadata: Mapping[str, Any]


class RequestLog:
    """Every call in order of arrival, faulted or not, as (method, message, metadata)."""

    def __init__(self) -> None:
        self.enabled = True
        """Set it to False for a long run. The two counts below are kept either way."""
        self.counts: Counter[str] = Counter()
        """Calls by method."""
        self.peak_concurrent_writes = 0
        self._writes = 0
        # As bytes, which take a tenth of the memory of parsed messages.
        self._entries: list[tuple[str, bytes, Mapping[str, Any]]] = []
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, position: int) -> Request:
        method, payload, metadata = self._entries[position]
        return Request(method, METHODS[method].request.FromString(payload), metadata)

    def __iter__(self) -> Iterator[Request]:
        return (self[position] for position in range(len(self)))

    def messages(self, method: str) -> list[Any]:
        """The messages of one method, or of Commit and BatchWrite for "write"."""
        wanted = WRITES if method == "write" else {method}
        return [self[i].message for i in range(len(self)) if self._entries[i][0] in wanted]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self.counts.clear()
            self.peak_concurrent_writes = self._writes

    @contextmanager
    def recording(self, method: str, payload: bytes, metadata: Any) -> Iterator[None]:
        with self._lock:
            if self.enabled:
                self._entries.append((method, payload, dict(metadata)))
            self.counts[method] += 1
            self._writes += method in WRITES
            self.peak_concurrent_writes = max(self.peak_concurrent_writes, self._writes)
        try:
            yield
        finally:
            with self._lock:
                self._writes -= method in WRITES
