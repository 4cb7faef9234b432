import pytest

from spanner_sink.files.text import records
from spanner_sink.testing import LocalSpanner
from tests.files.support import DDL, Database


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Files and saved progress stay in the test's own directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture(scope="module")
def shared_database():
    with LocalSpanner(DDL) as local:
        yield Database(local)


@pytest.fixture
def db(shared_database):
    yield shared_database
    shared_database.clear()


@pytest.fixture
def embedded():
    """For tests that script faults or count requests."""
    with LocalSpanner(DDL, engine="embedded") as local:
        yield Database(local)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(records, "BLOCK_BYTES", 256)
