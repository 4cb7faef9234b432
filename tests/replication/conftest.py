import pytest

from tests.replication.support import SHOP


@pytest.fixture
def shop(local_spanner):
    return local_spanner(SHOP)


@pytest.fixture
def embedded_shop(local_spanner):
    """On the stand-in, which has faults and a request log."""
    return local_spanner(SHOP, engine="embedded")
