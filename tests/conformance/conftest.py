"""Runs each test on every server at hand, in both dialects."""

import os
from contextlib import ExitStack

import pytest

from spanner_sink.testing import LocalSpanner, find_emulator
from tests.conformance.servers import Server

OWN_DATABASE = os.environ.get("SPANNER_SINK_TEST_DATABASE")
DIALECTS = ["googlesql", "postgresql"]
SERVERS = [f"{engine}-{dialect}" for engine in ("embedded", "emulator") for dialect in DIALECTS]


@pytest.fixture(scope="package")
def started():
    """Starts a server when it is first asked for, with the standard tables."""
    servers = {}
    with ExitStack() as stack:

        def start(name):
            engine, _, dialect = name.partition("-")
            if engine == "emulator" and not find_emulator():
                pytest.skip("Google's emulator is not installed")
            if name not in servers:
                if engine == "own_database":
                    server = Server(engine, OWN_DATABASE, os.environ.get("SPANNER_EMULATOR_HOST"))
                else:
                    local = stack.enter_context(LocalSpanner(engine=engine, dialect=dialect))
                    server = Server(engine, local.database, local.endpoint)
                servers[name] = stack.enter_context(server.standard())
            servers[name].wipe()
            return servers[name]

        yield start


@pytest.fixture(params=SERVERS + (["own_database"] if OWN_DATABASE else []))
def server(request, started):
    return started(request.param)


@pytest.fixture(params=DIALECTS)
def both_engines(request, started):
    return started(f"embedded-{request.param}"), started(f"emulator-{request.param}")
