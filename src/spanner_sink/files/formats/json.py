"""JSON in any layout: an array of objects, indented objects, or one object a line.

The first two are cut into one object a line as they stream past, and read as JSON Lines.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spanner_sink.files.batch import Batch
from spanner_sink.files.formats import Format, Sampler, jsonl
from spanner_sink.files.settings import InputError, Settings
from spanner_sink.files.source import Source
from spanner_sink.files.target import Target
from spanner_sink.files.text.escapes import between, escaping
from spanner_sink.files.text.json_lines import is_document
from spanner_sink.files.text.quoting import QUOTE
from spanner_sink.files.text.records import CR, LF, Block, Text

_SPACE, _TAB, _COMMA = b" \t,"
_STEP = np.zeros(256, np.int8)
_STEP[list(b"[{")], _STEP[list(b"]}")] = 1, -1


def read(source: Source, target: Target, after: int) -> Iterator[Batch]:
    return jsonl.read_blocks(_blocks(source, target.settings, after), target)


def survey(source: Source, sampler: Sampler) -> None:
    jsonl.survey_blocks(_blocks(source, sampler.settings, 0), source, sampler)


def _blocks(source: Source, settings: Settings, after: int) -> Iterator[Block]:
    with source.open() as stream:
        text = Text(stream, source.name, settings)
        if is_document(start := text.head()):
            source.unit = "record"
            lines = _Lines(text.chunks(), start.lstrip().startswith(b"["), source.name)
            text = Text(lines, source.name, replace(settings, encoding=None, skip_lines=0))
            text.unit = source.unit
        yield from text.blocks(after)


class _Lines:
    """A stream with a line end after each record and nowhere else. It validates no record."""

    def __init__(self, chunks: Iterator[bytes], array: bool, name: str) -> None:
        self._chunks, self._array, self._name = chunks, array, name
        self._depth = 0
        self._quoted = False
        self._held = b""
        """A final backslash, whose meaning lies in the next chunk."""
        self._last = LF

    def read(self, size: int) -> bytes:
        for chunk in self._chunks:
            if lines := self._cut(self._held + chunk):
                return lines
        if self._depth or self._quoted:
            raise InputError(f"Cannot read {self._name}: it ends within a JSON value")
        return b""

    def _cut(self, data: bytes) -> bytes:
        self._held = b"\\" * ((len(data) - len(data.rstrip(b"\\"))) % 2)
        raw = np.frombuffer(data, np.uint8)[: len(data) - len(self._held)].copy()
        if not len(raw):
            return b""
        quotes = np.setdiff1d(np.flatnonzero(raw == QUOTE), escaping(raw) + 1, assume_unique=True)
        outside = between(quotes, len(raw)) == self._quoted
        breaks = (raw == LF) | (raw == CR)
        marks = np.flatnonzero(((_STEP[raw] != 0) | (raw == _COMMA)) & outside)
        steps = _STEP[raw[marks]]
        depth = self._depth + steps.cumsum()
        if (breaks & ~outside).any() or (depth < 0).any():
            raise InputError(f"{self._name} is not valid JSON: a quote or bracket has no partner")
        self._quoted ^= bool(len(quotes) % 2)
        self._depth = int(depth[-1]) if len(depth) else self._depth

        raw[(breaks | (raw == _TAB)) & outside] = _SPACE
        if self._array:
            outermost = (depth == 0) | ((depth == 1) & (steps == 1))
            raw[marks[outermost | ((depth == 1) & (steps == 0))]] = LF
        else:
            after = marks[(depth == 0) & (steps == -1)] + 1
            raw, outside = np.insert(raw, after, LF), np.insert(outside, after, True)
        # Indentation goes, though one space stays between tokens. Then the empty lines go.
        space = (raw == _SPACE) & outside
        gap = space | (raw == LF)
        raw = raw[~(space & np.append(self._last in (LF, _SPACE), gap[:-1]))]
        ends = raw == LF
        if len(raw):
            raw = raw[~(ends & np.append(self._last == LF, ends[:-1]))]
        self._last = int(raw[-1]) if len(raw) else self._last
        return bytes(raw)


FORMAT = Format(extensions=(".json",), unit="line", read=read, survey=survey, ragged=True)
