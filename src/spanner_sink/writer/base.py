"""What the blocking writer and the asyncio one have in common: settings, opening and closing."""

import logging
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, ClassVar

import numpy as np

from spanner_sink.core.positions import NONE, Ranges, union
from spanner_sink.encoding.arrays import Vector
from spanner_sink.errors import ConfigurationError, WriterStateError
from spanner_sink.metrics import WriterMetrics
from spanner_sink.mutation import Mutation
from spanner_sink.options import SpannerWriterOptions, WriteMethod
from spanner_sink.rpc.client import Reader
from spanner_sink.rpc.connection import DEFAULT_ENDPOINT, Connection
from spanner_sink.schema import Schema
from spanner_sink.writer import lifetime
from spanner_sink.writer.driver import Driver, Settings
from spanner_sink.writer.futures import Futures
from spanner_sink.writer.handlers import Await, Handler, check_handler
from spanner_sink.writer.intake import Intake

_log = logging.getLogger("spanner_sink")
_LONGEST_NAME = 1024


class WriterBase:
    """
    Args:
        database: `projects/PROJECT/instances/INSTANCE/databases/DATABASE`.
        emulator_endpoint: `HOST:PORT` of an emulator, reached in plaintext with no credentials.
            Defaults to `SPANNER_EMULATOR_HOST`.
        on_failure: takes each refused row. Without it, a refused row stops the writer. If it has
            `open`, `flush` or `close` methods, they are called when the writer's are.
        credentials: a google-auth credentials object. With neither this nor
            `service_account_key_file`, application default credentials are used.
        endpoint: `HOST:PORT` of the service, reached over TLS.
        database_role: the role to write as, under fine-grained access control.
        universe_domain: the domain of a Google Cloud universe other than googleapis.com.
        dry_run: check rows against the schema, count the good ones as skipped, and write nothing.
        exactly_once: the name under which progress is kept in the database.
        opentelemetry: report metrics, and a span for each commit, to the global providers.
    """

    _AWAITS: ClassVar[bool] = False

    def __init__(
        self,
        database: str,
        *,
        options: SpannerWriterOptions | None = None,
        emulator_endpoint: str | None = None,
        on_failure: Handler | None = None,
        credentials: Any = None,
        service_account_key_file: str | os.PathLike[str] | None = None,
        endpoint: str = DEFAULT_ENDPOINT,
        database_role: str | None = None,
        universe_domain: str | None = None,
        dry_run: bool = False,
        exactly_once: str | None = None,
        opentelemetry: bool = False,
    ) -> None:
        check_handler(on_failure, may_be_async=self._AWAITS)
        if not isinstance(options, SpannerWriterOptions | None):
            raise ConfigurationError("options must be a SpannerWriterOptions")
        self.options = options or SpannerWriterOptions()
        if exactly_once is not None:
            if not isinstance(exactly_once, str) or not 0 < len(exactly_once) <= _LONGEST_NAME:
                raise ConfigurationError("exactly_once must be a name of 1 to 1,024 characters")
            if self.options.write_method is WriteMethod.BATCH_WRITE:
                raise ConfigurationError("exactly_once needs write_method commit")
        connection = Connection(
            database,
            endpoint,
            emulator_endpoint,
            service_account_key_file,
            credentials,
            database_role,
            universe_domain,
        )
        self._settings = Settings(
            connection, self.options, on_failure, dry_run, exactly_once, opentelemetry
        )
        self._intake: Intake | None = None
        self._closed = False
        self._blocks = 0
        """How many `with` blocks are using the writer."""
        self._opening = threading.RLock()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._settings.connection.database!r})"

    def __getstate__(self) -> dict[str, Any]:
        if self._intake and not self._closed:
            raise WriterStateError("Only a writer that has not been opened can be pickled")
        return {"options": self.options, "_settings": self._settings}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _intake=None, _closed=False, _blocks=0, _opening=threading.RLock())

    def metrics(self) -> WriterMetrics:
        return self._intake.driver.metrics() if self._intake else WriterMetrics()

    @property
    def received(self) -> int:
        """As in `metrics`, at no cost."""
        return self._intake.driver.machine.accumulator.count if self._intake else 0

    def keep_open(self, source: str | None, positions: Any) -> None:
        """Leave these records unsettled until `submit(settles=...)`. A handler may call this."""
        driver = (self._intake or self._ready()).driver
        if driver.machine.progress:
            given = np.array(positions, np.int64).reshape(-1)
            with driver.lock:
                driver.machine.progress.keep_open(source, given)

    def _surroundings(self) -> tuple[Futures, Await | None]:
        """Where futures are settled, and where a handler's coroutines run."""
        raise NotImplementedError

    def _ready(self) -> Intake:
        """Blocks if the writer has yet to be opened."""
        if self._intake is None:
            with self._opening:
                if self._closed:
                    raise WriterStateError("The writer is closed")
                self._intake = self._intake or self._connect()
        self._intake.driver.check()
        return self._intake

    def _connect(self) -> Intake:
        driver = Driver(replace(self._settings, options=self.options), *self._surroundings())
        try:
            driver.start()
        except BaseException:
            driver.stop()
            raise
        self._unwatch = lifetime.watch(self, driver)
        return Intake(driver)

    def _enter(self) -> None:
        """Blocks may nest, overlap or follow each other. The last to end closes the writer."""
        with self._opening:
            if self._closed and self._settings.exactly_once:
                raise WriterStateError(
                    "The writer is closed. Under exactly_once, keep one `with` block around all "
                    "its uses, or make a new writer"
                )
            if self._closed:
                self._intake, self._closed = None, False
            self._ready()
            self._blocks += 1

    def _leave(self, error: BaseException | None, *, closing: bool = False) -> None:
        """Flushes even if the block raised; only an interrupt leaves without waiting."""
        driver = self._intake.driver if self._intake else None
        if driver and driver.forked:
            return
        if driver and driver.handler and driver.handler.ident == threading.get_ident():
            driver.check()
        with self._opening:
            self._blocks -= not closing
            if self._closed or closing or self._blocks <= 0:
                was_closed, self._closed = self._closed, True
                if driver and not was_closed:
                    self._unwatch()
                    _close(driver, error)
                return
            # Still under the lock, or the last block could close the writer beneath this flush.
            number = driver.ask_to_flush() if driver else 0
        if driver:
            _on_the_way_out(lambda: driver.finish_flush(number), error)

    def _schema(self) -> Schema:
        return self._ready().driver.machine.watch.schema

    def _settled(self, source: str | None, *, resuming: bool) -> Ranges:
        driver, name = self._ready().driver, source or ""
        if not self._settings.exactly_once:
            raise ConfigurationError("Only a writer with exactly_once knows its sources' positions")
        if driver.machine.progress is None:
            return NONE
        with driver.lock:
            sets = driver.machine.progress.settled(resuming=name if resuming else None)
        return union({name: each[name]} for each in sets if name in each).get(name, NONE)

    def _is_settled(self, source: str | None, positions: Any) -> Vector:
        return self._settled(source, resuming=False).has(np.asarray(positions, np.int64))

    def _transact(self, work: Callable[[Reader], Sequence[Mutation]]) -> datetime | None:
        driver = self._ready().driver
        return (driver.progress_table or driver.client).transact(work, self._schema())

    def _forget_progress(self) -> None:
        driver = self._ready().driver
        driver.flush(shut=True)
        with self._opening:
            self._closed = True
        self._unwatch()
        try:
            # A summary that is still on its way would otherwise report that it has been fenced.
            driver.fail(WriterStateError("The writer is closed"))
            if driver.progress_table:
                driver.progress_table.forget()
        finally:
            driver.stop()


def _on_the_way_out(flush: Callable[[], None], error: BaseException | None) -> None:
    try:
        if not isinstance(error, KeyboardInterrupt):
            flush()
    except Exception as failure:
        if error is None:
            raise
        if failure is not error:
            error.add_note(f"Flushing on the way out failed too: {failure}")


def _close(driver: Driver, error: BaseException | None) -> None:
    try:
        _on_the_way_out(lambda: driver.flush(shut=True), error)
    except BaseException as failure:
        error = failure
        raise
    finally:
        driver.stop()
        if (left := driver.metrics().buffered) and error:
            note = f"The writer stopped; mutations not confirmed as written: {left:,}"
            error.add_note(note)
            if isinstance(error, KeyboardInterrupt):  # Programs seldom print this one.
                _log.warning(note)
