"""A load's failure handler: explains each refusal, counts it, and stores it or stops the run."""

from dataclasses import replace
from itertools import groupby
from typing import Any

from spanner_sink.dead_letters import DeadLetters
from spanner_sink.files import repeats
from spanner_sink.files.settings import InputError
from spanner_sink.files.summary import Summary
from spanner_sink.files.target import Target
from spanner_sink.files.values.hints import hint
from spanner_sink.mutation import FailedMutation
from spanner_sink.rpc.client import Client

_READ_TOGETHER = 500


class Refusals:
    def __init__(self, summary: Summary, letters: DeadLetters | None, dry_run: bool) -> None:
        self._summary = summary
        self._stops = letters is None and not dry_run
        self._letters = None if dry_run else letters
        self._doubted: list[FailedMutation] = []
        self.targets: dict[str | None, Target] = {}
        self.in_doubt: dict[str | None, list[range]] = {}
        """The positions in each file at which an interrupted run may have inserted rows."""
        self.rounding = False
        self.excused = 0

    def open(self) -> None:
        if self._letters:
            self._letters.open()

    def watch(self, client: Client) -> Any:
        self._client = client
        return self._letters.watch(client) if self._letters else None

    def __call__(self, failed: FailedMutation) -> None:
        doubted = any(failed.position in each for each in self.in_doubt.get(failed.source, ()))
        if doubted and failed.status == "ALREADY_EXISTS":
            self._doubted.append(failed)
            if len(self._doubted) >= _READ_TOGETHER:
                self._settle_doubts()
        else:
            self._blame(failed)

    def flush(self) -> None:
        self._settle_doubts()
        if self._letters:
            self._letters.flush()

    def close(self) -> None:
        if self._letters:
            self._letters.close()

    def _blame(self, failed: FailedMutation) -> None:
        target = self.targets[failed.source]
        table, place = target.named, target.source.place(failed.position)
        if table and failed.table == table.name and (advice := hint(failed, table)):
            failed = replace(failed, reason=f"{failed.reason}: {advice}")
        self._summary.blame(failed, place)
        if self._letters:
            self._letters(failed)
        elif self._stops:
            column = f", column {failed.column}" if failed.column else ""
            error = InputError(f"{place}{column}: {failed.reason}")
            error.add_note("With --dead-letters DIR, refused rows are set aside and the rest load.")
            raise error

    def _settle_doubts(self) -> None:
        doubted, self._doubted = self._doubted, []
        for source, group in groupby(doubted, lambda failed: failed.source):
            failures, target = list(group), self.targets[source]
            inserts = [failed.mutation for failed in failures if failed.mutation]
            stored = repeats.are_stored(self._client, target.table, inserts, rounding=self.rounding)
            for failed, is_repeat in zip(failures, stored, strict=True):
                if is_repeat:
                    self.excused += 1
                    note = f"{target.source.name}: rows that were already stored were skipped"
                    self._summary.notes[note] += 1
                else:
                    self._blame(failed)
