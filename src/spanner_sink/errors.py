"""The errors this package raises, divided by whose fault they are.

    SpannerSinkError
    ├── ConfigurationError       an option or argument is wrong
    ├── WriterStateError         the writer is closed, or was carried across a fork
    │   └── FencedError          ...or a newer writer has taken its exactly-once name
    ├── SchemaError              a table or column would refuse every row
    ├── RowRefusedError          one row is bad, and no failure handler is set
    └── RpcError                 Spanner or the network is at fault
        └── RecoveryExhaustedError   ...and retrying did not help

Errors end up in logs, so no message holds a row's values. All of them survive pickling.
"""

from collections.abc import Mapping
from typing import Any

from spanner_sink.mutation import FailedMutation


class SpannerSinkError(Exception):
    """Base of every error in this package."""

    may_be_written: bool = True
    """On an error from `submit`: False if the group is certainly not in the database."""


class ConfigurationError(SpannerSinkError, ValueError):
    """An option or argument is wrong."""


class WriterStateError(SpannerSinkError, RuntimeError):
    """The writer cannot be used in its present state."""


class FencedError(WriterStateError):
    """Another writer has taken this one's exactly-once name, so this one can write no more."""


class SchemaError(SpannerSinkError):
    """The input names a table or column that the database lacks, or omits one it requires."""


class RowRefusedError(SpannerSinkError):
    """A row was refused and there is no handler to take it. `failure` has the row."""

    def __init__(self, failure: FailedMutation) -> None:
        super().__init__(failure.summary())
        self.failure = failure

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.failure,), self.__dict__


class RpcError(SpannerSinkError):
    """A call failed for a reason that is no row's fault. `status` is the gRPC code's name."""

    def __init__(self, message: str, status: str = "UNKNOWN") -> None:
        super().__init__(message)
        self.status = status


class RecoveryExhaustedError(RpcError):
    """Every attempt failed. `unwritten` counts the unconfirmed mutations by table."""

    def __init__(
        self, message: str, status: str = "UNKNOWN", unwritten: Mapping[str, int] | None = None
    ) -> None:
        super().__init__(message, status)
        self.unwritten = dict(unwritten or {})
