"""Making a large row count for its size.

Flink cuts a vectorised function's batches by rows, and builds each in direct memory, of which a
TaskManager has little. So a large row is followed by blank ones, which the function drops.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

BYTES_PER_ROW = 1024


class Bulk(NamedTuple):
    """SQL over `{0}`, a value that can be large."""

    size: str
    """About how many bytes it is."""
    kept: str = "CASE WHEN blanks = 0 THEN {0} END"
    """The value, or NULL in a blank row."""


TEXT = Bulk("CHAR_LENGTH({0})")
BYTES = Bulk("CHAR_LENGTH(DECODE({0}, 'ISO-8859-1'))")
ARRAY = Bulk("CARDINALITY({0}) * 8")
TEXTS = Bulk("CARDINALITY({0}) * 8 + CHAR_LENGTH(ARRAY_JOIN({0}, ''))")
# Flink 2.0 cannot compile a CASE that gives an array of bytes.
BLOBS = Bulk(
    "CHAR_LENGTH(CAST({0} AS STRING))", "ARRAY_SLICE({0}, CASE WHEN blanks = 0 THEN 1 END)"
)

Argument = tuple[str, Bulk | None]


def padded(source: str, arguments: Sequence[Argument]) -> tuple[list[str], str]:
    """The arguments and the FROM clause of a call whose first argument says which rows are blank.

    Each of `arguments` is SQL over `source`.
    """
    if not any(bulk for _, bulk in arguments):
        return ["FALSE", *(sql for sql, _ in arguments)], source
    select = ", ".join(f"{sql} AS a{at}" for at, (sql, _) in enumerate(arguments))
    sizes = [bulk.size.format(f"a{at}") for at, (_, bulk) in enumerate(arguments) if bulk]
    total = _sum(sizes)
    kept = ", ".join(
        f"{bulk.kept.format(f'a{at}')} AS a{at}" if bulk else f"a{at}"
        for at, (_, bulk) in enumerate(arguments)
    )
    # One blank is made and then multiplied, since Flink copies a row for each one joined to it.
    rows = f"""(
        SELECT blanks, {kept}
        FROM (SELECT *, {total} / {BYTES_PER_ROW} AS extra FROM (SELECT {select} FROM {source}))
        CROSS JOIN UNNEST(CASE WHEN extra = 0 THEN ARRAY[0] ELSE ARRAY[0, extra] END) AS b (blanks)
    ) CROSS JOIN UNNEST(
        CASE WHEN blanks > 1 THEN SPLIT(REPEAT(',', blanks - 1), ',') ELSE ARRAY[''] END
    ) AS copies (unused)"""
    return ["blanks > 0", *(f"a{at}" for at in range(len(arguments)))], rows


def _sum(terms: Sequence[str]) -> str:
    """By halves: a chain of a thousand would overflow the planner's stack."""
    half = len(terms) // 2
    return f"({_sum(terms[:half])} + {_sum(terms[half:])})" if half else f"COALESCE({terms[0]}, 0)"


def unpadded(blank: Any, *series: Any) -> Sequence[Any]:
    # A literal reaches the function as itself, and not as a Series.
    return [each[~blank] for each in series] if blank is not False and blank.any() else series
