"""When a load's position is saved, and what a resumed load starts from."""

import base64
import sys
import time
from copy import copy, deepcopy
from pathlib import Path

from spanner_sink.files.progress import Progress, read_progress
from spanner_sink.files.settings import InputError
from spanner_sink.files.summary import Summary

SAVE_SECONDS = 2.0
"""Saving drains the writer's pipeline, so it is done no more often than a resumed load needs."""
FIRST_ROWS = 10_000
"""How many rows are sent before anything is known of the database's speed."""
MOST_INSERTS = 50_000
"""Inserts sent again are refused, which is slow and hides true duplicates, so few are risked."""


class Checkpoints:
    """The writer buffers seconds of work for a fast database and minutes for a slow one, so the
    clock alone cannot space the saves: rows are let through by the rate of the stretch before."""

    def __init__(
        self,
        progress: Progress,
        summary: Summary,
        *,
        enabled: bool,
        path: Path | None,
        inserts: bool,
        rate_limit: float | None,
    ) -> None:
        self.files = progress.files
        """Where each file has been sent up to. What is on disk lags behind, until `reached`."""
        self.saved = deepcopy(progress)
        self.resumable = False
        """Whether what is on disk would spare another run some work."""
        self._summary, self._enabled, self._inserts = summary, enabled, inserts
        self._path, self._insists = path or progress.default_path(), path is not None
        self._most = MOST_INSERTS if inserts else sys.maxsize
        if rate_limit:
            self._most = min(self._most, max(1, int(rate_limit * SAVE_SECONDS)))
        self._allowed, self._rows = min(FIRST_ROWS, self._most), 0
        self._since = time.monotonic()
        if path is not None:
            read_progress(path)  # So that a mistyped path does not overwrite some other file.

    def resume(self) -> None:
        earlier, notes = read_progress(self._path), self._summary.notes
        self._insists = True
        if earlier is None or not any(
            max(f.done, f.sent) > f.first or f.finished for f in earlier.files
        ):
            notes["No progress was saved, so the load began at the start"] = 0
            return
        self.saved.check_continues(earlier)
        self.saved, self.files, self.resumable = earlier, deepcopy(earlier.files), True
        self._summary.earlier_read, self._summary.earlier_refused = earlier.read, earlier.refused
        if all(file.finished for file in self.files):
            notes["An earlier run finished this load; nothing was left to do"] = 0

    @property
    def state(self) -> dict[str, bytes]:
        return {name: base64.b64decode(text) for name, text in self.saved.state.items()}

    @property
    def room(self) -> int:
        """How many more rows may be sent before the next save."""
        return max(1, self._allowed - self._rows) if self._enabled else sys.maxsize

    @property
    def due(self) -> bool:
        late = time.monotonic() - self._since >= SAVE_SECONDS
        return self._enabled and (late or self._rows >= self._allowed)

    def sending(self, index: int, position: int, rows: int) -> None:
        """Call before sending the rows of file `index` up to `position`."""
        self._rows += rows
        if self._enabled and self._inserts and position > self.files[index].sent:
            self.files[index].sent = self.saved.files[index].sent = position
            self.save()

    def reached(self, state: dict[str, bytes]) -> None:
        """Call once the writer has flushed, and the summary has its counts."""
        summary, saved = self._summary, self.saved
        saved.files = list(map(copy, self.files))
        saved.state = {
            name: base64.b64encode(data).decode() for name, data in state.items() if data
        }
        saved.read = summary.earlier_read + summary.read
        saved.refused = summary.earlier_refused + summary.refused
        self.save()
        self.resumable = self._enabled
        now = time.monotonic()
        if self.due:  # A stretch cut short by the end of a table says little about the rate.
            expected = self._rows * SAVE_SECONDS / max(now - self._since, 0.001)
            self._allowed = max(1, min(int(2 * expected), self._most))
        self._since, self._rows = now, 0

    def save(self) -> None:
        if not self._enabled:
            return
        try:
            self.saved.save(self._path)
        except OSError as error:
            problem = f"Cannot save progress in {self._path}: {error.strerror}"
            if self._insists:
                raise InputError(problem) from error
            # A read-only home directory is no reason to refuse a load that nobody may resume.
            self._summary.notes[f"{problem}; --progress-file names another place"] = 0
            self._enabled = False
