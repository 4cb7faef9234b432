"""Column types, and their names in both dialects."""

import re
from dataclasses import dataclass
from enum import StrEnum


class Kind(StrEnum):
    BOOL = "BOOL"
    INT64 = "INT64"
    FLOAT32 = "FLOAT32"
    FLOAT64 = "FLOAT64"
    NUMERIC = "NUMERIC"
    PG_NUMERIC = "PG_NUMERIC"
    STRING = "STRING"
    BYTES = "BYTES"
    DATE = "DATE"
    TIMESTAMP = "TIMESTAMP"
    JSON = "JSON"
    UUID = "UUID"
    NAMED = "NAMED"
    """A proto or an enum; the catalog does not always say which, so the value decides."""
    UNKNOWN = "UNKNOWN"
    """A type that the catalog does not give or this release does not know."""


NUMBERS = frozenset({Kind.INT64, Kind.FLOAT32, Kind.FLOAT64, Kind.NUMERIC, Kind.PG_NUMERIC})


@dataclass(frozen=True)
class ColumnType:
    kind: Kind
    """The type of the value, or of an array's elements."""
    array: bool = False
    length: int | None = None
    """Most characters of a STRING or bytes of a BYTES; None for MAX."""
    vector_length: int | None = None
    jsonb: bool = False
    """Whether a JSON column keeps every digit of its numbers, as PostgreSQL's does."""

    def __str__(self) -> str:
        scalar = f"{self.kind}({self.length})" if self.length else str(self.kind)
        return f"ARRAY<{scalar}>" if self.array else scalar


_GOOGLE = {kind.value: kind for kind in Kind} | {
    "TOKENLIST": Kind.UNKNOWN,
    "INTERVAL": Kind.UNKNOWN,
}
_POSTGRES = {
    "boolean": Kind.BOOL,
    "bigint": Kind.INT64,
    "real": Kind.FLOAT32,
    "double precision": Kind.FLOAT64,
    "numeric": Kind.PG_NUMERIC,
    "text": Kind.STRING,
    "character varying": Kind.STRING,
    "bytea": Kind.BYTES,
    "date": Kind.DATE,
    "timestamp with time zone": Kind.TIMESTAMP,
    "spanner.commit_timestamp": Kind.TIMESTAMP,
    "jsonb": Kind.JSON,
    "uuid": Kind.UUID,
}
_GOOGLE_ARRAY = re.compile(r"ARRAY<(.*)>(?:\(vector_length=>([0-9]{1,9})\))?")
_POSTGRES_ARRAY = re.compile(r"(.*)\[\](?: vector length ([0-9]{1,9}))?")
_SIZED = re.compile(r"(.*)\((?:([0-9]{1,9})|MAX)\)")


def parse_type(name: str, *, postgres: bool = False) -> ColumnType:
    """The type that INFORMATION_SCHEMA.COLUMNS.SPANNER_TYPE names.

    A name it does not know is no error: the database may hold such a column that nobody writes.
    """
    array = (_POSTGRES_ARRAY if postgres else _GOOGLE_ARRAY).fullmatch(name)
    scalar = array[1] if array else name
    sized = _SIZED.fullmatch(scalar)
    base = sized[1] if sized else scalar
    if postgres:
        kind = _POSTGRES.get(base, Kind.UNKNOWN)
    else:
        kind = Kind.INT64 if base.startswith("ENUM<") else _GOOGLE.get(base, Kind.NAMED)
    return ColumnType(
        kind,
        array=array is not None,
        length=int(sized[2]) if sized and sized[2] else None,
        vector_length=int(array[2]) if array and array[2] else None,
        jsonb=base == "jsonb",
    )
