"""The caller that the asyncio contenders share."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any


async def from_tasks(commit: Callable[[Any], Awaitable[Any]], groups: Iterable[Any]) -> None:
    """As a web server would: 200 tasks, each waiting for its commit before it takes the next."""
    waiting = iter(groups)

    async def task() -> None:
        for group in waiting:
            await commit(group)

    await asyncio.gather(*(task() for _ in range(200)))
