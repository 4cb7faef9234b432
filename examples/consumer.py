"""A queue consumer that commits offsets as their rows are stored, without waiting for them.

`consumer` has the `poll` and `commit` of a Kafka-like client, with automatic commits turned off.
"""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, Protocol

from spanner_sink import Mutation, SpannerWriter

DDL = "CREATE TABLE Events (Id INT64 NOT NULL, Kind STRING(20)) PRIMARY KEY (Id)"


class Consumer(Protocol):
    def poll(self) -> Sequence[tuple[int, dict[str, Any]]] | None:
        """The next offsets and rows, which may be none. None once the consumer is stopped."""

    def commit(self, offset: int) -> None:
        """Say that everything before this offset need not be delivered again."""


def consume(consumer: Consumer, writer: SpannerWriter) -> None:
    unconfirmed: deque[tuple[Future[None], int]] = deque()

    def commit_what_is_stored() -> None:
        while unconfirmed and unconfirmed[0][0].done():
            flushed, offset = unconfirmed.popleft()
            flushed.result()  # Raises if the writer has stopped, so the offset stays uncommitted.
            consumer.commit(offset)

    while (messages := consumer.poll()) is not None:
        for offset, row in messages:
            writer.write(Mutation.insert_or_update("Events", row), source="events", position=offset)
        if messages:
            unconfirmed.append((writer.flush(wait=False), messages[-1][0] + 1))
        commit_what_is_stored()
    if unconfirmed:
        unconfirmed[-1][0].result()
        commit_what_is_stored()
