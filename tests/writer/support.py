"""Helpers for the writer's tests."""

from tests.helpers import eventually


def warm_up(writer, local, table):
    """Show a new writer that the server is quick, so that it sends 32 full requests at once."""

    def enough():
        writer.write_rows(
            table, ["Id"], [(-n,) for n in range(10**6, 10**6 + 2000)], operation="delete"
        )
        writer.flush()
        return writer.metrics().in_flight_limit >= 32

    eventually(enough)
    local.requests.clear()
    return writer.metrics()
