"""What is written: tables and their rows, the same for every contender.

To add a workload, write a function from a row count to Arrow tables and list it in `WORKLOADS`.
Its Spanner tables are derived from the Arrow schemas.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Tables = dict[str, pa.Table]
"""Rows by table name, parents first."""

POISON = "refuse-this-row"
"""The server can be set to refuse any commit that holds this text."""
POISON_EVERY = 1000

_TEXT = pa.string()
_TYPES = {
    pa.int64(): "INT64",
    pa.float64(): "FLOAT64",
    pa.float32(): "FLOAT32",
    pa.bool_(): "BOOL",
    _TEXT: "STRING(MAX)",
    pa.binary(): "BYTES(MAX)",
    pa.decimal128(38, 9): "NUMERIC",
    pa.date32(): "DATE",
    pa.timestamp("us", "UTC"): "TIMESTAMP",
}


@dataclass(frozen=True)
class Workload:
    description: str
    generate: Callable[[int], Tables]
    rows: int
    """Its full size, chosen so that a run takes about a second."""
    endings: Mapping[str, str] = field(default_factory=dict)
    """By table, the DDL after the columns, if it is not just a key on `Id`."""
    types: Mapping[str, str] = field(default_factory=dict)
    """By column, a Spanner type that the Arrow type does not imply."""
    repeats_keys: bool = False
    stored: bool = False
    """Whether the server really stores its rows and checks its constraints, which is slow."""

    def ddl(self) -> Iterator[str]:
        for name, table in self.generate(10).items():
            columns = ", ".join(
                f"{column.name} {self.types.get(column.name) or _spanner_type(column.type)}"
                for column in table.schema
            )
            yield f"CREATE TABLE {name} ({columns}{self.endings.get(name, ') PRIMARY KEY (Id)')}"

    def distinct_rows(self, tables: Tables) -> int:
        if self.repeats_keys:
            return sum(pc.count_distinct(table["Id"]).as_py() for table in tables.values())
        return sum(map(len, tables.values()))


def _spanner_type(arrow: pa.DataType) -> str:
    return f"ARRAY<{_TYPES[arrow.value_type]}>" if pa.types.is_list(arrow) else _TYPES[arrow]


def _rng() -> np.random.Generator:
    return np.random.default_rng(0)


def _letters(rng: np.random.Generator, rows: int, low: int, high: int) -> pa.Array:
    offsets = np.append(0, rng.integers(low, high + 1, rows).cumsum()).astype(np.int32)
    letters = rng.integers(ord("a"), ord("z") + 1, offsets[-1], np.uint8)
    return pa.StringArray.from_buffers(rows, pa.py_buffer(offsets), pa.py_buffer(letters))


def _join(*parts: Any) -> pa.Array:
    texts = (part if isinstance(part, str) else pa.array(part).cast(_TEXT) for part in parts)
    return pc.binary_join_element_wise(*texts, "")


def _orders(ids: np.ndarray) -> pa.Table:
    rng, rows = _rng(), len(ids)
    total = _join(rng.integers(0, 100_000, rows), ".", rng.integers(10, 100, rows))
    micros = 1_700_000_000_000_000 + rng.integers(0, 10**14, rows)
    return pa.table(
        {
            "Id": ids,
            "CustomerId": rng.integers(0, 10**9, rows),
            "Name": _letters(rng, rows, 8, 24),
            "Note": _letters(rng, rows, 20, 60),
            "Score": rng.random(rows),
            "Paid": rng.random(rows) < 0.5,
            "Total": total.cast(pa.decimal128(38, 9)),
            "PlacedAt": pa.array(micros, pa.timestamp("us", "UTC")),
        }
    )


def sequential(rows: int) -> Tables:
    return {"Orders": _orders(np.arange(rows))}


def random_keys(rows: int) -> Tables:
    return {"Orders": _orders(_rng().integers(0, 2**63 - 1, rows))}


def zipf(rows: int) -> Tables:
    keys = 1_000_000
    weights = np.arange(1, keys + 1) ** -0.99
    rng = _rng()
    return {"Orders": _orders(rng.choice(rng.permutation(keys), rows, p=weights / weights.sum()))}


def wide(rows: int) -> Tables:
    kinds = _orders(np.arange(rows)).columns
    return {"Wide": pa.table({"Id": kinds[0]} | {f"C{i}": kinds[1 + i % 7] for i in range(99)})}


def large(rows: int) -> Tables:
    rng = _rng()
    body, blob = (_letters(rng, rows, 10_000, 10_000) for _ in range(2))
    return {"Large": pa.table({"Id": np.arange(rows), "Body": body, "Data": blob.cast("binary")})}


def nested(rows: int) -> Tables:
    rng = _rng()

    def lists(longest: int, values: Callable[[int], Any]) -> pa.Array:
        offsets = np.append(0, rng.integers(0, longest + 1, rows).cumsum())
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values(offsets[-1]))

    name, count = _letters(rng, rows, 8, 24), rng.integers(0, 1000, rows)
    columns = {
        "Id": np.arange(rows),
        "Counts": lists(10, lambda n: rng.integers(0, 10**6, n)),
        "Tags": lists(6, lambda n: _letters(rng, n, 4, 12)),
        "Readings": lists(16, rng.random),
        "Doc": _join('{"name":"', name, '","size":{"count":', count, ',"unit":"kg"},"ok":true}'),
    }
    return {"Nested": pa.table(columns)}


def _family(parent: str, child: str) -> Callable[[int], Tables]:
    def generate(rows: int) -> Tables:
        parents = max(1, rows // 5)
        lines = np.arange(rows - parents)
        children = _orders(lines * parents // max(1, len(lines)))
        return {
            parent: _orders(np.arange(parents)),
            child: children.set_column(1, "LineId", pa.array(lines)),
        }

    return generate


def poisoned(rows: int) -> Tables:
    table = _orders(np.arange(rows))
    bad = np.zeros(rows, bool)
    bad[_rng().choice(rows, rows // POISON_EVERY, replace=False)] = True
    return {"Orders": table.set_column(3, "Note", pc.if_else(bad, POISON, table["Note"]))}


def events(rows: int) -> Tables:
    rng, table = _rng(), _orders(np.arange(rows))
    device = _letters(rng, 1000, 36, 36).take(rng.integers(0, 1000, rows))
    columns = {"Device": device, "PlacedAt": table["PlacedAt"], "Id": table["Id"]}
    for name in ("Name", "Note", "Score", "Paid", "Total"):
        columns[name] = pc.if_else(rng.random(rows) < 0.3, None, table[name])
    return {"Events": pa.table(columns)}


def profiles(rows: int) -> Tables:
    """So many optional columns that few rows have the same ones."""
    rng, kinds = _rng(), _orders(np.arange(rows)).columns
    optional = (pc.if_else(rng.random(rows) < 0.5, None, kinds[1 + i % 7]) for i in range(20))
    return {"Profiles": pa.table({"Id": kinds[0]} | {f"C{i}": c for i, c in enumerate(optional)})}


def vectors(rows: int) -> Tables:
    ends = pa.array(np.arange(rows + 1) * 384, pa.int32())
    embedding = pa.ListArray.from_arrays(ends, _rng().random(rows * 384, np.float32))
    return {"Vectors": pa.table({"Id": np.arange(rows), "Embedding": embedding})}


def accounts(rows: int) -> Tables:
    rng, ids = _rng(), _rng().permutation(rows)
    days = pa.array(rng.integers(0, 20_000, rows, np.int32)).cast(pa.date32())
    email = _join(_letters(rng, rows, 4, 12), ".", ids, "@example.com")
    name = _join("Zoë ", _letters(rng, rows, 4, 16))
    return {"Accounts": pa.table({"Id": ids, "Email": email, "Name": name, "Born": days})}


def links(rows: int) -> Tables:
    rng = _rng()
    return {"Links": pa.table({"Id": rng.integers(0, 10**6, rows), "Other": rng.permutation(rows)})}


def ledger(rows: int) -> Tables:
    rng, orders = _rng(), _orders(np.arange(rows))
    days = pa.array(rng.integers(19_000, 20_000, rows, np.int32)).cast(pa.date32())
    columns = {"Account": rng.integers(0, 5_000, rows), "Day": days, "Id": orders["Id"]}
    for name in ("Net", "Tax", "Fee", "Balance"):
        columns[name] = orders["Total"].take(rng.permutation(rows))
    return {"Ledger": pa.table(columns | {"Digest": _letters(rng, rows, 32, 32).cast("binary")})}


def messages(rows: int) -> Tables:
    rng = _rng()
    thread, body = _letters(rng, rows, 22, 22), _join(_letters(rng, rows, 0, 1_500), " 確認 ✓")
    note = pc.if_else(rng.random(rows) < 0.9, None, _letters(rng, rows, 10, 200))
    return {"Messages": pa.table({"Id": thread, "Body": body, "Note": note})}


def hot_row(rows: int) -> Tables:
    return {"Orders": _orders(np.zeros(rows, np.int64))}


def clicks(rows: int) -> Tables:
    return {"Clicks": _orders(np.arange(rows))}


def teams(rows: int) -> Tables:
    family = _family("Teams", "Players")(rows)
    return {name: table.select([0, 1, 2]) for name, table in family.items()}


def early_players(rows: int) -> Tables:
    """Every tenth child moves to the front, where most come before their parents."""
    tables = teams(rows)
    early = np.arange(len(tables["Players"])) % 10 == 9
    return tables | {"Players": tables["Players"].take(np.argsort(~early, kind="stable"))}


_TEAMS = {"Players": ", FOREIGN KEY (Id) REFERENCES Teams (Id)) PRIMARY KEY (LineId)"}

WORKLOADS = {
    "sequential": Workload("8 columns, sequential keys", sequential, 1_000_000),
    "random": Workload("8 columns, random keys", random_keys, 250_000),
    "zipf": Workload("8 columns, Zipf keys", zipf, 200_000, repeats_keys=True),
    "wide": Workload("100 columns", wide, 20_000),
    "large": Workload("10 KB strings and bytes", large, 8_000),
    "nested": Workload("Arrays and JSON", nested, 150_000, types={"Doc": "JSON"}),
    "interleaved": Workload(
        "Parents with interleaved children",
        _family("Carts", "CartLines"),
        250_000,
        {"CartLines": ") PRIMARY KEY (Id, LineId), INTERLEAVE IN PARENT Carts ON DELETE CASCADE"},
    ),
    "foreign-key": Workload(
        "Parents with children by foreign key",
        _family("Bills", "BillLines"),
        250_000,
        {"BillLines": ", FOREIGN KEY (Id) REFERENCES Bills (Id)) PRIMARY KEY (LineId)"},
    ),
    "events": Workload(
        "A key of text and time, and NULLs",
        events,
        250_000,
        {"Events": ") PRIMARY KEY (Device, PlacedAt, Id)"},
    ),
    "sparse": Workload("Dicts that omit their NULLs", profiles, 20_000),
    "vectors": Workload("Vectors of 384 floats", vectors, 20_000),
    "unique": Workload(
        "4 columns under a unique index",
        accounts,
        250_000,
        {"Accounts": ") PRIMARY KEY (Id); CREATE UNIQUE INDEX ByEmail ON Accounts (Email)"},
    ),
    "narrow": Workload(
        "2 columns, both in the key", links, 500_000, {"Links": ") PRIMARY KEY (Id, Other)"}
    ),
    "ledger": Workload(
        "Decimals under a CHECK, and a descending key",
        ledger,
        250_000,
        {"Ledger": ", CHECK (Net >= 0)) PRIMARY KEY (Account, Day DESC, Id)"},
    ),
    "messages": Workload("Text keys, and text of up to 1.5 KB", messages, 100_000),
    "refused": Workload("1 row in 1,000 refused by the server", poisoned, 100_000),
    "existing": Workload("Inserts that all exist", sequential, 100_000),
    "hot-row": Workload("Writes of one row", hot_row, 20_000, repeats_keys=True),
    "uuid": Workload(
        "Rows with generated UUID keys",
        clicks,
        20_000,
        {"Clicks": ", Click STRING(36) NOT NULL DEFAULT (GENERATE_UUID())) PRIMARY KEY (Click)"},
    ),
    "in-order": Workload("Parents and their children, stored", teams, 10_000, _TEAMS, stored=True),
    "held": Workload(
        "The same, a tenth of the children early", early_players, 10_000, _TEAMS, stored=True
    ),
}


def table_names(stored: bool = True) -> set[str]:
    """With the tables that the server stores, or without."""
    wanted = [each for each in WORKLOADS.values() if stored or not each.stored]
    return {name for each in wanted for name in each.generate(1)}


def ddl() -> str:
    """One database for every workload. Several share a table."""
    return ";\n".join(dict.fromkeys(line for each in WORKLOADS.values() for line in each.ddl()))
