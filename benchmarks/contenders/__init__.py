"""The ways of writing, one module for each library, imported only by the process that times it.

Each is a context manager that takes a `Target` and settings, connects, and yields a `Write`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple

Write = Callable[[Any], None]
"""Writes its input, and returns once the server has answered for all of it."""


class Target(NamedTuple):
    endpoint: str
    database: str
    on_failure: Callable[[Any], None] | None = None
    java_jar: str | None = None


async def from_tasks(commit: Callable[[Any], Awaitable[Any]], groups: Iterable[Any]) -> None:
    """As a web server would: 200 tasks, each waiting for its commit before it takes the next."""
    waiting = iter(groups)

    async def task() -> None:
        for group in waiting:
            await commit(group)

    await asyncio.gather(*(task() for _ in range(200)))
