"""From the options in a table's WITH clause to a sink."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from spanner_sink.dead_letters import DeadLetters
from spanner_sink.errors import ConfigurationError
from spanner_sink.flink.sink import SINK_OPTIONS, SpannerSink
from spanner_sink.flink.target import Target
from spanner_sink.options import OPTIONS, SpannerWriterOptions, unknown_key

_REQUIRED = ("project", "instance", "database", "table")
_WRITER_KEYS = {option.key for option in OPTIONS.values()}
_TARGET_FLAGS = {
    "sink.ignore-deletes": "ignore_deletes",
    "sink.allow-column-reset": "allow_column_reset",
}
KEYS = {
    "connector",
    *_REQUIRED,
    "schema",
    "emulator-endpoint",
    "service-account-key-file",
    "sink.dead-letters.directory",
    "sink.preflight",
    *_TARGET_FLAGS,
    *(option.key for option in SINK_OPTIONS.values()),
    *_WRITER_KEYS,
}

# Keys of the Java connector (flink-connector-gcp), so that its DDL runs here as it is.
JAVA_ALIASES = {
    f"sink.retry.{name}": f"sink.recovery.{name}"
    for name in ("initial-backoff", "max-backoff", "max-attempts")
}
# What the live schema says here, and what only reading uses.
JAVA_IGNORED = {
    "dialect",
    "schema.json-field-paths",
    "schema.uuid-field-paths",
    "schema.proto-type-names",
    "schema.enum-type-names",
    "scan.mode",
    "scan.index",
    "scan.partition.max-partitions",
    "scan.partition.size",
    "scan.data-boost-enabled",
    "scan.rpc-priority",
    "scan.timestamp-bound.read-timestamp",
    "scan.timestamp-bound.exact-staleness",
    "scan.parallelism",
    "lookup.async",
    "lookup.cache",
    "lookup.max-retries",
    "lookup.partial-cache.expire-after-access",
    "lookup.partial-cache.expire-after-write",
    "lookup.partial-cache.cache-missing-key",
    "lookup.partial-cache.max-rows",
}
# Flink lets a map option be written one entry a key.
_JAVA_MAP_ENTRIES = ("schema.proto-type-names.", "schema.enum-type-names.")


def from_with_clause(
    options: Mapping[str, str], hints: Mapping[str, str]
) -> tuple[SpannerSink, Target]:
    given = _canonical(options) | _canonical(hints)
    if missing := [key for key in _REQUIRED if not given.get(key, "").strip()]:
        raise ConfigurationError(f"A Spanner table needs the option {missing[0]!r}")
    arguments: dict[str, Any] = {
        name: option.check(option.key, given[option.key])
        for name, option in SINK_OPTIONS.items()
        if option.key in given
    }
    sink = SpannerSink(
        "projects/{project}/instances/{instance}/databases/{database}".format_map(given),
        options=SpannerWriterOptions.from_keys({k: given[k] for k in given.keys() & _WRITER_KEYS}),
        emulator_endpoint=given.get("emulator-endpoint"),
        service_account_key_file=given.get("service-account-key-file"),
        preflight=_flag(given, "sink.preflight", default=True),
        **arguments,
    )
    if "sink.dead-letters.directory" in given:
        sink = replace(sink, on_failure=DeadLetters(given["sink.dead-letters.directory"]))
    table = given["table"]
    if "schema" in given:
        table = f"{_identifier('schema', given['schema'])}.{_identifier('table', table)}"
        if table.lower().startswith("public."):
            table = table.partition(".")[2] if _is_postgresql(options) else table
    flags: dict[str, Any] = {name: _flag(given, key) for key, name in _TARGET_FLAGS.items()}
    return sink, Target(table=table, **flags)


def _is_postgresql(options: Mapping[str, str]) -> bool:
    return options.get("dialect", "").strip().upper() == "POSTGRESQL"


def _canonical(options: Mapping[str, str]) -> dict[str, str]:
    if options.get("scan.mode", "").strip().lower() == "change-stream":
        raise ConfigurationError("A table whose 'scan.mode' is 'change-stream' cannot be written")
    given = {}
    for key, value in options.items():
        if key in JAVA_IGNORED or key.startswith(_JAVA_MAP_ENTRIES):
            continue
        canonical = JAVA_ALIASES.get(key, key)
        if canonical not in KEYS:
            raise unknown_key(key, KEYS | JAVA_IGNORED)
        if canonical != key and canonical in options:
            raise ConfigurationError(f"{key!r} and {canonical!r} are one option: give only one")
        given[canonical] = value
    return given


def _flag(given: Mapping[str, str], key: str, *, default: bool = False) -> bool:
    text = given.get(key, str(default)).strip().lower()
    if text not in ("true", "false"):
        raise ConfigurationError(f"{key} must be true or false, not {given[key]!r:.80}")
    return text == "true"


def _identifier(key: str, text: str) -> str:
    """One part of a qualified name, without the quotes of either dialect."""
    match = re.fullmatch(r'([`"]?)([^`".\s][^`".]*)\1', text)
    if not match:
        raise ConfigurationError(f"{key} must be one name, quoted or not, not {text!r:.80}")
    return match[2]
