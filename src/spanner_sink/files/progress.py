"""How far a load has got, kept on disk so that another run can carry on from there.

A position is saved only after the writer has flushed, so every record up to it is in Spanner, with
the dead letters, or held in this file. The file is replaced in one step, and is never seen half
written.
"""

import base64
import hashlib
import json
import os
import tempfile
from dataclasses import asdict, dataclass, field, fields
from operator import itemgetter
from pathlib import Path
from typing import Any, Self, TypeVar

from spanner_sink.files.settings import InputError, Settings

VERSION = 2
MAX_BYTES = 1 << 30

_MAY_CHANGE = ("ignore_unknown_columns", "create", "add_columns", "key", "debezium")
"""These get a load past a stop, and change nothing about the rows before it."""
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
    first: int = 0
    """A file that loads in several lanes has an entry for each, of the rows past this one..."""
    last: int = 0
    """...and up to this one, or if it is 0 to the end."""
    lane: int = 0


@dataclass
class Progress:
    target: str
    settings: dict[str, Any]
    """Those that differ from their defaults."""
    files: list[FileProgress] = field(default_factory=list)
    read: int = 0
    refused: int = 0
    state: dict[str, str] = field(default_factory=dict)
    """In base64, the changes that were held back, and what a format has to remember."""

    @classmethod
    def start(cls, target: str, settings: Settings, files: list[FileProgress]) -> Self:
        defaults = asdict(Settings())
        given = {
            name: value
            for name, value in asdict(settings).items()
            if value != defaults[name] and name not in _MAY_CHANGE
        }
        return cls(target, json.loads(json.dumps(given)), files)

    def default_path(self) -> Path:
        """The same for the same files and database, whatever the working directory."""
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        identity = json.dumps([self.target, [file[:2] for file in self._whole_files()]])
        name = hashlib.sha256(identity.encode()).hexdigest()[:32]
        return Path(state, "spanner-sink", f"load-{name}.json")

    def _whole_files(self) -> list[tuple[str, str, str]]:
        return sorted((f.source, f.table, f.fingerprint) for f in self.files if not f.first)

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
        # Tables may come in another order, but the order of a table's files decides who wins.
        now, then = (
            sorted(((f.table, f.source) for f in each.files if not f.first), key=itemgetter(0))
            for each in (self, saved)
        )
        strays = {f.source for f in saved.files} - {f.source for f in self.files}
        if self.target != saved.target or now != then or strays:
            raise InputError(
                f"The saved progress is for another database or list of files; {_AGAIN}"
            )
        for current, earlier in zip(self._whole_files(), saved._whole_files(), strict=True):
            if current != earlier:
                raise InputError(f"{current[0]} has changed since the load began; {_AGAIN}")
        for name in sorted(self.settings.keys() | saved.settings.keys()):
            if self.settings.get(name) != saved.settings.get(name):
                flag = "--" + name.replace("_", "-")
                raise InputError(f"{flag:.40} differs from when the load began; {_AGAIN}")


def read_progress(path: Path) -> Progress | None:
    try:
        with path.open("rb") as file:
            if file.peek(1)[:1] != b"{":  # A mistyped path may name a huge file of data.
                raise ValueError
            record = json.loads(file.read(min(MAX_BYTES, path.stat().st_size)))
        version = record.pop("version")
        if type(version) is int and version > VERSION:
            raise InputError(f"{path} has format version {version}, and needs a newer spanner-sink")
        if type(version) is not int or version < 1:
            raise ValueError
        if version == 1 and type(record["files"]) is list:
            del record["stopped_at_duplicate"]
            whole = {"first": 0, "last": 0, "lane": 0}
            record |= {"state": {}, "files": [each | whole for each in record["files"]]}
        progress = _build(Progress, record)
        progress.files = [_build(FileProgress, each) for each in record["files"]]
        for state in progress.state.values():
            base64.b64decode(state, validate=True)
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
