"""A writer's metrics, with those of the changes that it holds."""

from dataclasses import dataclass

from spanner_sink.metrics import WriterMetrics


@dataclass(frozen=True, kw_only=True)
class ReplicaMetrics(WriterMetrics):
    """A held record counts as buffered, and a superseded one as written."""

    held: int = 0
    """Rows with a change that is held now."""
    held_bytes: int = 0
    oldest_held_seconds: float = 0.0
    """For how long the oldest of them has been held, restarts included."""
    superseded: int = 0
    """Held changes that a later change of their row replaced."""
