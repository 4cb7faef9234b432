"""A cursor over the tokens of one DDL statement, and the phrases that statements share."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from spanner_sink.testing.embedded.dialect import identifier, translate
from spanner_sink.testing.embedded.model import Expression, Schema
from spanner_sink.testing.embedded.status import Refusal, invalid, lacks
from spanner_sink.testing.embedded.values import MAX_LENGTH, Type
from spanner_sink.testing.lexer import Token, tokenize

T = TypeVar("T")

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")
_GOOGLESQL_TYPES = {
    **{kind: kind for kind in ("BOOL", "INT64", "FLOAT32", "FLOAT64", "NUMERIC")},
    **{kind: kind for kind in ("STRING", "BYTES", "DATE", "TIMESTAMP", "JSON", "UUID")},
}
_POSTGRESQL_TYPES = {
    **dict.fromkeys(["BOOLEAN", "BOOL"], "BOOL"),
    **dict.fromkeys(["BIGINT", "INT8", "INTEGER", "INT"], "INT64"),
    **dict.fromkeys(["REAL", "FLOAT4"], "FLOAT32"),
    **dict.fromkeys(["DOUBLE PRECISION", "FLOAT8", "FLOAT"], "FLOAT64"),
    **dict.fromkeys(["NUMERIC", "DECIMAL"], "PG_NUMERIC"),
    **dict.fromkeys(["TEXT", "VARCHAR", "CHARACTER VARYING"], "STRING"),
    **dict.fromkeys(["TIMESTAMPTZ", "TIMESTAMP WITH TIME ZONE"], "TIMESTAMP"),
    "BYTEA": "BYTES",
    "DATE": "DATE",
    "JSONB": "PG_JSONB",
    "UUID": "UUID",
}
# A PostgreSQL default has no brackets, so it ends where the next part of the column begins.
_AFTER_DEFAULT = {",", "NOT", "PRIMARY", "REFERENCES", "CHECK", "CONSTRAINT", "GENERATED", "ON"}


class Cursor:
    def __init__(self, statement: str, schema: Schema) -> None:
        self.statement = statement
        self.schema = schema
        self.postgresql = schema.postgresql
        self.tokens = list(tokenize(statement, self.postgresql))
        self.words = [token.text.upper() for token in self.tokens]
        self.position = 0

    @property
    def done(self) -> bool:
        return self.position >= len(self.tokens)

    def sees(self, phrase: str) -> bool:
        words = phrase.split()
        return self.words[self.position : self.position + len(words)] == words

    def accept(self, *phrases: str) -> str | None:
        for phrase in phrases:
            if self.sees(phrase):
                self.position += len(phrase.split())
                return phrase
        return None

    def expect(self, *phrases: str) -> str:
        if phrase := self.accept(*phrases):
            return phrase
        raise self.unexpected(" or ".join(phrases))

    def unexpected(self, wanted: str) -> Refusal:
        found = "the end" if self.done else self.tokens[self.position].text[:40]
        return invalid(f"Expected {wanted} but found {found}")

    def take(self, wanted: str, *kinds: str) -> Token:
        if self.done or self.tokens[self.position].kind not in kinds:
            raise self.unexpected(wanted)
        self.position += 1
        return self.tokens[self.position - 1]

    def name(self) -> str:
        name = identifier(self.take("a name", "word", "quoted"), self.postgresql)
        if not _NAME.fullmatch(name):
            raise invalid(f"Name not valid: {name}")
        return name

    def path(self) -> str:
        """A dotted name, less PostgreSQL's default schema."""
        if not self.postgresql and not self.done and self.tokens[self.position].kind == "quoted":
            text = self.tokens[self.position].text[1:-1]
            if "." in text and all(map(_NAME.fullmatch, text.split("."))):
                self.position += 1
                return text
        names = [self.name()]
        while self.accept("."):
            names.append(self.name())
        path = ".".join(names)
        return path.removeprefix("public.") if self.postgresql else path

    def listed(self, item: Callable[[], T]) -> list[T]:
        """Items in brackets, with commas between them and maybe after the last."""
        self.expect("(")
        items = []
        while not self.accept(")"):
            items.append(item())
            if not self.sees(")") and not self.accept(","):
                raise self.unexpected(", or )")
        return items

    def count(self, most: int) -> int:
        text = self.take("a number", "number").text
        if not (text.isdigit() and len(text) < 10 and 1 <= int(text) <= most):
            raise invalid(f"Bad length {text}: the allowed range is [1, {most}]")
        return int(text)

    def span(self, bracketed: bool = True) -> list[Token]:
        """The tokens inside brackets, or those of a PostgreSQL default."""
        if bracketed:
            self.expect("(")
        start, depth = self.position, 0
        while not self.done:
            word = self.words[self.position]
            if not depth and (word in (")", "]") or (not bracketed and word in _AFTER_DEFAULT)):
                break
            depth += (word in ("(", "[")) - (word in (")", "]"))
            self.position += 1
        tokens = self.tokens[start : self.position]
        if not tokens or depth:
            raise self.unexpected("an expression")
        if bracketed:
            self.expect(")")
        return tokens

    def expression(self, bracketed: bool = True) -> Expression:
        tokens = self.span(bracketed)
        if any(token.text.upper() in ("SELECT", "VALUES") for token in tokens):
            raise invalid("Cannot use a subquery in a default, generated column or CHECK")
        names = [token for token in tokens if token.kind in ("word", "quoted")]
        return Expression(
            self.statement[tokens[0].start : tokens[-1].end],
            " ".join(translate(tokens, self.postgresql)),
            frozenset(identifier(token, self.postgresql).lower() for token in names),
        )

    def type(self) -> Type:
        if self.postgresql:
            type_ = self._scalar(_POSTGRESQL_TYPES)
            type_ = replace(type_, array=bool(self.accept("[ ]")))
            vector = self.accept("VECTOR LENGTH")
        elif self.accept("ARRAY <"):
            type_ = replace(self._scalar(_GOOGLESQL_TYPES), array=True)
            self.expect(">")
            vector = self.accept("( VECTOR_LENGTH =>")
        else:
            return self._scalar(_GOOGLESQL_TYPES)
        if vector:
            if not (type_.array and type_.kind.startswith("FLOAT")):
                raise invalid("Only an array of floats can have a vector length")
            type_ = replace(type_, vector_length=self.count(2**20))
            if not self.postgresql:
                self.expect(")")
        return type_

    def _scalar(self, kinds: dict[str, str]) -> Type:
        if not (spelling := self.accept(*kinds)):
            name = self.path()
            if name not in self.schema.proto_bundle:
                raise lacks(f"the type {name}")
            return Type(self.schema.proto_bundle[name], proto_name=name)
        kind, length = kinds[spelling], None
        if kind in MAX_LENGTH and (not self.postgresql or self.sees("(")):
            self.expect("(")
            length = None if self.accept("MAX") else self.count(MAX_LENGTH[kind])
            self.expect(")")
        return Type(kind, length=length)
