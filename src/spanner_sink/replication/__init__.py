"""Keeps a replica equal to its source, by holding back changes that came early."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from spanner_sink.replication.metrics import ReplicaMetrics
from spanner_sink.replication.options import HOLD_OPTIONS, Cascade, HoldOptions
from spanner_sink.replication.routes import Route, routing
from spanner_sink.replication.rules import holds

if TYPE_CHECKING:
    from spanner_sink.replication.writer import ReplicaWriter

__all__ = [
    "HOLD_OPTIONS",
    "Cascade",
    "HoldOptions",
    "ReplicaMetrics",
    "ReplicaWriter",
    "Route",
    "holds",
    "routing",
]


def __getattr__(name: str) -> Any:
    """The writer is loaded on first use, so that listing the options does not wait for Arrow."""
    if name != "ReplicaWriter":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.writer").ReplicaWriter
