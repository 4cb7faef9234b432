"""What the events cannot say for themselves."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self, TypeVar

from spanner_sink.errors import ConfigurationError

BINARY_MODES = ("base64", "base64-url-safe", "hex")
EPOCH_UNITS = ("s", "ms", "us", "ns")

_Value = TypeVar("_Value")


@dataclass(frozen=True, kw_only=True)
class Debezium:
    """How to read a stream of change events. With schemas and message keys, nothing is needed.

    A source table is named as `table`, `schema.table` or `database.schema.table`, in any case.

    Args:
        tables: the Spanner table of each source table whose name differs; None skips the table.
        table: the one Spanner table for a stream of one source table, whatever that is called.
        keys: the primary key of each source table, for events that come without a message key.
            `*` stands for every other table.
        columns: for `table.column`, the Spanner column if its name differs; None leaves it out.
        types: for `table.column`, a logical type such as `MicroTimestamp` or `Decimal(2)`, in
            place of what the event's schema says. `Plain` takes the value as it stands.
        ignore_unknown_columns: leave out source columns that the Spanner table lacks.
        add_columns: add those columns to the Spanner table instead. It wins if both are set.
        binary: the connector's `binary.handling.mode`; its default, `bytes`, is `base64` here.
        decimal_strings: whether the connector's `decimal.handling.mode` is `string`.
        epoch_unit: what a number bound for a TIMESTAMP counts, where no schema says.
        placeholder: the connector's `unavailable.value.placeholder`.
    """

    tables: Mapping[str, str | None] = field(default_factory=dict)
    table: str | None = None
    keys: Mapping[str, Sequence[str]] = field(default_factory=dict)
    columns: Mapping[str, str | None] = field(default_factory=dict)
    types: Mapping[str, str] = field(default_factory=dict)
    ignore_unknown_columns: bool = False
    add_columns: bool = False
    binary: str | None = None
    decimal_strings: bool = False
    epoch_unit: str | None = None
    placeholder: str = "__debezium_unavailable_value"

    def __post_init__(self) -> None:
        for name, allowed in (("binary", BINARY_MODES), ("epoch_unit", EPOCH_UNITS)):
            if getattr(self, name) not in (None, *allowed):
                raise ConfigurationError(f"{name} must be one of {', '.join(allowed)}")
        if not re.fullmatch(r"(?!hex:).+|hex:([0-9a-fA-F]{2})+", self.placeholder):
            raise ConfigurationError("placeholder must be some text, or hex: and pairs of digits")
        for name, key in self.keys.items():
            if isinstance(key, str) or not key or not all(key):
                raise ConfigurationError(f"The key of {name} must be a list of column names")

    @classmethod
    def parse(cls, options: Mapping[str, str]) -> Self:
        """From text, such as `{"keys": "orders=id; lines=id,line", "add-columns": "true"}`."""
        defaults = cls()
        settings: dict[str, Any] = {}
        for spelled, text in options.items():
            name = spelled.replace("-", "_")
            if name not in (known := [each.name for each in fields(cls)]):
                raise ConfigurationError(
                    f"Unknown Debezium setting {spelled!r}; there are {', '.join(known)}"
                )
            default = getattr(defaults, name)
            if isinstance(default, bool):
                if text.lower() not in ("true", "false"):
                    raise ConfigurationError(f"{spelled} must be true or false")
                settings[name] = text.lower() == "true"
            else:
                settings[name] = _pairs(name, text) if isinstance(default, dict) else text
        return cls(**settings)


def _pairs(setting: str, text: str) -> dict[str, Any]:
    pairs: dict[str, Any] = {}
    for pair in filter(str.strip, text.split(";")):
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (name and equals):
            raise ConfigurationError(f"{setting} takes NAME=VALUE pairs divided by semicolons")
        pairs[name] = [c.strip() for c in value.split(",")] if setting == "keys" else value or None
    return pairs


def find(setting: Mapping[str, _Value], names: Sequence[str]) -> list[_Value]:
    """What a setting says under any of these names, the earlier names first."""
    folded = {name.lower(): value for name, value in setting.items()}
    return [folded[name.lower()] for name in names if name.lower() in folded]
