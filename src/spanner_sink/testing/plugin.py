"""The pytest plugin. Pytest loads it in every project, so it imports nothing heavy until used."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from spanner_sink.testing.local import LocalSpanner


@pytest.fixture
def local_spanner() -> Iterator[Callable[..., "LocalSpanner"]]:
    """Starts databases that end with the test. Call it with the arguments of `LocalSpanner`."""
    from spanner_sink.testing.local import LocalSpanner

    with ExitStack() as running:

        def start(ddl: str = "", **options: Any) -> LocalSpanner:
            return running.enter_context(LocalSpanner(ddl, **options))

        yield start
