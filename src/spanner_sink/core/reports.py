"""What the failure handler is told, and whether that is safe on disk yet."""

from collections.abc import Sequence

from spanner_sink.core.actions import Action, FlushHandler, ForHandler, Report, ReportWritten
from spanner_sink.core.jobs import Job, Jobs, Until
from spanner_sink.core.progress import Progress
from spanner_sink.core.scheduler import stopping_error
from spanner_sink.mutation import FailedMutation


class Reports:
    """A slow handler holds up only flushes, until its backlog fills the writer's buffer."""

    def __init__(self, jobs: Jobs, progress: Progress | None) -> None:
        self._jobs, self._progress = jobs, progress
        self.made = self.safe = 0
        """How many reports there have been, and how many of those are durable and recorded."""
        self.ever_refused = False
        self.handled = 0
        """Failures that the handler has taken."""
        self.rows = self.size = 0
        """Of the backlog."""
        self._backlog: dict[Action, tuple[int, int]] = {}
        self._wanted = self._blocking = 0
        self._unflushed = False
        jobs.start(self._make_safe())
        if progress and progress.recovered:
            # This writer's commits will overwrite the rows that its progress was read from.
            self.settled_without_a_commit()

    @property
    def blocks_sending(self) -> bool:
        """Under exactly-once delivery, nothing may commit before earlier refusals are recorded.

        After a crash, a refused row would be tried again on a database that has moved on.
        """
        return self.safe < self._blocking

    def refused(self, failures: Sequence[FailedMutation], size: int) -> None:
        self.ever_refused = True
        self._tell(Report(failures), len(failures), size)
        self.settled_without_a_commit()

    def written(self, report: ReportWritten, size: int) -> None:
        self._tell(report, len(report.rows), size)

    def settled_without_a_commit(self) -> None:
        if self._progress:
            self.made += 1
            self._blocking = self.want_safe()

    def want_safe(self) -> int:
        """Returns the number that `safe` will then reach."""
        self._wanted = self.made
        return self.made

    def _tell(self, action: ForHandler, rows: int, size: int) -> None:
        self.made, self._unflushed = self.made + 1, True
        self._backlog[action] = rows, size
        self.rows, self.size = self.rows + rows, self.size + size
        self._jobs.actions.append(action)

    def complete(self, action: Report | ReportWritten) -> None:
        rows, size = self._backlog.pop(action)
        self.rows, self.size = self.rows - rows, self.size - size
        self.handled += rows * isinstance(action, Report)

    def _make_safe(self) -> Job[None]:
        progress = self._progress
        while True:
            yield Until(lambda: self._wanted > self.safe or (progress and progress.summary_due))
            made, owed = self.made, progress.take_owed() if progress else []
            recording = progress and (progress.summary_due or self.blocks_sending)
            if self._unflushed:
                self._unflushed = False
                yield FlushHandler()
            if (
                progress
                and recording
                and (status := (yield from progress.summarize(self._jobs, owed)))
            ):
                raise stopping_error(status)
            self.safe = made
