"""A real PostgreSQL's exports load with one command each, and match it cell for cell."""

import json
from datetime import date, datetime
from decimal import Decimal
from operator import itemgetter
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet

from spanner_sink.testing import LocalSpanner
from tests.end_to_end.install import postgres_programs
from tests.end_to_end.servers import postgres
from tests.files.support import Database

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not postgres_programs(), reason="needs PostgreSQL's server programs"),
]

# By PostgreSQL's name: Spanner's type, Arrow's, and how to read the value from `row_to_json`.
TYPES = {
    "int8": ("INT64", pa.int64(), int),
    "text": ("STRING(MAX)", pa.string(), str),
    "uuid": ("STRING(36)", pa.string(), str),
    "bool": ("BOOL", pa.bool_(), bool),
    "bytea": ("BYTES(MAX)", pa.binary(), lambda text: bytes.fromhex(text[2:])),
    "date": ("DATE", pa.date32(), date.fromisoformat),
    "timestamptz": ("TIMESTAMP", pa.timestamp("us", "UTC"), datetime.fromisoformat),
    "numeric": ("NUMERIC", pa.decimal128(20, 4), Decimal),
    "float8": ("FLOAT64", pa.float64(), float),
    "jsonb": (
        "JSON",
        pa.string(),
        lambda value: json.dumps(
            value, default=float, sort_keys=True, separators=(",", ":"), ensure_ascii=False
        ),
    ),
    "_text": ("ARRAY<STRING(MAX)>", pa.list_(pa.string()), list),
    "_int8": ("ARRAY<INT64>", pa.list_(pa.int64()), list),
}
PARTITIONS = {"orders": ["region"], "cities": ["country"], "order_lines": ["line"]}


class Shop:
    def __init__(self, server):
        self.server = server
        server.run(Path(__file__).with_name("shop.sql").read_text(encoding="utf-8"))
        server.run("DROP TABLE awkward")
        self.columns, self.keys, self.references = {}, {}, []
        for table, name, kind, nullable in self._ask(
            "SELECT table_name, column_name, udt_name, is_nullable FROM information_schema.columns "
            "WHERE table_schema = 'public' ORDER BY ordinal_position"
        ):
            self.columns.setdefault(table, {})[name] = (*TYPES[kind], nullable == "YES")
        for table, text in self._ask(
            "SELECT conrelid::regclass, pg_get_constraintdef(oid) FROM pg_constraint "
            "WHERE connamespace = 'public'::regnamespace"
        ):
            if text.startswith("PRIMARY KEY"):
                self.keys[table] = text.partition("(")[2].rstrip(")").replace(" ", "")
            elif text.startswith("FOREIGN KEY"):
                self.references.append(f"ALTER TABLE {table} ADD {text.partition(' DEFER')[0]}")

    def _ask(self, sql):
        return [line.split("|") for line in self.server.run(sql).splitlines()]

    def ddl(self):
        statements = []
        for table, columns in self.columns.items():
            parts = [f"{n} {c[0]}{'' if c[3] else ' NOT NULL'}" for n, c in columns.items()]
            statements.append(
                f"CREATE TABLE {table} ({', '.join(parts)}) PRIMARY KEY ({self.keys[table]})"
            )
        return ";".join(statements + self.references)

    def rows(self, table):
        return [
            tuple(None if row[n] is None else c[2](row[n]) for n, c in self.columns[table].items())
            for row in self.server.rows(table, parse_float=Decimal)
        ]

    def copy(self, extension, options):
        for table in self.columns:
            self.server.run(f"\\copy {table} TO 'export/{table}{extension}' {options}")

    def write_parquet(self):
        for table, columns in self.columns.items():
            schema = pa.schema({name: column[1] for name, column in columns.items()})
            records = [dict(zip(columns, row, strict=True)) for row in self.rows(table)]
            data, directory = pa.Table.from_pylist(records, schema), Path("export", table)
            if table in PARTITIONS:
                parquet.write_to_dataset(data, directory, partition_cols=PARTITIONS[table])
            else:
                directory.mkdir()
                parquet.write_table(data, directory / "part-00000.snappy.parquet")
            (directory / "_SUCCESS").touch()

    def check(self, local):
        assert len(self.columns) == 11
        for table, columns in self.columns.items():
            key = itemgetter(*map(list(columns).index, self.keys[table].split(",")))
            stored = local.rows(table, list(columns))
            assert sorted(stored, key=key) == sorted(self.rows(table), key=key), table


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with postgres(tmp_path_factory.mktemp("postgres")) as server:
        yield Shop(server)


@pytest.fixture(autouse=True)
def export(scratch):
    Path("export").mkdir()


@pytest.mark.parametrize(
    ("extension", "options", "flags"),
    [
        (".csv", "CSV HEADER", ["--style", "postgres"]),
        (".csv", "CSV HEADER FORCE QUOTE *", []),
        (".txt", "", ["--style", "postgres"]),
        (".parquet", None, []),
    ],
)
def test_into_its_own_schema(shop, extension, options, flags):
    shop.write_parquet() if options is None else shop.copy(extension, options)
    with LocalSpanner(shop.ddl()) as local:
        Database(local).load("export", *flags)
        shop.check(local)


@pytest.mark.parametrize("keyed", [False, True])
def test_from_parquet_into_an_empty_database(shop, keyed):
    shop.write_parquet()
    keys = [f"--key={table}={key}" for table, key in shop.keys.items() if keyed]
    with LocalSpanner() as local:
        Database(local).load("export", "--create", *keys)
        shop.check(local)
