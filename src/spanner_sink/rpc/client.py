"""Blocking calls to the database: reads, transactions and schema changes."""

import random
import secrets
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import groupby
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa

from spanner_sink.core.outcomes import Remedy, Status, Transaction
from spanner_sink.core.recovery import Recovery
from spanner_sink.encoding import arrays
from spanner_sink.encoding.chunk import Chunk, encode
from spanner_sink.encoding.rows import ObjectRows
from spanner_sink.encoding.shape import COMMIT_MUTATIONS, Form, Run
from spanner_sink.errors import RecoveryExhaustedError, RowRefusedError
from spanner_sink.mutation import FailedMutation, KeyRange, Mutation, Operation
from spanner_sink.options import SpannerWriterOptions
from spanner_sink.rpc import messages, statuses
from spanner_sink.rpc.channel import Channel
from spanner_sink.rpc.commits import mutation_fields, mutation_key
from spanner_sink.rpc.connection import Connection
from spanner_sink.rpc.exchange import Call, Exchange, Reply
from spanner_sink.rpc.protocols import Protocols
from spanner_sink.rpc.reads import Question, keyed_reads, query
from spanner_sink.rpc.results import Parameters, Result, newest, parameter_fields
from spanner_sink.schema import Schema, Table

_T = TypeVar("_T")
Row = tuple[Any, ...]
_LONGEST_POLL = 2.0


class _Failed(Exception):
    """Carries a status out of a transaction's work."""

    def __init__(self, status: Status) -> None:
        self.status = status


class Reader:
    """Rows come back as Python values, with timestamps and JSON as text."""

    def _ask(self, questions: Sequence[Question]) -> list[Result]:
        raise NotImplementedError

    def query(self, sql: str, params: Parameters | None = None) -> list[Row]:
        return self._ask([query(sql, **parameter_fields(params or {}))])[0].rows()

    def read(
        self,
        table: Table,
        columns: Sequence[str],
        keys: Iterable[Sequence[Any] | KeyRange],
        index: str | None = None,
        limit: int | None = None,
    ) -> list[Row]:
        """The rows with these keys of the table or index. A key that cannot be stored has none."""
        key = next(each.key for each in table.indexes if each.name == index) if index else table.key
        nullable = tuple(replace(column, nullable=True) for column in table.columns)
        # A read names its keys as a delete does.
        deletes = [
            Mutation(Operation.DELETE_RANGE, table.name, (), each)
            if isinstance(each, KeyRange)
            else Mutation.delete(table.name, each)
            for each in keys
        ]
        chunks, _ = _encode(deletes, Schema([Table(table.name, nullable, key)]))
        if not chunks:
            return []
        encoded = pa.concat_arrays([chunk.encoded for chunk in chunks])
        results = self._ask(keyed_reads(table.name, index, encoded, columns, limit))
        return [row for result in results for row in result.rows()][:limit]


class Client(Reader):
    """Safe to share among threads. Each call retries under the options' recovery budget."""

    def __init__(
        self,
        connection: Connection,
        options: SpannerWriterOptions | None = None,
        channel: Channel | None = None,
    ) -> None:
        self.connection, self._options = connection, options or SpannerWriterOptions()
        self._timeout = self._options.batch_write_timeout.total_seconds()
        protocols = Protocols(connection, self._options, time.monotonic)
        self._sessions, self._reads = protocols.sessions, protocols.reads
        self._commits = protocols.commits
        self._channel = channel or Channel(connection, 1, admin=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def schema(self, tables: Collection[str] | None = None) -> Schema:
        """These tables and all that are tied to them; by default, every table."""
        return self._retry("read the schema", lambda: self._run(self._reads.schema(tables)))

    def transact(
        self, work: Callable[[Reader], Sequence[Mutation]], schema: Schema | None = None
    ) -> datetime | None:
        """Commit the mutations that `work` returns, provided that what it read has not changed.

        `work` runs again after an abort, and after a commit whose outcome was lost. Returns the
        commit's time, or None if there was nothing to commit. A refusal is a `RowRefusedError`.
        """
        aborted = None

        def attempt() -> datetime | Status | None:
            nonlocal aborted
            session = self._run(self._sessions.get())
            if isinstance(session, Status):
                return session
            reader = _TransactionReader(self, session, self._commits.transaction_options(aborted))
            committed = None
            try:
                if mutations := work(reader):
                    committed = self._commit(reader, mutations, schema)
                return committed
            except _Failed as failed:
                return failed.status
            finally:
                aborted = reader.transaction.id or None
                if aborted and not committed:
                    self._run(self._commits.roll_back(reader.transaction))

        return self._retry("commit", attempt)

    def _commit(
        self, reader: "_TransactionReader", mutations: Sequence[Mutation], schema: Schema | None
    ) -> datetime | None:
        chunks, failures = _encode(mutations, schema or self.schema({m.table for m in mutations}))
        if failures:
            raise RowRefusedError(failures[0])
        runs = []
        for chunk in chunks:
            shape, body = chunk.shape, arrays.content(chunk.encoded).data
            prefix = shape.prefix(COMMIT_MUTATIONS, len(body))
            runs.append(Run(shape, chunk.given.sequence, prefix, body))
        parts, status = mutation_fields(runs), None
        if not reader.transaction.id:
            begun = self._run(self._commits.begin(mutation_key(runs)))
            if isinstance(begun, Status):
                status = begun
            else:
                reader.transaction = begun
        if status is None:
            recovery = Recovery(self._options, random.Random())
            outcome = self._run(self._commits.commit(reader.transaction, parts))
            while outcome.in_doubt and outcome.status:
                self._back_off("commit", recovery, outcome.status)
                outcome = self._run(self._commits.commit(outcome.in_doubt, parts, resent=True))
            if outcome.status is None:
                return outcome.committed_at
            status = outcome.status
        if status.remedy is not Remedy.SPLIT:
            raise _Failed(status)
        cause: dict[str, Any] = {"status": status.code, "message": status.message}
        raise RowRefusedError(FailedMutation(mutation=mutations[0], reason=status.reason, **cause))

    def update_ddl(self, statements: Sequence[str]) -> None:
        """Returns when Spanner has applied them all, however long that takes."""
        # With an id of our own, a request that is sent twice is applied once.
        database, name = self.connection.database, f"spanner_sink_{secrets.token_hex(12)}"
        fields = {"database": database, "statements": statements, "operation_id": name}
        path, pause = f"{database}/operations/{name}", 0.01
        start = Call(
            "UpdateDatabaseDdl", database, messages.encode("UpdateDatabaseDdlRequest", **fields)
        )
        poll = Call("GetOperation", path, messages.encode("GetOperationRequest", name=path))

        def send() -> bytes | Status:
            answer = self._call(start)
            repeated = isinstance(answer, Status) and answer.code == "ALREADY_EXISTS"
            return found if repeated and isinstance(found := self._call(poll), bytes) else answer

        operation = messages.parse("Operation", self._retry("change the schema", send))
        while not operation.done:
            time.sleep(pause := min(2 * pause, _LONGEST_POLL))
            answer = self._retry("follow the schema change", lambda: self._call(poll))
            operation = messages.parse("Operation", answer)
        if operation.error.code:
            raise statuses.classify_group(operation.error).error("change the schema")

    def permissions(self, names: Sequence[str]) -> list[str]:
        """Those of the IAM permissions that the caller has on the database."""
        database = self.connection.database
        request = messages.encode("TestIamPermissionsRequest", resource=database, permissions=names)
        call = Call("TestIamPermissions", database, request)
        answer = self._retry("test permissions", lambda: self._call(call))
        return list(messages.parse("TestIamPermissionsResponse", answer).permissions)

    def _ask(self, questions: Sequence[Question]) -> list[Result]:
        return self._retry("read", lambda: _all(self._run(self._reads.ask(questions))))

    def _call(self, call: Call) -> bytes | Status:
        reply: Reply = self._run(self._sessions.call(call))
        return reply.status or reply.messages[0]

    def _run(self, exchange: Exchange[_T]) -> _T:
        return self._channel.run(exchange, self._timeout)

    def _retry(self, purpose: str, attempt: Callable[[], _T | Status]) -> _T:
        recovery = Recovery(self._options, random.Random())
        while isinstance(answer := attempt(), Status):
            self._back_off(purpose, recovery, answer)
        return answer

    @staticmethod
    def _back_off(purpose: str, recovery: Recovery, status: Status) -> None:
        if not status.transient:
            raise status.error(purpose)
        if (delay := recovery.delay([status], time.monotonic())) is None:
            raise RecoveryExhaustedError(
                f"Cannot {purpose}. {recovery.account(status)}", status.code
            )
        time.sleep(delay)


class _TransactionReader(Reader):
    """The first read begins the transaction."""

    def __init__(self, client: Client, session: str, options: Any) -> None:
        self._client, self._options = client, options
        self.transaction = Transaction(session, b"")

    def _ask(self, questions: Sequence[Question]) -> list[Result]:
        results = []
        for kind, fields in questions:
            session, name, token, _ = self.transaction
            selector = {"id": name} if name else {"begin": self._options}
            asking = self._client._reads.ask([(kind, fields | {"transaction": selector})], session)
            [answer] = self._client._run(asking)
            if isinstance(answer, Status):
                raise _Failed(answer)
            token = newest([token, answer.precommit_token])
            self.transaction = Transaction(session, name or answer.transaction_id, token)
            results.append(answer)
        return results


def _all(answers: Sequence[Result | Status]) -> list[Result] | Status:
    failed = (answer for answer in answers if isinstance(answer, Status))
    return next(failed, [answer for answer in answers if isinstance(answer, Result)])


def _encode(
    mutations: Sequence[Mutation], schema: Schema
) -> tuple[list[Chunk], list[FailedMutation]]:
    chunks, failures = [], []
    for form, alike in groupby(mutations, Form.of):
        rows = [mutation.values for mutation in alike]
        chunk, failed = encode(ObjectRows(form, np.arange(len(rows)), rows, {}), schema)
        chunks += [chunk] if chunk else []
        failures += failed
    return chunks, failures
