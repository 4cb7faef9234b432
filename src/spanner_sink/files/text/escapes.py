"""Delimited text with backslash escapes, as PostgreSQL, MySQL and Spark write it.

Arrow's parser drops a backslash without translating what follows, and cannot tell `\\N` from `N`,
so the fields are cut out here, in numpy.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding import arrays
from spanner_sink.files.settings import Style
from spanner_sink.files.text.quoting import QUOTE, Dialect, runs
from spanner_sink.files.text.records import CR, LF, Block, Bytes, Integers, Mask
from spanner_sink.files.values.base import blanked

BACKSLASH = ord("\\")
_MEANINGS = {
    style: np.frombuffer(bytes.maketrans(letters, meanings), np.uint8)
    for style, letters, meanings in [
        (Style.POSTGRES, b"bfnrtv", b"\b\f\n\r\t\v"),
        (Style.MYSQL, b"0bnrtZ", b"\0\b\n\r\t\x1a"),
        (Style.SPARK, b"", b""),
    ]
}
_NUMERIC_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|.)", re.DOTALL)


@dataclass(frozen=True, kw_only=True)
class Escaped(Dialect):
    style: Style
    keeps_cr: bool = False
    """Whether a CR is part of a value even before an LF. MySQL does not escape it."""

    def find_quoted(self, data: bytes) -> Mask | None:
        """Whether each byte is within quotes or escaped, so that it separates nothing."""
        raw = np.frombuffer(data, np.uint8)
        escapes, _, inside = self._marks(raw)
        inside[escapes + 1] = True
        if self.style is Style.MYSQL:
            inside[raw == CR] = True
        return inside

    def misquoted(self, block: Block) -> Integers:
        """The records with a quote that neither opens nor closes a field, and is not escaped."""
        raw = np.frombuffer(block.data, np.uint8)
        _, quotes, _ = self._marks(raw)
        beside = np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])
        wrong = ~self._is_boundary(raw[beside])
        if self.keeps_cr:
            wrong |= raw[beside] == CR
        return block.record_at(beside[wrong])

    def split(self, data: bytes, width: int, nulls: Sequence[str]) -> list[pa.Array]:
        """The text is not checked: MySQL writes the bytes of a BLOB as they are."""
        raw = np.frombuffer(data, np.uint8)
        escapes, quotes, _ = self._marks(raw)
        if self.style is Style.POSTGRES and np.isin(raw[escapes + 1], list(b"01234567x")).any():
            data = _NUMERIC_ESCAPE.sub(self._spell_out, data)
            raw = np.frombuffer(data, np.uint8)
            escapes, quotes, _ = self._marks(raw)
        protected = self.find_quoted(data)
        assert protected is not None
        ends_line = raw == LF
        before_lf = np.flatnonzero((raw[:-1] == CR) & ends_line[1:] & ~protected[1:])
        before_lf = np.setdiff1d(before_lf, escapes + 1, assume_unique=True)
        if self.keeps_cr:
            before_lf = before_lf[:0]
        separates = ends_line | (raw == ord(self.delimiter)) | (raw == CR)
        separates[before_lf] = False
        ends = np.flatnonzero(separates & ~protected)

        # NULL is known by how the field is written, before its escapes are undone.
        written = _without(raw, ends, before_lf)
        absent = pc.is_in(written, arrays.binary([each.encode() for each in nulls]))
        meant = raw.copy()
        meant[escapes + 1] = _MEANINGS[self.style][raw[escapes + 1]]
        fields = blanked(
            _without(meant, ends, np.concatenate([escapes, quotes, before_lf])), absent
        )
        places = np.arange(0, len(fields), width)
        return [arrays.take(fields, places + index).view(pa.string()) for index in range(width)]

    def _marks(self, raw: Bytes) -> tuple[Integers, Integers, Mask]:
        """The backslashes that escape, the quotes that enclose, and what those enclose."""
        escapes = escaping(raw)
        quotes = np.empty(0, np.int64)
        if self.quotes:
            quotes = np.setdiff1d(np.flatnonzero(raw == QUOTE), escapes + 1, assume_unique=True)
        inside = between(quotes, len(raw))
        if self.style is Style.SPARK:  # It escapes only these two, and only within quotes.
            escapes = escapes[inside[escapes] & np.isin(raw[escapes + 1], (QUOTE, BACKSLASH))]
        return escapes, quotes, inside

    def _spell_out(self, escape: re.Match[bytes]) -> bytes:
        octal, hexadecimal = escape.groups()
        if not (octal or hexadecimal):
            return escape[0]
        byte = bytes([(int(octal, 8) if octal else int(hexadecimal, 16)) & 0xFF])
        return b"\\" + byte if byte in b"\\\r\n" + self.delimiter.encode() else byte


def escaping(raw: Bytes) -> Integers:
    """The backslashes that escape a byte: the first of a run, the third, and so on."""
    starts, ends = runs(raw, BACKSLASH)
    counts = (ends - starts + 1) // 2
    within_run = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    found: Integers = np.repeat(starts, counts) + 2 * within_run
    return found[found + 1 < len(raw)]


def between(quotes: Integers, size: int) -> Mask:
    """For each byte, whether an odd number of the quotes stand at or before it."""
    spans = np.diff(np.concatenate([[0], quotes, [size]]))
    return np.repeat(np.arange(len(spans)) & 1 == 1, spans)


def _without(raw: Bytes, ends: Integers, dropped: Integers) -> pa.Array:
    """The fields that stop at `ends`, less the separators and the bytes at `dropped`."""
    keep = np.ones(len(raw), bool)
    keep[ends] = keep[dropped] = False
    stops = ends - np.arange(len(ends)) - np.searchsorted(np.sort(dropped), ends)
    return arrays.from_bytes(np.concatenate([[0], stops]), raw[keep])
