"""The two sides of the comparison. Each applies steps to an empty database."""

import random
from typing import NamedTuple

from google.api_core import exceptions
from google.cloud import spanner

from spanner_sink import Operation, RowRefusedError
from tests.conformance import servers
from tests.helpers import connect

_REFUSALS = (
    exceptions.AlreadyExists,
    exceptions.FailedPrecondition,
    exceptions.InvalidArgument,
    exceptions.NotFound,
    exceptions.OutOfRange,
)


class Outcome(NamedTuple):
    refused: dict[int, str]
    """By the number of each refused step, the message."""
    rows: dict[str, list[tuple]]

    def agrees(self, other):
        return (self.refused.keys(), self.rows) == (other.refused.keys(), other.rows)


class Sides:
    def __init__(self, local, schema):
        self.local, self.schema = local, schema
        _, self.google = servers.connect(local.database, local.endpoint)

    def close(self):
        self.google.spanner_api.transport.close()

    def empty(self):
        with self.google.batch() as batch:
            for table in reversed(self.schema.tables):
                batch.delete(table.name, spanner.KeySet(all_=True))

    def rows(self):
        return {t.name: self.local.rows(t.name, list(t.columns)) for t in self.schema.tables}

    def commit(self, step):
        """One commit through Google's client. Returns the message, if it is refused."""
        try:
            with self.google.batch() as batch:
                for mutation in step:
                    _add(batch, mutation)
        except _REFUSALS as error:
            return error.message
        return None

    def one_by_one(self, steps):
        self.empty()
        answers = [self.commit(step) for step in steps]
        return Outcome({at: text for at, text in enumerate(answers) if text}, self.rows())

    def writer(self, steps, options, flush_every):
        self.empty()
        refused, futures = {}, {}

        def on_failure(failed):
            assert failed.position not in refused
            refused[failed.position] = failed.message

        self._shuffle_commits()
        with connect(self.local, on_failure, **options) as writer:
            for at, step in enumerate(steps):
                if len(step) == 1:
                    writer.write(step[0], position=at)
                else:
                    futures[at] = writer.submit(*step)
                if (at + 1) % flush_every == 0:
                    writer.flush()
        if self.local.engine == "embedded":
            self.local.faults.clear()
        for at, future in futures.items():
            try:
                future.result()
            except RowRefusedError as error:
                refused[at] = str(error)
        return Outcome(refused, self.rows())

    def _shuffle_commits(self):
        """Delays some commits and aborts others, so that those that overlap change places."""
        if self.local.engine == "embedded":
            draw = random.Random(0)
            self.local.faults.next("Commit", 10**6, when=lambda _: draw.random() < 0.3).delay(0.004)
            self.local.faults.chaos(aborts=0.05)


def _add(batch, mutation):
    operation, table, columns, values = mutation
    if operation is Operation.DELETE:
        batch.delete(table, spanner.KeySet([values]))
    elif operation is not Operation.DELETE_RANGE:
        getattr(batch, operation.name.lower())(table, columns, [values])
    elif values.start:
        span = spanner.KeyRange(start_closed=list(values.start), end_open=list(values.end))
        batch.delete(table, spanner.KeySet(ranges=[span]))
    else:
        batch.delete(table, spanner.KeySet(all_=True))
