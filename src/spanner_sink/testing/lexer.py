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
    """Splits at semicolons, and drops the comments and blank statements between them."""
    script = script.removeprefix("\ufeff")
    statements = []
    start = end = None
    for token in tokenize(script, postgresql):
        if token.text != ";":
            start, end = token.start if start is None else start, token.end
        elif start is not None:
            statements.append(script[start:end])
            start = None
    return statements if start is None else [*statements, script[start:end]]
