"""ORC, read a stripe at a time."""

import io
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from spanner_sink.encoding import arrays
from spanner_sink.files.formats import _typed
from spanner_sink.files.settings import InputError, Settings
from spanner_sink.files.source import Source

_WRAPS = [turns << 64 for turns in range(-4, 15) if turns]
"""What overflow can have taken from a count of nanoseconds, between the years 1 and 9999."""


class _Orc(_typed.Reader):
    def __init__(self, file: Any, source: Source, settings: Settings) -> None:
        from pyarrow import orc

        self._file, self._name = orc.ORCFile(file), source.name
        self.names = self._file.schema.names
        self.types = {each.name: each.type for each in self._file.schema}

    def pieces(self, names: list[str], after: int) -> Iterator[_typed.Piece]:
        start = 0
        for index in range(self._file.nstripes):
            whole = self._file.read_stripe(index, names)
            for name in names:
                if _may_have_wrapped(whole[name]) and _pyarrow_wraps():
                    raise InputError(
                        f"{self._name}: column {name} seems to hold a time outside the years 1677 "
                        "to 2262, which pyarrow cannot read from ORC; export it as Parquet"
                    )
            yield from _typed.slices(whole, names, start, (start + len(whole)) / self._file.nrows)
            start += len(whole)


def _may_have_wrapped(values: pa.Array) -> bool:
    """Nanoseconds that overflow 64 bits give a time of whole microseconds tell-tale last digits."""
    if pa.types.is_struct(values.type):
        return any(map(_may_have_wrapped, values.flatten()))
    if pa.types.is_nested(values.type) and hasattr(values, "values"):
        return _may_have_wrapped(values.values)
    if not pa.types.is_timestamp(values.type):
        return False
    counts = arrays.raw(values.drop_null(), np.int64)
    fine = counts[counts % 1000 != 0]
    last_moment = np.isin(fine % 10**9, [(-1 - each) % 10**9 for each in _WRAPS])
    whole = np.isin(fine % 1000, [-each % 1000 for each in _WRAPS])
    return bool(last_moment.any() or (len(fine) and whole.all()))


def _pyarrow_wraps() -> bool:
    """Later releases raise instead."""
    from pyarrow import orc

    file = io.BytesIO()
    orc.write_table(pa.table({"t": [datetime.max]}), file)
    try:
        orc.read_table(file)
    except pa.ArrowInvalid:
        return False
    return True


FORMAT = _typed.format(_Orc, ".orc")
