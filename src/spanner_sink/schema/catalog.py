"""The queries that read INFORMATION_SCHEMA, and the schema built from their rows.

One text serves both dialects. Views are joined here and not in SQL, and columns that only some
servers have are read with `*`. No query holds any text of the user's.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from spanner_sink.schema.model import Column, ForeignKey, Index, Schema, Table
from spanner_sink.schema.types import parse_type

Row: TypeAlias = Mapping[str, Any]
"""By lower-case column name; INT64 values are text, as on the wire."""


def _select(view: str, columns: str, owner: str = "table_schema") -> str:
    return (
        f"SELECT {columns} FROM information_schema.{view} "
        f"WHERE LOWER({owner}) NOT IN ('information_schema', 'spanner_sys', 'pg_catalog')"
    )


_TABLE = "table_schema, table_name"
_CONSTRAINT = "constraint_schema, constraint_name"
QUERIES = {
    "options": "SELECT option_name, option_value FROM information_schema.database_options",
    "tables": _select("tables", "*"),
    "columns": _select("columns", "*"),
    "column_options": _select(
        "column_options", f"{_TABLE}, column_name, option_name, option_value"
    ),
    "indexes": _select("indexes", "*"),
    "index_columns": _select(
        "index_columns", f"{_TABLE}, index_name, column_name, ordinal_position"
    ),
    "constraints": _select(
        "table_constraints", f"{_TABLE}, {_CONSTRAINT}, constraint_type, enforced"
    ),
    "references": _select(
        "referential_constraints",
        f"{_CONSTRAINT}, unique_constraint_schema, unique_constraint_name, delete_rule",
        "constraint_schema",
    ),
    "key_columns": _select(
        "key_column_usage",
        f"{_TABLE}, {_CONSTRAINT}, column_name, ordinal_position, position_in_unique_constraint",
    ),
}


def build_schema(results: Mapping[str, Sequence[Row]]) -> Schema:
    """`results` has the rows of each of `QUERIES`."""
    return _Catalog(results).schema()


def _yes(value: Any) -> bool:
    return value is True or str(value).upper() in ("YES", "TRUE")


def _in_order(rows: Sequence[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (int(row["ordinal_position"] or 0), row["column_name"]))


class _Catalog:
    def __init__(self, results: Mapping[str, Sequence[Row]]) -> None:
        self._results = results
        self._postgres = any(
            (row["option_name"], row["option_value"]) == ("database_dialect", "POSTGRESQL")
            for row in results["options"]
        )
        self._columns = self._group("columns")
        self._indexes = self._group("indexes")
        self._index_columns = self._group("index_columns", "index_name")
        self._constraints = self._group("constraints")
        self._options = self._group("column_options", "column_name")
        self._references = {self._constraint(row): row for row in results["references"]}
        self._key_columns: dict[tuple[str, str], list[Row]] = defaultdict(list)
        for row in _in_order(results["key_columns"]):
            self._key_columns[self._constraint(row)].append(row)

    def _name(self, row: Row, column: str = "table_name") -> str:
        default = "public" if self._postgres else ""
        owner = row["table_schema"]
        return str(row[column]) if owner == default else f"{owner}.{row[column]}"

    def _group(self, view: str, *by: str) -> dict[tuple[str, ...], list[Row]]:
        groups = defaultdict(list)
        for row in self._results[view]:
            groups[self._name(row), *(row[column] for column in by)].append(row)
        return groups

    @staticmethod
    def _constraint(row: Row, prefix: str = "") -> tuple[str, str]:
        return row[f"{prefix}constraint_schema"], row[f"{prefix}constraint_name"]

    def schema(self) -> Schema:
        # A table being created or dropped meanwhile may be in one result and not in another.
        rows = [row for row in self._results["tables"] if row["table_type"] == "BASE TABLE"]
        listed = {self._name(row): row for row in rows if self._columns[self._name(row),]}
        return Schema(self._table(listed[name], listed) for name in sorted(listed))

    def _table(self, row: Row, listed: Mapping[str, Row]) -> Table:
        name = self._name(row)
        parent = None
        if row["parent_table_name"]:
            spellings = self._name(row, "parent_table_name"), row["parent_table_name"]
            parent = next((each for each in spellings if each in listed), None)
        constraints = sorted(self._constraints[name,], key=self._constraint)
        foreign_keys = (self._foreign_key(name, each) for each in constraints)
        indexes = sorted(self._indexes[name,], key=lambda each: str(each["index_name"]))
        return Table(
            name,
            tuple(self._column(name, each) for each in _in_order(self._columns[name,])),
            self._index_parts(name, "PRIMARY_KEY")[0],
            parent,
            parent_required=bool(parent) and row.get("interleave_type") != "IN",
            indexes=tuple(
                self._index(name, i) for i in indexes if i["index_type"] != "PRIMARY_KEY"
            ),
            foreign_keys=tuple(key for key in foreign_keys if key and key.parent in listed),
            has_checks=any(
                each["constraint_type"] == "CHECK"
                and not each["constraint_name"].upper().startswith("CK_IS_NOT_NULL_")
                for each in constraints
            ),
        )

    def _column(self, table: str, row: Row) -> Column:
        name, spelled = row["column_name"], row["spanner_type"] or "UNKNOWN"
        return Column(
            name,
            parse_type(spelled, postgres=self._postgres),
            nullable=_yes(row["is_nullable"]),
            has_default=row["column_default"] is not None or _yes(row.get("is_identity")),
            generated=row["is_generated"] == "ALWAYS",
            allows_commit_timestamp=spelled == "spanner.commit_timestamp"
            or any(
                each["option_name"] == "allow_commit_timestamp" and _yes(each["option_value"])
                for each in self._options[table, name]
            ),
        )

    def _index_parts(self, table: str, index: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
        rows = _in_order(self._index_columns[table, index])
        key = tuple(row["column_name"] for row in rows if row["ordinal_position"] is not None)
        return key, tuple(row["column_name"] for row in rows if row["ordinal_position"] is None)

    def _index(self, table: str, row: Row) -> Index:
        key, stored = self._index_parts(table, row["index_name"])
        unique, filtered = _yes(row["is_unique"]), re.findall(r"\w+", row.get("filter") or "")
        # In the PostgreSQL dialect no two NULLs collide, whatever the catalog says.
        skips_nulls = (self._postgres and unique) or set(key) <= set(filtered)
        name = self._name(row, "index_name")
        return Index(name, key, stored, unique, skips_nulls or _yes(row["is_null_filtered"]))

    def _foreign_key(self, table: str, row: Row) -> ForeignKey | None:
        reference = self._references.get(self._constraint(row))
        if row["constraint_type"] != "FOREIGN KEY" or not reference or not _yes(row["enforced"]):
            return None
        target = self._constraint(reference, "unique_")
        # Google's emulator gives the referencing table's schema here, so fall back on the name.
        candidates = [target, *(each for each in self._key_columns if each[1] == target[1])]
        theirs = next(filter(None, map(self._key_columns.get, candidates)), None)
        ours = self._key_columns.get(self._constraint(row))
        if not ours or not theirs:
            return None
        pairs = sorted((int(r["position_in_unique_constraint"]), r["column_name"]) for r in ours)
        return ForeignKey(
            row["constraint_name"],
            table,
            tuple(column for _, column in pairs),
            self._name(theirs[0]),
            tuple(theirs[at - 1]["column_name"] for at, _ in pairs),
            cascade=reference["delete_rule"] == "CASCADE",
        )
