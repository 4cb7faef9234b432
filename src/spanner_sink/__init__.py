"""Write to Google Cloud Spanner: in order, through any crash, fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from spanner_sink.errors import (
    ConfigurationError,
    FencedError,
    RecoveryExhaustedError,
    RowRefusedError,
    RpcError,
    SchemaError,
    SpannerSinkError,
    WriterStateError,
)
from spanner_sink.metrics import WriterMetrics
from spanner_sink.mutation import COMMIT_TIMESTAMP, FailedMutation, KeyRange, Mutation, Operation
from spanner_sink.options import (
    OrderingMode,
    RetrySchedule,
    RpcPriority,
    SpannerWriterOptions,
    WriteMethod,
)

if TYPE_CHECKING:
    from spanner_sink.dead_letters import DeadLetters
    from spanner_sink.writer import SpannerWriter

__all__ = [
    "COMMIT_TIMESTAMP",
    "ConfigurationError",
    "DeadLetters",
    "FailedMutation",
    "FencedError",
    "KeyRange",
    "Mutation",
    "Operation",
    "OrderingMode",
    "RecoveryExhaustedError",
    "RetrySchedule",
    "RowRefusedError",
    "RpcError",
    "RpcPriority",
    "SchemaError",
    "SpannerSinkError",
    "SpannerWriter",
    "SpannerWriterOptions",
    "WriteMethod",
    "WriterMetrics",
    "WriterStateError",
]

# Loaded on first use, so that `spanner-sink --help` does not wait for Arrow and gRPC.
_LAZY = {"DeadLetters": "dead_letters", "SpannerWriter": "writer"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
