"""A failure handler that keeps refused rows on disk, and gives them back.

Each handler appends to a file of its own, under a name that no other will choose, so any number
of threads, processes and restarts can share a directory. It holds a lock on the file while it may
still write, which is how a replay knows to leave that file alone.
"""

import logging
import os
import secrets
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from spanner_sink import failure_json
from spanner_sink.errors import ConfigurationError
from spanner_sink.failure_json import DeadLetterError, Letter, NotJsonError
from spanner_sink.mutation import FailedMutation

if sys.platform != "win32":
    import fcntl
if TYPE_CHECKING:
    from spanner_sink.rpc.client import Client
    from spanner_sink.supersession.tracker import Tracker

MAX_LINE_BYTES = 512 << 20
"""Five times the largest commit that Spanner takes."""

_log = logging.getLogger(__name__)


class DeadLetters:
    """Pass it as `on_failure` to store refused rows; iterate over it to read them, oldest first."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        if "://" in os.fspath(directory) or not os.fspath(directory):
            raise ConfigurationError("Dead letters need a local or mounted directory, not a URL")
        # A Flink worker's own working directory is deleted when its job ends.
        self.directory = Path(directory).expanduser().absolute()
        self._lock = threading.Lock()
        self._file: BinaryIO | None = None
        self._owner = 0
        self._unsynced = False
        self._tracker: Tracker | None = None
        self._writers: list[int] = []
        """The process of each writer that is using the tracker."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self.directory),)

    def __repr__(self) -> str:
        return f"DeadLetters({str(self.directory)!r})"

    def open(self) -> None:
        """Make the directory and prove that it can be written, before any row depends on it."""
        with self._storing():
            self._make_directory()
            with tempfile.TemporaryFile(dir=self.directory, buffering=0) as probe:
                probe.write(b"\n")

    def watch(self, client: "Client") -> "Tracker":
        """For a writer that opens: what it tells of its commits, so that a replay undoes none."""
        from spanner_sink.supersession.tracker import Tracker  # It needs Arrow, and this does not.

        with self._storing():
            if self._tracker is None or os.getpid() not in self._writers:
                self._tracker, self._writers = Tracker(self.directory), []
            self._tracker.clients.append(client)
            self._writers.append(os.getpid())
            return self._tracker

    def __call__(self, failed: FailedMutation) -> None:
        self.store(failed)

    def store(self, failed: FailedMutation, superseded: str | None = None) -> None:
        letter = Letter(failed, secrets.token_hex(8), superseded)
        line = memoryview(f"{failure_json.dumps(*letter)}\n".encode())
        if len(line) > MAX_LINE_BYTES:
            raise DeadLetterError(f"Too large to keep as a dead letter. {failed.summary()}")
        with self._storing():
            if self._file is None or self._owner != os.getpid():
                self._file, self._owner = self._create(), os.getpid()
            self._unsynced = True
            if tracker := self._tracking():
                tracker.refused(Path(self._file.name), letter)
            try:
                while line:
                    line = line[self._file.write(line) :]
            except BaseException:
                self._release()  # Part of a line is only forgiven at the end of a file.
                raise

    def flush(self) -> None:
        """Return once every record so far would survive a power cut."""
        with self._storing():
            self._sync()
            if tracker := self._tracking():
                tracker.flush()

    def close(self) -> None:
        """Flush and let go of the file. A later record starts another."""
        with self._storing():
            tracker = self._tracking()
            try:
                if tracker:
                    self._writers.pop()
                    tracker.flush()
            finally:
                if tracker and not self._writers:
                    tracker.stop()
                    self._tracker = None
                self._release()

    def files(self) -> list[Path]:
        """The directory's dead-letter files, oldest first."""
        return files(self.directory)

    def __iter__(self) -> Iterator[FailedMutation]:
        for path in self.files():
            with path.open("rb") as file:
                yield from (letter.failed for _, letter in scan(file))

    def _tracking(self) -> "Tracker | None":
        return self._tracker if os.getpid() in self._writers else None

    @contextmanager
    def _storing(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except OSError as error:
                raise DeadLetterError(
                    f"Cannot write dead letters in {self.directory}: {error.strerror}"
                ) from error

    def _make_directory(self) -> None:
        missing = [path for path in (self.directory, *self.directory.parents) if not path.exists()]
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        for path in missing:
            sync_directory(path.parent)

    def _create(self) -> BinaryIO:
        self._make_directory()
        name = f"refused-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}-{secrets.token_hex(6)}.jsonl"
        file = open(self.directory / name, "xb", buffering=0, opener=private)  # noqa: SIM115
        lock(file, wait=True)
        sync_directory(self.directory)
        return file

    def _sync(self) -> None:
        if self._file is not None and self._unsynced:
            os.fsync(self._file.fileno())
            self._unsynced = False

    def _release(self) -> None:
        if self._file is not None:
            with self._file:
                try:
                    self._sync()
                finally:
                    self._file = None


def files(directory: Path) -> list[Path]:
    return sorted(directory.glob("refused-*.jsonl"))


def lines(file: BinaryIO) -> Iterator[bytes]:
    """One that is too long is cut a byte past the limit."""
    return iter(lambda: file.readline(MAX_LINE_BYTES + 1), b"")


def scan(file: BinaryIO) -> Iterator[tuple[int, Letter]]:
    """A file's records, each with its offset. A damaged line raises `DeadLetterError`."""
    offset = 0
    for number, line in enumerate(lines(file), 1):
        if len(line) > MAX_LINE_BYTES:
            raise DeadLetterError(f"{file.name}, line {number}: over {MAX_LINE_BYTES >> 20} MiB")
        try:
            if not line.isspace():
                yield offset, failure_json.load_letter(line)
        except DeadLetterError as error:
            if line.endswith(b"\n") or not isinstance(error, NotJsonError):
                raise DeadLetterError(f"{file.name}, line {number}: {error}") from None
            # Its writer died before flushing, so the row was never reported as settled.
            _log.warning("%s ends in an unfinished line, which is ignored", file.name)
        offset += len(line)


def remove(file: BinaryIO) -> None:
    """Delete an open file, where possible before its lock is released."""
    if sys.platform == "win32":
        file.close()
    os.unlink(file.name)
    sync_directory(Path(file.name).parent)


def private(path: str, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags, 0o600)


def lock(file: BinaryIO, *, wait: bool = False) -> bool:
    """Lock the file until it is closed. False if someone else holds it."""
    if sys.platform != "win32":  # Windows will not delete an open file, which serves as well.
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
    return True


def sync_directory(directory: Path) -> None:
    """Make a file's creation, renaming or removal durable."""
    if sys.platform != "win32":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
