"""Arrow values of any type as JSON text, a column at a time.

Leaves that JSON has no type for are written as `documents` writes Python's.
"""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanner_sink.encoding import arrays, documents, printing, texts, times
from spanner_sink.encoding.checks import BadValue, Reject, matches, respell

_quote = json.JSONEncoder(ensure_ascii=False).encode
_types = pa.types
_OR_NULL = pc.JoinOptions("replace", "null")


def serialise(values: pa.Array, reject: Reject, *, jsonb: bool, depth: int = 1) -> pa.Array:
    """A string array that is null where `values` is, which is in a plain layout."""
    kind = values.type
    if values.null_count == len(values):
        return pa.nulls(len(values), pa.string())
    if not _types.is_nested(kind):
        return _leaves(values, reject, jsonb)
    if depth > documents.MAX_DEPTH and not jsonb:
        reject(arrays.present(values).nonzero()[0], documents.TOO_DEEP)
        return pa.nulls(len(values), pa.string())
    if _types.is_struct(kind):
        if len({part.name for part in kind}) < len(kind):
            reject(arrays.present(values).nonzero()[0], "a struct that repeats a name")
        parts: list[str | pa.Array] = ["{"]
        for at, (field, part) in enumerate(zip(kind, values.flatten(), strict=True)):
            parts.append(f"{',' * bool(at)}{_quote(field.name)}:")
            parts.append(serialise(part, reject, jsonb=jsonb, depth=depth + 1))
        return _join([*parts, "}"], values)

    ends = arrays.offsets(values)
    elements, ends = values.values[ends[0] : ends[-1]], ends - ends[0]

    def reject_owner(indices: arrays.Vector, reason: str) -> None:
        reject(ends.searchsorted(indices, "right") - 1, reason)

    if _types.is_map(kind):
        keys, items = elements.flatten()
        names = _names(keys, ends, reject_owner, jsonb)
        members = [names, ":", serialise(items, reject_owner, jsonb=jsonb, depth=depth + 1)]
    else:
        members = [serialise(elements, reject_owner, jsonb=jsonb, depth=depth + 1)]
    lists = pa.ListArray.from_arrays(arrays.from_numpy(ends), _join(members))
    opening, closing = "{}" if _types.is_map(kind) else "[]"
    return _join([opening, pc.binary_join(lists, arrays.text(",")), closing], values)


def _join(parts: Sequence[str | pa.Array], like: pa.Array | None = None) -> pa.Array:
    """The parts end to end, with JSON's null for a null part. Null where `like` is."""
    given = [arrays.text(part) if isinstance(part, str) else part for part in [*parts, ""]]
    joined = pc.call_function("binary_join_element_wise", given, _OR_NULL, arrays.POOL)
    if like is None:
        return joined
    if isinstance(joined, pa.Scalar):  # A struct with no fields.
        joined = pa.repeat(joined, len(like))
    data = arrays.content(joined)
    return arrays.from_bytes(arrays.offsets(joined), data, arrays.nulls(like)).view(pa.string())


def _names(keys: pa.Array, ends: arrays.Vector, reject: Reject, jsonb: bool) -> pa.Array:
    """A map's keys as JSON strings. Spanner would keep just one of two that are the same."""
    names = serialise(keys, reject, jsonb=jsonb)
    if not _types.is_string(keys.type):
        names = respell(names, matches(names, '^"', anywhere=True), _quote, reject)
    codes = arrays.raw(names.dictionary_encode("encode").indices, np.int32)
    pairs = np.repeat(np.arange(len(ends) - 1) << 32, np.diff(ends)) | codes
    order = pairs.argsort(kind="stable")
    reject(order[1:][np.diff(pairs[order]) == 0], "a map that repeats a key")
    return names


def _leaves(values: pa.Array, reject: Reject, jsonb: bool) -> pa.Array:
    kind = values.type
    if _types.is_string(kind):
        return _strings(values, reject, jsonb)
    if _types.is_boolean(kind) or _types.is_integer(kind):
        return arrays.as_text(values)
    if _types.is_floating(kind):
        doubles = values.cast(pa.float64())
        finite = np.isfinite(arrays.raw(doubles, np.float64))
        reject(arrays.where(values, ~finite), "NaN or an infinity, which JSON cannot hold")
        return pc.replace_substring_regex(arrays.as_text(doubles), "^-?[0-9]+$", r"\0.0")
    if _types.is_decimal(kind):
        text = printing.to_text(values, reject)
        if jsonb:
            return text
        digits = pc.ascii_rtrim(text, "0") if kind.scale > 0 else text
        return respell(text, arrays.lengths(digits) <= 15, _number_or_string, reject)
    if _types.is_binary(kind):
        text = texts.to_base64(values, reject, None)
    elif _types.is_date(kind):
        text = times.to_date(values, reject)
    elif _types.is_timestamp(kind):
        text = pc.ascii_rtrim(pc.ascii_rtrim(times.to_timestamp(values, reject), "Z0"), ".")
        return _join(['"', text, 'Z"' if kind.tz else '"'], values)
    else:
        text = printing.to_text(values, reject)
    return _join(['"', text, '"'], values)


def _strings(values: pa.Array, reject: Reject, jsonb: bool) -> pa.Array:
    def escape(text: str) -> str:
        if jsonb and "\0" in text:
            raise BadValue(documents.HAS_ZERO)
        return _quote(text)[1:-1]

    data = arrays.content(values)
    if ((data < 0x20) | (data == ord('"')) | (data == ord("\\"))).any():
        values = respell(values, ~matches(values, r'["\\\x00-\x1f]', anywhere=True), escape, reject)
    return _join(['"', values, '"'], values)


def _number_or_string(number: str) -> str:
    return number if documents.keeps_number(number) else f'"{number}"'
