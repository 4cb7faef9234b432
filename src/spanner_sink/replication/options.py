"""How long and how much is held. `WITH` keys and command-line flags derive from `HOLD_OPTIONS`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Self

from spanner_sink.options import MIB, Option, unknown_key


class Cascade(StrEnum):
    """When a delete may take rows of other tables with it."""

    WAIT = "wait"
    AT_ONCE = "at-once"


HOLD_OPTIONS: Mapping[str, Option] = {
    "timeout": Option(
        "sink.hold.timeout",
        timedelta,
        "How long held changes wait, with none of them settling, before they are refused.",
        timedelta(0),
        timedelta(days=7),
    ),
    "max_bytes": Option(
        "sink.hold.max-size",
        int,
        "Most memory for held changes; when it is full, input waits.",
        1,
        1 << 40,
        size=True,
    ),
    "cascade": Option(
        "sink.hold.cascade",
        Cascade,
        "Whether a delete waits for its children's own deletes, or cascades at once.",
    ),
}


@dataclass(frozen=True, kw_only=True)
class HoldOptions:
    """The timeout is given as a `timedelta` or as seconds, and read back as a `timedelta`."""

    timeout: timedelta = timedelta(seconds=60)
    max_bytes: int = 256 * MIB
    cascade: Cascade = Cascade.WAIT

    if TYPE_CHECKING:
        # Durations may be seconds and enums may be text, which the fields' types cannot say.
        def __init__(self, **options: Any) -> None: ...

    def __post_init__(self) -> None:
        for name in (each.name for each in fields(self)):
            object.__setattr__(self, name, HOLD_OPTIONS[name].check(name, getattr(self, name)))

    @classmethod
    def from_keys(cls, keys: Mapping[str, str]) -> Self:
        """Options from `WITH` keys and their text. An unknown key is an error."""
        names = {option.key: name for name, option in HOLD_OPTIONS.items()}
        for key in keys.keys() - names.keys():
            raise unknown_key(key, names)
        return cls(**{names[k]: HOLD_OPTIONS[names[k]].check(k, text) for k, text in keys.items()})
