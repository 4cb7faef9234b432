"""`--rename`, `--select`, `--exclude` and `--key`. `TABLE.NAME` confines a name to one table."""

from collections.abc import Iterable

from spanner_sink.errors import ConfigurationError
from spanner_sink.files.settings import Settings


class Choices:
    """Names are those in the files, whatever their case and the spaces around them."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        pairs = (each.rpartition("=") for each in settings.rename)
        self._renamed = {_folded(old): new.strip() for old, _, new in pairs}
        self._selected, self._excluded = _names(settings.select), _names(settings.exclude)
        self._unused = {
            "--rename": set(self._renamed),
            "--select": set(self._selected),
            "--exclude": set(self._excluded),
        }
        self._selecting: dict[str, bool] = {}
        self.tables: set[str] = set()
        """Those of the whole load, which tells `TABLE.NAME` from a name with a point in it."""

    def mentions(self, name: str) -> bool:
        chosen = (*self._renamed, *self._selected, *self._excluded)
        return any(f".{each}".endswith(f".{_folded(name)}") for each in chosen)

    def column_for(self, table: str, name: str) -> str | None:
        """What a name in a file stands for; None if it is to be left out."""
        spellings = [_folded(f"{table}.{name.strip()}"), _folded(name)]
        new = next((self._renamed[each] for each in spellings if each in self._renamed), None)
        self._unused["--rename"].difference_update(spellings)
        if new:
            spellings += [_folded(f"{table}.{new}"), _folded(new)]
        self._unused["--select"].difference_update(spellings)
        self._unused["--exclude"].difference_update(spellings)
        if self._excluded.intersection(spellings):
            return None
        if self._selects_in(table) and self._selected.isdisjoint(spellings):
            return None
        return new or name.strip()

    def unused(self) -> str | None:
        """A complaint about the names that no file has had so far, which may be mistyped."""
        for flag, names in self._unused.items():
            if names:
                return f"{flag} names {', '.join(sorted(names))}, which no file has"
        return None

    def key(self, table: str) -> tuple[str, ...]:
        """From `--key A,B` or `--key TABLE=A,B`."""
        given = {}
        for each in self.settings.key:
            name, _, columns = each.rpartition("=")
            if _folded(name) in given:
                raise ConfigurationError("Give --key once for a table, as in --key A,B")
            given[_folded(name)] = tuple(column.strip() for column in columns.split(","))
        return given.get(_folded(table), given.get("", ()))

    def _selects_in(self, table: str) -> bool:
        if table not in self._selecting:
            others = tuple(f"{_folded(each)}." for each in self.tables - {table})
            self._selecting[table] = any(not name.startswith(others) for name in self._selected)
        return self._selecting[table]


def _folded(name: str) -> str:
    return name.strip().lower()


def _names(lists: Iterable[str]) -> set[str]:
    return {_folded(name) for each in lists for name in each.split(",")}
