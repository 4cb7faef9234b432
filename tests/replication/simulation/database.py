"""A database in a dict, with Spanner's constraints. It is both the source and the replica."""

from spanner_sink import Operation
from spanner_sink.schema import Column, ColumnType, ForeignKey, Index, Kind, Schema, Table


def _table(name, key, others, *, unique=(), refers=(), parent=None):
    columns = [Column(each, ColumnType(Kind.INT64), each not in key) for each in (*key, *others)]
    keys = [
        ForeignKey(f"{name}_{c}", name, (c,), to, (at,), cascade) for c, to, at, cascade in refers
    ]
    indexes = [Index(f"{name}_by_{c}", (c,), unique=True, null_filtered=True) for c in unique]
    indexes += [Index(key.name, key.columns, null_filtered=True) for key in keys]
    return Table(
        name,
        tuple(columns),
        key,
        parent,
        parent_required=bool(parent),
        indexes=tuple(indexes),
        foreign_keys=tuple(keys),
        cascade=bool(parent),
    )


# V stands for the rest of a row, and a CHECK forbids it to be negative.
SCHEMA = Schema(
    [
        _table("Customers", ("Id",), ("Email", "V"), unique=["Email"]),
        _table("Orders", ("Id",), ("Buyer", "V"), refers=[("Buyer", "Customers", "Id", True)]),
        _table("Lines", ("Id", "Line"), ("V",), parent="Orders"),
        _table("Notes", ("Id", "Note"), ("V",), parent="Orders", unique=["Note"]),
        _table("Staff", ("Id",), ("Boss", "V"), refers=[("Boss", "Staff", "Id", False)]),
        _table("Teams", ("Id",), ("Lead", "V"), refers=[("Lead", "People", "Id", False)]),
        _table("People", ("Id",), ("Team", "V"), refers=[("Team", "Teams", "Id", False)]),
        _table("Products", ("Id",), ("Code", "V"), unique=["Code"]),
        _table("Offers", ("Id",), ("Code", "V"), refers=[("Code", "Products", "Code", False)]),
    ]
)
SOURCE_KEYS = {"Notes": ["Note"]}
"""A note keeps its key in the source when it moves to another order."""


class Refused(Exception):
    def __init__(self, status):
        self.status = status


class Database:
    def __init__(self, tables):
        self.rows = {name: {} for name in tables}
        self.version = 0

    def commit(self, mutations):
        """All or none. Interleaving is checked by mutation, and the rest at the end."""
        rows = {name: dict(stored) for name, stored in self.rows.items()}
        for operation, name, columns, values in mutations:
            if operation is Operation.DELETE:
                _delete(rows, SCHEMA.table(name), tuple(values))
            else:
                _write(rows, SCHEMA.table(name), operation, dict(zip(columns, values, strict=True)))
        for name, stored in rows.items():
            _check(rows, SCHEMA.table(name), stored.values())
        self.rows = rows
        self.version += 1


def _write(rows, table, operation, given):
    key = tuple(given[name] for name in table.key)
    stored = rows[table.name].get(key)
    if operation is Operation.INSERT and stored:
        raise Refused("ALREADY_EXISTS")
    if operation is Operation.UPDATE and not stored:
        raise Refused("NOT_FOUND")
    if table.parent and key[:1] not in rows[table.parent]:
        raise Refused("NOT_FOUND")
    rows[table.name][key] = (stored or {column.name: None for column in table.columns}) | given


def _delete(rows, table, key):
    if (row := rows[table.name].pop(key, None)) is None:
        return
    for child in SCHEMA.children(table):
        for theirs in [each for each in rows.get(child.name, ()) if each[:1] == key]:
            _delete(rows, child, theirs)
    for link in SCHEMA.references(table):
        for theirs, child in list(rows.get(link.table, {}).items()) if link.cascade else ():
            if child[link.columns[0]] == row[link.referenced[0]]:
                _delete(rows, SCHEMA.table(link.table), theirs)


def _check(rows, table, stored):
    for index in table.indexes:
        values = [row[index.key[0]] for row in stored if row[index.key[0]] is not None]
        if index.unique and len(set(values)) < len(values):
            raise Refused("ALREADY_EXISTS")
    for link in table.foreign_keys:
        present = {None, *(row[link.referenced[0]] for row in rows[link.parent].values())}
        if any(row[link.columns[0]] not in present for row in stored):
            raise Refused("FAILED_PRECONDITION")
    if any((row["V"] or 0) < 0 for row in stored):
        raise Refused("OUT_OF_RANGE")
