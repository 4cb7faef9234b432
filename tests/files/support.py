"""Runs the command line against a local Spanner."""

import io
import json
import sys
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import fastavro
import openpyxl
from hypothesis import settings
from pyarrow import orc, parquet

from spanner_sink import DeadLetters, Mutation, SpannerWriter, cli
from spanner_sink.files.choices import Choices
from spanner_sink.files.discovery import Inputs
from spanner_sink.files.settings import Settings
from spanner_sink.files.summary import Summary
from spanner_sink.files.target import Target

quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)

COMMAND = [sys.executable, "-m", "spanner_sink"]
TABLES = {
    "Items": """(
        Id INT64 NOT NULL, Name STRING(MAX), Amount NUMERIC, Ratio FLOAT64, Active BOOL, Day DATE,
        Seen TIMESTAMP, Data BYTES(MAX), Doc JSON, Tags ARRAY<STRING(MAX)>, Counts ARRAY<INT64>,
        Docs ARRAY<JSON>, Blobs ARRAY<BYTES(MAX)>
    ) PRIMARY KEY (Id)""",
    "People": """(
        Id INT64 NOT NULL, Name STRING(10) NOT NULL, Note STRING(MAX),
        Low STRING(10) AS (LOWER(Name)) STORED
    ) PRIMARY KEY (Id)""",
    "Pets": """(Id INT64 NOT NULL, Pet INT64 NOT NULL) PRIMARY KEY (Id, Pet),
        INTERLEAVE IN PARENT People ON DELETE CASCADE""",
    "Visits": """(
        Visit INT64, Person INT64, CONSTRAINT Visitor FOREIGN KEY (Person) REFERENCES People (Id)
    ) PRIMARY KEY (Visit)""",
}
DDL = ";".join(f"CREATE TABLE {name} {body}" for name, body in TABLES.items())


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def summary(self):
        return json.loads(self.out)

    @property
    def counts(self):
        return tuple(self.summary[name] for name in ("read", "written", "refused", "skipped"))


def run(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            cli.run([str(argument) for argument in arguments])
        except SystemExit as stop:
            return Result(stop.code, out.getvalue(), err.getvalue())
    raise AssertionError("the command did not exit")


class Database:
    def __init__(self, local):
        self.local = local
        self.flags = ["--database", local.database, "--emulator-endpoint", local.endpoint]

    def load(self, files, *flags, code=0):
        """`files` is a name, or maps names to the contents to give them."""
        if isinstance(files, dict):
            put(files)
        names = [files] if isinstance(files, str) else files
        return self._run("load", *names, *flags, code=code)

    def replay(self, *flags, code=0):
        return self._run("replay", "letters", *flags, code=code)

    def rows(self, table, columns=None):
        return self.local.rows(table, columns and columns.split(","))

    def clear(self):
        with SpannerWriter(self.local.database, emulator_endpoint=self.local.endpoint) as writer:
            for table in reversed(TABLES):
                writer.write(Mutation.delete_all(table))

    def _run(self, *arguments, code):
        result = run(*arguments, *self.flags, "--json")
        assert result.code == code, result
        return result


def target_for(path, table, **settings):
    """For tests that call a format's reader directly."""
    settings = Settings(**settings)
    (source,) = Inputs([str(path)], settings, table.name, Counter()).sources
    return Target(source, table, Choices(settings), Summary())


KEEP = ("--dead-letters", "letters")


def letters():
    return sorted(DeadLetters("letters"), key=lambda each: (each.source, each.position))


def json_lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def put(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def _written(write):
    sink = io.BytesIO()
    write(sink)
    return sink.getvalue()


def as_parquet(table, **options):
    return _written(lambda sink: parquet.write_table(table, sink, **options))


def as_orc(table, **options):
    return _written(lambda sink: orc.write_table(table, sink, **options))


def as_avro(fields, rows, properties=None, **options):
    """A field is its type, or if it has a `sqlType`, its whole definition."""
    whole = [
        {"name": name, **(each if "sqlType" in each else {"type": each})}
        for name, each in fields.items()
    ]
    schema = {"type": "record", "name": "Row", "fields": whole, **(properties or {})}
    return _written(lambda sink: fastavro.writer(sink, schema, rows, **options))


def as_workbook(sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return _written(book.save)


def spanner_export():
    """People, Pets and a view, laid out as Spanner's export job does."""

    def table(name, *key):
        parts = {f"spannerPrimaryKey_{at}": f"`{part}` ASC" for at, part in enumerate(key)}
        about = {"spannerName": name, "spannerPrimaryKey": ",".join(parts.values())}
        return {"googleStorage": "CloudSpanner", **about, **parts}

    number = {"type": "long", "sqlType": "INT64"}
    people = {
        "Id": number,
        "Name": {"type": "string", "sqlType": "STRING(10)"},
        "Low": {"type": "null", "sqlType": "STRING(10)", "generationExpression": "LOWER(Name)"},
    }
    files = {
        f"People.avro-0000{at}-of-00002": as_avro(people, [row], table("People", "Id"))
        for at, row in enumerate([{"Id": 1, "Name": "Ann"}, {"Id": 2, "Name": "Bo"}])
    }
    view = {"googleStorage": "CloudSpanner", "spannerViewQuery": "SELECT 1"}
    files |= {
        "Pets.avro-00000-of-00001": as_avro(
            {"Id": number, "Pet": number}, [{"Id": 2, "Pet": 7}], table("Pets", "Id", "Pet")
        ),
        "Seen.avro-00000-of-00001": as_avro({}, [], view),
        "People-manifest.json": "{}",
        "spanner-export.json": "{}",
    }
    return {f"export/{name}": content for name, content in files.items()}
