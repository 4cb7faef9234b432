"""Taking over an exactly-once name, and giving it up. `rpc.markers` says how its rows are used."""

import secrets
from collections.abc import Callable, Sequence
from datetime import datetime

from spanner_sink.core.progress import SUMMARY_SLOT, Progress
from spanner_sink.errors import FencedError, RpcError, SchemaError
from spanner_sink.mutation import KeyRange, Mutation
from spanner_sink.rpc.client import Client, Reader
from spanner_sink.rpc.markers import KEY, PROGRESS_STEP, SHARDS, TABLE, fenced, key
from spanner_sink.schema import Schema

GOOGLE_DDL = f"""CREATE TABLE {TABLE} (
  shard INT64 NOT NULL, name STRING(MAX) NOT NULL, step INT64 NOT NULL, slot INT64 NOT NULL,
  progress STRING(MAX), committed_at TIMESTAMP OPTIONS (allow_commit_timestamp = true)
) PRIMARY KEY (shard, name, step, slot)"""
POSTGRES_DDL = f"""CREATE TABLE {TABLE} (
  shard bigint NOT NULL, name text NOT NULL, step bigint NOT NULL, slot bigint NOT NULL,
  progress text, committed_at spanner.commit_timestamp, PRIMARY KEY (shard, name, step, slot)
)"""
_FIXED_SLOT = -2  # Its token never moves, so any transaction can use it as a fence.
_LAST_STEP = 2**63 - 1


class ProgressTable:
    def __init__(self, client: Client, name: str) -> None:
        self._client, self._name = client, name
        self.schema = _find_or_create(client)
        self._first_step = 2 + secrets.randbits(62)

    def take_over(self, slots: int) -> Progress:
        """Fence every earlier writer of the name, and then read what they have settled."""
        tokens = [self._token(slot) for slot in (_FIXED_SLOT, SUMMARY_SLOT, *range(slots))]
        fence = [
            *self._deletes(PROGRESS_STEP + 1),
            *(Mutation.insert(TABLE, row) for row in tokens),
        ]
        self._client.transact(lambda _: fence, self.schema)
        prefixes = [(shard, self._name, PROGRESS_STEP) for shard in range(SHARDS)]
        ranges = [KeyRange(prefix, prefix, True, True) for prefix in prefixes]
        rows = self._client.read(self.schema.table(TABLE), ["progress"], ranges)
        return Progress([text for (text,) in rows], self._first_step)

    def transact(
        self, work: Callable[[Reader], Sequence[Mutation]], schema: Schema
    ) -> datetime | None:
        """As `Client.transact`, but it fails once another writer has taken the name."""
        token = self._token(_FIXED_SLOT)

        def guarded(reader: Reader) -> Sequence[Mutation]:
            mutations = work(reader)
            if mutations and not reader.read(
                self.schema.table(TABLE), ["slot"], [[*token.values()]]
            ):
                raise FencedError(fenced(self._name).message)
            return mutations

        return self._client.transact(guarded, schema)

    def forget(self) -> None:
        self.transact(lambda _: self._deletes(PROGRESS_STEP), self.schema)

    def _token(self, slot: int) -> dict[str, object]:
        return dict(zip(KEY, key(self._name, self._first_step, slot), strict=True))

    def _deletes(self, from_step: int) -> list[Mutation]:
        name = self._name
        return [
            Mutation.delete_range(TABLE, (shard, name, from_step), (shard, name, _LAST_STEP))
            for shard in range(SHARDS)
        ]


def _find_or_create(client: Client) -> Schema:
    schema = client.schema([TABLE])
    if not schema.find(TABLE):
        ddl = POSTGRES_DDL if schema.postgres else GOOGLE_DDL
        problem = "it was created, but this role cannot see it"
        try:
            client.update_ddl([ddl])
        except RpcError as error:  # Another writer may have been quicker.
            problem = str(error)
        if not (schema := client.schema([TABLE])).find(TABLE):
            raise SchemaError(
                f"exactly_once keeps its progress in the table {TABLE}, which is missing "
                f"({problem}). Create it, and let the writer read and write it:\n{ddl}"
            )
    return schema
