"""Finds a delimited file's quotes and separators as Arrow's parser would, without a loop."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import csv

from spanner_sink.files.text.records import CR, LF, Block, Bytes, Integers, Mask

QUOTE, _SPACE = b'" '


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
        starts, ends = runs(raw, QUOTE)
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
        starts, ends = runs(raw, QUOTE)
        in_field = block.quoted[starts - 1] | self._starts_field(raw, starts)
        wrong = in_field & ~block.quoted[starts] & ~self._is_boundary(raw[ends])
        return block.record_at(starts[wrong])

    def split(self, data: bytes, width: int, nulls: Sequence[str]) -> list[pa.Array]:
        """The columns of whole records of `width` fields. Only an unquoted field can be NULL."""
        if self.padded:
            data = self._unpadded(data)
        names = [str(index) for index in range(width)]
        # The first line keeps Arrow from taking a leading U+FEFF in a value for a byte-order mark.
        data = self.delimiter.encode() * (width - 1) + b"\n" + data
        parsed = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char=self.quotes and '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                check_utf8=False,
                null_values=list(nulls),
                strings_can_be_null=bool(nulls),
                quoted_strings_can_be_null=False,
            ),
        )
        return [column.chunk(0)[1:] for column in parsed.combine_chunks().columns]

    def _unpadded(self, data: bytes) -> bytes:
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


def runs(raw: Bytes, byte: int) -> tuple[Integers, Integers]:
    """Where each run of this byte starts, and where it has ended."""
    found = np.flatnonzero(raw == byte)
    apart = np.diff(found) > 1
    if apart.all():
        return found, found + 1
    return found[np.append(True, apart)], found[np.append(apart, True)] + 1


def _last_not_space(raw: Bytes) -> Integers:
    return np.maximum.accumulate(np.arange(len(raw), dtype=np.int32) * (raw != _SPACE))
