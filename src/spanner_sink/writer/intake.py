"""Takes rows into the accumulator, for the blocking writer and the asyncio one alike.

Nothing here waits unless it says so. A call that cannot go ahead returns an obstacle: a blocking
function that changes no row, to be run before trying again.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import inf
from typing import Any, TypeAlias

from spanner_sink.core.window import MOST_CELLS, TOO_LARGE
from spanner_sink.encoding.shape import Form, Shape, resolve
from spanner_sink.errors import ConfigurationError, RowRefusedError, SchemaError
from spanner_sink.mutation import FailedMutation, Mutation
from spanner_sink.schema import Table
from spanner_sink.writer.driver import Driver

Obstacle: TypeAlias = Callable[[], object]
Record: TypeAlias = tuple[str | None, int]


class Intake:
    def __init__(self, driver: Driver) -> None:
        self.driver, self._machine = driver, driver.machine
        self._accumulator, self._progress = driver.machine.accumulator, driver.machine.progress
        self._hurried = -1

    def table(self, name: str) -> Table:
        """Blocks if the name is new."""
        if not self._machine.watch.schema.find(name):
            self.driver.read_schema(name)
        return self._machine.watch.schema.table(name)

    def shape(self, form: Form) -> Shape:
        """Blocks if the form does not fit: before that is an error, the schema is read again."""
        try:
            return resolve(form, self._machine.watch.schema)
        except SchemaError:
            pass
        self.driver.read_schema(form.table)
        return resolve(form, self._machine.watch.schema)

    def offer(
        self, mutation: Mutation, source: str | None, position: int | None
    ) -> Obstacle | None:
        driver, accumulator = self.driver, self._accumulator
        # The usual case of `Copiers.copy`, spelled out because this runs once for every row.
        copier = driver.copiers.usual.get(mutation[:3]) if type(mutation) is Mutation else None
        if copier is not None and len(mutation[3]) == copier.width:
            row, size = copier.one(mutation[3])
        else:
            try:
                copier, row, size = driver.copiers.copy(mutation)
            except SchemaError:
                return partial(self.shape, Form.of(mutation))
        origin = None if source is None and position is None else (source, position)
        with driver.lock:
            if accumulator.rows_left <= 0 or accumulator.bytes_left <= 0 or driver.shut:
                return driver.make_room
            if self._progress:
                self._progress.note(accumulator.count, source, position)
            if accumulator.since == inf:
                driver.rows_arrived()
            accumulator.add(copier, row, size, origin)
        return None

    def offer_group(
        self,
        future: Any,
        mutations: Sequence[Mutation],
        origin: tuple[str | None, int | None],
        settles: Sequence[Record] | None,
    ) -> Obstacle | None:
        """The caller then calls `hurry`."""
        driver, accumulator = self.driver, self._accumulator
        if not mutations:
            self._offer_nothing(future, settles)
            return None
        if len(mutations) > MOST_CELLS:
            failure = FailedMutation(mutation=mutations[0], **TOO_LARGE.cause())
            error = RowRefusedError(failure)
            error.may_be_written = False
            future.set_exception(error)
            return None
        copies = []
        for mutation in mutations:
            try:
                copies.append(driver.copiers.copy(mutation))
            except SchemaError:
                return partial(self.shape, Form.of(mutation))
        with driver.lock:
            if accumulator.full or driver.shut:
                return driver.make_room
            if self._progress and settles is None:
                self._progress.note(accumulator.count, *origin)
            elif self._progress and settles:
                self._progress.note_settling(accumulator.count, settles)
            driver.futures.unsettled[future] = None
            if accumulator.since == inf:
                driver.rows_arrived()
            try:
                for copier, row, size in copies:
                    accumulator.add(copier, row, size, None if origin == (None, None) else origin)
                accumulator.group_last(len(copies), future)
            except BaseException as interrupt:
                driver.fail_locked(interrupt)  # Part of a group must not be written.
                raise
        return None

    def hurry(self) -> None:
        """Have the machine notice that the open window is awaited. Once for each is enough."""
        contents = self._accumulator.contents
        if contents.first != self._hurried and contents.groups:
            self._hurried = contents.first
            self.driver.advance()

    def skip(self, count: int) -> None:
        with self.driver.lock:
            self._machine.skip(count)

    def _offer_nothing(self, future: Any, settles: Sequence[Record] | None) -> None:
        if settles is None:
            raise ConfigurationError("submit needs at least one mutation")
        with self.driver.lock:
            self._machine.settle(settles)
        self.flush_later(future)

    def flush_later(self, future: Any) -> None:
        driver = self.driver
        with driver.lock:
            if driver.error:
                raise driver.error
            driver.futures.unsettled[future] = None
            self._machine.flush(future, at_once=False)
        driver.advance()

    def offer_failure(self, failure: FailedMutation) -> Obstacle | None:
        driver = self.driver
        with driver.lock:
            if driver.shut:
                return driver.make_room
            if self._machine.handler_is_behind:
                return partial(driver.wait, lambda: not self._machine.handler_is_behind)
            try:
                self._machine.refuse(failure)
            except RowRefusedError as error:
                driver.fail_locked(error)
                raise
        driver.advance()
        return None

    def add_block(self, count: int, labels: tuple[Any, Any], add: Callable[[], None]) -> None:
        """Blocks while there is no room. `labels` are the rows' source and positions."""
        driver, accumulator = self.driver, self._accumulator
        while True:
            with driver.lock:
                if not (accumulator.full or driver.shut):
                    if self._progress:
                        self._progress.note_many(accumulator.count, count, *labels)
                    if accumulator.since == inf:
                        driver.rows_arrived()
                    add()
                    break
            driver.make_room()
        if accumulator.full:
            driver.pass_on()


def overcome(attempt: Callable[..., Obstacle | None], *arguments: Any) -> None:
    while obstacle := attempt(*arguments):
        obstacle()


def records_of(settles: Iterable[Record] | None) -> list[Record] | None:
    return None if settles is None else [(source, int(position)) for source, position in settles]
