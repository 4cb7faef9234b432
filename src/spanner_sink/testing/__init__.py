"""A Spanner on this machine, for tests and trials. See `LocalSpanner`.

Nothing here imports the write path, so that it can judge it.
"""

from spanner_sink.testing.emulator import find_emulator
from spanner_sink.testing.local import LocalSpanner

__all__ = ["LocalSpanner", "find_emulator"]
