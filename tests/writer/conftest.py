import pytest


@pytest.fixture
def embedded(local_spanner):
    """Starts a stand-in, which has faults and a request log."""
    return lambda ddl, **options: local_spanner(ddl, engine="embedded", **options)


@pytest.fixture(params=["commit", "batch-write"])
def method(request):
    return request.param
