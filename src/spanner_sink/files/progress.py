"""How far a load has got, kept on disk so that another run can carry on from there.

A position is saved only after the writer has flushed, so every record up to it is in Spanner or
with the dead letters. The file is replaced in one step, and is never seen half written.
"""

import hashlib
import json
import os
import tempfile
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self, TypeVar

from spanner_sink.files.settings import InputError, Settings

VERSION = 1
MAX_BYTES = 64 << 20

_AGAIN = "run without --resume to load from the start"


@dataclass
class FileProgress:
    source: str
    table: str
    fingerprint: str
    done: int = 0
    """Every record up to this line or row is settled."""
    sent: int = 0
    """No insert past this line or row has been sent."""
    finished: bool = False


@dataclass
class Progress:
    target: str
    settings: dict[str, Any]
    """Those that differ from their defaults."""
    files: list[FileProgress] = field(default_factory=list)
    read: int = 0
    refused: int = 0
    stopped_at_duplicate: bool = False
    """Whether the inserts between `done` and `sent` are known to include a true duplicate."""

    @classmethod
    def start(cls, target: str, settings: Settings, files: list[FileProgress]) -> Self:
        # Ignoring a column changes nothing about the rows before it first appeared.
        defaults = asdict(Settings(ignore_unknown_columns=settings.ignore_unknown_columns))
        given = {name: value for name, value in asdict(settings).items() if value != defaults[name]}
        return cls(target, json.loads(json.dumps(given)), files)

    def default_path(self) -> Path:
        """The same for the same files and database, whatever the working directory."""
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        identity = json.dumps(
            [self.target, sorted([each.source, each.table] for each in self.files)]
        )
        name = hashlib.sha256(identity.encode()).hexdigest()[:32]
        return Path(state, "spanner-sink", f"load-{name}.json")

    def save(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        try:
            with open(descriptor, "w", encoding="ascii") as file:
                json.dump({"version": VERSION, **asdict(self)}, file)
                file.flush()
                os.fsync(descriptor)
            os.replace(temporary, path)
        except BaseException:
            Path(temporary).unlink(missing_ok=True)
            raise

    def check_continues(self, saved: "Progress") -> None:
        """Raise unless this load is the one that `saved` describes."""
        now, then = ([(f.source, f.table) for f in each.files] for each in (self, saved))
        if self.target != saved.target or now != then:
            raise InputError(
                f"The saved progress is for another database or list of files; {_AGAIN}"
            )
        for current, earlier in zip(self.files, saved.files, strict=True):
            if current.fingerprint != earlier.fingerprint:
                raise InputError(f"{current.source} has changed since the load began; {_AGAIN}")
        for name in sorted(self.settings.keys() | saved.settings.keys()):
            if self.settings.get(name) != saved.settings.get(name):
                flag = "--" + name.replace("_", "-")
                raise InputError(f"{flag:.40} differs from when the load began; {_AGAIN}")


def read_progress(path: Path) -> Progress | None:
    try:
        with path.open("rb") as file:
            record = json.loads(file.read(MAX_BYTES))
        version = record.pop("version")
        if type(version) is int and version > VERSION:
            raise InputError(f"{path} has format version {version}, and needs a newer spanner-sink")
        if version != VERSION:
            raise ValueError
        progress = _build(Progress, record)
        progress.files = [_build(FileProgress, each) for each in record["files"]]
    except FileNotFoundError:
        return None
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise InputError(
            f"{path} is damaged or is no progress file; remove it, or name another with "
            "--progress-file"
        ) from None
    return progress


_Record = TypeVar("_Record", Progress, FileProgress)


def _build(kind: type[_Record], record: dict[str, Any]) -> _Record:
    for each in fields(kind):
        value = record[each.name]
        if type(value) is not getattr(each.type, "__origin__", each.type):
            raise TypeError
        if type(value) is int and not 0 <= value < 2**63:
            raise ValueError
    return kind(**record)
