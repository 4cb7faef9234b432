"""A load's failure handler: explains each refusal, counts it, and stores it or stops the run."""

from dataclasses import replace
from typing import Any

from spanner_sink.dead_letters import DeadLetters
from spanner_sink.files.settings import InputError
from spanner_sink.files.summary import Summary
from spanner_sink.files.target import Target
from spanner_sink.files.values.hints import hint
from spanner_sink.mutation import FailedMutation


class Refusals:
    def __init__(self, summary: Summary, letters: DeadLetters | None, dry_run: bool) -> None:
        self._summary = summary
        self._stops = letters is None and not dry_run
        self._letters = None if dry_run else letters
        self._set_aside = letters and DeadLetters(letters.directory / "already-present")
        self._stores = [each for each in (self._letters, self._set_aside) if each]
        self.targets: dict[str | None, Target] = {}
        self.in_doubt: dict[str | None, list[range]] = {}
        """The positions in each file at which an interrupted run may have inserted rows."""
        self.excuses = True
        """Whether such a row, found to be present, is taken for that run's own."""
        self.stopped_at_duplicate = False
        self.excused = 0

    def open(self) -> None:
        if self._letters:
            self._letters.open()

    def watch(self, client: Any) -> Any:
        watch = getattr(self._letters, "watch", None)
        return watch and watch(client)

    def __call__(self, failed: FailedMutation) -> None:
        target = self.targets[failed.source]
        if failed.status == "ALREADY_EXISTS":
            doubted = any(failed.position in each for each in self.in_doubt.get(failed.source, ()))
            failed = replace(failed, possible_replay=failed.possible_replay or doubted)
            if doubted and self.excuses:
                self._excuse(failed)
                return
            self.stopped_at_duplicate = self._stops
        table = target.named
        if table and failed.table == table.name and (advice := hint(failed, table)):
            failed = replace(failed, reason=f"{failed.reason}: {advice}")
        place = target.source.place(failed.position)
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

    def _excuse(self, failed: FailedMutation) -> None:
        self.excused += 1
        note = (
            f"{failed.source}: rows were already "
            "present, as the interrupted run had sent them, and were skipped"
        )
        if self._set_aside:
            self._set_aside(failed)
            note += f"; {self._set_aside.directory} has copies"
        self._summary.notes[note] += 1
