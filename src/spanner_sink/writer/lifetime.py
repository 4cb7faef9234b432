"""What becomes of an open writer that is forked, dropped, or still open when its process ends."""

import logging
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable
from functools import cache

from spanner_sink.writer.driver import Driver

_log = logging.getLogger("spanner_sink")
_drivers: "weakref.WeakSet[Driver]" = weakref.WeakSet()
_GRACE = 10.0  # Seconds that a terminated pool worker spends on its last rows.


def watch(owner: object, driver: Driver) -> Callable[[], object]:
    """Returns what to call once the owner has closed the driver itself."""
    _drivers.add(driver)
    if (pools := sys.modules.get("multiprocessing")) and pools.parent_process():
        _guard_pool_worker(os.getpid())
    return weakref.finalize(owner, _forgotten, driver).detach


def _mark_forked() -> None:
    for driver in _drivers:
        driver.forked = True


if hasattr(os, "register_at_fork"):  # Cheaper than asking for the process id at every write.
    os.register_at_fork(after_in_child=_mark_forked)


def warn_of_unwritten(driver: Driver) -> None:
    # Not under the driver's lock, which the interrupted or collecting thread may hold.
    if left := driver.machine.metrics().buffered:
        _log.warning(
            "A SpannerWriter was not closed, and %d mutations may never be written. "
            "Use it in a `with` block, or call close()",
            left,
        )


def _forgotten(driver: Driver) -> None:
    """Runs when an open writer is collected, or at exit."""
    if not driver.forked:
        warn_of_unwritten(driver)
        if threading.main_thread().is_alive():
            threading.Thread(target=_close_quietly, args=[driver], daemon=True).start()


def _flush_quietly(driver: Driver) -> None:
    try:
        if driver.metrics().buffered:
            driver.flush()
    except Exception as error:
        _log.error("A SpannerWriter that was not closed failed to write: %s", error)


def _close_quietly(driver: Driver) -> None:
    _flush_quietly(driver)
    driver.stop()


@cache
def _guard_pool_worker(pid: int) -> None:
    """A multiprocessing worker skips atexit, and leaving `with Pool()` even terminates it."""
    from multiprocessing.util import Finalize

    Finalize(None, _flush_all, args=[None], exitpriority=0)
    main = threading.current_thread() is threading.main_thread()
    if main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _terminated)


def _flush_all(timeout: float | None) -> None:
    for driver in [each for each in _drivers if not each.forked]:
        flusher = threading.Thread(target=_flush_quietly, args=[driver], daemon=True)
        flusher.start()
        flusher.join(timeout)
        if flusher.is_alive():
            warn_of_unwritten(driver)


def _terminated(number: int, frame: object) -> None:
    _flush_all(_GRACE)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
