"""Finds a delimited file's quotes and separators as Arrow's parser would, without a loop."""

from dataclasses import dataclass

import numpy as np

from spanner_sink.files.records import CR, LF, Block, Bytes, Integers, Mask

_QUOTE, _SPACE = b'" '


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quotes: bool = True
    padded: bool = False
    """Whether spaces after a delimiter are part of it, as in `a, b, c`."""

    def find_quoted(self, data: bytes) -> Mask | None:
        """Whether each byte is within quotes. `data` starts at the start of a record.

        A run of an even number of quotes changes nothing. An odd run at the start of a field flips
        the state, and anywhere else it leaves the text unquoted: it closes the field, or it is the
        inch mark in 5" disk. So the state is the parity of the flips since the last such run.
        """
        if not self.quotes or b'"' not in data:
            return None
        raw = np.frombuffer(data, np.uint8)
        starts, ends = _runs(raw)
        starts = starts[(ends - starts) & 1 == 1]
        flips = self._starts_field(raw, starts)
        count = np.cumsum(flips)
        inside = (count - np.maximum.accumulate(np.where(flips, 0, count))) & 1 == 1
        spans = np.diff(np.concatenate([[0], starts, [len(raw)]]))
        return np.repeat(np.concatenate([[False], inside]), spans)

    def delimiters(self, block: Block) -> Mask:
        found: Mask = np.frombuffer(block.data, np.uint8) == ord(self.delimiter)
        return found if block.quoted is None else found & ~block.quoted

    def misquoted(self, block: Block) -> Integers:
        """The records in which text follows a closing quote. Arrow would just drop the quotes."""
        if block.quoted is None:
            return np.empty(0, np.int64)
        raw = np.frombuffer(block.data, np.uint8)
        starts, ends = _runs(raw)
        in_field = block.quoted[starts - 1] | self._starts_field(raw, starts)
        wrong = in_field & ~block.quoted[starts] & ~self._is_boundary(raw[ends])
        records: Integers = np.searchsorted(block.bounds, starts[wrong], side="right") - 1
        return np.unique(records)

    def unpadded(self, data: bytes) -> bytes:
        raw = np.frombuffer(data, np.uint8)
        padding = (raw == _SPACE) & (raw[_last_not_space(raw)] == ord(self.delimiter))
        quoted = self.find_quoted(data)
        return bytes(raw[~padding if quoted is None else ~padding | quoted])

    def _is_boundary(self, raw: Bytes) -> Mask:
        found: Mask = (raw == ord(self.delimiter)) | (raw == LF) | (raw == CR)
        return found

    def _starts_field(self, raw: Bytes, at: Integers) -> Mask:
        found: Mask = (at == 0) | self._is_boundary(raw[at - 1])
        if self.padded:
            found |= raw[_last_not_space(raw)[at - 1]] == ord(self.delimiter)
        return found


def _runs(raw: Bytes) -> tuple[Integers, Integers]:
    """Where each run of quotes starts, and where it has ended."""
    quotes = np.flatnonzero(raw == _QUOTE)
    apart = np.diff(quotes) > 1
    if apart.all():
        return quotes, quotes + 1
    return quotes[np.append(True, apart)], quotes[np.append(apart, True)] + 1


def _last_not_space(raw: Bytes) -> Integers:
    return np.maximum.accumulate(np.arange(len(raw), dtype=np.int32) * (raw != _SPACE))
