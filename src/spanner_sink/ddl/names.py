"""The names that Spanner allows for tables and columns, and how DDL spells them."""

import re
import unicodedata
import zlib
from collections.abc import Sequence

from spanner_sink.errors import ConfigurationError

_LEGAL = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


def _longest(postgres: bool) -> int:
    return 63 if postgres else 128  # PostgreSQL's parser cuts a longer name short in silence.


def legal_name(name: str, *, postgres: bool = False) -> str:
    """The name itself if Spanner allows it, or else the nearest that it does.

    Accents are dropped, other letters become their code points, and the rest underscores.
    """
    if not _LEGAL.fullmatch(name):
        letters = "".join(map(_in_ascii, unicodedata.normalize("NFKD", name.replace("ß", "ss"))))
        name = "_".join(letters.split()) or "column"
        if not name[0].isalpha():
            name = f"c_{name.lstrip('_')}"
    if len(name) > (longest := _longest(postgres)):
        name = f"{name[: longest - 9]}_{zlib.crc32(name.encode()):08x}"
    return name


def _in_ascii(character: str) -> str:
    if character.isalnum() or character == "_":
        return character if character.isascii() else f"u{ord(character):04x}"
    return "" if unicodedata.combining(character) else " "


def legal_names(names: Sequence[str], *, postgres: bool = False) -> list[str]:
    """`legal_name` of each, numbered where two would be the same, whatever their case."""
    wanted = [legal_name(name, postgres=postgres) for name in names]
    taken: set[str] = set()
    # A name that needs no change is never the one to give way.
    for at in sorted(range(len(names)), key=lambda at: wanted[at] != names[at]):
        stem, number = wanted[at], 1
        while wanted[at].lower() in taken:
            number += 1
            wanted[at] = legal_name(f"{stem}_{number}", postgres=postgres)
        taken.add(wanted[at].lower())
    return wanted


def quote(name: str, *, postgres: bool = False) -> str:
    """One name in the dialect's quotes. Raises for one that Spanner does not allow."""
    if (nearest := legal_name(name, postgres=postgres)) != name:
        raise ConfigurationError(
            f"Spanner does not allow the name {name!r:.200}: it must be a letter and then letters, "
            f"digits or underscores, {_longest(postgres)} at most. Rename it, say to {nearest!r}"
        )
    return f'"{name}"' if postgres else f"`{name}`"


def quote_table(name: str, *, postgres: bool = False) -> str:
    """A table's name, which may be `schema.table`."""
    return ".".join(quote(part, postgres=postgres) for part in name.split(".", 1))
