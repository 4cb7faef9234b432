"""The real machine and protocols, with a made-up driver, network and clock."""

import heapq
import itertools
import math
import random
from collections import Counter
from functools import partial

from spanner_sink import FencedError, Mutation, RowRefusedError
from spanner_sink.core import actions
from spanner_sink.core.machine import Machine
from spanner_sink.encoding.copying import Copier
from spanner_sink.encoding.shape import Form, resolve
from spanner_sink.rpc.client import Client
from spanner_sink.rpc.connection import Connection
from spanner_sink.rpc.exchange import Reply
from spanner_sink.rpc.protocols import Protocols
from spanner_sink.rpc.statuses import classify
from spanner_sink.schema import Schema, Table
from spanner_sink.writer.progress_table import ProgressTable
from tests.simulation.histories import Group, check, history, members, random_options
from tests.simulation.server import Server

CONNECTION = Connection("projects/p/instances/i/databases/d")


class World:
    """Each call is delayed, and may be lost either way or be late."""

    def __init__(self, rng, schema, trouble, losses):
        self.rng, self.now, self.events, self.serial = rng, 0.0, [], itertools.count()
        self.schema, self.losses, self.seen = schema, losses, Counter()
        self.server, self.changes, self.writers = Server(rng, trouble), 0.0, []

    def later(self, mean, action):
        when = self.now + self.rng.expovariate(1 / mean)
        heapq.heappush(self.events, (when, next(self.serial), action))

    def call(self, call, respond):
        if isinstance(call, list):
            self._call_all(call, [], respond)
            return
        fate = "answered"
        if self.rng.random() < self.losses:
            fate = self.rng.choice(["request lost", "reply lost", "late", "session lost"])
        self.seen[fate] += 1
        if fate == "session lost":
            self.server.sessions.clear()
        if fate in ("answered", "session lost"):
            self.later(0.01, lambda: self.later(0.01, partial(respond, self.server.answer(call))))
            return
        if fate != "request lost":
            self.later(2 if fate == "late" else 0.001, lambda: self.server.answer(call))
        self.later(0.01, partial(respond, Reply([], classify("DEADLINE_EXCEEDED", ""))))

    def _call_all(self, calls, replies, respond):
        if len(replies) == len(calls):
            respond(replies)
        else:
            self.call(calls[len(replies)], lambda r: self._call_all(calls, [*replies, r], respond))

    def run(self, exchange, timeout):
        """As a channel, for opening a writer. Other writers' calls go on between its own."""
        aborts, reply = self.server.aborts, None
        try:
            while True:
                call = exchange.send(reply)
                self.steps(self.rng.randrange(4))
                self.server.aborts = 0
                self.server.sessions.add((call[0] if isinstance(call, list) else call).resource)
                answer = self.server.answer
                reply = [*map(answer, call)] if isinstance(call, list) else answer(call)
                self.server.aborts = aborts
        except StopIteration as end:
            return end.value

    def read_schema(self, known):
        """Now and then a table has gone, which has everything planned again."""
        if self.rng.random() >= self.changes:
            return known
        self.seen["schema changes"] += 1
        return Schema([*self.schema, Table(f"Passing{next(self.serial)}", (), ())])

    def step(self):
        alive = [writer for writer in self.writers if writer.alive]
        writer = min(alive, key=lambda each: each.machine.next_time(), default=None)
        due = writer.machine.next_time() if writer else math.inf
        if self.events and self.events[0][0] <= due:
            self.now, _, action = heapq.heappop(self.events)
            action()
        elif due < math.inf:
            self.now = max(self.now, due)
            writer.advance()
        else:
            return False
        return True

    def steps(self, count):
        return all(self.step() for _ in range(count))


class Writer:
    """Plays the part of the driver and its caller. It stops dead when `alive` is cleared."""

    def __init__(self, world, options, exactly_once=None):
        self.world, self.protocols = world, Protocols(CONNECTION, options, lambda: world.now)
        self.failures, self.unflushed, self.answers, self.sent = [], [], {}, []
        self.alive, self.fenced, self.handler_queue, progress = True, False, [], None
        if exactly_once:
            client = Client(CONNECTION, options, world)
            client.schema = lambda tables: world.schema
            table = ProgressTable(client, exactly_once)
            self.protocols.record_progress(exactly_once, table.schema)
            progress = table.take_over(options.effective_max_in_flight)
        self.machine = Machine(
            options, world.schema, world.rng, has_handler=True, progress=progress
        )
        world.writers.append(self)

    def write(self, record, position):
        machine, accumulator = self.machine, self.machine.accumulator
        if machine.progress:
            machine.progress.note(accumulator.count, "feed", 3 * position)
        accumulator.since = min(accumulator.since, self.world.now)
        for mutation in members(record):
            form = Form.of(mutation)
            known = (each for each in accumulator.contents.objects if each.form == form)
            copier = next(known, None) or Copier(resolve(form, self.world.schema))
            accumulator.add(copier, *copier.one(mutation.values), ("feed", position))
        if isinstance(record, Group):
            accumulator.group_last(len(record), ("group", position))

    def flush(self):
        number = self.machine.flush(at_once=True)
        self.advance()
        return number

    def advance(self, done=None, result=None):
        if not self.alive:
            return
        try:
            if done:
                self.machine.complete(done, result, self.world.now)
            due = self.machine.poll(self.world.now)
        except FencedError:
            self.alive, self.fenced = False, True
            return
        for action in due:
            self._perform(action)
        seen = self.world.seen
        seen["most in flight"] = max(seen["most in flight"], self.machine.in_flight)

    def _perform(self, action):
        world = self.world
        if isinstance(action, actions.Compute):
            world.later(0.001, lambda: self.advance(action, action.work()))
        elif isinstance(action, actions.ReadSchema):
            known = self.machine.watch.schema
            world.later(0.02, lambda: self.advance(action, world.read_schema(known)))
        elif isinstance(action, actions.Send | actions.Call):
            self.sent += [world.now] * isinstance(action, actions.Send)
            self._exchange(action, self.protocols.exchange(action), None)
        elif isinstance(action, actions.ForHandler):
            self.handler_queue.append(action)
            world.later(0.02, self._handle)
        elif isinstance(action, actions.Acknowledge):
            for (_, position), answer in action.answers:
                assert position not in self.answers
                self.answers[position] = answer
                if isinstance(answer, RowRefusedError) and answer.failure.mutation:
                    self.failures.append(answer.failure)

    def _exchange(self, action, exchange, reply):
        if self.alive:
            try:
                self.world.call(exchange.send(reply), partial(self._exchange, action, exchange))
            except StopIteration as end:
                self.advance(action, end.value)

    def _handle(self):
        """What the handler has not flushed dies with the writer."""
        action = self.handler_queue.pop(0)
        if isinstance(action, actions.Report):
            self.unflushed += action.failures
        elif self.alive:
            self.failures, self.unflushed = [*self.failures, *self.unflushed], []
        self.advance(action)

    def feed(self, records, start=0, stop=None):
        rng, window = self.world.rng, self.world.rng.choice([2, 5, 30])
        for position, record in list(enumerate(records))[start:stop]:
            self.write(record, position)
            if rng.random() < 1 / window:
                self.flush() if rng.random() < 0.7 else self.advance()
                self.world.steps(rng.choice([0, 3, 6, 30]))

    def finish(self):
        number = self.flush()
        while self.machine.flushes_done < number:
            assert self.world.step()
            assert self.world.now < 100_000, "The writer is stuck"
        assert self.machine.metrics().buffered == 0
        while self.world.events:  # Calls that are late may still do harm.
            self.world.step()


def _world(seed, schema, options):
    rng = random.Random(seed)
    records, options = history(rng, rng.choice([0, 0.2, 1])), random_options(rng, **options)
    trouble = rng.choice([0, 0.05, 0.2])
    # BatchWrite cannot be fenced, so it is promised order only while every attempt is answered.
    world = World(rng, schema, trouble, 0 if options.write_method == "batch-write" else trouble)
    world.changes = rng.choice([0, 0, 0.3])
    return world, records, options


def simulate(seed, schema, **options):
    """Runs one history and checks it. Returns counts of what happened."""
    world, records, options = _world(seed, schema, options)
    writer = Writer(world, options)
    writer.feed(records)
    writer.finish()
    groups = {at for at, record in enumerate(records) if isinstance(record, Group)}
    assert set(writer.answers) == groups
    assert len({failure.position for failure in writer.failures}) == len(writer.failures)
    check(records, writer.failures, world.server.model.rows())
    return world.seen + Counter(refused=len(writer.failures), groups=len(groups))


def simulate_crashes(seed, schema):
    """Writers of one name take over from each other. Some of the old ones do not know yet."""
    world, records, options = _world(seed, schema, {})
    rng, logged = world.rng, Counter()
    for number in range(rng.randrange(5, 30)):
        records.insert(rng.randrange(len(records) + 1), Mutation.insert("Log", {"N": number}))
        logged[number] = 1
    for crashes_left in reversed(range(rng.randint(2, 5))):
        writer, start = Writer(world, options, "name"), 0
        if rng.random() < 0.5:
            [settled] = writer.machine.progress.settled()
            start = -(-settled["feed"].first_missing() // 3) if settled else 0
        if not crashes_left:
            writer.feed(records, start)
            writer.finish()
            break
        writer.feed(records, start, rng.randint(start, len(records)))
        writer.flush()
        world.steps(rng.choice([0, 5, 20, 100]))
        writer.alive &= rng.random() < 0.3
    assert world.server.log == logged
    failures = [failure for each in world.writers for failure in each.failures]
    assert not any(failure.possible_replay for failure in failures)
    check(records, failures, world.server.model.rows())
    assert len(world.server.progress) <= 3 * options.effective_max_in_flight + 4
    skipped = sum(each.machine.metrics().skipped for each in world.writers)
    return world.seen + Counter(fenced=sum(each.fenced for each in world.writers), skipped=skipped)
