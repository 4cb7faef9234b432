"""From the options in a table's WITH clause to a sink."""

import re
from collections.abc import Mapping
from typing import Any

from spanner_sink.dead_letters import DeadLetters
from spanner_sink.debezium import Debezium
from spanner_sink.errors import ConfigurationError
from spanner_sink.flink.settings import SINK_OPTIONS, SinkSettings
from spanner_sink.flink.target import Target
from spanner_sink.options import OPTIONS, SpannerWriterOptions, unknown_key
from spanner_sink.replication import HOLD_OPTIONS, HoldOptions

_DATABASE = ("project", "instance", "database")
_WRITER_KEYS = {option.key for option in OPTIONS.values()}
_HOLD_KEYS = {option.key for option in HOLD_OPTIONS.values()}
_DEBEZIUM = "debezium."
_TARGET_FLAGS = {
    "sink.ignore-deletes": "ignore_deletes",
    "sink.allow-column-reset": "allow_column_reset",
}
KEYS = {
    "connector",
    *_DATABASE,
    "table",
    "schema",
    "emulator-endpoint",
    "service-account-key-file",
    "database-role",
    "universe-domain",
    "format",
    "sink.dead-letters.directory",
    "sink.preflight",
    "sink.changelog-mode",
    *_TARGET_FLAGS,
    *(option.key for option in SINK_OPTIONS.values()),
    *_HOLD_KEYS,
    *_WRITER_KEYS,
}

# Keys of the Java connector (flink-connector-gcp), so that its DDL runs here as it is.
JAVA_ALIASES = {
    "named-schema": "schema",
    **{
        f"sink.retry.{name}": f"sink.recovery.{name}"
        for name in ("initial-backoff", "max-backoff", "max-attempts")
    },
}
# What the live schema says here, and what only reading or Google's Java client uses. Flink lets a
# map option be written one entry a key.
_JAVA_IGNORED = re.compile(
    r"dialect|(scan|lookup|client-metrics)\..+|(schema\.)?"
    r"((json|uuid)-field-paths|generated-columns|(proto|enum)-type-names(\..+)?)"
)


def settings_from(options: Mapping[str, str]) -> SinkSettings:
    given = _canonical(options)
    _require(given, *_DATABASE)
    if given.get("sink.changelog-mode", "all") not in ("all", "upsert"):
        raise ConfigurationError("sink.changelog-mode must be all or upsert")
    arguments: dict[str, Any] = {
        name: option.check(option.key, given[option.key])
        for name, option in SINK_OPTIONS.items()
        if option.key in given
    }
    directory = given.get("sink.dead-letters.directory")
    return SinkSettings(
        "projects/{project}/instances/{instance}/databases/{database}".format_map(given),
        options=SpannerWriterOptions.from_keys({k: given[k] for k in given.keys() & _WRITER_KEYS}),
        emulator_endpoint=given.get("emulator-endpoint"),
        service_account_key_file=given.get("service-account-key-file"),
        database_role=given.get("database-role"),
        universe_domain=given.get("universe-domain"),
        hold=HoldOptions.from_keys({key: given[key] for key in given.keys() & _HOLD_KEYS}),
        on_failure=None if directory is None else DeadLetters(directory),
        preflight=_flag(given, "sink.preflight", default=True),
        **arguments,
    )


def from_with_clause(options: Mapping[str, str]) -> tuple[SinkSettings, Target]:
    settings, given = settings_from(options), _canonical(options)
    _require(given, "table")
    table = given["table"]
    if "schema" in given:
        table = f"{_identifier('schema', given['schema'])}.{_identifier('table', table)}"
        if table.lower().startswith("public."):
            table = table.partition(".")[2] if _is_postgresql(options) else table
    flags: dict[str, Any] = {name: _flag(given, key) for key, name in _TARGET_FLAGS.items()}
    return settings, Target(table=table, **flags)


def debezium_from(options: Mapping[str, str]) -> Debezium:
    if options["format"] != "debezium":
        raise ConfigurationError("format can only be debezium; leave it out to write columns")
    for key in options.keys() & {"schema", "named-schema", *_TARGET_FLAGS}:
        raise ConfigurationError(f"{key!r} does not apply to Debezium events")
    given = {k.removeprefix(_DEBEZIUM): v for k, v in options.items() if k.startswith(_DEBEZIUM)}
    return Debezium.parse({"table": options["table"]} | given if "table" in options else given)


def _require(given: Mapping[str, str], *keys: str) -> None:
    if missing := [key for key in keys if not given.get(key, "").strip()]:
        raise ConfigurationError(f"The Spanner connector needs the option {missing[0]!r}")


def _is_postgresql(options: Mapping[str, str]) -> bool:
    return options.get("dialect", "").strip().upper() == "POSTGRESQL"


def _canonical(options: Mapping[str, str]) -> dict[str, str]:
    if options.get("scan.mode", "").strip().lower() == "change-stream":
        raise ConfigurationError("A table whose 'scan.mode' is 'change-stream' cannot be written")
    given = {}
    for key, value in options.items():
        if _JAVA_IGNORED.fullmatch(key):
            continue
        canonical = JAVA_ALIASES.get(key, key)
        if canonical not in KEYS and not (key.startswith(_DEBEZIUM) and "format" in options):
            raise unknown_key(key, KEYS)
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
