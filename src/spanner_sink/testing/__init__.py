"""A Spanner on this machine, for tests and trials. See `LocalSpanner`.

Nothing here imports the write path, so that it can judge it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spanner_sink.testing.embedded.faults import Fault, Faults
    from spanner_sink.testing.embedded.log import RequestLog
    from spanner_sink.testing.emulator import find_emulator
    from spanner_sink.testing.local import LocalSpanner

__all__ = ["Fault", "Faults", "LocalSpanner", "RequestLog", "find_emulator"]

# Loaded on first use, so that the pytest plugin costs nothing to a test run that ignores it.
_LAZY = {
    "Fault": "embedded.faults",
    "Faults": "embedded.faults",
    "LocalSpanner": "local",
    "RequestLog": "embedded.log",
    "find_emulator": "emulator",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
