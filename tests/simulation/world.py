"""The real encoder, scheduler, commit protocol and judge, on a made-up network and clock."""

import heapq
import itertools
import math
import random
from collections import Counter
from contextlib import contextmanager, nullcontext

from google.cloud.spanner_v1 import types
from google.rpc import code_pb2

from spanner_sink import KeyRange, Mutation
from spanner_sink.encoding.gather import Gather
from spanner_sink.encoding.shape import Form
from spanner_sink.rpc.exchange import Reply, Sessions
from spanner_sink.rpc.reads import Reads
from spanner_sink.rpc.statuses import classify
from spanner_sink.rpc.writes import Writes
from spanner_sink.scheduling.scheduler import Scheduler
from spanner_sink.writer.pipeline import Pipeline
from spanner_sink.writer.reporter import Reporter
from tests.simulation.histories import check, history, random_options
from tests.simulation.model import TABLES, Model, Refused


def _values(row):
    return tuple(int(v.string_value) if v.HasField("string_value") else None for v in row.values)


def _decode(messages):
    for message in messages:
        operation = message.WhichOneof("operation")
        body = getattr(message, operation)
        if operation != "delete":
            for row in body.values:
                yield Mutation(operation, body.table, tuple(body.columns), _values(row))
            continue
        yield from (Mutation.delete(body.table, _values(key)) for key in body.key_set.keys)
        yield from [Mutation.delete_all(body.table)] * body.key_set.all_
        for each in body.key_set.ranges:
            ends = each.WhichOneof("start_key_type"), each.WhichOneof("end_key_type")
            bounds = [_values(getattr(each, end)) for end in ends]
            closed = [end.endswith("closed") for end in ends]
            yield Mutation("delete_range", body.table, (), KeyRange(*bounds, *closed))


class Server:
    def __init__(self, rng, aborts):
        self.model, self.rng, self.aborts = Model(), rng, aborts
        self.sessions, self.outcomes, self.ids = set(), {}, itertools.count()

    def answer(self, call):
        name = {"StreamingRead": "Read"}.get(call.method, call.method)
        request = getattr(types, f"{name}Request").pb().FromString(call.payload)
        try:
            if call.session and request.session not in self.sessions:
                raise Refused("NOT_FOUND", "Session not found")
            return Reply([type(m).serialize(m) for m in getattr(self, name)(request)])
        except Refused as refusal:
            return Reply([], classify(*refusal.args))

    def CreateSession(self, request):
        self.sessions.add(name := f"session-{next(self.ids)}")
        return [types.Session(name=name)]

    def BeginTransaction(self, request):
        return [types.Transaction(id=b"%d" % next(self.ids), precommit_token={"seq_num": 1})]

    def Commit(self, request):
        key = request.transaction_id or next(self.ids)
        if key not in self.outcomes:
            self.outcomes[key] = self._try(request.mutations)
        if self.outcomes[key]:
            raise self.outcomes[key]
        return [types.CommitResponse()]

    def BatchWrite(self, request):
        groups = list(enumerate(request.mutation_groups))
        self.rng.shuffle(groups)
        for index, group in groups:
            code, message = (self._try(group.mutations) or Refused("OK", "")).args
            status = {"code": getattr(code_pb2, code), "message": message}
            yield types.BatchWriteResponse(indexes=[index], status=status)

    def _try(self, mutations):
        try:
            if self.rng.random() < self.aborts:
                raise Refused("ABORTED", "Transaction was aborted")
            self.model.commit(list(_decode(mutations)))
        except Refused as refusal:
            return refusal
        return None

    def Read(self, request):
        spec, wanted = TABLES[request.table], {_values(key) for key in request.key_set.keys}
        by = spec.unique if request.index else spec.key
        result = types.PartialResultSet()
        for row in self.model.tables[request.table].values():
            if tuple(row[column] for column in by) in wanted:
                for value in (row[column] for column in request.columns):
                    cell = {"null_value": 0} if value is None else {"string_value": str(value)}
                    types.PartialResultSet.pb(result).values.add(**cell)
        return [result]


class World:
    """Plays the dispatcher's part. Each call is delayed, and may be lost either way or be late."""

    def __init__(self, rng, schema, options):
        self.rng, self.now, self.events, self.serial = rng, 0.0, [], itertools.count()
        self.trouble = rng.choice([0, 0.05, 0.2])
        # BatchWrite cannot be fenced, so it is promised order only while every attempt is answered.
        self.losses = 0 if options.write_method == "batch-write" else self.trouble
        self.server, self.seen = Server(rng, self.trouble), Counter()
        self.scheduler = Scheduler(options, rng)
        sessions = Sessions("database", lambda: self.now)
        self.writes = Writes(sessions, options)
        reads = Reads(self, sessions, options, lambda _: None, rng)
        reads.schema = lambda: schema
        self.failures = []
        self.pipeline = Pipeline(options, reads, self, Reporter(self.failures.append))

    critical = nullcontext

    @contextmanager
    def scheduling(self):
        yield self.scheduler

    def wait_until_quiet(self):
        while not self.scheduler.quiet:
            self.step()

    def run(self, exchanges, timeout):
        results = []
        for exchange in exchanges:
            try:
                call = next(exchange)
                while True:
                    # Writes go on while a read is on its way there, and back.
                    self.steps(self.rng.randrange(3))
                    reply = self.server.answer(call)
                    self.steps(self.rng.randrange(3))
                    call = exchange.send(reply)
            except StopIteration as end:
                results.append(end.value)
        return results

    def pump(self):
        for request in self.scheduler.poll(self.now):
            self.advance(request, self.writes.attempt(request), None)
        self.seen["most in flight"] = max(
            self.seen["most in flight"], self.scheduler.concurrency.in_flight
        )

    def later(self, mean, action):
        when = self.now + self.rng.expovariate(1 / mean)
        heapq.heappush(self.events, (when, next(self.serial), action))

    def advance(self, request, exchange, reply):
        try:
            call = exchange.send(reply)
        except StopIteration as end:
            self.scheduler.settle(request, end.value, self.now)
            self.pump()
            return

        def respond(reply):
            self.later(0.01, lambda: self.advance(request, exchange, reply))

        fate = "answered"
        if self.rng.random() < self.losses:
            fate = self.rng.choice(["request lost", "reply lost", "late", "session lost"])
        self.seen[fate] += 1
        if fate == "session lost":
            self.server.sessions.clear()
        if fate in ("answered", "session lost"):
            self.later(0.01, lambda: respond(self.server.answer(call)))
            return
        if fate != "request lost":
            self.later(2 if fate == "late" else 0.001, lambda: self.server.answer(call))
        respond(Reply([], classify("DEADLINE_EXCEEDED", "")))

    def step(self):
        """Returns whether anything was left to happen."""
        due = self.scheduler.next_time()
        if self.events and self.events[0][0] <= due:
            self.now, _, action = heapq.heappop(self.events)
            action()
        elif due < math.inf:
            self.now = max(self.now, due)
            self.pump()
        else:
            return False
        return True

    def steps(self, count):
        return all(self.step() for _ in range(count))

    def submit(self, mutations, first):
        gathers = {}
        for sequence, mutation in enumerate(mutations, first):
            form = Form.of(mutation)
            gather = gathers.get(form) or Gather(self.pipeline.shape(form))
            gathers.setdefault(form, gather).add(mutation.values, sequence)
        self.pipeline.submit([gather.finish() for gather in gathers.values()])
        self.pump()


def simulate(seed, schema, **options):
    """Runs one history and checks it. Returns counts of what happened."""
    rng = random.Random(seed)
    mutations, world = history(rng), World(rng, schema, random_options(rng, **options))
    adoptions = rng.choice([0, 0, 0.5])
    start, window = 0, rng.choice([3, 10, 60])
    while start < len(mutations):
        stop = start + rng.randint(1, window)
        world.submit(mutations[start:stop], start)
        start = stop
        world.steps(rng.choice([0, 3, 30]))
        world.pipeline.judge_refusals()
        if rng.random() < adoptions:
            world.pipeline.adopt(schema)
    while world.steps(rng.randint(1, 10)) or world.scheduler.refused or world.events:
        if rng.random() < adoptions / 5:
            world.pipeline.adopt(schema)
        world.pipeline.judge_refusals()
    assert not world.scheduler.windows
    assert world.scheduler.written + len(world.failures) == len(mutations)
    check(mutations, world.failures, world.server.model.rows(), Model())
    return world.seen + Counter(refused=len(world.failures))
