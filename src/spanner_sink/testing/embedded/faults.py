"""Makes the stand-in as hostile as Spanner and its network may be. See `Faults`."""

import contextlib
import random
import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

from spanner_sink.testing.embedded.service import SERVED, BatchPlan, Service
from spanner_sink.testing.embedded.sessions import outcome_unknown
from spanner_sink.testing.embedded.status import Code, Refusal, injected
from spanner_sink.testing.protos import WRITES, pb

Status: TypeAlias = str | Code

_READ_WRITE = "spanner.databases.beginOrRollbackReadWriteTransaction"
_PERMISSIONS = {
    "CreateSession": "spanner.sessions.create",
    "BatchCreateSessions": "spanner.sessions.create",
    "GetSession": "spanner.sessions.get",
    "DeleteSession": "spanner.sessions.delete",
    "BeginTransaction": _READ_WRITE,
    "Rollback": _READ_WRITE,
    "Commit": "spanner.databases.write",
    "BatchWrite": "spanner.databases.write",
    "StreamingRead": "spanner.databases.read",
    "ExecuteStreamingSql": "spanner.databases.select",
    "GetDatabase": "spanner.databases.get",
    "GetDatabaseDdl": "spanner.databases.getDdl",
    "UpdateDatabaseDdl": "spanner.databases.updateDdl",
    "GetOperation": "spanner.databaseOperations.get",
}


@dataclass
class Call:
    """One call on its way through the faults to the service."""

    method: str
    request: Any
    service: Service
    on_end: Callable[[Callable[[], None]], bool]
    """Registers a callback for when the client has gone; False if it has already."""
    effects: Sequence["Effect"] = ()
    plan: BatchPlan | None = None
    replies: Iterable[Any] = ()
    """What the client is sent, before the status if a Refusal is raised."""

    def proceed(self) -> None:
        if self.effects:
            effect, *self.effects = self.effects
            effect(self)
        else:
            self.replies = self.service.handle(self.method, self.request, self.plan)


Effect = Callable[[Call], None]


class Fault:
    """What happens to the calls that `Faults.next` picks. Effects chain, in order:

    `faults.next("Commit").delay(0.1).lose_reply()` waits, commits, and drops the reply.
    A status is a `grpc.StatusCode` or its name.
    """

    def __init__(
        self, faults: "Faults", methods: Collection[str], times: int, when: Callable[[Any], object]
    ) -> None:
        self.hits = 0
        """How many calls it has caught."""
        self._faults = faults
        self._methods, self._times, self._when = methods, times, when
        self._effects: list[Effect] = []
        self._finished = 0
        self._released = False

    def fail(self, status: Status, message: str = "", *, retry_after: float | None = None) -> Self:
        """Fails the call before it is applied, with a retry hint of `retry_after` seconds.

        ABORTED on a Commit ends its transaction, unless that has committed: Spanner does not lie.
        """
        refusal = injected(status, message, retry_after)

        def effect(call: Call) -> None:
            aborting = call.method == "Commit" and refusal.code == Code.ABORTED
            if aborting and not call.service.abort(call.request, refusal):
                return call.proceed()
            raise refusal.copy()

        return self._then(effect)

    def lose_reply(self, status: Status = "UNAVAILABLE", message: str = "") -> Self:
        """Applies the call, then fails it with `status` in place of its answer."""
        refusal = injected(status, message)

        def effect(call: Call) -> None:
            _quietly(replace(call))
            raise refusal.copy()

        return self._then(effect)

    def withhold_reply(self) -> Self:
        """Applies the call, and keeps its answer until `release` or the client's deadline."""

        def effect(call: Call) -> None:
            gone = threading.Event()

            def leave() -> None:
                gone.set()
                self._faults._notify()

            try:
                call.proceed()
            finally:
                if call.on_end(leave):
                    self._faults._wait(lambda: self._released or gone.is_set())

        return self._then(effect)

    def delay(self, seconds: float) -> Self:
        """Applies the call after `seconds`, even if the client's deadline has passed by then."""
        return self._wait_first(seconds)

    def hold(self) -> Self:
        """Applies the call at `release`, even if the client's deadline has passed by then."""
        return self._wait_first(None)

    def deliver_late(self, seconds: float | None = None, status: Status = "UNAVAILABLE") -> Self:
        """Fails the call at once, yet applies it after `seconds`, or at `release`."""
        refusal = injected(status)

        def effect(call: Call) -> None:
            def deliver() -> None:
                try:
                    self._faults._wait(lambda: self._released, seconds)
                    _quietly(replace(call))
                finally:
                    self._finish(1)

            self._finish(-1)
            threading.Thread(target=deliver, name="spanner-late", daemon=True).start()
            raise refusal.copy()

        return self._then(effect)

    def ask_again(self) -> Self:
        """Answers a Commit with a new precommit token, and commits when that is sent back.

        The first Commit's mutations are kept, so the second must not repeat them.
        """

        def effect(call: Call) -> None:
            if call.method == "Commit":
                call.service.demand_token(call.request)
            call.proceed()

        return self._then(effect)

    def forget_outcome(self, *, applied: bool = True) -> Self:
        """Answers a Commit, and every later copy of it, with UNKNOWN: Spanner has lost track."""

        def effect(call: Call) -> None:
            if applied:
                _quietly(replace(call))
            if call.method == "Commit":
                call.service.forget(call.request)
            raise outcome_unknown()

        return self._then(effect)

    def leave_running(self) -> Self:
        """Answers an UpdateDatabaseDdl or a GetOperation with an operation that is not done."""

        def effect(call: Call) -> None:
            call.proceed()
            call.replies = [pb.Operation(name=reply.name) for reply in call.replies]

        return self._then(effect)

    def acknowledge_only(
        self, indexes: Collection[int], status: Status | None = None, *, apply_rest: bool = False
    ) -> Self:
        """Answers only these groups of a BatchWrite, then ends with `status`, or cleanly.

        The other groups are applied only if `apply_rest` is set.
        """
        refusal = None if status is None else injected(status)

        def arrange(call: Call, plan: BatchPlan) -> None:
            if not apply_rest:
                plan.transactions = [t for t in plan.transactions if set(t) <= set(indexes)]
            call.proceed()
            call.replies = [reply for reply in call.replies if set(reply.indexes) <= set(indexes)]
            if refusal:
                raise refusal.copy()

        return self._on_batch(arrange)

    def fail_groups(self, indexes: Collection[int], status: Status, message: str = "") -> Self:
        """Refuses these groups of a BatchWrite with `status`; the others go on."""
        refusal = injected(status, message)

        def arrange(call: Call, plan: BatchPlan) -> None:
            plan.refused |= dict.fromkeys(indexes, refusal)
            call.proceed()

        return self._on_batch(arrange)

    def merge_groups(self, indexes: Collection[int] | None = None) -> Self:
        """Runs these groups of a BatchWrite, or all, as one transaction under one status."""

        def arrange(call: Call, plan: BatchPlan) -> None:
            chosen = [t for t in plan.transactions if indexes is None or set(t) <= set(indexes)]
            others = [t for t in plan.transactions if t not in chosen]
            merged = [index for transaction in chosen for index in transaction]
            plan.transactions = [merged, *others] if merged else others
            call.proceed()

        return self._on_batch(arrange)

    def wait(self, hits: int = 1, timeout: float = 30) -> None:
        """Blocks until the fault has caught this many calls."""
        if not self._faults._wait(lambda: self.hits >= hits, timeout):
            raise TimeoutError(f"The fault caught {self.hits} of {hits} calls in {timeout} s")

    def release(self) -> None:
        """Lets go of what the fault holds, and returns when that has been applied."""
        self._released = True
        self._faults._notify()
        self._faults._wait(lambda: self._finished >= self.hits)

    def _then(self, effect: Effect) -> Self:
        self._effects.append(effect)
        return self

    def _wait_first(self, seconds: float | None) -> Self:
        def effect(call: Call) -> None:
            self._faults._wait(lambda: self._released, seconds)
            call.proceed()

        return self._then(effect)

    def _on_batch(self, arrange: Callable[[Call, BatchPlan], None]) -> Self:
        return self._then(lambda call: arrange(call, call.plan) if call.plan else call.proceed())

    def _catches(self, call: Call) -> bool:
        armed = bool(self._effects) and self.hits < self._times
        return armed and call.method in self._methods and bool(self._when(call.request))

    def _finish(self, count: int) -> None:
        with self._faults._changed:
            self._finished += count
            self._faults._changed.notify_all()


class Faults:
    """The faults of an embedded `LocalSpanner`. A "write" is a Commit or a BatchWrite.

    `LocalSpanner.rows` and `update_ddl` are never affected.
    """

    def __init__(self) -> None:
        self.latency = 0.0
        """Seconds that each write waits before it is applied. Writes wait side by side."""
        self._changed = threading.Condition()
        self._scripted: list[Fault] = []
        self._outage: Fault | None = None
        self._chaos: list[Fault] = []
        self._denied: frozenset[str] = frozenset()
        self._shuffle: random.Random | None = None
        self._stopped = False

    def next(
        self, method: str, times: int = 1, *, when: Callable[[Any], object] | None = None
    ) -> Fault:
        """Picks the next `times` calls of `method` for which `when(request)` is true.

        `method` is an RPC's name, "write" or "any". A call meets the earliest fault that picks
        it, and no other.
        """
        fault = self._fault(method, times, when)
        with self._changed:
            self._scripted.append(fault)
        return fault

    def reorder(self, seed: int = 0) -> None:
        """Applies the groups of each BatchWrite in a random order."""
        self._shuffle = random.Random(seed)

    def outage(
        self,
        status: Status = "UNAVAILABLE",
        message: str = "",
        *,
        method: str = "any",
        retry_after: float | None = None,
    ) -> Fault:
        """Fails every call of `method` ("write" for every write) until `clear`."""
        self._outage = self._fault(method).fail(status, message, retry_after=retry_after)
        return self._outage

    def deny(self, *permissions: str) -> None:
        """Takes IAM permissions, such as "spanner.databases.write", from callers until `clear`."""
        self._denied |= frozenset(permissions)

    def chaos(
        self,
        seed: int = 0,
        *,
        aborts: float = 0,
        lost_replies: float = 0,
        late_deliveries: float = 0,
        lost_sessions: float = 0,
        max_lateness: float = 0.1,
    ) -> dict[str, Fault]:
        """Gives each write these chances of each fault, until `clear`.

        Returns the faults by argument name, so that a test can check their `hits`. The seed fixes
        the draws; which write gets which depends on the order of arrival.
        """
        draw = random.Random(seed)

        def chance(rate: float) -> Fault:
            return self._fault("write", when=lambda _: draw.random() < rate)

        def lose_sessions(call: Call) -> None:
            call.service.drop_sessions()
            call.proceed()

        late = chance(late_deliveries).deliver_late(0)
        late._then(lambda call: _sleep_first(call, draw.uniform(0, max_lateness)))
        faults = {
            "aborts": chance(aborts).fail("ABORTED", retry_after=0.001),
            "lost_replies": chance(lost_replies).lose_reply(),
            "late_deliveries": late,
            "lost_sessions": chance(lost_sessions)._then(lose_sessions),
        }
        self._chaos = list(faults.values())
        return faults

    def clear(self) -> None:
        """Ends every fault, and returns when all that was held or late has been applied."""
        with self._changed:
            faults = [*self._scripted, *self._chaos]
            self._scripted, self._chaos, self._outage = [], [], None
            self.latency, self._shuffle, self._denied = 0.0, None, frozenset()
        for fault in faults:
            fault.release()

    def _fault(
        self, method: str, times: int = 2**63, when: Callable[[Any], object] | None = None
    ) -> Fault:
        methods = {"write": WRITES, "any": SERVED}.get(method, frozenset([method]))
        if not methods <= SERVED:
            raise ValueError(f"method is {method!r}, not write, any or one of {sorted(SERVED)}")
        return Fault(self, methods, times, when or (lambda _: True))

    def _authorize(self, call: Call) -> None:
        needed = _PERMISSIONS.get(call.method)
        if call.method == "BeginTransaction" and call.request.options.HasField("read_only"):
            needed = "spanner.databases.beginReadOnlyTransaction"
        if needed in self._denied:
            raise Refusal(
                Code.PERMISSION_DENIED,
                f"Caller is missing IAM permission {needed} on resource {call.service.database}.",
            )
        if call.method == "TestIamPermissions":
            asked = call.request.permissions
            asked[:] = [permission for permission in asked if permission not in self._denied]

    def run(self, call: Call) -> None:
        self._authorize(call)
        with self._changed:
            if call.method == "BatchWrite":
                call.plan = BatchPlan([[i] for i in range(len(call.request.mutation_groups))])
                if self._shuffle:
                    self._shuffle.shuffle(call.plan.transactions)
            candidates = filter(None, [self._outage, *self._scripted, *self._chaos])
            fault = next((fault for fault in candidates if fault._catches(call)), None)
            if fault:
                fault.hits += 1
                call.effects = list(fault._effects)
                self._changed.notify_all()
        try:
            _sleep_first(call, self.latency if call.method in WRITES else 0)
        finally:
            if fault:
                fault._finish(1)

    def _wait(self, done: Callable[[], bool], timeout: float | None = None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self._stopped or done(), timeout)

    def _notify(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def stop(self) -> None:
        self._stopped = True
        self._notify()


def _sleep_first(call: Call, seconds: float) -> None:
    if seconds:
        time.sleep(seconds)
    call.proceed()


def _quietly(call: Call) -> None:
    with contextlib.suppress(Refusal):
        call.proceed()
