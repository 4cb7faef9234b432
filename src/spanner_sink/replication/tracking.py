"""Which tables' changes go through the backlog. The others go straight to the writer."""

from collections.abc import Collection, Sequence

from spanner_sink.errors import SchemaError
from spanner_sink.mutation import Operation
from spanner_sink.replication.keeper import Keeper
from spanner_sink.replication.rules import Rules, SourceKeys


class Tracking:
    def __init__(
        self, keeper: Keeper, source_keys: SourceKeys, fed: Collection[str] | None, dry_run: bool
    ) -> None:
        self._keeper, self._writer = keeper, keeper.writer
        self._fed, self._dry_run = fed, dry_run
        self._untracked: set[str] = set()
        self._refresh({name.lower(): tuple(key) for name, key in source_keys.items()})

    def _refresh(self, source_keys: dict[str, tuple[str, ...]]) -> None:
        self.book = self._keeper.use(source_keys, self._fed)
        self._source_keys = source_keys
        self._by_spelling: dict[str, Rules | None] = {}

    def set_source_key(self, table: str, columns: Sequence[str]) -> None:
        found = self._writer.table(table)
        key = tuple(found.column(name).name for name in columns)
        if not key:
            raise SchemaError(f"The source's key for table {found.name} has no columns")
        if self._source_keys.get(found.name.lower()) != key:
            self._refresh(self._source_keys | {found.name.lower(): key})

    def rules(self, table: str) -> Rules:
        """Those of any table, tracked or not."""
        return self.tracked(table) or self.book[self._writer.table(table).name]

    def tracked(self, table: str, *, always: bool = False) -> Rules | None:
        """The table's rules if its changes are tracked, which they are from now on if `always`."""
        if self._writer.schema_in_use is not self.book.schema:
            self._refresh(self._source_keys)
        rules = self._by_spelling.get(table)
        if rules is None and (always or table not in self._by_spelling):
            rules = self._resolve(table, always)
            self._by_spelling[table] = rules
        return rules

    def for_write(self, table: str, operation: Operation | str) -> Rules | None:
        # A replayed update may find its row deleted, and must wait for the delete to come again.
        return self.tracked(table, always=operation == "update" and not self._keeper.exactly_once)

    def _resolve(self, table: str, always: bool) -> Rules | None:
        try:
            name = self._writer.table(table).name
        except SchemaError:
            return None  # Whether the name can be written is for the writer to say.
        if self._writer.schema_in_use is not self.book.schema:
            self._refresh(self._source_keys)
        rules = self.book[name]
        if name not in self._keeper.tracked:
            if not (rules.rekeyed if self._dry_run else always or rules.constrained):
                self._untracked.add(name)
                return None
            self._keeper.track(rules, written_before=name in self._untracked)
            self._by_spelling = {}
        return rules
