"""The queries that read INFORMATION_SCHEMA, and the schema built from their rows.

One text serves both dialects. Views are joined here and not in SQL, and columns that only some
servers have are read with `*`. The ties between tables are always read whole; the much larger
views of columns and indexes can be limited to some tables.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from spanner_sink.schema.model import Column, ForeignKey, Index, Schema, Table
from spanner_sink.schema.types import parse_type

Row: TypeAlias = Mapping[str, Any]
"""By lower-case column name."""
Results: TypeAlias = Mapping[str, Sequence[Row]]
"""The rows of each query."""

OPTIONAL_VIEW = "synonyms"
"""Google's emulator lacks it. That is also the server whose catalog hides cascades."""
is_name = re.compile(r"\w{1,128}(\.\w{1,128})?", re.ASCII).fullmatch
"""Every table has such a name, and only such text is ever put into a query."""
_SYSTEM_SCHEMAS = ("information_schema", "spanner_sys", "pg_catalog")
_TABLE = "table_schema, table_name"
_CONSTRAINT = "constraint_schema, constraint_name"


def _select(view: str, columns: str, only: str = "TRUE", owner: str = "table_schema") -> str:
    return (
        f"SELECT {columns} FROM information_schema.{view} WHERE ({only}) "
        f"AND LOWER({owner}) NOT IN {_SYSTEM_SCHEMAS}"
    )


def bare(names: Iterable[str]) -> set[str]:
    """Table names as the queries compare them: in lower case, and without their schemas."""
    return {name.lower().rpartition(".")[2] for name in names if is_name(name)}


def queries(names: Collection[str] | None) -> dict[str, str]:
    """For the tables with these `bare` names, or for all."""
    dialect = {
        "options": "SELECT option_name, option_value FROM information_schema.database_options"
    }
    if names is not None and not names:
        return dialect
    listed = ", ".join(f"'{name}'" for name in sorted(names or ()))
    named = f"LOWER(table_name) IN ({listed})" if names else "TRUE"
    in_a_foreign_key = " OR ".join(
        f"constraint_name IN (SELECT r.{end} FROM information_schema.referential_constraints r)"
        for end in ("constraint_name", "unique_constraint_name")
    )
    return dialect | {
        "tables": _select("tables", "*", f"{named} OR parent_table_name <> ''"),
        "columns": _select("columns", "*", named),
        "column_options": _select(
            "column_options", f"{_TABLE}, column_name, option_name, option_value", named
        ),
        "indexes": _select("indexes", "*", named),
        "index_columns": _select(
            "index_columns", f"{_TABLE}, index_name, column_name, ordinal_position", named
        ),
        "constraints": _select(
            "table_constraints", f"{_TABLE}, {_CONSTRAINT}, constraint_type, enforced", named
        ),
        "references": _select(
            "referential_constraints",
            f"{_CONSTRAINT}, unique_constraint_schema, unique_constraint_name, delete_rule",
            owner="constraint_schema",
        ),
        "key_columns": _select(
            "key_column_usage",
            "*",
            in_a_foreign_key,
        ),
        OPTIONAL_VIEW: "SELECT * FROM information_schema.table_synonyms",
    }


def with_ties(names: Collection[str], results: Results) -> set[str]:
    """These `bare` names, and all that interleaving, foreign keys or synonyms connect them to."""
    owners = defaultdict(list)
    for row in results["key_columns"]:
        owners[row["constraint_name"]].append(row["table_name"])
    ties = [(row["table_name"], row["parent_table_name"] or "") for row in results["tables"]]
    ties += [(row["table_name"], row["synonym_table_name"]) for row in results[OPTIONAL_VIEW]]
    ties += [
        (*owners[row["constraint_name"]], *owners[row["unique_constraint_name"]])
        for row in results["references"]
    ]
    neighbours: dict[str, set[str]] = defaultdict(set)
    for tie in map(bare, ties):
        for name in tie:
            neighbours[name] |= tie
    found, pending = set(names), list(names)
    while pending:
        new = neighbours[pending.pop()] - found
        found |= new
        pending += new
    return found


def may_be_table(name: str, results: Results) -> bool:
    """For a name that is not listed as a table. A view can be read too, but never written."""
    views = bare(row["table_name"] for row in results["tables"] if row["table_type"] == "VIEW")
    system = name.lower().partition(".")[0] in _SYSTEM_SCHEMAS
    return bool(is_name(name)) and not system and not bare([name]) & views


def is_postgres(results: Results) -> bool:
    return any(
        (row["option_name"], row["option_value"]) == ("database_dialect", "POSTGRESQL")
        for row in results["options"]
    )


def build_schema(results: Results, unlisted: Iterable[Table], *, hides_cascades: bool) -> Schema:
    catalog = _Catalog(results)
    tables = catalog.tables()
    listed = {table.name for table in tables}
    return Schema(
        tables,
        postgres=is_postgres(results),
        synonyms={name: table for name, table in catalog.synonyms() if table in listed},
        unlisted=unlisted,
        hides_cascades=hides_cascades,
    )


def _yes(value: Any) -> bool:
    return value is True or str(value).upper() in ("YES", "TRUE")


def _text(value: str | bytes | None) -> str | None:
    """Some servers give a column's default as BYTES."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _in_order(rows: Sequence[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (int(row["ordinal_position"] or 0), row["column_name"]))


class _Catalog:
    def __init__(self, results: Results) -> None:
        self._results = results
        self._postgres = is_postgres(results)
        self._columns = self._group("columns")
        self._indexes = self._group("indexes")
        self._index_columns = self._group("index_columns", "index_name")
        self._constraints = self._group("constraints")
        self._options = self._group("column_options", "column_name")
        self._references = {self._constraint(row): row for row in results["references"]}
        self._key_columns: dict[tuple[str, str], list[Row]] = defaultdict(list)
        for row in _in_order(results["key_columns"]):
            self._key_columns[self._constraint(row)].append(row)

    def _name(self, row: Row, column: str = "table_name", owner: str = "table_schema") -> str:
        default = "public" if self._postgres else ""
        return str(row[column]) if row[owner] == default else f"{row[owner]}.{row[column]}"

    def _group(self, view: str, *by: str) -> dict[tuple[str, ...], list[Row]]:
        groups = defaultdict(list)
        for row in self._results[view]:
            groups[self._name(row), *(row[column] for column in by)].append(row)
        return groups

    @staticmethod
    def _constraint(row: Row, prefix: str = "") -> tuple[str, str]:
        return row[f"{prefix}constraint_schema"], row[f"{prefix}constraint_name"]

    def synonyms(self) -> Iterable[tuple[str, str]]:
        for row in self._results[OPTIONAL_VIEW]:
            owner = "table_schema" if "table_schema" in row else "schema"  # As in PostgreSQL.
            synonym = self._name(row, "synonym_table_name", "synonym_schema")
            yield synonym, self._name(row, owner=owner)

    def tables(self) -> list[Table]:
        # A table being created or dropped meanwhile may be in one result and not in another.
        rows = [row for row in self._results["tables"] if row["table_type"] == "BASE TABLE"]
        listed = {self._name(row): row for row in rows if self._columns[self._name(row),]}
        return [self._table(listed[name], listed) for name in sorted(listed)]

    def _table(self, row: Row, listed: Mapping[str, Row]) -> Table:
        name = self._name(row)
        parent = None
        if row["parent_table_name"]:
            spellings = self._name(row, "parent_table_name"), row["parent_table_name"]
            parent = next((each for each in spellings if each in listed), None)
        constraints = sorted(self._constraints[name,], key=self._constraint)
        foreign_keys = (self._foreign_key(name, each) for each in constraints)
        indexes = sorted(self._indexes[name,], key=lambda each: str(each["index_name"]))
        secondary = (self._index(name, i) for i in indexes if i["index_type"] != "PRIMARY_KEY")
        return Table(
            name,
            tuple(self._column(name, each) for each in _in_order(self._columns[name,])),
            self._index_parts(name, "PRIMARY_KEY")[0],
            parent,
            parent_required=bool(parent) and row.get("interleave_type") != "IN",
            indexes=tuple(index for index in secondary if index.key),
            foreign_keys=tuple(key for key in foreign_keys if key and key.parent in listed),
            has_checks=any(
                each["constraint_type"] == "CHECK"
                and not each["constraint_name"].upper().startswith("CK_IS_NOT_NULL_")
                for each in constraints
            ),
            cascade=row.get("on_delete_action") == "CASCADE",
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
            expression=row.get("generation_expression") or _text(row["column_default"]),
            identity=_yes(row.get("is_identity")),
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
