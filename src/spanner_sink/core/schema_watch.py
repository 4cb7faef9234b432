"""Keeps the schema of the tables in use up to date, without holding up their writes."""

import logging
import math
from collections.abc import Callable, Hashable, Iterable

from spanner_sink.core.actions import ReadSchema
from spanner_sink.core.jobs import Job, Jobs, Until
from spanner_sink.core.outcomes import Status
from spanner_sink.schema import Schema

BUSY_PERIOD, _IDLE_PERIOD = 5.0, 60.0
# A refusal of a kind that has been checked against a new reading this many times within
# BUSY_PERIOD is not checked again, or a steady trickle of bad rows would flood the catalog.
_CHECKS = 3


class SchemaWatch:
    def __init__(
        self,
        jobs: Jobs,
        schema: Schema,
        received: Callable[[], int],
        before_change: Callable[[Schema], Job[None]],
    ) -> None:
        """`before_change` must make a schema current that contradicts the present one."""
        self.schema = schema
        self.readings = 0
        """How many have ended. A caller waits for the number that `ask_for` gives."""
        self._jobs, self._received, self._before_change = jobs, received, before_change
        self._begun = 0
        self._in_use: set[str] = set()
        self._asked: set[str] = set()
        self._wanted = False
        self._read_at = -math.inf
        self._checks: dict[Hashable, dict[int, float]] = {}
        jobs.start(self._watch())

    def ask_for(self, table: str | None = None) -> int:
        """Have a table, or all those in use, read anew. Returns the number of that reading."""
        if table is None or self.schema.knows(table):
            self._wanted = True
        else:
            self._asked.add(table)
        return self._begun + 1

    def reread(self) -> Job[None]:
        reading = self.ask_for()
        yield Until(lambda: self.readings >= reading)

    def confirm(self, kinds: Iterable[Hashable]) -> Job[None]:
        """Make sure of the schema before refusals of these kinds are held against their rows."""
        now, reading = self._jobs.now, 0
        self._checks = {
            kind: recent
            for kind, checks in self._checks.items()
            if (recent := {number: at for number, at in checks.items() if now - at < BUSY_PERIOD})
        }
        for kind in kinds:
            checks = self._checks.setdefault(kind, {})
            if len(checks) < _CHECKS:
                checks[self.ask_for()] = now
            reading = max(reading, *checks)
        yield Until(lambda: self.readings >= reading)

    def _watch(self) -> Job[None]:
        jobs, received = self._jobs, 0

        def asked() -> object:
            return self._wanted or self._asked

        def busy() -> object:
            return asked() or (self._in_use and self._received() != received)

        while True:
            yield Until(asked, self._read_at + BUSY_PERIOD)
            yield Until(busy, self._read_at + _IDLE_PERIOD if self._in_use else math.inf)
            whole = self._wanted or jobs.now - self._read_at >= BUSY_PERIOD
            new, awaited = frozenset(self._asked), bool(asked())
            self._wanted, self._asked, self._begun = False, set(), self._begun + 1
            if not whole:
                more = yield from self._read(new)
                whole = any(self.schema.knows(table.name) for table in more)
                if not whole:
                    self.schema = self.schema.plus(more)
            if whole:
                self._read_at, received = jobs.now, self._received()
                yield from self._read_all(new | self._in_use, awaited)
            # With the tables tied to them, so that the next reading takes one round trip.
            tied = (table.name for table in self.schema)
            self._in_use = {*tied, *filter(self.schema.knows, new | self._in_use)}
            self.readings = self._begun

    def _read(self, tables: frozenset[str]) -> Job[Schema]:
        found = yield from self._jobs.call(ReadSchema(tables), "read the schema")
        if isinstance(found, Status):
            raise found.error("read the schema")
        assert isinstance(found, Schema)
        return found

    def _read_all(self, tables: frozenset[str], awaited: bool) -> Job[None]:
        # A routine reading that fails is no reason to stop: there will be another.
        fresh = (yield from self._read(tables)) if awaited else (yield ReadSchema(tables))
        if isinstance(fresh, Status):
            self._jobs.log(logging.DEBUG, f"Cannot read the schema ({fresh.code})")
        elif not fresh.extends(self.schema):
            self._jobs.log(logging.INFO, "The schema has changed; pending rows are encoded again")
            self._checks = {}
            yield from self._before_change(fresh)
        elif not self.schema.extends(fresh):
            self.schema = fresh
