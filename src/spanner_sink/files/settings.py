"""What a user can say about how files are read. Each field is a flag of the same name."""

from dataclasses import dataclass
from enum import StrEnum

from spanner_sink.errors import ConfigurationError, SpannerSinkError
from spanner_sink.mutation import Operation


class InputError(SpannerSinkError):
    """A file cannot be read on, through no fault of a single row."""


class Format(StrEnum):
    CSV = "csv"
    TSV = "tsv"
    JSONL = "jsonl"
    DEBEZIUM = "debezium"
    PARQUET = "parquet"
    ARROW = "arrow"

    @property
    def unit(self) -> str:
        """What a position in such a file counts, from 1."""
        return "row" if self in (Format.PARQUET, Format.ARROW) else "line"


class DateOrder(StrEnum):
    DMY = "dmy"
    MDY = "mdy"


class EpochUnit(StrEnum):
    S = "s"
    MS = "ms"
    US = "us"
    NS = "ns"


@dataclass(frozen=True, kw_only=True)
class Settings:
    operation: Operation = Operation.INSERT_OR_UPDATE
    format: Format | None = None
    ignore_unknown_columns: bool = False
    encoding: str | None = None
    skip_lines: int = 0
    delimiter: str | None = None
    columns: str | None = None
    no_quotes: bool = False
    null: tuple[str, ...] = ()
    trim: bool = False
    date_order: DateOrder | None = None
    epoch_unit: EpochUnit | None = None
    decimal_mark: str | None = None
    thousands_mark: str | None = None
    embedded_json: bool = False
    decimal_strings: bool = False

    def __post_init__(self) -> None:
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
            except (LookupError, ValueError):
                raise ConfigurationError(f"Unknown --encoding {self.encoding!r}") from None
        delimiter = self.delimiter
        if delimiter is not None and (
            len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0'
        ):
            raise ConfigurationError("--delimiter must be `tab` or one ASCII character")
        if self.decimal_mark not in (None, ".", ","):
            raise ConfigurationError("--decimal-mark must be '.' or ','")
        if self.thousands_mark not in (None, ",", ".", " ", "'", "_"):
            raise ConfigurationError("--thousands-mark must be a comma, point, space, ' or _")
        if self.thousands_mark == (self.decimal_mark or "."):
            raise ConfigurationError(
                "--thousands-mark must differ from --decimal-mark, which is '.' by default"
            )
        if self.format is Format.DEBEZIUM and self.operation is not Operation.INSERT_OR_UPDATE:
            raise ConfigurationError("--operation does not apply: a changelog names its own")
