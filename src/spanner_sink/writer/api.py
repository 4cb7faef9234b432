"""The writer that users hold."""

import logging
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import TracebackType
from typing import Any, Self

from spanner_sink.encoding import frames, streams
from spanner_sink.encoding.gather import row_values
from spanner_sink.errors import ConfigurationError, WriterStateError
from spanner_sink.metrics import WriterMetrics
from spanner_sink.mutation import FailedMutation, Mutation, Operation
from spanner_sink.options import MIB, SpannerWriterOptions
from spanner_sink.rpc.connection import DEFAULT_ENDPOINT, Connection
from spanner_sink.schema import Schema, Table
from spanner_sink.writer import lifetime
from spanner_sink.writer.bulk import Part, per_row, resolve_part
from spanner_sink.writer.engine import Engine
from spanner_sink.writer.reporter import Handler

_log = logging.getLogger("spanner_sink")
_ONE_FOR_EACH = "deletes and positions need one value for each row"


class SpannerWriter:
    """Writes mutations to one database, in order and at least once. Safe to share among threads.

    Writes return once the rows are buffered, and block while the buffer is full. Rows are safe
    only after `flush` or `close`. An error that stops the writer is raised by every later call.

    A writer connects on first use. Until then it can be pickled, to be opened in another process.

    Args:
        database: `projects/PROJECT/instances/INSTANCE/databases/DATABASE`.
        emulator_endpoint: `HOST:PORT` of an emulator, reached in plaintext with no credentials.
            Defaults to `SPANNER_EMULATOR_HOST`.
        on_failure: takes each refused row. Without it, a refused row stops the writer. If it has
            `open`, `flush` or `close` methods, they are called when the writer's are.
        credentials: a google-auth credentials object. With neither this nor
            `service_account_key_file`, application default credentials are used.
        endpoint: `HOST:PORT` of the service, reached over TLS.
        dry_run: check rows against the schema, count the good ones as skipped, and write nothing.
    """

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
        dry_run: bool = False,
    ) -> None:
        if on_failure is not None and not callable(on_failure):
            raise ConfigurationError("on_failure must be callable, such as DeadLetters(directory)")
        if not isinstance(options, SpannerWriterOptions | None):
            raise ConfigurationError("options must be a SpannerWriterOptions")
        self.options = options or SpannerWriterOptions()
        self._connection = Connection(
            database, endpoint, emulator_endpoint, service_account_key_file, credentials
        )
        self._on_failure, self._dry_run = on_failure, dry_run
        self._engine: Engine | None = None
        self._closed = False
        self._opening = threading.Lock()

    def __repr__(self) -> str:
        return f"SpannerWriter({self._connection.database!r})"

    def __getstate__(self) -> dict[str, Any]:
        if self._engine:
            raise WriterStateError("Only a writer that has not been opened can be pickled")
        return {name: value for name, value in vars(self).items() if name != "_opening"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _opening=threading.Lock())

    def open(self) -> Self:
        """Connect and read the schema, if that has not been done."""
        self._ready()
        return self

    def _ready(self) -> Engine:
        if self._engine is None:
            with self._opening:
                if self._closed:
                    raise WriterStateError("The writer is closed")
                if self._engine is None:
                    engine = Engine(self._connection, self.options, self._on_failure, self._dry_run)
                    self._unwatch = lifetime.watch(self, engine)
                    self._engine = engine
        self._engine.check()
        return self._engine

    @property
    def schema(self) -> Schema:
        """The database's tables, as last read."""
        return self._ready().pipeline.schema

    def table(self, name: str) -> Table:
        """The table's columns and keys. Raises `SchemaError` if the catalog does not list it."""
        return self._ready().pipeline.table(name)

    def write(
        self, mutation: Mutation, *, source: str | None = None, position: int | None = None
    ) -> None:
        """Write one mutation. `source` and `position` come back with it if it is refused."""
        if not isinstance(mutation, Mutation):
            raise ConfigurationError(f"write takes a Mutation, not {type(mutation).__name__}")
        self._ready().write(mutation, source, position)

    def write_rows(
        self,
        table: str,
        columns: Sequence[str],
        rows: Iterable[Sequence[Any]],
        *,
        operation: Operation | str = Operation.INSERT_OR_UPDATE,
    ) -> None:
        """Write rows whose values are in the order of `columns`. A list is the fastest to take."""
        engine, taken = self._ready(), 0
        form, wanted, _ = resolve_part(engine.pipeline, table, columns, operation)
        if form.columns and isinstance(rows, list | tuple):
            # Blocks grow to about a mebibyte, so that huge rows do not overfill the buffer.
            most = 16
            while taken < len(rows):
                engine.check()
                count, size = engine.write_block(form, rows, taken, most)
                if not count:
                    break
                taken, most = taken + count, max(1, min(8 * most, count * MIB // size))
            rows = rows[taken:]
        head = form[:3]
        for row in rows:
            engine.check()
            values = row_values(row)
            if not form.columns:
                values = tuple(values[at] for at in wanted) if len(values) == len(columns) else ()
            engine.write(tuple.__new__(Mutation, (*head, values)), None, None)

    def write_arrow(
        self,
        table: str,
        data: Any,
        *,
        operation: Operation | str = Operation.INSERT_OR_UPDATE,
        deletes: Any = None,
        source: str | None = None,
        positions: Any = None,
    ) -> None:
        """Write an Arrow table, batch or stream; a pandas or Polars frame; a DuckDB relation.

        Args:
            deletes: a boolean for each row. Where it is true the row's key is deleted instead,
                in its turn, which is how a changelog is written.
            source, positions: a name, and a number for each row, that come back with a refused row.
        """
        engine = self._ready()
        pieces: Iterable[Any]
        write: Callable[..., None]
        if frames.is_pandas(data):
            data = frames.from_pandas(data)
        if isinstance(data, frames.Objects):
            names, pieces, write = data.names, [data.rows], engine.write_objects
        else:
            (names, pieces), write = streams.open_stream(data), engine.write_batch
        total = streams.known_length(data)
        resolve = partial(resolve_part, engine.pipeline, table, names)
        form, wanted, _ = resolve(operation)
        deletion = None if deletes is None else resolve(Operation.DELETE)
        deletes = per_row(deletes, "b", "deletes must be booleans, with no nulls")
        positions = per_row(positions, "iu", "positions must be integers, with no nulls")
        lengths, start = [len(each) for each in (deletes, positions) if each is not None], 0
        for piece in pieces:
            span = slice(start, start := start + len(piece))
            if any(given < start or total not in (None, given) for given in lengths):
                raise ConfigurationError(_ONE_FOR_EACH)
            parts: list[Part] = [(form, wanted, None)]
            if deletion and deletes is not None:
                parts = [(form, wanted, ~deletes[span]), (*deletion[:2], deletes[span])]
            write(piece, parts, source, None if positions is None else positions[span])
        if any(given != start for given in lengths):
            raise ConfigurationError(_ONE_FOR_EACH)

    def refuse(self, failure: FailedMutation) -> None:
        """Count a record that failed before it reached the writer, and give it to the handler."""
        self._ready().refuse(failure)

    def skip(self, count: int = 1) -> None:
        """Count records that were received and deliberately not written."""
        self._ready().skip(count)

    def flush(self) -> None:
        """Wait until every earlier mutation is committed, or durably with the failure handler."""
        self._ready().flush()

    def metrics(self) -> WriterMetrics:
        return self._engine.metrics() if self._engine else WriterMetrics()

    def close(self) -> None:
        """Flush and disconnect. If the flush fails, its error says how many rows are in doubt."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """Flushes even if the block raised; only an interrupt leaves without waiting."""
        if self._engine and self._engine.forked:
            return
        with self._opening:
            was_closed, self._closed = self._closed, True
        if was_closed or self._engine is None:
            return
        self._unwatch()
        try:
            if not isinstance(error, KeyboardInterrupt):
                self._engine.close()
        except BaseException as failure:
            if error is None or not isinstance(failure, Exception):
                error = failure
                raise
            if failure is not error:
                error.add_note(f"Flushing on the way out failed too: {failure}")
        finally:
            self._engine.stop()
            if (left := self.metrics().buffered) and error:
                note = f"The writer stopped; mutations not confirmed as written: {left:,}"
                error.add_note(note)
                if isinstance(error, KeyboardInterrupt):  # Programs seldom print this one.
                    _log.warning(note)
