"""From what the command line names to the files to read, and the table that each is for."""

import re
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import takewhile
from pathlib import PurePath
from urllib.parse import unquote

from spanner_sink.ddl.names import legal_name
from spanner_sink.errors import ConfigurationError
from spanner_sink.files import formats, storage
from spanner_sink.files.settings import InputError, Settings, Style
from spanner_sink.files.source import COMPRESSIONS, Source
from spanner_sink.files.storage import File
from spanner_sink.schema import Schema

_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|notice|manifest)(\.(txt|json))?|.*-manifest\.json"
    r"|.*\.(md|sql|ddl|log|sh|py|ya?ml|pdf|html)",
    re.IGNORECASE,
)
_CHECKSUM = re.compile(r".*\.(crc|md5|sha\d*)|.*\$folder\$")
_TABLE_FORMATS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi"}
# What Spark, Hive, DuckDB, Dask, BigQuery, pyarrow and Flink call the parts of a table.
_PART = re.compile(
    r"(part|data|chunk)([-_.]([mr]-)?[0-9a-f]*[0-9].*)?|[0-9][-0-9_]*(_part_\d+)?"
    r"|[0-9a-f]{8}-?[0-9a-f]{4}-?[0-9a-f]{4}.*"
)
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})")
_SERIAL = re.compile(r"(?<=.)([-_.]\d{5,})?(\.(snappy|gz|gzip|brotli|zstd|lz4|zlib))?$")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class Inputs:
    """The sources, in the order named. Closing it removes the copies of pipes."""

    def __init__(
        self, locations: Sequence[str], settings: Settings, table: str | None, notes: Counter[str]
    ) -> None:
        if "-" in locations and (table is None or locations.count("-") > 1):
            raise ConfigurationError("Standard input needs --table, and can be named only once")
        self.table = table
        self.sources: list[Source] = []
        self._settings, self._notes = settings, notes
        self._nested: set[str] = set()
        """The files that lie in a directory below the one that was named."""
        self._copies = ExitStack()
        self.piped = False
        for location in locations:
            found, pattern = storage.find(location)
            before = len(self.sources)
            exported = _is_export(found)
            for file in found:
                if file.is_directory:
                    self._add_directory(file, [])
                elif (
                    not pattern
                    or (settings.format and not exported)
                    or self._is_data(file, exported)
                ):
                    self._add(file, listed=pattern)
            if len(self.sources) == before:
                raise InputError(f"{found[0].name} holds nothing to load")

    def close(self) -> None:
        self._copies.close()

    def copy_pipe(self, source: Source) -> None:
        """So that it can be read twice."""
        if source.is_pipe:
            source.file = self._copy(source.file)

    def possible_tables(self) -> set[str]:
        """Every name that `table_names` may look for."""
        if self.table is not None:
            return {self.table}
        names = {
            n for source in self.sources for n in (*_own_names(source), _directory(source)[-1])
        }
        return names | {_new_name(name, postgres) for name in names for postgres in (False, True)}

    def table_names(self, schema: Schema) -> list[str]:
        """For each source. A directory is one table unless its files are named after tables."""
        if self.table is not None:
            return [self.table] * len(self.sources)

        postgres = schema.postgres

        def existing(names: list[str]) -> str | None:
            spellings = (each for name in names for each in (name, _new_name(name, postgres)))
            return next(filter(schema.find, spellings), None)

        own = [existing(_own_names(source)) for source in self.sources]
        one_each = {
            _directory(source)
            for source, name in zip(self.sources, own, strict=True)
            if name and not _PART.fullmatch(source.stem)
        }
        names = []
        for source, name in zip(self.sources, own, strict=True):
            directory = _directory(source)
            is_part = bool(source.partition or _PART.fullmatch(source.stem))
            if directory not in one_each and (is_part or source.listed) and source.sheet is None:
                found = existing([directory[-1]])
                if found or (not name and (is_part or source.file.name in self._nested)):
                    name = found or _new_name(directory[-1], postgres)
            names.append(name or _new_name(_own_names(source)[-1], postgres))
        return names

    def _add_directory(self, directory: File, above: list[str]) -> None:
        if directory.identity in above:
            raise InputError(f"{directory.name} is a link to a directory above it")
        children = directory.children()
        _check_whole(directory, children)
        exported = _is_export(children)
        for child in children:
            if storage.is_hidden(name := child.parts[-1]):
                if name[0] == "_" and formats.for_extension(PurePath(name).suffix.lower()):
                    self._notes[f"{child.name} starts with _, and was left out"] = 0
            elif child.is_directory:
                self._add_directory(child, [*above, directory.identity])
            elif self._is_data(child, exported):
                self._add(child, listed=True)
                if above:
                    self._nested.add(child.name)

    def _is_data(self, file: File, exported: bool) -> bool:
        """`exported` says that it lies in the directory of one of Spanner's exports."""
        name = file.parts[-1]
        if _CHECKSUM.fullmatch(name) or (
            exported and name.endswith(("-export.json", "-manifest.json"))
        ):
            return False
        if _NOT_DATA.fullmatch(name) or file.size is None:
            self._notes[f"{file.name} is not a data file, and was left out"] = 0
            return False
        return True

    def _add(self, file: File, *, listed: bool) -> None:
        settings, path = self._settings, PurePath(_SHARD.sub("", file.parts[-1]))
        if compression := COMPRESSIONS.get(path.suffix.lower()):
            path = path.with_suffix("")
        extension = path.suffix.lower()
        format = formats.named(settings.format) if settings.format else None
        format = format or formats.for_extension(extension)
        if format is None and (file.size is None or settings.style not in (None, Style.PLAIN)):
            format = formats.named("csv")
        if format is None:
            raise InputError(
                f"{file.name}: its name does not tell its format; pass --format "
                + "|".join(formats.NAMES)
                + (", or a pattern that leaves it out" if listed else "")
            )
        pairs = takewhile(lambda name: "=" in name[1:], reversed(file.parts[:-1]))
        partition = {
            unquote(key): None if value == _HIVE_NULL else unquote(value)
            for key, _, value in reversed([pair.partition("=") for pair in pairs])
        }
        if file.size is None:
            partition, self.piped = {}, True
        source = Source(file, format, path.stem, extension, compression, None, partition, listed)
        if format.divide and file.size != 0:
            self.copy_pipe(source)
            self.sources += format.divide(source, settings, self._notes)
        else:
            self.sources.append(source)

    def _copy(self, pipe: File) -> File:
        copy = self._copies.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
        with storage.reading(pipe.name), pipe.open() as stream:
            shutil.copyfileobj(stream, copy)
            copy.flush()
        return replace(pipe, path=copy.name, size=copy.tell())


def _is_export(files: list[File]) -> bool:
    return any(file.path.endswith("spanner-export.json") for file in files)


def _check_whole(directory: File, children: list[File]) -> None:
    """Stop where the files in a directory are known not to be the rows of its tables."""
    names = [child.parts[-1] for child in children]
    kind = next((_TABLE_FORMATS[name] for name in names if name in _TABLE_FORMATS), None)
    if any(name.endswith(".metadata.json") for name in names):
        kind = "part of an Iceberg"
    if kind:
        raise InputError(
            f"{directory.name} is {kind} table, whose files include rows since deleted or "
            "changed; export it as plain Parquet"
        )
    shards: dict[tuple[str, int], set[int]] = defaultdict(set)
    for name in names:
        if (found := _SHARD.search(name)) and not storage.is_hidden(name):
            shards[name[: found.start()], int(found[2])].add(int(found[1]))
    for (name, total), present in shards.items():
        if len(present) < total:
            raise InputError(
                f"{directory.name} has {len(present)} of the {total} parts of {name}; "
                "to load only those, name them with a pattern"
            )


def _directory(source: Source) -> tuple[str, ...]:
    """The path of the directory above any partitions, and any that only number the parts."""
    parts = source.file.parts[: -1 - len(source.partition)]
    while len(parts) > 1 and parts[-1].isdigit():
        parts.pop()
    return tuple(parts) or ("",)


def _own_names(source: Source) -> list[str]:
    """In order of preference among existing tables. The last is the name for a new one."""
    stem = _SERIAL.sub("", source.stem) if source.sheet is None else source.stem
    return [source.stem, source.sheet or stem, stem]


def _new_name(name: str, postgres: bool) -> str:
    """PostgreSQL's default schema is Spanner's unnamed one."""
    parts = name.removeprefix("public.").split(".")
    if len(parts) != 2 or parts != [legal_name(part) for part in parts]:
        parts = [".".join(parts)]
    return ".".join(legal_name(part, postgres=postgres) for part in parts)
