"""Subtasks that replicate a history, with a seeded generator in place of the scheduler.

Each subtask is a real `ReplicaWriter`. The `SpannerWriter` beneath it, the clock and its thread
are replaced. Wherever it would wait for the network, anything else may happen: other subtasks
write or retry, its own input goes on, or the job crashes.
"""

import random
from collections import deque
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pyarrow as pa

from spanner_sink import (
    FailedMutation,
    KeyRange,
    Mutation,
    Operation,
    RowRefusedError,
    SpannerWriterOptions,
)
from spanner_sink.replication import HoldOptions, ReplicaWriter, keeper, routing, store
from spanner_sink.replication import writer as api
from tests.replication.simulation.database import SCHEMA, SOURCE_KEYS, Database, Refused
from tests.replication.simulation.history import make_history

OPTIONS = [SpannerWriterOptions(max_batch_mutations=size) for size in (1, 3, 500)]
TIMEOUT = 12


class Crash(Exception):
    pass


class Reader:
    def __init__(self, world, pause):
        self.world, self.pause = world, pause

    def read(self, table, columns, keys, index=None, limit=None):
        self.pause()
        by = next(each.key for each in table.indexes if each.name == index) if index else table.key
        prefixes = {key.start if isinstance(key, KeyRange) else tuple(key) for key in keys}
        found = [
            tuple(row[name] for name in columns)
            for row in self.world.replica.rows.get(table.name, {}).values()
            if any(tuple(row[name] for name in by[: len(each)]) == each for each in prefixes)
        ]
        return found[:limit]


class Writer:
    """Applies its mutations one at a time, in order, at moments of the world's choosing."""

    schema_in_use, table = SCHEMA, staticmethod(SCHEMA.table)

    def __init__(self, world, on_failure):
        self.world, self.on_failure, self.options = world, on_failure, world.options
        self.client = Reader(world, world.interfere)
        self.client.schema = lambda _: SCHEMA
        self.queue, self.open_records = deque(), set()
        self.received = self.applied = 0

    def open(self):
        return self

    def write(self, mutation, source, position):
        self.received += 1
        if (source, position) not in self.world.settled:
            self.queue.append((mutation, source, position))

    def write_arrow(self, table, data, operation, deletes, source, positions):
        for at, row in enumerate(data.to_pylist()):
            mutation = Mutation(operation, table, tuple(row), tuple(row.values()))
            if deletes is not None and deletes[at]:
                mutation = Mutation.delete(table, [row[name] for name in SCHEMA.table(table).key])
            self.write(mutation, source, int(positions[at]))

    def skip(self, count=1):
        self.received += count

    def keep_open(self, source, positions):
        self.open_records.update((source, position) for position in positions)

    def is_settled(self, source, positions):
        return np.array([(source, int(each)) in self.world.settled for each in positions])

    def last_settled(self, source):
        return max((at for name, at in self.world.settled if name == source), default=-1)

    def submit(self, *mutations, settles):
        self.world.interfere()
        self._commit(mutations)
        self.world.settle(settles)
        self.world.interfere()
        return SimpleNamespace(result=lambda: None)

    def apply_one(self):
        mutation, source, position = self.queue.popleft()
        self.applied += 1
        try:
            self.world.replica.commit([mutation])
        except Refused as refusal:
            cause = {"status": refusal.status, "reason": "", "source": source, "position": position}
            self.on_failure(FailedMutation(mutation=mutation, **cause))
        if (source, position) not in self.open_records:
            self.world.settle([(source, position)])

    def flush(self):
        last = self.applied + len(self.queue)
        while self.applied < last:
            self.apply_one()
            self.world.interfere()

    def transact(self, work):
        world, pause = self.world, self.world.interfere
        while True:
            version, reader = world.replica.version, Reader(world, pause)
            mutations = work(reader)
            pause()
            if version == world.replica.version:
                break
            pause = int  # Aborted. The next attempt has priority.
        self._commit(mutations)
        world.interfere()

    def _commit(self, mutations):
        try:
            self.world.replica.commit(mutations)
        except Refused as refusal:
            failure = FailedMutation(mutation=mutations[0], status=refusal.status, reason="")
            raise RowRefusedError(failure) from None


class Subtask:
    def __init__(self, world):
        with patch.object(
            api, "SpannerWriter", lambda _, on_failure, **__: Writer(world, on_failure)
        ):
            self.replica = ReplicaWriter(
                "simulated",
                hold=world.hold,
                source_keys=SOURCE_KEYS,
                on_failure=world.refusals.append,
                exactly_once="name" if world.exactly_once else None,
            )
        self.keeper, tracking, _ = self.replica._ready()
        self.replica._unwatch()
        self.writer = self.keeper.writer
        self.inbox = {name: deque() for name in world.history.logs}
        for name in self.inbox:
            tracking.tracked(name)

    def take_input(self, rng, world, name):
        inbox = self.inbox[name]
        position, (operation, row) = inbox.popleft()
        if operation is Operation.UPDATE or rng.random() < 0.8:
            # Without exactly_once a position is only a label, and may repeat.
            position = position // 4 * 4 if world.positions_repeat else position
            if operation is Operation.DELETE:
                self.replica.delete_row(name, row, source=name, position=position)
            else:
                mutation = Mutation(operation, name, tuple(row), tuple(row.values()))
                self.replica.write(mutation, source=name, position=position)
            return
        events = [(position, (operation, row))]
        while inbox and inbox[0][1].operation is not Operation.UPDATE and rng.random() < 0.8:
            events.append(inbox.popleft())
        self.replica.write_arrow(
            name,
            pa.RecordBatch.from_pylist([row for _, (_, row) in events]),
            deletes=[operation is Operation.DELETE for _, (operation, _) in events],
            source=name,
            positions=[at // 4 * 4 if world.positions_repeat else at for at, _ in events],
        )


class World:
    def __init__(self, seed, cascade="wait"):
        self.rng = rng = random.Random(seed)
        self.history = make_history(rng)
        self.replica = Database(self.history.logs)
        self.hold = HoldOptions(timeout=TIMEOUT, cascade=cascade)
        self.options = rng.choice(OPTIONS)
        self.exactly_once = rng.random() < 0.3
        self.positions_repeat = not self.exactly_once and rng.random() < 0.2
        self.speeds = {name: rng.choice([1, 1, 5, 25]) for name in self.history.logs}
        self.crashes_left = rng.choice([0, 1, 2, 3])
        self.routes = routing(SCHEMA, self.history.logs, SOURCE_KEYS)
        self.saved = dict.fromkeys(self.history.logs, 0), []
        self.settled, self.refusals = set(), []
        self.now, self.depth = 1000.0, 0

    def settle(self, origins):
        if self.exactly_once:
            assert self.settled.isdisjoint(origins), "a record was applied twice"
            self.settled.update(origins)

    def subtask_of(self, name, row):
        group, columns = self.routes[name]
        number = sum(map(ord, group)) + sum(3 * row[column] + 1 for column in columns) // 2
        return self.subtasks[number % len(self.subtasks)]

    def start(self):
        cursors, states = self.saved
        self.cursors, self.depth = dict(cursors), 0
        self.subtasks = [Subtask(self) for _ in range(self.rng.randint(1, 3))]
        for each in self.subtasks:
            each.replica.restore(
                *states, keep=lambda name, key, _, me=each: self.subtask_of(name, key) is me
            )

    def interfere(self):
        if self.depth < 2:
            self.depth += 1
            while self.rng.random() < 0.4:
                self.step()
            self.depth -= 1

    def step(self):
        rng = self.rng
        self.now += 0.002
        subtask, kind = rng.choice(self.subtasks), rng.random()
        [name] = rng.choices(list(self.speeds), list(self.speeds.values()))
        if kind < 0.3:
            self.read_source(name)
        elif kind < 0.6:
            # This thread holds the lock only if the subtask is in the middle of something.
            lock = subtask.keeper.lock if self.hold.cascade == "wait" else subtask.keeper.turn
            if subtask.inbox[name] and not lock._is_owned():
                subtask.take_input(rng, self, name)
        elif kind < 0.9:
            if subtask.writer.queue:
                subtask.writer.apply_one()
        elif kind < 0.99:
            if not subtask.keeper.turn._is_owned():
                subtask.keeper.cycle(thorough=rng.random() < 0.5)
        elif self.crashes_left and rng.random() < 0.5:
            self.crashes_left -= 1
            raise Crash

    def read_source(self, name):
        log, position = self.history.logs[name], self.cursors[name]
        if position < len(log) and not self.at_barrier:
            self.cursors[name] += 1
            self.subtask_of(name, log[position].row).inbox[name].append((position, log[position]))

    def checkpoint(self):
        self.at_barrier = True
        for subtask in self.subtasks:
            for name, inbox in subtask.inbox.items():
                while inbox:
                    subtask.take_input(self.rng, self, name)
        self.saved = dict(self.cursors), [each.replica.checkpoint() for each in self.subtasks]
        self.at_barrier = False

    def run_until_crash(self):
        self.at_barrier = False
        self.start()
        while unread := [n for n, log in self.history.logs.items() if self.cursors[n] < len(log)]:
            self.speeds |= {name: 25 for name in unread if len(unread) == 1}
            self.checkpoint() if self.rng.random() < 0.01 else self.step()
        self.checkpoint()
        rounds_unchanged = 0
        while any(each.keeper.held for each in self.subtasks):
            version = self.replica.version
            for each in self.subtasks:
                each.keeper.cycle(thorough=True)
            rounds_unchanged = rounds_unchanged + 1 if version == self.replica.version else 0
            self.now += 4 * bool(rounds_unchanged)
            assert rounds_unchanged < 30, "held changes neither settle nor expire"

    def run(self):
        with _no_threads(self):
            while True:
                try:
                    return self.run_until_crash()
                except Crash:
                    continue

    def faults(self):
        """How the outcome differs from what is promised."""
        label = (lambda at: at // 4 * 4) if self.positions_repeat else (lambda at: at)
        blamed = {(failure.source, failure.position) for failure in self.refusals}
        found = []
        if self.replica.rows != self.history.final:
            found.append("the replica differs from the source")
        if blamed != {(name, label(position)) for name, position in self.history.bad}:
            found.append("the rows refused are not the bad ones")
        every = {(name, at) for name, log in self.history.logs.items() for at in range(len(log))}
        if self.exactly_once and self.settled != every:
            found.append("a record was never settled")
        return found


@contextmanager
def _no_threads(world):
    clock = SimpleNamespace(monotonic=lambda: world.now)
    pool = SimpleNamespace(map=map, shutdown=lambda **_: None)
    with (
        patch.object(keeper, "time", clock),
        patch.object(api, "time", clock),
        patch.object(keeper.threading.Thread, "start", lambda _: None),
        patch.object(store, "ThreadPoolExecutor", lambda *_: pool),
    ):
        yield
