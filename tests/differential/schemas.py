"""Random schemas of a few small tables, tied together in every way that Spanner has."""

from dataclasses import dataclass, field

_TYPES = {"googlesql": ("INT64", "STRING(8)"), "postgresql": ("bigint", "varchar(8)")}
TEXT = "s"
"""The one column that is not an integer."""


@dataclass
class Table:
    name: str
    key: list[str]
    columns: dict[str, str] = field(default_factory=dict)
    """The DDL that follows each column's type."""
    constraints: list[str] = field(default_factory=list)
    parent: "Table | None" = None
    on_delete: str = ""
    indexes: list[str] = field(default_factory=list)
    unique: dict[str, list[str]] = field(default_factory=dict)
    """The columns of each unique index."""
    generated: set[str] = field(default_factory=set)
    required: set[str] = field(default_factory=set)
    """The columns that every write but an update must give."""

    @property
    def writable(self):
        return [name for name in self.columns if name not in self.generated]

    def ddl(self, dialect):
        types = _TYPES[dialect]
        parts = [f"{name} {types[name == TEXT]} {rest}" for name, rest in self.columns.items()]
        listed, key = ", ".join(parts + self.constraints), f"PRIMARY KEY ({', '.join(self.key)})"
        postgresql = dialect == "postgresql"
        body = f"({listed}, {key})" if postgresql else f"({listed}) {key}"
        if self.parent:
            body += "" if postgresql else ","
            body += f" INTERLEAVE IN PARENT {self.parent.name} ON DELETE {self.on_delete}"
        return [f"CREATE TABLE {self.name} {body}", *self.indexes]


@dataclass
class Schema:
    dialect: str
    tables: list[Table]

    @property
    def ddl(self):
        return ";\n".join(line for table in self.tables for line in table.ddl(self.dialect))


def random_schema(draw):
    schema = Schema(draw.choice(["googlesql", "googlesql", "postgresql"]), [])
    for number in range(draw.choice([1, 2, 2, 3, 3, 4])):
        table = _keyed_table(draw, schema, number)
        schema.tables.append(table)
        _add_columns(draw, schema, table)
        _add_constraints(draw, schema, table)
    return schema


def _generate(schema, table, name, expression, rest=""):
    words = "GENERATED ALWAYS AS" if schema.dialect == "postgresql" else "AS"
    table.columns[name] = f"{rest} {words} ({expression}) STORED"
    table.generated.add(name)


def _keyed_table(draw, schema, number):
    own = [f"k{number}", f"l{number}"][: draw.choice([1, 1, 1, 2])]
    table = Table(f"t{number}", own)
    parents = [each for each in schema.tables if not each.generated & set(each.key)]
    if parents and draw.random() < 0.45:
        table.parent = draw.choice(parents)
        table.on_delete = draw.choice(["CASCADE", "CASCADE", "NO ACTION"])
        table.key = table.parent.key + own
    table.columns = dict.fromkeys(table.key, "NOT NULL")
    table.required = set(table.key)
    if not table.parent and draw.random() < 0.2:
        _generate(schema, table, "shard", f"MOD({own[0]}, 2)", "NOT NULL")
        table.key = ["shard", *own]
    return table


def _add_columns(draw, schema, table):
    for name in ("a", "b", "c"):
        rest = draw.choices(["", "NOT NULL", "DEFAULT (1)", "NOT NULL DEFAULT (0)"], [7, 1, 1, 1])
        table.columns[name] = rest[0]
        table.required |= {name} if rest == ["NOT NULL"] else set()
    table.columns[TEXT] = ""
    if draw.random() < 0.4:
        expression = draw.choice(["a + b", "a + 1", f"c + {table.key[-1]}"])
        _generate(schema, table, "g", expression, draw.choice(["", "", "", "NOT NULL"]))


def _add_constraints(draw, schema, table):
    values = [name for name in table.columns if name not in table.key]
    numbers = [name for name in values if name != TEXT]
    if draw.random() < 0.3:
        check = draw.choice(["a <> 2", "a <= b + 1", f"c <> {table.key[-1]}", f"{numbers[-1]} < 3"])
        table.constraints.append(f"CHECK ({check})")
    for number in range(draw.choice([0, 0, 1, 1, 2])):
        columns = draw.sample([*values, table.key[0]], draw.choice([1, 1, 2]))
        table.unique[f"{table.name}_{number}"] = columns
        filtered = schema.dialect == "googlesql" and draw.random() < 0.6
        table.indexes.append(
            f"CREATE UNIQUE {'NULL_FILTERED ' * filtered}INDEX {table.name}_{number} "
            f"ON {table.name} ({', '.join(columns)})"
        )
    for _ in range(draw.choice([0, 1, 1, 2])):
        target = draw.choice(schema.tables[:-1] * 2 + [table])
        theirs = draw.choice([target.key, target.key, target.key, [draw.choice("abc")]])
        candidates = [*numbers, table.key[-1]]
        if len(theirs) > len(candidates):
            continue
        ours = draw.sample(candidates, len(theirs))
        # Spanner has no cascade that involves a generated column.
        computed = table.generated & set(ours) or target.generated & set(theirs)
        cascade = not computed and draw.random() < 0.4
        if (table, ours) != (target, theirs):
            table.constraints.append(
                f"FOREIGN KEY ({', '.join(ours)}) REFERENCES {target.name} ({', '.join(theirs)})"
                + " ON DELETE CASCADE" * cascade
            )
