"""What a writer has done so far, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class WriterMetrics:
    """A snapshot. At any moment, received = written + refused + skipped + buffered."""

    received: int = 0
    written: int = 0
    refused: int = 0
    skipped: int = 0
    buffered: int = 0
    """Mutations received and not yet settled, those in flight included."""
    retried: int = 0
    """Mutations sent again after a transient failure, counted once per resend."""
    possibly_repeated: int = 0
    """Those of them sent afresh though an earlier attempt may have been applied."""
    requests: int = 0
    """Commit and BatchWrite requests sent."""
    bytes: int = 0
    """Wire bytes of the mutations in those requests."""
    in_flight: int = 0
    in_flight_limit: int = 0
    latency_p50: float = 0.0
    """Seconds per write attempt, over the most recent ones."""
    latency_p99: float = 0.0
    errors: Mapping[str, int] = field(default_factory=dict)
    """Failed attempts, by gRPC status name."""
