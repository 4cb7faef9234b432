"""Cuts SQL text into tokens and statements."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# Possessive repeats keep the scan linear on text that never closes its quote.
_COMMON = r"""
    (?P<skip>\s++|--[^\n]*+|/\*.*?(?:\*/|\Z){comment})
    |(?P<string>{string})
    |(?P<quoted>{quoted})
    |(?P<number>(?:\d++\.?+\d*+|\.\d++)(?:[eE][+-]?\d++)?+)
    |(?P<word>[A-Za-z_][A-Za-z0-9_]*+)
    |(?P<parameter>{parameter})
    |(?P<unclosed>['"`].*+)
    |(?P<symbol><=|>=|<>|!=|=>|\|\||::|.)
"""
_GOOGLESQL = re.compile(
    _COMMON.format(
        comment=r"|\#[^\n]*+",
        string=r"[bBrR]{0,2}(?:"
        + "|".join(rf"{q}{{3}}(?:\\.|(?!{q}{{3}})[^\\])*+{q}{{3}}" for q in "'\"")
        + r"""|'(?:\\.|[^\\'])*+'|"(?:\\.|[^\\"])*+")""",
        quoted=r"`[^`]*+`",
        parameter=r"@[A-Za-z_][A-Za-z0-9_]*+",
    ),
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_POSTGRESQL = re.compile(
    _COMMON.format(
        comment="", string=r"'(?:''|[^'])*+'", quoted=r'"(?:""|[^"])*+"', parameter=r"\$\d++"
    ),
    re.VERBOSE | re.DOTALL | re.ASCII,
)


class Token(NamedTuple):
    kind: str
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def tokenize(text: str, postgresql: bool) -> Iterator[Token]:
    for match in (_POSTGRESQL if postgresql else _GOOGLESQL).finditer(text):
        if match.lastgroup != "skip":
            yield Token(str(match.lastgroup), match.group(), match.start())


def split_statements(script: str, postgresql: bool) -> list[str]:
    """Splits at semicolons. Comments go, because the emulator does not know every kind."""
    script = script.removeprefix("\ufeff")
    statements: list[list[str]] = [[]]
    end = 0
    for token in tokenize(script, postgresql):
        gap, end = script[end : token.start], token.end
        if token.text == ";":
            statements.append([])
        else:
            statements[-1] += " " if gap.strip() else gap, token.text
    return ["".join(pieces[1:]) for pieces in statements if pieces]
