"""A database in a few dicts: what one-at-a-time application gives, and the simulated server's core.

Like Spanner, it checks keys and interleaving at each mutation, and foreign keys, unique indexes
and CHECK constraints only when the commit ends.
"""

from dataclasses import dataclass, field

from spanner_sink import KeyRange, Mutation


@dataclass
class Spec:
    key: tuple
    others: tuple = ("A",)
    parent: str | None = None
    cascade: bool = True
    unique: tuple = ()
    null_filtered: bool = True
    references: dict = field(default_factory=dict)  # column: (table, column, cascades)
    check: bool = False


TABLES = {
    "Plain": Spec(("Id",), ("A", "B")),
    "Parent": Spec(("Id",), ("A", "B")),
    "Child": Spec(("Id", "K"), ("A", "U"), parent="Parent", unique=("U",)),
    "Leaf": Spec(("Id", "K", "L"), parent="Child", cascade=False),
    "Owner": Spec(("Id",)),
    "Owned": Spec(
        ("Id",),
        ("A", "P", "O"),
        references={"P": ("Parent", "Id", False), "O": ("Owner", "Id", True)},
    ),
    "Note": Spec(("Id",), ("A", "R"), references={"R": ("Owned", "Id", True)}),
    "Coded": Spec(("Id",), ("A", "Code"), unique=("Code",)),
    "Tagged": Spec(("Id",), ("A", "Code"), references={"Code": ("Coded", "Code", False)}),
    "Staff": Spec(("Id",), ("A", "Boss"), references={"Boss": ("Staff", "Id", False)}),
    "Pair": Spec(("Id",), ("A", "U", "V"), unique=("U", "V"), null_filtered=False),
    "Checked": Spec(("Id",), ("A", "B"), check=True),
}
CHECK_LIMIT = 800


def ddl():
    statements = []
    for name, spec in TABLES.items():
        parts = [f"{column} INT64 NOT NULL" for column in spec.key]
        parts += [f"{column} INT64" for column in spec.others]
        for column, (table, target, cascades) in spec.references.items():
            action = " ON DELETE CASCADE" * cascades
            parts.append(f"FOREIGN KEY ({column}) REFERENCES {table} ({target}){action}")
        parts += [f"CHECK (A < {CHECK_LIMIT})"] * spec.check
        statement = f"CREATE TABLE {name} ({', '.join(parts)}) PRIMARY KEY ({', '.join(spec.key)})"
        if spec.parent:
            action = "CASCADE" if spec.cascade else "NO ACTION"
            statement += f", INTERLEAVE IN PARENT {spec.parent} ON DELETE {action}"
        statements.append(statement)
        if spec.unique:
            kind = "UNIQUE NULL_FILTERED" if spec.null_filtered else "UNIQUE"
            statements.append(f"CREATE {kind} INDEX {name}By ON {name} ({', '.join(spec.unique)})")
    return ";\n".join(statements)


class Refused(Exception):
    pass


class Model:
    def __init__(self):
        self.tables = {name: {} for name in TABLES}

    def rows(self):
        return {
            name: [(*key, *(row[c] for c in TABLES[name].others)) for key, row in sorted(t.items())]
            for name, t in self.tables.items()
        }

    def apply_singly(self, commits):
        """Returns the indices of those refused."""
        refused = set()
        for index, mutations in enumerate(commits):
            try:
                self.commit([each for each in mutations if each.table in TABLES])
            except Refused:
                refused.add(index)
        return refused

    def commit(self, mutations):
        before = {name: dict(table) for name, table in self.tables.items()}
        try:
            for mutation in mutations:
                self._apply(mutation)
            self._verify()
        except Refused:
            self.tables = before
            raise

    def _apply(self, mutation: Mutation):
        operation, name, columns, values = mutation
        spec, table = TABLES[name], self.tables[name]
        if not columns:
            doomed = [key for key in table if covers(values, key)]
            for key in doomed:
                self._delete(name, key)
            return
        given = dict(zip(columns, values, strict=True))
        key = tuple(given[column] for column in spec.key)
        if operation == "insert" and key in table:
            raise Refused("ALREADY_EXISTS", "Row already exists")
        if operation == "update" and key not in table:
            raise Refused("NOT_FOUND", "Row not found")
        if operation == "replace":
            self._delete(name, key)
        if spec.parent and key[:-1] not in self.tables[spec.parent]:
            raise Refused("NOT_FOUND", "Key was not found in parent table")
        table[key] = table.get(key, dict.fromkeys(spec.others)) | given

    def _delete(self, name, key):
        row = self.tables[name].pop(key, None)
        for other, spec in TABLES.items() if row else ():
            for other_key, other_row in list(self.tables[other].items()):
                if spec.parent == name and other_key[:-1] == key:
                    if not spec.cascade:
                        raise Refused("FAILED_PRECONDITION", "Keys exist within the child table")
                    self._delete(other, other_key)
                for column, (table, target, cascades) in spec.references.items():
                    if table == name and cascades and other_row[column] == row[target]:
                        self._delete(other, other_key)

    def _verify(self):
        for name, spec in TABLES.items():
            rows = self.tables[name].values()
            if spec.unique:
                values = [tuple(row[column] for column in spec.unique) for row in rows]
                values = [each for each in values if not (spec.null_filtered and None in each)]
                if len(set(values)) < len(values):
                    raise Refused("ALREADY_EXISTS", "UNIQUE violation")
            for column, (table, target, _) in spec.references.items():
                present = {row[target] for row in self.tables[table].values()} | {None}
                if any(row[column] not in present for row in rows):
                    raise Refused("FAILED_PRECONDITION", "Foreign key violation")
            if spec.check and any((row["A"] or 0) >= CHECK_LIMIT for row in rows):
                raise Refused("OUT_OF_RANGE", "Check constraint is violated")


def covers(target, key):
    if not isinstance(target, KeyRange):
        return target == key
    low, high = key[: len(target.start)], key[: len(target.end)]
    return (low > target.start or (target.start_closed and low == target.start)) and (
        high < target.end or (target.end_closed and high == target.end)
    )
