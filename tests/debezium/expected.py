"""Compares a Spanner table with rows that PostgreSQL printed as JSON."""

import json
from datetime import date, datetime


def differences(local, table, expected, *, documents=()):
    """The rows that only PostgreSQL has, and those that only Spanner has."""
    names = list(expected[0]) if expected else None
    stored = local.rows(table, names)
    if not expected:
        return [], stored

    samples = {name: each for row in stored for name, each in zip(names, row, strict=True) if each}

    def as_stored(name, value):
        like = samples.get(name)
        if value is None or not isinstance(like, date | bytes):
            return value
        if isinstance(like, bytes):
            return bytes.fromhex(value.removeprefix("\\x"))
        return (datetime if isinstance(like, datetime) else date).fromisoformat(value)

    def comparable(name, value):
        if name in documents:
            return json.dumps(json.loads(value) if isinstance(value, str) else value)
        return tuple(value) if isinstance(value, list) else value

    ours = {tuple(map(comparable, names, row)) for row in stored}
    theirs = {tuple(comparable(n, as_stored(n, v)) for n, v in row.items()) for row in expected}
    return sorted(theirs - ours, key=repr), sorted(ours - theirs, key=repr)
