"""The process that the Java bridge starts: `python -m spanner_sink.flink.worker`.

On a TaskManager it runs one subtask. On the client it plans an INSERT, or answers for a catalog.
"""

import gc
import json
import logging
import os
import signal
import threading
import time
import traceback
import warnings
from typing import Any

from spanner_sink.errors import SpannerSinkError
from spanner_sink.flink.catalog import Catalog
from spanner_sink.flink.pipe import Kind, Pipe, Restored
from spanner_sink.flink.plan import plan_insert
from spanner_sink.flink.task import Subtask, Task, open_task

_HEARTBEAT_SECONDS = 0.25


class _Worker:
    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._restored = Restored()
        self._task = Task()
        self._catalog: Catalog | None = None
        self._reporting = threading.Lock()

    def run(self) -> None:
        for kind, body in self._pipe:
            if kind is Kind.DATA:
                self._task.take(body)
            elif kind is Kind.COMMAND:
                self._obey(**json.loads(body))
            else:
                self._restored.add(body)

    def _obey(self, command: str, **arguments: Any) -> None:
        if command == "open":
            task = arguments.pop("task")
            threading.Thread(target=self._beat, daemon=True).start()
            self._task = open_task(task, Subtask(self._pipe, self._restored, **arguments))
            self._restored.check_all_taken()
            # A batch is thousands of objects that die together. Left at its defaults, the
            # collector takes as long over them as a serializer does.
            gc.freeze()
            gc.set_threshold(100_000)
        elif command == "tick":
            self._task.tick()
        elif command == "plan":
            self._pipe.send_json(Kind.ANSWER, plan_insert(**arguments))
        elif "catalog" in arguments:
            options = arguments.pop("catalog")
            self._catalog = self._catalog or Catalog(options)
            self._pipe.send_json(Kind.ANSWER, getattr(self._catalog, command)(**arguments))
        else:
            getattr(self._task, command)(**arguments)
            self._report()
            self._pipe.send_json(Kind.ANSWER, None)

    def _report(self) -> None:
        with self._reporting:
            self._pipe.send_json(Kind.METRICS, self._task.metrics())

    def _beat(self) -> None:
        """Sending also shows whether the TaskManager lives, even while the main thread is stuck."""
        while True:
            time.sleep(_HEARTBEAT_SECONDS)
            self._report()


class _ToFlinksLog(logging.Handler):
    def __init__(self, pipe: Pipe) -> None:
        super().__init__(logging.WARNING)
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        self._pipe.send(Kind.LOG, self.format(record).encode(errors="replace"))


def main() -> None:
    pipe = Pipe()
    # Ctrl-C reaches a terminal's whole process group, and it is for Flink to stop the job.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A user's module that builds its job as it is imported must not start a JVM from here.
    os.environ["PYFLINK_GATEWAY_DISABLED"] = "true"
    # Google's libraries warn of the old grpcio that Flink pins, which the user cannot change.
    warnings.filterwarnings("ignore", category=FutureWarning, module="google")
    logging.getLogger().addHandler(_ToFlinksLog(pipe))
    try:
        _Worker(pipe).run()
    except BaseException as error:
        ours = isinstance(error, SpannerSinkError)
        lines = (traceback.format_exception_only if ours else traceback.format_exception)(error)
        pipe.send(Kind.ERROR, "".join(lines).strip().encode(errors="replace"))
    # With no flush: what the last checkpoint does not cover is replayed by another worker.
    os._exit(1)


if __name__ == "__main__":
    main()
