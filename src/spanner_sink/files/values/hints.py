"""Names the cause when a refused value looks like another way of writing a good one."""

import re

from spanner_sink.mutation import FailedMutation
from spanner_sink.schema import NUMBERS, Kind, Table

_ANY = [
    (r"(sub|grand )?(totals?|sum):?", "looks like a totals row; remove it from the file"),
    (r"#[A-Z0-9/]{3,8}[!?]?", "a spreadsheet error; mend it, or make it NULL with --null"),
    (r"-{1,3}|[.?]|nan|nat|nil|none|null", "if this stands for NULL, name it with --null"),
]
_NUMBER = [
    (r"[+-]?inf(inity)?", "only FLOAT columns hold infinity"),
    (
        r"[+-]?[1-9]\d?\d?,\d{3}",
        "ambiguous comma in a number; pass --thousands-mark , or --decimal-mark ,",
    ),
    (r"[+-]?\d{1,3}(,\d{2,3})*,\d{3}(\.\d*)?", "thousands commas; pass --thousands-mark ,"),
    (r"[+-]?\d*,\d+(e[+-]?\d+)?", "a decimal comma; pass --decimal-mark ,"),
    (
        r"[+-]?\d{1,3}(\.\d{3})+(,\d*|\.\d{3})",
        "thousands points; pass --thousands-mark . --decimal-mark ,",
    ),
    (
        r"[+-]?\d{1,3}(\s\d{3})+,\d*",
        "spaces between thousands; pass --thousands-mark ' ' --decimal-mark ,",
    ),
    (r"[+-]?\d{1,3}(\s\d{3})+(\.\d*)?", "spaces between thousands; pass --thousands-mark ' '"),
    (r"[+-]?\d{1,3}(['\u2019]\d{3})+(\.\d*)?", 'apostrophes; pass --thousands-mark "\'"'),
    (r"\([\d.,]+\)|[\d.,]+-", "a negative number needs its minus sign in front"),
    (r".*(?![0-9])\d.*", "digits other than 0 to 9"),
    (
        r"[^\d.,+-]+-?[\d.,]+|-?[\d.,]+[^\d.,]+",
        "a unit, symbol or word beside the number; remove it",
    ),
]
_INTEGER = [
    (
        r"[+-]?[1-9]\d?\d?\.\d{3}",
        "if the point marks thousands, pass --thousands-mark . --decimal-mark ,",
    ),
]
_DATE = [
    (
        r"\d\d?[-/.]\d\d?[-/.]\d{4}([ T,].*)?",
        "ambiguous order of day and month; pass --date-order dmy or --date-order mdy",
    ),
    (r"\d\d?[-/. ]\w{1,9}[-/. ]\d\d([ T,].*)?", "a two-digit year; write all four"),
    (r"\d{5}(\.\d+)?", "looks like a spreadsheet's serial number; format the cells as dates"),
    (r"-?\d{9,21}(\.\d+)?|0", "a count since 1970 has no unit; pass --epoch-unit s, ms, us or ns"),
]
_TIMESTAMP = [
    (r".*:\d\d(\.\d+)? [a-z/_]{3,}", "a zone's name is ambiguous; write its offset, as in +01:00"),
]
_HINTS = dict.fromkeys(NUMBERS, _ANY + _NUMBER) | {
    Kind.INT64: _ANY + _NUMBER + _INTEGER,
    Kind.DATE: _ANY + _DATE,
    Kind.TIMESTAMP: _ANY + _DATE + _TIMESTAMP,
    Kind.BOOL: _ANY,
    Kind.UUID: _ANY,
}


def hint(failed: FailedMutation, table: Table) -> str | None:
    column = table.find(failed.column or "")
    if column is None or failed.mutation is None:
        return None
    names = failed.mutation.columns or table.key
    row = dict(zip(names, failed.mutation.values, strict=False))
    value = row.get(column.name)
    texts = value if isinstance(value, list) else [value]
    for pattern, advice in _HINTS.get(column.type.kind, ()):
        for text in texts[:100]:
            if isinstance(text, str) and len(text) < 80 and re.fullmatch(pattern, text, re.I):
                return advice
    numbers = [row[name] for name in row if row[name] and table.column(name).type.kind in NUMBERS]
    if len(numbers) > 1 and all(isinstance(n, str) and not re.search(r"\d", n) for n in numbers):
        return "the row has words where its numbers belong; if it is units or a header, remove it"
    return None
