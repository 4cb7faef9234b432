"""The ways of writing, one module for each library, imported only by the process that times it.

Each is a context manager that takes a `Target` and settings, connects, and yields a `Write`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

Write = Callable[[Any], None]
"""Writes its input, and returns once the server has answered for all of it."""


class Target(NamedTuple):
    endpoint: str
    database: str
    on_failure: Callable[[Any], None] | None = None
    java_jar: str | None = None
