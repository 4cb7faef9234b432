"""Applies one DDL statement, in either dialect, to the schema model."""

import itertools
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace

from spanner_sink.testing.embedded.cursor import Cursor
from spanner_sink.testing.embedded.grants import change_roles
from spanner_sink.testing.embedded.model import (
    Column,
    Expression,
    ForeignKey,
    Index,
    KeyPart,
    Schema,
    Table,
)
from spanner_sink.testing.embedded.status import invalid, lacks, not_found, precondition
from spanner_sink.testing.embedded.values import Type, parser

MAX_TABLES = 5000
MAX_COLUMNS = 1024
MAX_CONSTRAINTS = 1024
MAX_KEY_COLUMNS = 16
MAX_INDEXES = 128
MAX_DEPTH = 7

# These decide nothing about a write, so a real schema that holds them still loads.
_WITHOUT_EFFECT = [
    *(
        f"{verb} {thing}"
        for verb in ("CREATE", "ALTER", "DROP")
        for thing in ("VIEW", "SEQUENCE", "CHANGE STREAM", "LOCALITY GROUP")
    ),
    *("CREATE OR REPLACE VIEW", "ALTER DATABASE", "ANALYZE"),
]
_NOT_KEYS = {"ARRAY", "JSON", "PG_JSONB", "PG_NUMERIC", "FLOAT32"}
_NEXT_VALUE = Expression("", "nextval()", frozenset())
_NamedPart = tuple[str, bool, bool]


def apply_statement(schema: Schema, statement: str, protos: Mapping[str, str]) -> list[Table]:
    """Returns the tables that changed. After a Refusal the schema is left half changed."""
    ddl = _Statement(statement, schema)
    ddl.run(protos)
    return list(dict.fromkeys(ddl.changed))


class _Statement(Cursor):
    def __init__(self, statement: str, schema: Schema) -> None:
        super().__init__(statement, schema)
        self.changed: list[Table] = []
        # A constraint may name columns and keys that are defined further on.
        self.deferred: list[Callable[[], None]] = []
        self.primary_keys: list[list[_NamedPart]] = []

    def run(self, protos: Mapping[str, str]) -> None:
        if self.accept(*_WITHOUT_EFFECT) or change_roles(self):
            return
        if self.accept("CREATE TABLE"):
            self.create_table()
        elif self.accept("ALTER TABLE"):
            self.alter_table()
        elif self.accept("DROP TABLE"):
            self.drop_table()
        elif self.accept("DROP INDEX"):
            self.drop_index()
        elif self.accept("CREATE SCHEMA"):
            self.accept("IF NOT EXISTS")
            self.schema.namespaces.add(self.name().lower())
        elif self.accept("DROP SCHEMA"):
            self.drop_schema()
        elif self.accept("CREATE PROTO BUNDLE"):
            for name in self.listed(self.path):
                if name not in protos:
                    raise invalid(f"{name} is not in the proto descriptors")
                self.schema.proto_bundle[name] = protos[name]
        elif any(self.sees(f"CREATE {word}") for word in ("INDEX", "UNIQUE", "NULL_FILTERED")):
            self.create_index()
        else:
            raise lacks(f"statements that begin {' '.join(self.words[:3])}")
        if not self.done:
            raise self.unexpected("the end of the statement")
        if self.primary_keys:
            raise invalid("A table has one primary key, given when it is created")
        for step in self.deferred:
            step()

    def table(self) -> Table:
        self.changed.append(self.schema.table(self.path()))
        return self.changed[-1]

    def taken(self, name: str, if_not_exists: object = None) -> bool:
        """Whether the statement has nothing to do; a taken name is otherwise an error."""
        namespace = name.rpartition(".")[0]
        if namespace and namespace.lower() not in self.schema.namespaces:
            raise not_found(f"Schema not found: {namespace}")
        if not self.schema.find(name) and name.lower() not in self.schema.index_tables:
            return False
        if not if_not_exists:
            raise precondition(f"Duplicate name in schema: {name}")
        self.position = len(self.tokens)
        return True

    def drop_schema(self) -> None:
        self.accept("IF EXISTS")
        name = self.name().lower()
        if any(table.startswith(f"{name}.") for table in self.schema.tables):
            raise precondition(f"Cannot drop schema {name}, which holds tables")
        self.schema.namespaces.discard(name)

    def create_table(self) -> None:
        if_not_exists = self.accept("IF NOT EXISTS")
        table = Table(self.path())
        if self.taken(table.name, if_not_exists):
            return
        if len(self.schema.tables) == MAX_TABLES:
            raise precondition(f"The database has more than {MAX_TABLES} tables")
        self.schema.tables[table.name.lower()] = table
        self.changed.append(table)
        self.listed(lambda: self.constraint(table) or self.add_column(table))
        if not self.primary_keys:
            given = self.accept("PRIMARY KEY")
            self.primary_keys.append(self.listed(self.key_part) if given else self.row_id(table))
        table.key = self.key(table, self.primary_keys.pop())
        for column in table.key_columns:
            column.nullable &= not self.postgresql
        if not table.columns:
            raise lacks("a table without columns")
        while not self.done:
            self.accept(",")
            if self.accept("INTERLEAVE IN"):
                self.interleave(table)
            elif self.expect("ROW DELETION POLICY", "OPTIONS", "TTL") == "TTL":
                self.position = len(self.tokens)
            else:
                self.span()

    def row_id(self, table: Table) -> list[_NamedPart]:
        """Adds the hidden key of a table that declares none."""
        if "rowid" in table.columns:
            raise precondition(f"Table {table.name} has a column named rowid but no primary key")
        column = Column("rowid", Type("INT64"), False, _NEXT_VALUE, identity=True, hidden=True)
        column.parse = parser(column.type, f"{table.name}.rowid")
        table.columns["rowid"] = column
        return [("rowid", False, self.postgresql)]

    def key_part(self) -> _NamedPart:
        name, descending = self.name(), self.accept("ASC", "DESC") == "DESC"
        nulls = self.accept("NULLS FIRST", "NULLS LAST")
        return name, descending, nulls == "NULLS LAST" if nulls else descending != self.postgresql

    def key(self, table: Table, parts: list[_NamedPart]) -> list[KeyPart]:
        key = [KeyPart(table.column(name), *order) for name, *order in parts]
        if len(key) > MAX_KEY_COLUMNS or len({part.column for part in key}) < len(key):
            raise invalid(f"A key of {table.name} repeats a column or has over {MAX_KEY_COLUMNS}")
        for column, *_ in key:
            if column.type.scalar_kind in _NOT_KEYS:
                raise invalid(f"Column {table.name}.{column.name} has a type that cannot be a key")
        return key

    def on_delete(self) -> str:
        return self.expect("CASCADE", "NO ACTION") if self.accept("ON DELETE") else "NO ACTION"

    def interleave(self, table: Table) -> None:
        # A parent may itself be called Parent.
        rest = self.words[self.position + 1 : self.position + 2]
        needs_parent = rest not in ([], [","]) and self.accept("PARENT")
        parent = self.schema.table(self.path())
        if parent is table or table.parent:
            raise invalid(f"Table {table.name} must have one parent, other than itself")
        shapes = [[(c.name.lower(), c.type) for c in t.key_columns] for t in (parent, table)]
        if shapes[1][: len(shapes[0])] != shapes[0]:
            raise precondition(f"The key of {table.name} must begin with that of {parent.name}")
        table.parent, table.on_delete = parent, self.on_delete() if needs_parent else None
        parent.children.append(table)
        ancestor: Table | None = table
        for _ in range(MAX_DEPTH):
            ancestor = ancestor.parent if ancestor else None
        if ancestor:
            raise invalid(f"Table {table.name} is interleaved more than {MAX_DEPTH} deep")

    def add_column(self, table: Table) -> Column:
        column = self.column(table)
        if column.name.lower() in table.columns:
            raise precondition(f"Duplicate column name {table.name}.{column.name}")
        if len(table.columns) == MAX_COLUMNS:
            raise precondition(f"Table {table.name} has more than {MAX_COLUMNS} columns")
        table.columns[column.name.lower()] = column
        return column

    def column(self, table: Table) -> Column:
        name = self.name()
        stamped = self.postgresql and self.accept("SPANNER . COMMIT_TIMESTAMP")
        if self.postgresql and self.accept("SERIAL", "BIGSERIAL", "SERIAL4", "SERIAL8"):
            column = Column(name, Type("INT64"), False, _NEXT_VALUE, identity=True)
        else:
            column = Column(name, Type("TIMESTAMP") if stamped else self.type())
        column.commit_timestamp = bool(stamped)
        column.parse = parser(column.type, f"{table.name}.{name}")
        while True:
            if phrase := self.accept("NOT NULL", "NULL"):
                column.nullable = phrase == "NULL"
            elif self.accept("DEFAULT"):
                column.default = self.expression(bracketed=not self.postgresql)
            elif self.accept("GENERATED BY DEFAULT AS IDENTITY", "AUTO_INCREMENT"):
                column.default, column.identity = _NEXT_VALUE, True
                if self.sees("("):
                    self.span()
            elif self.accept("AS", "GENERATED ALWAYS AS"):
                column.generated = self.expression()
                column.stored = self.accept("STORED", "VIRTUAL") == "STORED"
            elif self.accept("OPTIONS"):
                self.column_options(column)
            elif self.accept("PRIMARY KEY"):
                self.primary_keys.append([(name, False, self.postgresql)])
            elif self.accept("HIDDEN"):
                column.hidden = True
            elif not (self.postgresql and self.constraint(table, name)):
                return column

    def column_options(self, column: Column) -> None:
        def option() -> None:
            name = self.expect("ALLOW_COMMIT_TIMESTAMP =", "LOCALITY_GROUP =")
            value = self.take("a value", "word", "string").text.upper()
            if name.startswith("ALLOW"):
                column.commit_timestamp = value == "TRUE"

        self.listed(option)
        if column.commit_timestamp and column.type.scalar_kind != "TIMESTAMP":
            raise precondition(f"Column {column.name} has allow_commit_timestamp but no TIMESTAMP")

    def constraint(self, table: Table, column: str | None = None) -> bool:
        """Reads a constraint of the table, or of its `column`, if one comes next."""
        start = self.position
        name = self.name() if self.accept("CONSTRAINT") else None
        if self.sees("CHECK ("):
            self.position += 1
            check = self.expression()
            table.checks[self.constraint_name(table, name, "CK", check.text)] = check
        elif self.accept("PRIMARY KEY"):
            parts = [(column, False, True)] if column else self.listed(self.key_part)
            self.primary_keys.append(parts)
        elif self.accept("FOREIGN KEY") or (column and self.sees("REFERENCES")):
            self.foreign_key(table, name, [column] if column else self.listed(self.name))
        elif self.accept("SYNONYM ("):
            self.add_synonym(table)
            self.expect(")")
        else:
            self.position = start
        return self.position > start

    def constraint_name(self, table: Table, name: str | None, prefix: str, seed: str) -> str:
        used = {n.lower() for n in [*table.checks, *(key.name for key in table.foreign_keys)]}
        if name and name.lower() in used:
            raise precondition(f"Duplicate name in schema: {name}")
        if len(used) == MAX_CONSTRAINTS:
            raise lacks(f"more than {MAX_CONSTRAINTS} constraints on a table")
        made_up = (f"{_made_up(prefix, table, seed)}_{n}" for n in itertools.count(len(used) + 1))
        return name or next(each for each in made_up if each.lower() not in used)

    def add_synonym(self, table: Table) -> None:
        name = self.path()
        if self.taken(name) or table.synonym:
            raise precondition(f"Table {table.name} already has a synonym")
        table.synonym, self.schema.synonyms[name.lower()] = name, table

    def foreign_key(self, table: Table, name: str | None, names: list[str]) -> None:
        self.expect("REFERENCES")
        referenced = self.table()
        referenced_names = self.listed(self.name)
        cascade = self.on_delete() == "CASCADE"
        enforced = self.accept("NOT ENFORCED", "ENFORCED") != "NOT ENFORCED"

        def link() -> None:
            ours = [table.column(name) for name in names]
            theirs = [referenced.column(name) for name in referenced_names]
            if not ours or [c.type.kind for c in ours] != [c.type.kind for c in theirs]:
                raise precondition(f"A foreign key of {table.name} does not match its target")
            title = self.constraint_name(table, name, "FK", f"{names}{referenced.name}")
            key = ForeignKey(title, table, ours, referenced, theirs, cascade, enforced)
            if theirs != referenced.key_columns:
                key.indexes.append(self.backing_index(referenced, theirs, unique=True))
            if enforced and ours != table.key_columns[: len(ours)]:
                key.indexes.append(self.backing_index(table, ours, unique=False))
            table.foreign_keys.append(key)
            referenced.referenced_by.append(key)

        self.deferred.append(link)

    def backing_index(self, table: Table, columns: list[Column], unique: bool) -> Index:
        for index in table.indexes:
            if index.managed and (index.columns, index.unique) == (columns, unique):
                return index
        label = "_".join(column.name for column in columns) + ("_U" if unique else "_N")
        namespace, dot, _ = table.name.rpartition(".")
        name = namespace + dot + _made_up("IDX", table, label, label)
        parts = self.key(table, [(column.name, False, False) for column in columns])
        filtered = any(column.nullable for column in columns)
        index = Index(name, parts, unique, filtered, columns, managed=True)
        self.add_index(table, index)
        return index

    def add_index(self, table: Table, index: Index) -> None:
        if not index.parts or len(table.indexes) == MAX_INDEXES:
            raise invalid(f"An index needs a column, and a table has at most {MAX_INDEXES} indexes")
        table.indexes.append(index)
        self.schema.index_tables[index.name.lower()] = table

    def create_index(self) -> None:
        self.expect("CREATE")
        unique, filtered = bool(self.accept("UNIQUE")), bool(self.accept("NULL_FILTERED"))
        self.expect("INDEX")
        if_not_exists = self.accept("IF NOT EXISTS")
        name = self.path()
        self.expect("ON")
        table = self.table()
        if self.postgresql and "." in table.name:
            name = f"{table.name.rpartition('.')[0]}.{name}"
        if self.taken(name, if_not_exists):
            return
        index = Index(name, self.key(table, self.listed(self.key_part)), unique, filtered)
        # In PostgreSQL no two NULLs are equal.
        index.required = index.columns if filtered or (unique and self.postgresql) else []
        while not self.done:
            phrase = self.expect("STORING", "INCLUDE", "WHERE", "AND", "INTERLEAVE IN", ",")
            if phrase in ("STORING", "INCLUDE"):
                index.storing = [table.column(name) for name in self.listed(self.name)]
            elif phrase in ("WHERE", "AND"):
                bracket = self.accept("(")
                index.required.append(table.column(self.name()))
                self.expect("IS NOT NULL )" if bracket else "IS NOT NULL")
            elif phrase == "INTERLEAVE IN":
                index.parent = self.schema.table(self.path()).name
        self.add_index(table, index)

    def drop_index(self) -> None:
        if_exists, name = self.accept("IF EXISTS"), self.path()
        if table := self.schema.index_tables.get(name.lower()):
            (index,) = (index for index in table.indexes if index.name.lower() == name.lower())
            if index.managed:
                raise precondition(f"Cannot drop index {name}, which backs a foreign key")
            self.remove_index(index)
        elif not if_exists:
            raise not_found(f"Index not found: {name}")

    def remove_index(self, index: Index) -> None:
        self.changed.append(self.schema.index_tables.pop(index.name.lower()))
        self.changed[-1].indexes.remove(index)

    def remove_foreign_key(self, key: ForeignKey) -> None:
        key.table.foreign_keys.remove(key)
        key.referenced.referenced_by.remove(key)
        others = [*key.table.foreign_keys, *key.referenced.referenced_by]
        for index in key.indexes:
            if not any(index in other.indexes for other in others):
                self.remove_index(index)

    def drop_table(self) -> None:
        if_exists, name = self.accept("IF EXISTS"), self.path()
        if if_exists and not self.schema.find(name):
            return
        table = self.schema.table(name)
        for key in list(table.foreign_keys):
            self.remove_foreign_key(key)
        users = [t.name for t in table.children] + [i.name for i in table.indexes]
        if users := users + [key.name for key in table.referenced_by]:
            raise precondition(f"Cannot drop table {table.name}: {users[0]} depends on it")
        if table.parent:
            table.parent.children.remove(table)
        self.schema.synonyms.pop((table.synonym or "").lower(), None)
        self.changed.append(self.schema.tables.pop(table.name.lower()))

    def alter_table(self) -> None:
        table = self.table()
        if self.accept("ADD SYNONYM"):
            self.add_synonym(table)
        elif self.accept("DROP SYNONYM"):
            if self.path().lower() != (table.synonym or "").lower():
                raise not_found(f"Table {table.name} has no such synonym")
            del self.schema.synonyms[str(table.synonym).lower()]
            table.synonym = None
        elif self.accept("ADD ROW DELETION POLICY", "REPLACE ROW DELETION POLICY", "ADD TTL"):
            self.position = len(self.tokens)
        elif self.accept("ADD"):
            if not self.constraint(table):
                self.extend(table)
        elif self.accept("DROP CONSTRAINT"):
            self.drop_constraint(table, self.name())
        elif self.accept("DROP COLUMN", "DROP"):
            self.drop_column(table, table.column(self.name()))
        elif self.accept("ALTER COLUMN", "ALTER"):
            self.alter_column(table)
        elif table.on_delete and self.accept("SET") and self.sees("ON DELETE"):
            table.on_delete = self.on_delete()
        else:
            raise lacks("this form of ALTER TABLE")

    def extend(self, table: Table) -> None:
        self.accept("COLUMN")
        if self.accept("IF NOT EXISTS"):
            if self.name().lower() in table.columns:
                self.position = len(self.tokens)
                return
            self.position -= 1
        column = self.add_column(table)
        if not (column.nullable or column.default or column.generated):
            raise precondition(f"Cannot add NOT NULL column {table.name}.{column.name}")

    def drop_constraint(self, table: Table, name: str) -> None:
        for key in table.foreign_keys:
            if key.name.lower() == name.lower():
                return self.remove_foreign_key(key)
        for check in table.checks:
            if check.lower() == name.lower():
                del table.checks[check]
                return None
        raise not_found(f"{name} is not a constraint in {table.name}")

    def drop_column(self, table: Table, column: Column) -> None:
        generated = [other.generated for other in table.columns.values() if other.generated]
        uses = [
            table.key_columns,
            *([*index.columns, *index.storing, *index.required] for index in table.indexes),
            *(key.columns for key in table.foreign_keys),
            *(table.inputs(expression) for expression in [*generated, *table.checks.values()]),
        ]
        if any(column in use for use in uses):
            raise precondition(
                f"Cannot drop column {table.name}.{column.name}: "
                "a key, index, constraint or generated column uses it"
            )
        del table.columns[column.name.lower()]

    def alter_column(self, table: Table) -> None:
        start = self.position
        column = table.column(self.name())
        type_ = column.type
        if self.accept("SET OPTIONS"):
            self.column_options(column)
        elif self.accept("SET DEFAULT"):
            column.default = self.expression(bracketed=not self.postgresql)
        elif self.accept("DROP DEFAULT"):
            column.default = None
        elif phrase := self.accept("SET NOT NULL", "DROP NOT NULL"):
            column.nullable = phrase.startswith("DROP")
        elif self.accept("SET DATA TYPE", "TYPE"):
            type_ = self.type()
        else:
            self.position = start
            new = self.column(table)
            if new.generated or column.generated:
                raise lacks("altering a generated column")
            type_, column.nullable, column.default = new.type, new.nullable, new.default
        recoded = {type_.scalar_kind, column.type.scalar_kind} == {"STRING", "BYTES"}
        if not recoded and replace(type_, length=None) != replace(column.type, length=None):
            raise lacks("a change of type, other than of its length or between STRING and BYTES")
        column.type, column.parse = type_, parser(type_, f"{table.name}.{column.name}")


def _made_up(prefix: str, table: Table, seed: str, label: str = "") -> str:
    parts = [prefix, table.name.rpartition(".")[2], label, f"{zlib.crc32(seed.encode()):08X}"]
    return "_".join(filter(None, parts))
