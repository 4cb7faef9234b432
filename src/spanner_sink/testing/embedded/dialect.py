"""Respells simple Spanner SQL for SQLite, token by token, and adds the functions it lacks."""

import ast
import decimal
import itertools
import math
import re
import sqlite3
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from spanner_sink.testing.embedded.model import quote
from spanner_sink.testing.embedded.status import invalid, lacks
from spanner_sink.testing.embedded.values import (
    COMMIT_TIMESTAMP,
    EXACT,
    timestamp_literal,
)
from spanner_sink.testing.lexer import Token

_CASTS = {
    **dict.fromkeys(["STRING", "TEXT", "VARCHAR"], "TEXT"),
    **dict.fromkeys(["INT64", "BIGINT"], "INTEGER"),
    **dict.fromkeys(["FLOAT64", "FLOAT8"], "REAL"),
}
_TYPED_LITERALS = {"DATE", "TIMESTAMP", "TIMESTAMPTZ", "NUMERIC", "JSON", "JSONB"}
_RENAMED = {"IF": "iif", "CURRENT_TIMESTAMP": "now", "CURRENT_DATE": "today"}
_AFTER_TABLE = {"WHERE", "JOIN", "LEFT", "INNER", "CROSS", "ON", "ORDER", "GROUP", "LIMIT", "UNION"}
_QUANTIFIERS = {("=", "ANY", "("): "IN", ("<>", "ALL", "("): "NOT IN", ("!=", "ALL", "("): "NOT IN"}


def identifier(token: Token, postgresql: bool) -> str:
    if token.kind == "quoted":
        return token.text[1:-1].replace('""', '"')
    return token.text.lower() if postgresql else token.text


def _literal(token: Token, postgresql: bool) -> str:
    if postgresql:
        return token.text
    raw = "r" in token.text[:2].lower() and token.text[0].isalpha()
    if not raw and set(re.findall(r"\\(.)", token.text)) - set("abfnrtvxuU0123\\'\""):
        raise lacks(f"an escape in {token.text}")
    try:
        # GoogleSQL quotes and escapes its strings as Python does.
        value = ast.literal_eval(token.text)
    except (SyntaxError, ValueError):
        raise invalid(f"Invalid string literal: {token.text}") from None
    return f"x'{value.hex()}'" if isinstance(value, bytes) else "'" + value.replace("'", "''") + "'"


def _parameter(token: Token, postgresql: bool) -> str:
    return f"p{token.text[1:]}" if postgresql else token.text[1:].lower()


def _unnest(
    tokens: Sequence[Token], words: list[str], start: int, postgresql: bool
) -> tuple[str, int]:
    """An array as a subquery, and how many tokens that replaces. A parameter is held in a table."""
    operator = _QUANTIFIERS.get((words[start], words[start + 1], words[start + 2]), "")
    first = end = words.index("(", start) + 1
    depth = 1
    while depth and end < len(tokens):
        depth += (words[end] == "(") - (words[end] == ")")
        end += 1
    if depth or end == first + 1:
        raise invalid("Expected an array in brackets")
    if tokens[first].kind == "parameter":
        columns, source = "*", quote("@" + _parameter(tokens[first], postgresql))
    else:
        array = " ".join(translate(tokens[first : end - 1], postgresql))
        columns, source = "value", f"json_each({array})"
    if not operator and words[start - 1] != "IN":
        # The alias of an array of scalars also names its one column.
        alias = end + (words[end] == "AS")
        if words[alias] and (words[alias], ".") not in itertools.pairwise(words):
            named = tokens[alias].kind == "word" and words[alias] not in _AFTER_TABLE
            columns = f"value AS {tokens[alias].text}" if named else columns
    return f"{operator} (SELECT {columns} FROM {source})", end - start


def translate(
    tokens: Sequence[Token], postgresql: bool, table_name: Callable[[str], str | None] | None = None
) -> list[str]:
    """The pieces of the SQLite text. `table_name` resolves a name that may be a table's."""
    words = [token.text.upper() for token in tokens] + [""] * 3
    pieces: list[str] = []
    position, casts = 0, "CAST" in words
    while position < len(tokens):
        token, before = tokens[position], words[position - 1]
        word, after, third = words[position : position + 3]
        piece, width = token.text, 1
        if token.kind == "unclosed":
            raise invalid(f"Unclosed quote: {token.text}")
        if token.kind == "string":
            piece = _literal(token, postgresql)
        elif token.kind == "parameter":
            piece = ":" + _parameter(token, postgresql)
        elif (word, after) == ("UNNEST", "(") or (word, after, third) in _QUANTIFIERS:
            piece, width = _unnest(tokens, words, position, postgresql)
        elif (word, after) == ("@", "{") and "}" in words[position:]:
            piece, width = "", words.index("}", position) + 1 - position
        elif (word, after) == ("FOR", "UPDATE"):
            piece, width = "", 2
        elif (word, after) == ("STRUCT", "<") and ">" in words[position:]:
            piece, width = "", words.index(">", position) + 1 - position
        elif (word, after) == ("STRUCT", "("):
            piece = ""
        elif word == "/" and not postgresql:
            piece = "* 1.0 /"
        elif word == "::":
            # Such casts mostly give a literal its type, which SQLite takes from the column.
            if not position or tokens[position - 1].kind not in ("string", "number", "parameter"):
                raise lacks(":: on anything but a literal")
            piece, width = "", 2
        elif word in ("[", "]"):
            piece = "json_array(" if word == "[" else ")"
        elif (word, after) in (("ARRAY", "["), ("SPANNER", ".")):
            piece, width = "", 1 if word == "ARRAY" else 2
        elif word in _TYPED_LITERALS and after[:1] in ("'", '"') and before != "AS":
            piece = ""
        elif word == "SEQUENCE" and before == "(":
            piece, width = "0", 2
        elif word in _RENAMED:
            piece = _RENAMED[word] + ("" if after == "(" else "()")
        elif word in _CASTS and (before, after) == ("AS", ")"):
            piece = _CASTS[word]
        elif (before, after) == ("AS", ")") and casts:
            raise lacks(f"CAST to {word}")
        elif token.kind in ("word", "quoted"):
            name = identifier(token, postgresql)
            piece = quote(name) if token.kind == "quoted" else name
            if table_name and after == "." and third:
                whole = f"{name}.{identifier(tokens[position + 2], postgresql)}"
                if found := table_name(whole):
                    piece, width = quote(found), 3
            elif table_name and before in ("FROM", "JOIN") and (found := table_name(name)):
                piece = quote(found)
        pieces.append(piece)
        position += width
    return pieces


def _by(key: Callable[[str], Any]) -> Callable[[str, str], int]:
    def compare(left: str, right: str) -> int:
        a, b = key(left), key(right)
        return int(a > b) - int(a < b)

    return compare


def _decimal_order(text: str) -> decimal.Decimal:
    return decimal.Decimal("Infinity" if text == "NaN" else text)


class _Sum:
    """SQLite's own would add NUMERIC values, which are text, as floats."""

    total: Any = None

    def step(self, value: Any) -> None:
        if isinstance(value, str):
            self.total = EXACT.add(decimal.Decimal(self.total or 0), decimal.Decimal(value))
        elif value is not None:
            self.total = (self.total or 0) + value

    def finalize(self) -> Any:
        return str(self.total) if isinstance(self.total, decimal.Decimal) else self.total


def _strict(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: None if None in arguments else function(*arguments)


def install(connection: sqlite3.Connection, now: Callable[[], str]) -> None:
    counter = itertools.count(1)

    def next_value(*_: Any) -> int:
        return int(f"{next(counter):063b}"[::-1], 2)

    functions: dict[str, Callable[..., Any]] = {
        "now": now,
        "today": lambda: now()[:10],
        "pending_commit_timestamp": lambda: COMMIT_TIMESTAMP,
        "generate_uuid": lambda: str(uuid.uuid4()),
        "new_uuid": lambda: str(uuid.uuid4()),
        "gen_random_uuid": lambda: str(uuid.uuid4()),
        "get_next_sequence_value": next_value,
        "nextval": next_value,
        "lower": lambda text: text.lower(),
        "upper": lambda text: text.upper(),
        "char_length": len,
        "byte_length": lambda value: len(value.encode() if isinstance(value, str) else value),
        "concat": lambda *parts: parts[0][:0].join(parts),
        "starts_with": lambda text, prefix: text.startswith(prefix),
        "ends_with": lambda text, suffix: text.endswith(suffix),
        "regexp_contains": lambda text, pattern: bool(re.search(pattern, text)),
        "mod": lambda a, b: int(math.copysign(1, a)) * (abs(a) % abs(b)),
        "greatest": max,
        "least": min,
    }
    for name, function in functions.items():
        for arity in (-1, 1, 2):  # SQLite prefers its own function of an exact arity.
            connection.create_function(name, arity, _strict(function))
    connection.create_aggregate("sum", 1, _Sum)
    connection.create_collation("decimal", _by(_decimal_order))
    connection.create_collation("instant", _by(timestamp_literal))
    connection.execute("PRAGMA case_sensitive_like = ON")
