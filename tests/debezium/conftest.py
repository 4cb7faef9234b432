import re

import pytest

from spanner_sink.testing import LocalSpanner


@pytest.fixture(scope="package")
def server():
    with LocalSpanner() as local:
        yield local


@pytest.fixture
def database(server):
    """Makes tables that last for one test, in a database that is started once."""
    made = []

    def make(ddl):
        server.update_ddl(ddl)
        made.extend(re.findall(r"CREATE (?:UNIQUE )?((?:TABLE|INDEX) [\w.]+)", ddl))
        return server

    yield make
    server.update_ddl(";".join(f"DROP {each}" for each in reversed(made)))
