"""Which subtask writes a row."""

from spanner_sink.flink.settings import SinkSettings
from spanner_sink.flink.target import Target
from spanner_sink.schema import Schema


def table_route(
    settings: SinkSettings, target: Target, schema: Schema | None
) -> tuple[tuple[str, ...], int | None]:
    """The fields whose hash is a row's route, or else the route that all rows take."""
    return target.key, None


def fixed_routes(settings: SinkSettings, schema: Schema, *, keyed: bool) -> dict[str, int]:
    """For a serializer: the tables, in lower case, whose rows all take one route."""
    return {}
