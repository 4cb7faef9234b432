"""What a user can say about how files are read. Each field is a flag of the same name."""

from dataclasses import dataclass
from enum import StrEnum

from spanner_sink.errors import ConfigurationError, SpannerSinkError
from spanner_sink.files import formats
from spanner_sink.mutation import Operation


class InputError(SpannerSinkError):
    """A file cannot be read on, through no fault of a single row."""


class EmptyFileError(InputError):
    """Among many parts an empty one is usual; alone, it is an export that failed."""


class Style(StrEnum):
    """Whose rules for escapes, NULL and headers a delimited file follows."""

    POSTGRES = "postgres"
    MYSQL = "mysql"
    SPARK = "spark"
    PLAIN = "plain"


class Binary(StrEnum):
    BASE64 = "base64"
    BASE64_URL_SAFE = "base64-url-safe"
    HEX = "hex"
    RAW = "raw"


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
    create: bool = False
    add_columns: bool = False
    key: tuple[str, ...] = ()
    ignore_unknown_columns: bool = False
    rename: tuple[str, ...] = ()
    select: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    format: str | None = None
    style: Style | None = None
    sheet: str | None = None
    encoding: str | None = None
    skip_lines: int = 0
    delimiter: str | None = None
    columns: str | None = None
    header: bool = False
    no_quotes: bool = False
    null: tuple[str, ...] = ()
    trim: bool = False
    date_order: DateOrder | None = None
    epoch_unit: EpochUnit | None = None
    decimal_mark: str | None = None
    thousands_mark: str | None = None
    binary: Binary | None = None
    embedded_json: bool = False
    decimal_strings: bool = False
    debezium: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.format not in (None, *formats.NAMES):
            raise ConfigurationError(f"--format must be one of {', '.join(formats.NAMES)}")
        if not all(all(each.rpartition("=")) for each in self.rename):
            raise ConfigurationError("--rename takes OLD=NEW")
        if self.header and self.columns is not None:
            raise ConfigurationError("--columns is for a file with no header; see --rename")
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
        if self.format == "debezium" and self.operation is not Operation.INSERT_OR_UPDATE:
            raise ConfigurationError("--operation does not apply: a changelog names its own")
