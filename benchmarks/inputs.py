"""A workload's rows in the form a contender takes them. All of this is outside the timing."""

from collections.abc import Callable, Iterator
from datetime import UTC
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.workloads import Tables


def _mixed(tables: Tables, parents: int) -> Iterator[tuple[str, int, int]]:
    """Row ranges that alternate between this many parents and their children."""
    total = len(next(iter(tables.values())))
    step = parents if len(tables) > 1 else total
    for start in range(0, total, step):
        for name, table in tables.items():
            ends = (start, min(start + step, total))
            low, high = (-(-end * len(table) // total) for end in ends)
            if low < high:
                yield name, low, high


def _values(column: pa.ChunkedArray) -> list[Any]:
    """`to_pylist`, which on pyarrow 16 would take longer than the benchmark."""
    if column.null_count:
        present = iter(_values(column.drop_null()))
        return [next(present) if valid else None for valid in _values(column.is_valid())]
    if pa.types.is_decimal(column.type):
        return [Decimal(text).normalize() for text in _values(column.cast(pa.string()))]
    if pa.types.is_list(column.type):
        return [items.tolist() for items in column.to_numpy()]
    values = column.to_numpy().tolist()
    if pa.types.is_timestamp(column.type):
        return [value.replace(tzinfo=UTC) for value in values]
    return values


def _tuples(table: pa.Table) -> list[tuple[Any, ...]]:
    return list(zip(*map(_values, table.columns), strict=True))


def whole_tables(tables: Tables, _: Path) -> Any:
    return [(name, table) for name, table in tables.items() if len(table)]


def whole_tuples(tables: Tables, folder: Path) -> Any:
    return [(name, t.column_names, _tuples(t)) for name, t in whole_tables(tables, folder)]


def mixed_tables(tables: Tables, _: Path) -> Any:
    step = 1000 if sum(map(len, tables.values())) > 20_000 else 100
    return [(name, tables[name][low:high]) for name, low, high in _mixed(tables, step)]


def mixed_tuples(tables: Tables, folder: Path) -> Any:
    return [(name, t.column_names, _tuples(t)) for name, t in mixed_tables(tables, folder)]


def mixed_dicts(tables: Tables, folder: Path) -> Any:
    rows = {
        name: [dict(zip(columns, row, strict=True)) for row in tuples]
        for name, columns, tuples in whole_tuples(tables, folder)
    }
    return [(name, row) for name, low, high in _mixed(tables, 1) for row in rows[name][low:high]]


def sparse_dicts(tables: Tables, folder: Path) -> Any:
    rows = mixed_dicts(tables, folder)
    return [(name, {k: v for k, v in row.items() if v is not None}) for name, row in rows]


def pairs(tables: Tables, folder: Path) -> Any:
    rows = mixed_dicts(tables, folder)
    return [rows[start : start + 2] for start in range(0, len(rows), 2)]


def _files(suffix: str, save: Callable[[pa.Table, Path], None]) -> Callable[[Tables, Path], Any]:
    def files(tables: Tables, folder: Path) -> list[Path]:
        paths = [folder / f"{name}.{suffix}" for name in tables]
        for table, path in zip(tables.values(), paths, strict=True):
            save(table, path)
        return paths

    return files


csv_files = _files("csv", pyarrow.csv.write_csv)
parquet_files = _files("parquet", pyarrow.parquet.write_table)


def row_count(tables: Tables, _: Path) -> Any:
    """For a contender that makes its own rows."""
    return sum(map(len, tables.values()))
