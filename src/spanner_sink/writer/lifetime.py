"""What becomes of an open writer that is forked, dropped, or still open at exit."""

import logging
import os
import threading
import weakref
from collections.abc import Callable

from spanner_sink.writer.engine import Engine

_log = logging.getLogger("spanner_sink")
_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


def watch(owner: object, engine: Engine) -> Callable[[], object]:
    """Returns what to call once the owner has closed the engine itself."""
    _engines.add(engine)
    return weakref.finalize(owner, _forgotten, engine).detach


def _mark_forked() -> None:
    for engine in _engines:
        engine.forked = True


if hasattr(os, "register_at_fork"):  # Cheaper than asking for the process id at every write.
    os.register_at_fork(after_in_child=_mark_forked)


def _forgotten(engine: Engine) -> None:
    """Runs when an open writer is collected, or at exit."""
    if engine.forked:
        return
    if left := engine.metrics().buffered:
        _log.warning(
            "A SpannerWriter was not closed, and %d mutations may never be written. "
            "Use it in a `with` block, or call close()",
            left,
        )
    if threading.main_thread().is_alive():
        # A collection can happen on any thread, even inside the writer's own locks.
        threading.Thread(target=_close_quietly, args=[engine], daemon=True).start()


def _close_quietly(engine: Engine) -> None:
    try:
        engine.close()
    except Exception as error:
        _log.error("A SpannerWriter that was not closed failed to write: %s", error)
    finally:
        engine.stop()
