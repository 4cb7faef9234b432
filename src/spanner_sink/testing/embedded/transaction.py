"""Applies the mutations of one commit, in order, under Spanner's rules.

Keys, NOT NULL, CHECK and interleaving are checked as each row is written. Unique indexes, foreign
keys, and NOT NULL on a value that Spanner computes are checked after the last mutation, so a
commit may break them on its way.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import Any

from spanner_sink.testing.embedded.keysets import (
    Condition,
    KeySet,
    equal,
    parse_key_set,
    within,
)
from spanner_sink.testing.embedded.model import (
    Column,
    ForeignKey,
    Index,
    Row,
    Schema,
    Table,
    pick,
    quote,
)
from spanner_sink.testing.embedded.status import Code, Refusal, invalid, not_found, precondition
from spanner_sink.testing.embedded.storage import ROW_ID, Storage, generated_order, present
from spanner_sink.testing.embedded.values import COMMIT_TIMESTAMP, size_of

MAX_KEY_BYTES = 8192

Key = tuple[Any, ...]


def parse_mutation(schema: Schema, mutation: Any) -> tuple[str, Table, list[Column], Any]:
    """The operation, table and columns, and the rows or (for a delete) the KeySet."""
    if not (operation := mutation.WhichOneof("operation")):
        raise invalid("Missing required field: Mutation.operation")
    body = getattr(mutation, operation)
    if not body.table:
        raise invalid("Mutation does not specify table.")
    table = schema.table(body.table)
    if operation == "delete":
        return operation, table, [], parse_key_set(table.name, table.key, body.key_set)
    columns = [table.column(name) for name in body.columns]
    if not body.values:
        raise invalid("Missing required field: Write.values")
    parsers = [column.parse for column in columns]
    rows = []
    for row in body.values:
        if len(values := row.values) != len(columns):
            raise invalid(
                "Mutation column and value size mismatch: "
                f"Found: {len(columns)} columns and {len(values)} values"
            )
        rows.append([parse(value) for parse, value in zip(parsers, values[:], strict=False)])
    return operation, table, columns, rows


def _show(key: Key) -> str:
    return "{" + ", ".join("NULL" if value is None else repr(value) for value in key) + "}"


def _null(table: Table, column: Column) -> Refusal:
    return precondition(
        f"Cannot specify a null value for column: {table.name}.{column.name} in table: {table.name}"
    )


class _Plan:
    """What every row of one shape of write has in common. Making it checks the column list."""

    def __init__(self, operation: str, table: Table, columns: Sequence[Column]) -> None:
        everything, key = list(table.columns.values()), table.key_columns
        if len(set(columns)) < len(columns):
            repeated = next(column for column in columns if columns.count(column) > 1)
            raise invalid(f"Multiple values for column {repeated.name}.")
        for column in everything:
            _check_presence(operation, table, column, columns)

        self.names = [column.name for column in columns]
        self.blank = dict.fromkeys(column.name for column in everything)
        self.key = key
        self.defaults = [c for c in everything if c.default and c not in columns]
        self.generated = generated_order(table)
        self.computes_key = any(c not in columns and (c.default or c.generated) for c in key)
        required = [column for column in everything if not column.nullable]
        computed = {*self.defaults, *self.generated}.difference(key)
        self.required = [column for column in required if column not in computed]
        self.required_at_end = [column for column in required if column in computed]
        self.timestamps = [c for c in columns if c.type.scalar_kind == "TIMESTAMP"]
        keys = [(f"table {table.name}", key)]
        keys += [(f"index {index.name}", [*index.columns, *key]) for index in table.indexes]
        self.long_keys = [
            (title, list(dict.fromkeys(parts)))
            for title, parts in keys
            if sum(map(_widest, parts)) > MAX_KEY_BYTES
        ]
        self.guarded = any(
            foreign.cascade and not set(foreign.referenced_columns).isdisjoint(columns)
            for foreign in table.referenced_by
        )
        self.cells = _cells(operation, table, columns, [*self.defaults, *self.generated])

        name = quote(table.name)
        self.find = f"SELECT * FROM {name} WHERE {equal(key)}"
        self.store = f"REPLACE INTO {name} VALUES (?{', ?' * len(everything)})"


def _check_presence(operation: str, table: Table, column: Column, given: Sequence[Column]) -> None:
    in_key, updating = column in table.key_columns, operation == "update"
    if column in given:
        if column.generated and not (in_key and updating):
            raise precondition(f"Cannot write into generated column `{table.name}.{column.name}`.")
    elif column.generated:
        inputs = table.inputs(column.generated)
        if in_key and not all(c in given or c.default or c.generated for c in inputs):
            raise precondition(
                f"The value of generated primary key column `{column.name}` cannot be evaluated "
                "since value of all its dependent columns is not specified."
            )
    elif column.default:
        if in_key and updating:
            raise precondition(
                f"Implicit use of primary key default value for column `{column.name}` "
                "is not allowed in UPDATE mutations."
            )
    elif not column.nullable and not updating:
        raise precondition(
            f"A new row in table {table.name} does not specify a non-null value "
            f"for NOT NULL column: {column.name}"
        )
    elif not column.nullable and in_key:
        raise _null(table, column)


def _widest(column: Column) -> int:
    if column.type.kind in ("STRING", "BYTES", "PROTO"):
        return 4 * (column.type.length or MAX_KEY_BYTES)
    return 36


def _cells(operation: str, table: Table, given: Sequence[Column], computed: list[Column]) -> int:
    """What one row counts towards the mutation limit."""
    cells = len({*given, *table.key_columns})
    if automatic := sum(bool(c.default or c.generated) for c in table.columns.values()):
        cells = len(given) + automatic + len(table.key)
    for index in table.indexes:
        held = len({*index.columns, *index.storing} & {*given, *computed})
        cells += max(held, operation != "update")
    return cells


class Transaction:
    def __init__(self, storage: Storage, timestamp: str, mutation_limit: int) -> None:
        self.storage = storage
        self.timestamp = timestamp
        self.limit = mutation_limit
        self.count = 0
        self._plans: dict[tuple[Any, ...], _Plan] = {}
        self._unique: dict[tuple[Table, Index, Key], None] = {}
        self._incomplete: dict[tuple[Table, Column, Key], None] = {}
        self._foreign: dict[tuple[ForeignKey, Key], bool] = {}
        """The values to verify, and whether it was the referenced row that changed."""
        self._written: set[tuple[Table, Key]] = set()
        self._deleted: set[tuple[Table, Key]] = set()
        self._deleted_ranges: defaultdict[Table, list[Condition]] = defaultdict(list)
        self._restored: set[tuple[Table, Key]] = set()

    def apply(self, mutations: Iterable[Any], role: str = "") -> None:
        parsed = [parse_mutation(self.storage.schema, mutation) for mutation in mutations]
        for operation, table, *_ in parsed:
            self.storage.schema.roles.check(role, operation, table.name)
        with self.storage.atomic():
            for operation, table, columns, body in parsed:
                if operation == "delete":
                    self._delete(table, body)
                    continue
                shape = (operation, table, *columns)
                if shape not in self._plans:
                    self._plans[shape] = _Plan(operation, table, columns)
                self._charge(self._plans[shape].cells * len(body))
                for values in body:
                    self._write(operation, table, self._plans[shape], values)
            self._verify()

    def _charge(self, cells: int) -> None:
        self.count += cells
        if self.count > self.limit:
            raise invalid(
                "The transaction contains too many mutations. Writes count once for each column "
                f"and each index that they affect. (Maximum number: {self.limit})"
            )

    def _write(self, operation: str, table: Table, plan: _Plan, values: list[Any]) -> None:
        given = dict(zip(plan.names, values, strict=False))
        for column in plan.timestamps:
            given[column.name] = self._stamp(table, column, given[column.name])
        row = plan.blank | given
        if plan.computes_key:
            self._compute(table, plan.defaults + plan.generated, row)
        key = pick(row, plan.key)
        found = self.storage.execute(plan.find, key).fetchone()
        row_id, old = None, None
        if found:
            row_id, old = found[0], dict(zip(plan.blank, found[1:], strict=False))

        if plan.guarded or self._deleted or self._deleted_ranges:
            self._check_history(operation, table, plan, key, row)
        if operation == "update" and not old:
            self._check_required(table, [c for c in plan.required if c.name in given], row)
            raise not_found(f"Table {table.name}: Row {_show(key)} not found.")
        if operation == "replace" and old:
            self._remove(table, [(found[0], old)])
            row_id, old = None, None
        if old and operation != "insert":
            row = old | given
            self._compute(table, plan.generated, row)
            if plan.generated and pick(row, plan.key) != key:
                raise Refusal(Code.OUT_OF_RANGE, "A generated primary key cannot be modified.")
        elif not plan.computes_key:
            self._compute(table, plan.defaults + plan.generated, row)

        self._check_required(table, plan.required, row)
        for column in plan.required_at_end:
            if row[column.name] is None:
                self._incomplete[table, column, key] = None
        if old and operation == "insert":
            raise Refusal(
                Code.ALREADY_EXISTS, f"Table {table.name}: Row {_show(key)} already exists."
            )
        self._check_row(table, plan, key, row, is_new=not old)
        self.storage.execute(plan.store, (row_id, *row.values()))
        self._note(table, old, row)

    def _stamp(self, table: Table, column: Column, value: str | None) -> str | None:
        if value == COMMIT_TIMESTAMP:
            if not column.commit_timestamp:
                raise precondition(
                    "Cannot write commit timestamp because the allow_commit_timestamp column "
                    f"option is not set to true for column {table.name}.{column.name}"
                )
            return self.timestamp
        if column.commit_timestamp and value is not None and value > self.timestamp:
            raise precondition(f"Cannot write timestamps in the future, found: {value}")
        return value

    def _compute(self, table: Table, columns: Iterable[Column], row: Row) -> None:
        for column in columns:
            value = self.storage.compute(table, column, row)
            stamped = column.commit_timestamp
            row[column.name] = self._stamp(table, column, value) if stamped else value

    def _check_required(self, table: Table, columns: Iterable[Column], row: Row) -> None:
        for column in columns:
            if row[column.name] is None:
                raise _null(table, column)

    def _check_row(self, table: Table, plan: _Plan, key: Key, row: Row, is_new: bool) -> None:
        for title, columns in plan.long_keys:
            if (size := sum(size_of(c.type.kind, row[c.name]) for c in columns)) > MAX_KEY_BYTES:
                raise invalid(
                    f"Number of bytes for key of {title} is {size} "
                    f"which exceeds the maximum of {MAX_KEY_BYTES}."
                )
        if is_new and table.on_delete and (parent := table.parent):
            prefix = key[: len(parent.key)]
            if not self.storage.exists(parent, parent.key_columns, prefix):
                raise not_found(
                    "Insert failed because key was not found in parent table: "
                    f"Parent Table: {parent.name} Child Table: {table.name} Key: {_show(prefix)}"
                )
        for name, check in table.checks.items():
            if self.storage.evaluate(Condition(check.sql), table.inputs(check), row) == 0:
                raise Refusal(
                    Code.OUT_OF_RANGE,
                    f"Check constraint `{table.name}`.`{name}` is violated for key {_show(key)}",
                )

    def _check_history(self, operation: str, table: Table, plan: _Plan, key: Key, row: Row) -> None:
        """Refuses the sequences that would be fine as separate commits."""
        deleted = (table, key) in self._deleted or any(
            self.storage.evaluate(span, plan.key, row)
            for span in self._deleted_ranges.get(table, ())
        )
        if deleted and operation == "update" and (table, key) not in self._restored:
            raise invalid(
                f"Row {_show(key)} in {table.name} was deleted and then updated "
                "in the same transaction."
            )
        if deleted and operation in ("insert", "insert_or_update"):
            self._restored.add((table, key))
        if plan.guarded:
            if deleted or operation == "replace":
                raise _write_and_delete(table, key)
            self._written.add((table, key))

    def _delete(self, table: Table, key_set: KeySet) -> None:
        self._charge(len(key_set.keys) + len(key_set.ranges))
        columns = table.key_columns
        conditions = []
        for key in key_set.keys:
            for column, value in zip(columns, key, strict=True):
                if column.type.kind == "TIMESTAMP":
                    self._stamp(table, column, value)
            conditions.append(Condition(equal(columns), key))
            self._deleted.add((table, key))
        for span in key_set.ranges:
            shared = max(len(span.start), len(span.end), 1) - 1
            if span.start[:shared] != span.end[:shared]:
                raise Refusal(
                    Code.UNIMPLEMENTED,
                    "For delete ranges, start and limit keys may only differ in the final key "
                    f"part: start={_show(span.start)}, limit={_show(span.end)}",
                )
            conditions.append(within(table.key, span))
            self._deleted_ranges[table].append(conditions[-1])
        for condition in conditions:
            rows = self.storage.select(table, condition)
            for _, row in rows:
                key = pick(row, columns)
                self._restored.discard((table, key))
                if (table, key) in self._written:
                    raise _write_and_delete(table, key)
            self._remove(table, rows)

    def _remove(self, top: Table, rows: list[tuple[int, Row]]) -> None:
        """Deletes rows, and all that cascades from them."""
        queue = deque((top, row_id, row) for row_id, row in rows)
        while queue:
            table, row_id, row = queue.popleft()
            sql = f"DELETE FROM {quote(table.name)} WHERE {ROW_ID} = ?"
            if not self.storage.execute(sql, (row_id,)).rowcount:
                continue
            self._charge(len(table.indexes))
            self._note(table, row, None)
            for child in table.children:
                key = pick(row, table.key_columns)
                prefix = child.key_columns[: len(key)]
                if child.on_delete == "CASCADE":
                    found = self.storage.select(child, Condition(equal(prefix), key))
                    queue.extend((child, *each) for each in found)
                elif child.on_delete and self.storage.exists(child, prefix, key):
                    raise precondition(
                        "Delete failed because one or more keys exist within the child table: "
                        f"Parent Table: {table.name} Child Table: {child.name} Key: {_show(key)}"
                    )
            for foreign in table.referenced_by:
                values = pick(row, foreign.referenced_columns)
                if foreign.cascade and foreign.enforced and None not in values:
                    where = Condition(equal(foreign.columns), values)
                    found = self.storage.select(foreign.table, where)
                    self._charge(len(found))
                    queue.extend((foreign.table, *each) for each in found)

    def _note(self, table: Table, old: Row | None, new: Row | None) -> None:
        """Remembers what `_verify` must look at."""
        if new:
            for index in table.indexes:
                if index.unique:
                    self._unique[table, index, pick(new, index.columns)] = None
            for foreign in table.foreign_keys:
                self._foreign[foreign, pick(new, foreign.columns)] = False
        if old:
            for foreign in table.referenced_by:
                values = pick(old, foreign.referenced_columns)
                if not new or values != pick(new, foreign.referenced_columns):
                    self._foreign[foreign, values] = True

    def _verify(self) -> None:
        exists = self.storage.exists
        for table, column, values in self._incomplete:
            if exists(table, [*table.key_columns, column], (*values, None)):
                raise _null(table, column)
        for table, index, values in self._unique:
            where = f"{equal(index.columns)} AND {present(index.required)}"
            second = f"SELECT 1 FROM {quote(table.name)} WHERE {where} LIMIT 1 OFFSET 1"
            if self.storage.execute(second, values).fetchone():
                raise Refusal(
                    Code.ALREADY_EXISTS,
                    f"UNIQUE violation on index {index.name},  duplicate key: {_show(values)} "
                    "in this transaction.",
                )
        for (key, values), removed in self._foreign.items():
            if (
                not key.enforced
                or None in values
                or exists(key.referenced, key.referenced_columns, values)
                or not exists(key.table, key.columns, values)
            ):
                continue
            ours, theirs = key.table.name, key.referenced.name
            raise precondition(
                f"Foreign key `{key.name}` constraint violation when deleting or updating "
                f"referenced key `{_show(values)}` in table `{theirs}`. "
                f"A row with that key exists in the referencing table `{ours}`."
                if removed
                else f"Foreign key `{key.name}` constraint violation on table `{ours}`. "
                f"Cannot find referenced key `{_show(values)}` in table `{theirs}`."
            )


def _write_and_delete(table: Table, key: Key) -> Refusal:
    return precondition(
        f"Cannot write and delete the row with key {_show(key)} in the foreign key referenced "
        f"table {table.name} within the same transaction."
    )
