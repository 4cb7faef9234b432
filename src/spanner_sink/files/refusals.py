"""A load's failure handler: explains each refusal, counts it, and stores it or stops the run."""

from dataclasses import replace

from spanner_sink.dead_letters import DeadLetters
from spanner_sink.files.hints import hint
from spanner_sink.files.settings import InputError
from spanner_sink.files.summary import Summary
from spanner_sink.mutation import FailedMutation
from spanner_sink.schema import Table


class Refusals:
    def __init__(self, summary: Summary, letters: DeadLetters | None, dry_run: bool) -> None:
        self._summary = summary
        self._stops = letters is None and not dry_run
        self._letters = None if dry_run else letters
        self._set_aside = letters and DeadLetters(letters.directory / "already-present")
        self._stores = [each for each in (self._letters, self._set_aside) if each]
        self.sources: dict[str | None, tuple[Table, str]] = {}
        """Each file's table, and what its positions count."""
        self.in_doubt: dict[str | None, int] = {}
        """The position in each file up to which an interrupted run may have inserted rows."""
        self.excuses = True
        """Whether such a row, found to be present, is taken for that run's own."""
        self.stopped_at_duplicate = False
        self.excused = 0

    def open(self) -> None:
        if self._letters:
            self._letters.open()

    def __call__(self, failed: FailedMutation) -> None:
        table, unit = self.sources[failed.source]
        if failed.status == "ALREADY_EXISTS":
            doubted = (failed.position or 0) <= self.in_doubt.get(failed.source, -1)
            failed = replace(failed, possible_replay=failed.possible_replay or doubted)
            if doubted and self.excuses:
                self._excuse(failed, unit)
                return
            self.stopped_at_duplicate = self._stops
        if advice := hint(failed, table):
            failed = replace(failed, reason=f"{failed.reason}: {advice}")
        place = f"{failed.source}, {unit} {failed.position}"
        self._summary.blame(failed, place)
        if self._letters:
            self._letters(failed)
        elif self._stops:
            column = f", column {failed.column}" if failed.column else ""
            error = InputError(f"{place}{column}: {failed.reason}")
            error.add_note("With --dead-letters DIR, refused rows are set aside and the rest load.")
            raise error

    def flush(self) -> None:
        for store in self._stores:
            store.flush()

    def close(self) -> None:
        for store in self._stores:
            store.close()

    def _excuse(self, failed: FailedMutation, unit: str) -> None:
        self.excused += 1
        note = (
            f"{failed.source}: rows up to {unit} {self.in_doubt[failed.source]} were already "
            "present, as the interrupted run had sent them, and were skipped"
        )
        if self._set_aside:
            self._set_aside(failed)
            note += f"; {self._set_aside.directory} has copies"
        self._summary.notes[note] += 1
