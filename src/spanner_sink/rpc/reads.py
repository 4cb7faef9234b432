"""What a writer asks: the schema, which keys exist, and whether anything can be written."""

import base64
import random
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import pyarrow as pa

from spanner_sink.encoding import arrays
from spanner_sink.encoding.column import normal_form
from spanner_sink.encoding.wire import field
from spanner_sink.errors import RecoveryExhaustedError, RpcError
from spanner_sink.options import SpannerWriterOptions
from spanner_sink.rpc import messages
from spanner_sink.rpc.exchange import Exchange, Reply, Sessions
from spanner_sink.rpc.writes import Writes, priority_field
from spanner_sink.scheduling.pacing import retry_delay
from spanner_sink.scheduling.request import Remedy, Request, Status
from spanner_sink.schema import Index, Kind, Schema, Table, catalog


class Runner(Protocol):
    def run(self, exchanges: Sequence[Exchange[Any]], timeout: float) -> list[Any]: ...


class Reads:
    """Each method blocks, and retries under the same budget as a write."""

    def __init__(
        self,
        runner: Runner,
        sessions: Sessions,
        options: SpannerWriterOptions,
        sleep: Callable[[float], object],
        rng: random.Random,
    ) -> None:
        self._runner, self._sessions, self._sleep, self._rng = runner, sessions, sleep, rng
        self._schedule = options.to_recovery_schedule()
        self._timeout = options.batch_write_timeout.total_seconds()
        self._writes = Writes(sessions, options)
        self._priority = priority_field(options)

    def schema(self) -> Schema:
        queries = [field(3, sql.encode()) for sql in catalog.QUERIES.values()]
        results = {}
        replies = self._ask("ExecuteStreamingSql", queries)
        for view, reply in zip(catalog.QUERIES, replies, strict=True):
            if status := reply.status:
                message = f"Cannot read the schema: {status.code}: {status.message}"
                raise RpcError(message, status.code)
            names, values = _result(reply)
            rows = zip(*[iter(values)] * len(names), strict=True)
            results[view] = [dict(zip(names, row, strict=True)) for row in rows]
        return catalog.build_schema(results)

    def lookup(
        self, table: Table, index: Index | None, keys: pa.Array, columns: Sequence[str]
    ) -> dict[str, pa.Array] | None:
        """See `Lookup`. A failure is no error: the writer can do without, more slowly."""
        request = [field(3, table.name.encode()), field(4, index.name.encode() if index else b"")]
        request += [field(5, name.encode()) for name in columns]
        request += [field(6, arrays.content(keys.unique()).tobytes()), field(11, self._priority)]
        [reply] = self._ask("StreamingRead", [b"".join(request)])
        if reply.status:
            return None
        values, found = _result(reply)[1], {}
        rejected: list[int] = []
        for at, name in enumerate(columns):
            kind, column = table.column(name).type, values[at :: len(columns)]
            if kind.kind is Kind.BYTES:
                column = [text if text is None else base64.b64decode(text) for text in column]
            found[name] = normal_form(column, kind, lambda rows, _: rejected.extend(rows))
        return None if rejected else found

    def write_without_rows(self, request: Request) -> Status | None:
        """How Spanner answers the request with its rows taken out."""

        def exchange() -> Exchange[Reply]:
            return Reply((), (yield from self._writes.attempt_without_rows(request)))

        return self._retry(lambda: self._runner.run([exchange()], self._timeout), Remedy.YIELD)[
            0
        ].status

    def _ask(self, method: str, requests: Sequence[bytes]) -> list[Reply]:
        def attempt() -> list[Reply]:
            [session] = self._runner.run([self._sessions.get()], self._timeout)
            if isinstance(session, Status):
                return [Reply((), session)] * len(requests)
            calls = [self._sessions.call(method, session, request) for request in requests]
            return self._runner.run(calls, self._timeout)

        return self._retry(attempt)

    def _retry(self, attempt: Callable[[], list[Reply]], *final: Remedy) -> list[Reply]:
        """The replies, once none is a failure that trying again could mend."""
        final, failures = (*final, Remedy.SPLIT, Remedy.STOP), 0
        while True:
            replies = attempt()
            failed = (reply.status for reply in replies if reply.status)
            status = next((each for each in failed if each.remedy not in final), None)
            if status is None:
                return replies
            failures += 1
            if failures >= self._schedule.max_attempts:
                raise RecoveryExhaustedError(
                    f"Gave up reading from Spanner after {failures} attempts, the last ending in "
                    f"{status.code} ({status.message})",
                    status.code,
                )
            self._sleep(retry_delay(self._schedule, failures, [status], self._rng))


def _result(reply: Reply) -> tuple[list[str], list[Any]]:
    """The lower-case column names, and every value of every row. Arrays are of no use to us."""
    names: list[str] = []
    values: list[Any] = []
    continued = False
    for data in reply.messages:
        part = messages.parse("PartialResultSet", data)
        names = names or [each.name.lower() for each in part.metadata.row_type.fields]
        new = [_scalar(value) for value in part.values]
        if continued and new:
            head = new.pop(0)
            values[-1] = head if values[-1] is None else values[-1] + head
        values += new
        continued = part.chunked_value or (continued and not part.values)
    return names, values


def _scalar(value: Any) -> Any:
    kind = value.WhichOneof("kind")
    return getattr(value, kind) if kind in ("string_value", "bool_value", "number_value") else None
