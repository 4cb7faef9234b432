"""Making a large row count for its size.

Flink cuts a vectorised function's batches by rows, and builds each in direct memory, of which a
TaskManager has little. So a large row is followed by blank ones, which the function drops.
"""

from collections.abc import Sequence
from typing import Any

BYTES_PER_ROW = 1024


def padded(source: str, arguments: Sequence[tuple[str, str | None]]) -> tuple[list[str], str]:
    """The arguments and the FROM clause of a call whose first argument says which rows are blank.

    Each of `arguments` is SQL over `source`, with that for its size if it can be large.
    """
    if not any(size for _, size in arguments):
        return ["FALSE", *(sql for sql, _ in arguments)], source
    select = ", ".join(f"{sql} AS a{at}" for at, (sql, _) in enumerate(arguments))
    sizes = [size.format(f"a{at}") for at, (_, size) in enumerate(arguments) if size]
    total = " + ".join(f"COALESCE({size}, 0)" for size in sizes)
    kept = ", ".join(
        f"CASE WHEN blanks = 0 THEN a{at} END AS a{at}" if size else f"a{at}"
        for at, (_, size) in enumerate(arguments)
    )
    # One blank is made and then multiplied, since Flink copies a row for each one joined to it.
    rows = f"""(
        SELECT blanks, {kept}
        FROM (SELECT *, ({total}) / {BYTES_PER_ROW} AS extra FROM (SELECT {select} FROM {source}))
        CROSS JOIN UNNEST(CASE WHEN extra = 0 THEN ARRAY[0] ELSE ARRAY[0, extra] END) AS b (blanks)
    ) CROSS JOIN UNNEST(
        CASE WHEN blanks > 1 THEN SPLIT(REPEAT(',', blanks - 1), ',') ELSE ARRAY[''] END
    ) AS copies (unused)"""
    return ["blanks > 0", *(f"a{at}" for at in range(len(arguments)))], rows


def unpadded(blank: Any, *series: Any) -> Sequence[Any]:
    # A literal reaches the function as itself, and not as a Series.
    return [each[~blank] for each in series] if blank is not False and blank.any() else series
