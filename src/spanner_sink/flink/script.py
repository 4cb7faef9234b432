"""Cutting a SQL script at its semicolons. Flink's parser takes one statement at a time."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# An unclosed quote or comment runs to the end, for Flink's parser to complain of.
_TOKEN = re.compile(
    r"""(?P<comment>(?:--|//)[^\r\n]*|/\*.*?\*/)|'[^']*'?|`[^`]*`?|"[^"]*"?|/\*.*|\w+|\S""",
    re.DOTALL,
)


class Statement(NamedTuple):
    text: str
    line: int
    """Where in the script it starts, from 1."""
    keyword: str
    """Its first word, in upper case."""


def split_script(script: str) -> Iterator[Statement]:
    """The statements in order. `STATEMENT SET BEGIN ... END` is one, semicolons and all."""
    script = script.removeprefix("\ufeff")
    tokens = [token for token in _TOKEN.finditer(script) if token.lastgroup != "comment"]
    words = [token[0].upper() for token in tokens]
    first, line, counted, in_set = 0, 1, 0, False
    for index, word in enumerate([*words, ";"]):
        if word == "BEGIN" and words[max(first, index - 2) : index] == ["STATEMENT", "SET"]:
            in_set = True
        elif word == "END" and words[index - 1] == ";":
            in_set = False
        elif word == ";" and (not in_set or index == len(words)):
            if index > first:
                start = tokens[first].start()
                line += script.count("\n", counted, start)
                counted = start
                yield Statement(script[start : tokens[index - 1].end()], line, words[first])
            first = index + 1
