"""`spanner-sink flink-jar`: print the path of the Flink connector's jar."""

from typing import Annotated

import typer


def flink_jar(
    identifier: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="The name for 'connector' = '...', if another connector has taken 'spanner'.",
        ),
    ] = "spanner",
) -> None:
    """Print the path of the Flink connector's jar, building it the first time."""
    from spanner_sink.flink.jar import connector_jar

    typer.echo(connector_jar(identifier))
