"""Any DDL is either applied or refused with a message, and a refusal changes nothing."""

import contextlib
import random
import re
from pathlib import Path

import pytest

from spanner_sink import ConfigurationError
from spanner_sink.testing import LocalSpanner
from spanner_sink.testing.embedded import catalog
from spanner_sink.testing.embedded.status import Refusal
from spanner_sink.testing.embedded.storage import Storage
from spanner_sink.testing.embedded.transaction import Transaction
from spanner_sink.testing.lexer import split_statements
from tests.testing.wire import Wire, delete_all, upsert

CHANGES = """
ALTER TABLE conf_parent ADD COLUMN IF NOT EXISTS extra DATE DEFAULT (CURRENT_DATE);
ALTER TABLE conf_parent ALTER COLUMN grade SET DEFAULT (1 + 2);
ALTER TABLE conf_parent ALTER COLUMN stock SET NOT NULL;
ALTER TABLE conf_parent DROP COLUMN seen;
ALTER TABLE conf_parent DROP CONSTRAINT conf_stocked;
ALTER TABLE conf_parent DROP SYNONYM conf_alias;
ALTER TABLE conf_child SET ON DELETE NO ACTION;
ALTER TABLE conf_owner ADD CONSTRAINT named FOREIGN KEY (name) REFERENCES conf_parent (code);
ALTER TABLE conf_owner DROP CONSTRAINT named;
DROP INDEX IF EXISTS conf_by_v;
CREATE ROLE loader;
GRANT INSERT, UPDATE(id) ON TABLE conf_owner, conf_pet TO ROLE loader;
DROP TABLE conf_pet;
DROP TABLE conf_pinned;
"""
ODD_WORDS = ["'", '"', "`", "/*", "\0", "é", "9" * 30, "1e999", "sqlite_master", "''", "b'\\x'"]


def statements(dialect):
    script = (Path(__file__).parents[1] / "conformance" / f"{dialect}.sql").read_text()
    return split_statements(script + CHANGES, dialect == "postgresql")


def shape(storage):
    listing = catalog.Catalog(storage)
    for view in catalog.VIEWS:
        listing.prepare(f"information_schema.{view}", role="")
    views = [f"SELECT * FROM `information_schema.{view}`" for view in catalog.VIEWS]
    return [storage.execute(sql).fetchall() for sql in [*views, "SELECT sql FROM sqlite_master"]]


def mangle(draw, statement, vocabulary):
    words = re.findall(r"\w+|\S", statement)
    for _ in range(draw.choice([1, 1, 2, 4])):
        at = draw.randrange(len(words) + 1)
        source = draw.choice([vocabulary, vocabulary, words or ODD_WORDS, ODD_WORDS])
        start = draw.randrange(len(source))
        words[at : at + draw.choice([0, 1, 1, 3, 99])] = source[start : start + draw.randrange(4)]
    return " ".join(words).replace("= >", "=>").replace("> =", ">=")


def fuzz(dialect, seed):
    """Runs a schema's history with mangled statements mixed in. Returns how many were taken."""
    draw = random.Random(seed)
    history = statements(dialect)
    vocabulary = re.findall(r"\w+|\S", " ".join(statements("googlesql") + statements("postgresql")))
    storage = Storage(dialect == "postgresql")
    taken = 0
    for original in history:
        for statement in [*(mangle(draw, original, vocabulary) for _ in range(4)), original]:
            before = shape(storage)
            try:
                storage.change_schema(statement, {})
                taken += statement is not original
            except Refusal:
                assert shape(storage) == before, statement
        for table in storage.schema.tables.values():
            row = {c.name: 1 for c in table.columns.values() if not (c.nullable or c.generated)}
            for mutation in (delete_all(table.name), upsert(table.name, **row)):
                with contextlib.suppress(Refusal):
                    Transaction(storage, "2030-01-01T00:00:00.000000000Z", 99).apply([mutation])
    storage.connection.close()
    return taken


@pytest.mark.parametrize("dialect", ["googlesql", "postgresql"])
@pytest.mark.parametrize("seeds", [1, pytest.param(25, marks=pytest.mark.slow)])
def test_mangled_statements_are_applied_or_refused_whole(dialect, seeds):
    assert sum(fuzz(dialect, seed) for seed in range(seeds)) > 0


@pytest.mark.parametrize("dialect", ["googlesql", "postgresql"])
def test_every_unmangled_statement_is_applied(dialect):
    with LocalSpanner(";".join(statements(dialect)), engine="embedded", dialect=dialect) as local:
        Wire.to(local).commit(upsert("conf_parent", id=1, name="a", stock=-1))
        assert local.rows("conf_parent", ["grade", "stock"]) == [(3, -1)]


def test_tables_are_limited(monkeypatch):
    monkeypatch.setattr("spanner_sink.testing.embedded.ddl.MAX_TABLES", 3)
    with pytest.raises(ConfigurationError, match="more than 3 tables"):
        LocalSpanner(";".join(statements("googlesql")), engine="embedded").__enter__()


def table(columns, tail=""):
    return f"CREATE TABLE T (id INT64, {columns}) PRIMARY KEY (id){tail}"


REFUSED = {
    "missing bracket": ("CREATE TABLE T (id INT64", "Expected , or ) but found the end"),
    "other dialect": ("CREATE TABLE t (id bigint PRIMARY KEY)", "the type bigint"),
    "search index": ("CREATE SEARCH INDEX i ON T (t)", "begin CREATE SEARCH INDEX"),
    "unknown function": (table("h INT64 AS (FARM_FINGERPRINT(id))"), "FARM_FINGERPRINT"),
    "unknown name": (table("CHECK (`nope` > 0)"), "nope"),
    "cycle": (table("a INT64 AS (b), b INT64 AS (a)"), "cycle"),
    "own parent": (table("", ", INTERLEAVE IN PARENT T"), "other than itself"),
    "deep brackets": (table(f"CHECK ({'(' * 50_000}1{')' * 50_000})"), "expression"),
    "many columns": (table(", ".join(f"c{i} BOOL" for i in range(2000))), "more than 1024"),
    "many checks": (table("CHECK (id > 0)," * 2000), "more than 1024 constraints"),
    "many aliases": (table(f"CHECK ({'(a AS b)' * 20_000})"), "expression"),
    "huge length": (table(f"s STRING({'9' * 9000})"), "Bad length"),
    "open quotes": ("'\\" * 200_000, "statements that begin"),
    "too long": (" " * 3_000_000, "longer than"),
}


@pytest.mark.parametrize(("ddl", "message"), REFUSED.values(), ids=REFUSED)
def test_refusal_names_its_cause(ddl, message):
    with pytest.raises(ConfigurationError, match=re.escape(message)) as caught:
        LocalSpanner(ddl, engine="embedded").__enter__()
    assert len(str(caught.value)) < 1000
