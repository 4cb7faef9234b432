"""One module for each format, named as `--format` spells it and holding a `FORMAT`.

To add a format, add a module. One with typed columns needs only a `_typed.Reader`; `arrow` is
the shortest example. A module imports its library only when it reads, since that may be absent.
"""

import pkgutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from spanner_sink.errors import ConfigurationError

if TYPE_CHECKING:
    import pyarrow as pa

    from spanner_sink.files.batch import Stretch
    from spanner_sink.files.settings import Settings
    from spanner_sink.files.source import Source
    from spanner_sink.files.target import Target
    from spanner_sink.schema import ColumnType


class Bounds(NamedTuple):
    """The least and greatest value of a column, in the rows since the last such up to `end`."""

    end: int
    low: Any
    high: Any


class Sampler(Protocol):
    """Is shown a file's names and values, so that columns can be made for them."""

    settings: "Settings"

    def header(self, names: Sequence[str]) -> list[int]:
        """Which of these names to show the values of."""

    def key(self, names: Sequence[str]) -> None:
        """The primary key, where the file states it."""

    def declare(self, name: str, type: "ColumnType") -> None: ...
    def arrow(self, name: str, values: "pa.Array") -> None: ...
    def text(self, name: str, text: "pa.Array") -> None: ...
    def json(self, name: str, values: list[Any]) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Format:
    extensions: tuple[str, ...]
    unit: str
    """What a position in such a file counts, from 1."""
    read: Callable[["Source", "Target", int], Iterator["Stretch"]]
    """The records past a position. Earlier ones may come too. Names are checked by the first."""
    survey: Callable[["Source", Sampler], None] | None = None
    divide: Callable[["Source", "Settings", Counter[str]], list["Source"]] | None = None
    """The tables in a file that may hold several, or none. It may add notes for the user."""
    bounds: Callable[["Source", "Target"], Sequence[Bounds] | None] | None = None
    """Where the table's first key column lies in each part of the file, if the file says."""
    routes: bool = False
    """Whether each record names its own table."""
    ragged: bool = False
    """Whether each record names its own columns."""


NAMES = tuple(each.name for each in pkgutil.iter_modules(__path__) if each.name[0] != "_")


def named(name: str) -> Format:
    found: Format = import_module(f"{__name__}.{name}").FORMAT
    return found


def for_extension(extension: str) -> Format | None:
    likeliest_first = sorted(NAMES, key=lambda name: f".{name}" != extension)
    return next((f for f in map(named, likeliest_first) if extension in f.extensions), None)


def library(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError:
        raise ConfigurationError(
            f"This format needs {module}: pip install 'spanner-sink[{extra}]'"
        ) from None
