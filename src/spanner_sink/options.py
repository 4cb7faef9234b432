"""The writer's options, defined once. `WITH` keys and command-line flags derive from `OPTIONS`."""

import math
import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from datetime import timedelta
from difflib import get_close_matches
from enum import Enum, StrEnum
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self

from spanner_sink.errors import ConfigurationError
from spanner_sink.units import parse_duration, parse_size

MIB = 1 << 20


class OrderingMode(StrEnum):
    """Whether mutations are applied in the order received. `str()` is the `WITH` spelling."""

    NONE = "none"
    PER_KEY = "per-key"


class WriteMethod(StrEnum):
    COMMIT = "commit"
    BATCH_WRITE = "batch-write"


class RpcPriority(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


@dataclass(frozen=True)
class RetrySchedule:
    """Backoff that doubles up to a cap, jittered so that many writers do not return together."""

    initial_backoff: timedelta
    max_backoff: timedelta
    max_attempts: int

    def backoff(self, failures: int, rng: random.Random | None = None) -> timedelta:
        """The wait after this many failed attempts: within a quarter of nominal, under the cap."""
        cap = self.max_backoff.total_seconds()
        nominal = min(self.initial_backoff.total_seconds() * 2 ** min(failures - 1, 64), cap)
        return timedelta(seconds=(rng or random).uniform(0.75 * nominal, min(1.25 * nominal, cap)))


@dataclass(frozen=True)
class Option:
    """How one option is spelled, read from text and checked."""

    key: str
    """The key in a `WITH` clause."""
    kind: Any
    """bool, int, float, str, timedelta or an enum."""
    help: str
    low: Any = None
    high: Any = None
    size: bool = False
    """Whether its text may carry a unit of bytes."""

    @property
    def expected(self) -> str:
        if issubclass(self.kind, Enum):
            return "one of " + ", ".join(self.kind)
        if self.kind is bool:
            return "true or false"
        if self.kind is str:
            return f"{self.low} to {self.high} printable ASCII characters"
        if self.kind is timedelta:
            return (
                f"a duration from {self.low.total_seconds():g} to {self.high.total_seconds():g} s"
            )
        noun = "a size in bytes" if self.size else "a whole number"
        return f"{'a number' if self.kind is float else noun} from {self.low:,} to {self.high:,}"

    def check(self, name: str, value: Any) -> Any:
        """The value in the option's own type. Text is read as Flink spells it."""
        try:
            converted = self._parse(value) if isinstance(value, str) else self._convert(value)
            measure = len(converted) if self.kind is str else converted
            if self.low is None or self.low <= measure <= self.high:
                return converted
        except (ValueError, OverflowError):
            pass
        raise ConfigurationError(f"{name} must be {self.expected}, not {value!r:.80}")

    def _parse(self, text: str) -> Any:
        if issubclass(self.kind, Enum):
            return self.kind(text.strip().lower().replace("_", "-"))
        if self.kind is bool:
            return bool(["false", "true"].index(text.strip().lower()))
        if self.kind is timedelta:
            return parse_duration(text)
        if self.kind is str and not (text.isascii() and text.isprintable()):
            raise ValueError
        return parse_size(text) if self.size else self.kind(text)

    def _convert(self, value: Any) -> Any:
        if self.kind in (bool, timedelta) and isinstance(value, self.kind):
            return value
        if value == math.inf and self.high == _FOREVER:
            return _FOREVER
        if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value):
            if self.kind is timedelta:
                return timedelta(seconds=float(value))
            if self.kind is float or (self.kind is int and isinstance(value, Integral)):
                return float(value) if self.kind is float else math.trunc(value)
        raise ValueError


def unknown_key(key: str, known: Iterable[str]) -> ConfigurationError:
    nearest = get_close_matches(key[:200], known, n=1, cutoff=0)[0]
    return ConfigurationError(f"Unknown option {key!r:.80}; the nearest is {nearest!r}")


def _option(default: Any, *args: Any, **kwargs: Any) -> Any:
    return field(default=default, metadata={"option": Option(*args, **kwargs)})


_MS = timedelta(milliseconds=1)
_DAY = timedelta(days=1)
_FOREVER = 36_500 * _DAY


@dataclass(frozen=True, kw_only=True)
class SpannerWriterOptions:
    """How large requests grow, how they are ordered and sent, and how long failures are retried.

    Durations are given as `timedelta` or as seconds, and read back as `timedelta`.
    """

    # fmt: off
    max_batch_cells: int = _option(
        5_000, "sink.buffer-flush.max-cells", int,
        "Most cells in a request, index entries included.", 1, 80_000)
    max_batch_mutations: int = _option(
        500, "sink.buffer-flush.max-mutations", int,
        "Most mutations (rows) in a request.", 1, 80_000)
    max_batch_bytes: int = _option(
        MIB, "sink.buffer-flush.max-size", int,
        "Most wire bytes of mutations in a request.", 1, 100 * MIB, size=True)
    max_commit_delay: timedelta | None = _option(
        None, "sink.buffer-flush.max-commit-delay", timedelta,
        "How long Spanner may hold a commit to group it with others.", 0 * _MS, 500 * _MS)
    linger: timedelta = _option(
        100 * _MS, "sink.buffer-flush.linger", timedelta,
        "How long a partial batch waits for more rows.", 0 * _MS, _DAY)
    rpc_priority: RpcPriority | None = _option(
        None, "sink.rpc-priority", RpcPriority,
        "Priority of the writes; Spanner takes none to mean high.")
    transaction_tag: str | None = _option(
        None, "sink.transaction-tag", str,
        "Tag for the writes in Spanner's statistics and change streams.", 1, 50)
    exclude_from_change_streams: bool = _option(
        False, "sink.exclude-from-change-streams", bool,
        "Keep the writes out of the change streams that allow it.")
    round_numbers: bool = _option(
        False, "sink.round-numbers", bool,
        "Round a number that a FLOAT32, FLOAT64 or NUMERIC column cannot hold; keys never.")
    batch_write_timeout: timedelta = _option(
        30_000 * _MS, "sink.batch-write.timeout", timedelta,
        "Time allowed for one whole write attempt.", _MS, _DAY)
    recovery_initial_backoff: timedelta = _option(
        500 * _MS, "sink.recovery.initial-backoff", timedelta,
        "Wait before the first retry; it doubles from there.", _MS, _DAY)
    recovery_max_backoff: timedelta = _option(
        10_000 * _MS, "sink.recovery.max-backoff", timedelta,
        "Longest wait between retries.", _MS, _DAY)
    recovery_max_attempts: int = _option(
        10, "sink.recovery.max-attempts", int,
        "Attempts at one request before the run stops.", 1, 2**31 - 1)
    recovery_timeout: timedelta | None = _option(
        None, "sink.recovery.timeout", timedelta,
        "Keep retrying for at least this long, however many attempts that takes.",
        0 * _MS, _FOREVER)
    ordering: OrderingMode = _option(
        OrderingMode.PER_KEY, "sink.ordering-mode", OrderingMode,
        "Whether mutations are applied in the order received.")
    write_method: WriteMethod | None = _option(
        None, "sink.write-method", WriteMethod,
        "The RPC; by default commit, or batch-write when ordering is none.")
    max_in_flight: int | None = _option(
        None, "sink.in-flight.max-requests", int,
        "Most requests at once; by default 96, or 1 when ordering is none.", 1, 1_000)
    max_rows_per_second: float | None = _option(
        None, "sink.rate-limit.max-rows-per-second", float,
        "Cap on the rate at which one writer sends rows.", 0.001, 10**9)
    # fmt: on

    if TYPE_CHECKING:
        # Durations may be seconds and enums may be text, which the fields' types cannot say.
        def __init__(self, **options: Any) -> None: ...

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if value is not None or each.default is not None:
                object.__setattr__(self, each.name, OPTIONS[each.name].check(each.name, value))
        if self.recovery_max_backoff < self.recovery_initial_backoff:
            raise ConfigurationError(
                "recovery_max_backoff must be at least recovery_initial_backoff"
            )
        if self.write_method is WriteMethod.BATCH_WRITE and self.max_commit_delay is not None:
            raise ConfigurationError(
                "max_commit_delay needs write_method commit: BatchWrite has no commit delay"
            )

    @classmethod
    def defaults(cls) -> Self:
        return cls()

    @classmethod
    def from_keys(cls, keys: Mapping[str, str]) -> Self:
        """Options from `WITH` keys and their text. An unknown key is an error."""
        names = {option.key: name for name, option in OPTIONS.items()}
        for key in keys.keys() - names.keys():
            raise unknown_key(key, names)
        return cls(**{names[k]: OPTIONS[names[k]].check(k, text) for k, text in keys.items()})

    @property
    def effective_write_method(self) -> WriteMethod:
        if self.write_method is not None:
            return self.write_method
        unordered = self.ordering is OrderingMode.NONE and self.max_commit_delay is None
        return WriteMethod.BATCH_WRITE if unordered else WriteMethod.COMMIT

    @property
    def effective_max_in_flight(self) -> int:
        return self.max_in_flight or (1 if self.ordering is OrderingMode.NONE else 96)

    def to_recovery_schedule(self) -> RetrySchedule:
        return RetrySchedule(
            self.recovery_initial_backoff, self.recovery_max_backoff, self.recovery_max_attempts
        )


OPTIONS: Mapping[str, Option] = {
    each.name: each.metadata["option"] for each in fields(SpannerWriterOptions)
}
