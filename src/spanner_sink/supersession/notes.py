"""What is learnt about letters after they are stored, in a file beside theirs.

Only its own writer appends to a file of letters, but any writer may append to its notes. Each
note is a line of JSON that names a letter and gives either `stored`, a fingerprint of the row in
Spanner (the last counts), or `written_by`, a writer that has since written or deleted the key.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spanner_sink import dead_letters
from spanner_sink.failure_json import DeadLetterError

VERSION = 1


@dataclass
class Notes:
    stored: dict[str, str | None] = field(default_factory=dict)
    """By letter. None stands for an absent row."""
    written_by: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))


def _beside(letters: Path) -> Path:
    return letters.with_suffix(".notes")


def append(letters: Path, notes: Iterable[dict[str, Any]]) -> None:
    """Returns once they are on disk. Letters that have been replayed need none."""
    lines = "".join(json.dumps({"version": VERSION, **note}) + "\n" for note in notes)
    if not letters.exists():
        return
    with open(_beside(letters), "a+b", opener=dead_letters.private) as file:
        dead_letters.lock(file, wait=True)
        if size := file.seek(0, os.SEEK_END):
            file.seek(size - 1)
        # A writer may have died in the middle of a line.
        file.write(b"\n" * (file.read(1) not in (b"", b"\n")) + lines.encode())
        file.flush()
        os.fsync(file.fileno())
    if not size:
        dead_letters.sync_directory(letters.parent)


def read(letters: Path) -> Notes:
    notes = Notes()
    with suppress(FileNotFoundError), _beside(letters).open("rb") as file:
        for line in file:
            # An unfinished line was never flushed, so its write is made again, and noted again.
            with suppress(LookupError, TypeError, ValueError):
                note = json.loads(line)
                if note["version"] > VERSION:
                    raise DeadLetterError(f"{file.name} needs a newer spanner-sink")
                if "written_by" in note:
                    notes.written_by[note["letter"]].add(note["written_by"])
                else:
                    notes.stored[note["letter"]] = note["stored"]
    return notes


def remove(letters: Path) -> None:
    _beside(letters).unlink(missing_ok=True)
