"""STRING, BYTES, UUID and BOOL columns."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pybase64

from spanner_sink.encoding import arrays, printing, wire
from spanner_sink.encoding.checks import Reject, WrongType, matches

MAX_CHARACTERS = 2_621_440
MAX_BYTES = 10 << 20

_PADDING = arrays.binary([b"", b"\0", b"\0\0"])
_STRETCH = 1 << 19  # Encoded so many bytes at a time, the steps between stay in the CPU's cache.


def to_string(values: pa.Array, reject: Reject, limit: int | None) -> pa.Array:
    if not pa.types.is_string(values.type):
        values = printing.to_text(values, reject)
    limit = limit or MAX_CHARACTERS
    if values.get_total_buffer_size() > limit and arrays.lengths(values).max(initial=0) > limit:
        characters = arrays.raw(pc.utf8_length(values), np.int32)
        reject(arrays.where(values, characters > limit), f"longer than {limit:,} characters")
    return values


def to_base64(values: pa.Array, reject: Reject, limit: int | None) -> pa.Array:
    """With each value padded to a multiple of three bytes, one pass encodes the whole column."""
    values = _uuids_as_bytes(values)
    if not pa.types.is_binary(values.type):
        raise WrongType
    limit = limit or MAX_BYTES
    absent = arrays.nulls(values)
    sizes = arrays.lengths(values) if absent is None else arrays.lengths(values) * ~absent
    reject((sizes > limit).nonzero()[0], f"longer than {limit:,} bytes")
    padding = -sizes % 3
    ends = np.concatenate([[0], ((sizes + padding) // 3 * 4).cumsum()])
    text, zeros = arrays.empty(int(ends[-1])), arrays.take(_PADDING, padding)
    cuts = np.unique([0, *ends.searchsorted(range(0, ends[-1], _STRETCH)), len(values)])
    for start, stop in pairwise(cuts.tolist()):
        parts = [values[start:stop], zeros[start:stop]]
        padded = wire.Pieces(parts, sizes[start:stop] + padding[start:stop]).join()
        text.data[ends[start] : ends[stop]] = pybase64.b64encode(arrays.content(padded).data)
    text[ends[1:][padding > 0] - 1] = text[ends[1:][padding > 1] - 2] = ord("=")
    return arrays.from_bytes(ends, text, absent).view(pa.string())


def to_uuid(values: pa.Array, reject: Reject) -> pa.Array:
    if pa.types.is_string(values.type):
        text = pc.ascii_lower(values)
        valid = matches(text, "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
        reject(arrays.where(text, ~valid), "not a UUID of the form 8-4-4-4-12")
        return text
    values = _uuids_as_bytes(values)
    if not pa.types.is_binary(values.type):
        raise WrongType
    return printing.uuid_text(values, reject)


def _uuids_as_bytes(values: pa.Array) -> pa.Array:
    return values.storage.cast(pa.binary()) if isinstance(values, pa.ExtensionArray) else values


def to_bool(values: pa.Array, reject: Reject) -> pa.Array:
    if pa.types.is_boolean(values.type):
        return values
    if pa.types.is_integer(values.type):  # As MySQL keeps a boolean.
        bits = arrays.raw(values, f"u{values.type.byte_width}")
        reject(arrays.where(values, bits > 1), "a number other than 0 or 1")
        return arrays.from_numpy(bits == 1, arrays.nulls(values))
    if not pa.types.is_string(values.type):
        raise WrongType
    text = pc.ascii_lower(values).view(pa.binary())
    truth = pc.equal(text, arrays.constant(b"true"))
    known = arrays.true(truth) | arrays.true(pc.equal(text, arrays.constant(b"false")))
    reject(arrays.where(values, ~known), "neither true nor false")
    return truth
