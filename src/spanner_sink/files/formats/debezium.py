"""Debezium change events in JSON, one a line, for one table or for many."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from spanner_sink.debezium import Debezium, DebeziumSink
from spanner_sink.errors import ConfigurationError
from spanner_sink.files.batch import Stretch
from spanner_sink.files.formats import Format
from spanner_sink.files.output import Output
from spanner_sink.files.source import Source
from spanner_sink.files.target import Target
from spanner_sink.files.text import json_lines


class _Sink(DebeziumSink):
    unit = "line"
    file: str | None = None

    def turn_to(self, file: str) -> None:
        """Each file may hold a source table of its own, as when shards go to one table."""
        if file != self.file:
            self.file = file
            self._decoder.targets.forget()


@dataclass(kw_only=True)
class _Events(Stretch):
    messages: list[bytes]
    target: Target
    settings: Debezium

    def send(self, output: Output, source: str, after: int, until: int) -> None:
        settings, rename = self.settings, self.target.choices.column_for
        make = partial(_Sink, output.replica, settings, rename=rename, dry_run=output.dry_run)
        sink = output.stage(f"debezium {settings.table or ''}", make)
        sink.turn_to(source)
        span = slice(*self.positions.searchsorted([after, until], "right"))
        sink.write_many(self.messages[span], source=source, positions=self.positions[span])


def read(source: Source, target: Target, after: int) -> Iterator[Stretch]:
    settings = _settings(target)
    for block in json_lines.blocks(source, target.settings, after):
        records = [record.strip() for record in block.records.to_pylist()]
        present = [at for at, record in enumerate(records) if record]
        messages, lines = [records[at] for at in present], block.lines[present]
        yield _Events(lines, block.last_line, messages=messages, target=target, settings=settings)


def _settings(target: Target) -> Debezium:
    flags = target.settings
    pairs = [each.partition("=") for each in flags.debezium]
    if not all(equals for _, equals, _ in pairs):
        raise ConfigurationError("--debezium takes NAME=VALUE")
    # A setting that is a list of pairs may be given a pair at a time.
    options = {name: ";".join(v for n, _, v in pairs if n == name) for name, _, _ in pairs}
    keys = [each if "=" in each else f"*={each}" for each in flags.key]
    options["keys"] = ";".join([options.get("keys", ""), *keys])
    for name in (
        "add_columns",
        "ignore_unknown_columns",
        "decimal_strings",
        "binary",
        "epoch_unit",
    ):
        if value := getattr(flags, name):
            options[name] = str(value)
    if target.named:
        options["table"] = target.named.name
    return Debezium.parse(options)


FORMAT = Format(extensions=(), unit="line", read=read, routes=True, ragged=True)
