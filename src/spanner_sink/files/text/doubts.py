"""Signs that a file read with no --style was written by a program with escapes of its own.

Each is text that one program would mean in one way and another in another, so it stops the load.
"""

import re

import numpy as np

from spanner_sink.files.settings import InputError, Settings
from spanner_sink.files.source import Source
from spanner_sink.files.text.escapes import BACKSLASH, escaping
from spanner_sink.files.text.header import Header
from spanner_sink.files.text.quoting import QUOTE
from spanner_sink.files.text.records import Block

AS_IT_STANDS = "or --style plain to load the text as it stands"
_DATABASES = f"pass --style postgres or --style mysql if one of them wrote the file, {AS_IT_STANDS}"
_ESCAPED = list(b"\\0bfnrtvZN\t\r\n")
_NEEDLESS_QUOTES = re.compile(rb'(?:^|\t)"[^"\t\r\n]+"(?=[\t\r\n])', re.MULTILINE)
_SPARK_PART = re.compile(r"part-\d{5}")


def check(block: Block, header: Header, source: Source, settings: Settings) -> None:
    if settings.style is not None:
        return

    def stop(offset: int, doubt: str) -> InputError:
        (record,) = block.record_at(np.array([offset]))
        return InputError(f"{source.place(block.lines[record])}: {doubt}")

    tabs = header.dialect.delimiter == "\t"
    if b"\\" in block.data:
        raw = np.frombuffer(block.data, np.uint8)
        escapes = escaping(raw)
        if tabs:
            if "\\N" in settings.null:
                escapes = escapes[raw[escapes + 1] != ord("N")]
            # A database escapes every backslash, so one that escapes nothing rules it out.
            if len(escapes) and np.isin(raw[escapes + 1], _ESCAPED).all():
                raise stop(escapes[0], f"a backslash that may be an escape; {_DATABASES}")
        elif block.quoted is not None and _SPARK_PART.match(source.stem):
            escapes = escapes[block.quoted[escapes] & np.isin(raw[escapes + 1], (BACKSLASH, QUOTE))]
            if len(escapes):
                doubt = f"a backslash that may be an escape; pass --style spark, {AS_IT_STANDS}"
                raise stop(escapes[0], doubt)
    quotes_all = '"' in (header.line or "")
    if tabs and block.quoted is not None and not quotes_all:  # noqa: SIM102
        if found := _NEEDLESS_QUOTES.search(block.data):
            doubt = (
                "quotes that may be part of the value; pass --style postgres, --style mysql or "
                "--no-quotes if they are, or --style plain if they only enclose it"
            )
            raise stop(found.end() - 1, doubt)


def null_word(place: str, column: str, word: str) -> InputError:
    return InputError(
        f"{place}, column {column}: {word} may be NULL or text; pass --null '{word}' or "
        f"--style mysql if it is NULL, {AS_IT_STANDS}"
    )
