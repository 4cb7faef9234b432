"""Cuts text into blocks of whole records, each record with the number of its first line.

Arrow's own streaming readers cannot say which line a row came from, and give up on a whole file
for one malformed record. So the cutting is done here, a block at a time in numpy, and Arrow is
handed only whole records.
"""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanner_sink.encoding import arrays
from spanner_sink.files.settings import InputError, Settings

BLOCK_BYTES = 2 << 20
MAX_RECORD_BYTES = 32 << 20
"""Room for Spanner's largest cell, 10 MiB, in base64 or with every other byte escaped."""

CR, LF = b"\r\n"
_LINE_END = re.compile(rb"\r\n|\n|\r")

Bytes = NDArray[np.uint8]
Mask = NDArray[np.bool_]
Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Block:
    data: bytes
    bounds: Integers
    """Record i is data[bounds[i]:bounds[i + 1]], its line end included."""
    lines: Integers
    last_line: int
    quoted: Mask | None
    """For each byte, whether it lies within quotes. None if none does."""

    @property
    def records(self) -> pa.Array:
        return arrays.from_bytes(self.bounds, self.data)

    def record_at(self, offsets: Integers) -> Integers:
        """The records that hold these bytes, each once."""
        records: Integers = np.searchsorted(self.bounds, offsets, side="right") - 1
        return np.unique(records)

    def text(self, index: int) -> str:
        record = self.data[self.bounds[index] : self.bounds[index + 1]]
        return record.decode(errors="backslashreplace").rstrip("\r\n")


class Text:
    """A stream as UTF-8, read by the line up to the header and by the block from there."""

    def __init__(self, stream: Any, name: str, settings: Settings) -> None:
        self.checks_utf8 = True
        self.unit = "line"
        self._stream, self._name, self._encoding = stream, name, settings.encoding
        self._decoder = codecs.getincrementaldecoder(self._encoding)() if self._encoding else None
        self._buffer = b""
        self._start = 0
        self._ended = False
        self.line = 0
        """How many lines have been handed out."""
        while len(self._buffer) < len(codecs.BOM_UTF8) and not self._ended:
            self._fill()
        self._buffer = self._buffer.removeprefix(codecs.BOM_UTF8)
        while self.line < settings.skip_lines and self._next_line() is not None:
            pass

    def readline(self) -> str | None:
        line = self._next_line()
        if line is None:
            return None
        self._check_utf8(line, self.line)
        return line.decode()

    def peek(self) -> bytes:
        """The next line with its end, which stays to be read. Empty at the end of the text."""
        return self._buffer[slice(*self._find_line()[::2])]

    def head(self) -> bytes:
        """Some of what is next, which stays to be read."""
        while len(self._buffer[self._start :].lstrip()) < 8 and not self._ended:
            self._fill()
        return self._buffer[self._start :]

    def chunks(self) -> Iterator[bytes]:
        """The rest, cut anywhere and unchecked."""
        while self._start < len(self._buffer) or not self._ended:
            yield self._buffer[self._start :]
            self._start = len(self._buffer)
            if not self._ended:
                self._fill()

    def blocks(
        self, after: int, find_quoted: Callable[[bytes], Mask | None] = lambda data: None
    ) -> Iterator[Block]:
        """The first block, which tells what the file holds, and those that pass line `after`."""
        first = True
        while self._start < len(self._buffer) or not self._ended:
            data = self._buffer[self._start :]
            if self._ended and not data.endswith(b"\n"):
                data += b"\n"
            quoted = find_quoted(data)
            breaks = _line_ends(data)
            closing = np.arange(len(breaks)) if quoted is None else np.flatnonzero(~quoted[breaks])
            if len(closing):
                bounds = np.concatenate([[0], breaks[closing] + 1])
                lines = self.line + 1 + np.concatenate([[0], closing[:-1] + 1])
                sizes, end = np.diff(bounds), int(bounds[-1])
                if sizes.max() > MAX_RECORD_BYTES:
                    raise self._too_long(int(lines[sizes.argmax()]))
                data, quoted = data[:end], None if quoted is None else quoted[:end]
                self._check_utf8(data, self.line + 1)
                self._start += end
                self.line += int(closing[-1]) + 1
                if first or self.line > after:
                    yield Block(data, bounds, lines, self.line, quoted)
                first = False
            elif self._ended:
                raise InputError(
                    f"{self._name}, line {self.line + 1}: a quote is never closed; "
                    "if quotes are ordinary characters in this file, pass --no-quotes, or for an "
                    "export with backslash escapes --style postgres, mysql or spark"
                )
            if not self._ended:
                self._fill()

    def _find_line(self) -> tuple[int, int, int]:
        """Where in the buffer the next line starts, where its text stops, and where it ends."""
        while True:
            end = _LINE_END.search(self._buffer, self._start)
            if self._ended or (end and (end[0] != b"\r" or end.end() < len(self._buffer))):
                break
            self._fill()
        stop, following = end.span() if end else (len(self._buffer),) * 2
        return self._start, stop, following

    def _next_line(self) -> bytes | None:
        start, stop, self._start = self._find_line()
        if start == self._start:
            return None
        self.line += 1
        return self._buffer[start:stop]

    def _fill(self) -> None:
        rest = self._buffer[self._start :]
        if len(rest) > MAX_RECORD_BYTES:
            raise self._too_long(self.line + 1)
        # Doubling keeps the rescans of one long record linear in its length.
        chunk = self._stream.read(max(BLOCK_BYTES, min(len(rest), MAX_RECORD_BYTES - len(rest))))
        self._ended = not chunk
        if self._decoder:
            try:
                chunk = self._decoder.decode(chunk, self._ended).encode()
            except UnicodeError:
                raise InputError(
                    f"{self._name}, after line {self.line}: bytes that are not {self._encoding}; "
                    "pass another --encoding"
                ) from None
        self._buffer, self._start = rest + chunk, 0

    def _check_utf8(self, data: bytes, first_line: int) -> None:
        try:
            if self.checks_utf8:
                data.decode()
        except UnicodeDecodeError as error:
            line = first_line + len(_line_ends(data[: error.start + 1]))
            raise InputError(
                f"{self._name}, {self.unit} {line}: bytes that are not UTF-8; name the file's "
                "encoding, as in --encoding cp1252 or --encoding utf-16; for MySQL's BLOBs, "
                "pass --style mysql"
            ) from None

    def _too_long(self, line: int) -> InputError:
        return InputError(
            f"{self._name}, {self.unit} {line}: a record is over the limit of "
            f"{MAX_RECORD_BYTES >> 20} MiB; a line end or a closing quote may be missing"
        )


def _line_ends(data: bytes) -> Integers:
    """Where LF stands, or a CR without one. A final CR waits for the byte after it."""
    raw = np.frombuffer(data, np.uint8)
    ends = raw == LF
    if b"\r" in data:
        ends[:-1] |= (raw[:-1] == CR) & ~ends[1:]
    return np.flatnonzero(ends)
