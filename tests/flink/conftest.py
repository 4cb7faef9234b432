"""All the tests here share one JVM. Run them through scripts/loopback."""

import sys
from importlib.util import find_spec

import pytest

from spanner_sink.cli.flink_runtime import require_flink
from tests.flink.pristine import restore


class NeedsPyFlink(pytest.Module):
    def collect(self):
        pytest.skip("PyFlink is not installed", allow_module_level=True)


def pytest_pycollect_makemodule(module_path, parent):
    return None if find_spec("pyflink") else NeedsPyFlink.from_parent(parent, path=module_path)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Under `--dist loadgroup`, keep these tests in one process, and so in one JVM."""
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            if item.get_closest_marker("flink"):
                item.add_marker(pytest.mark.xdist_group("flink"))


@pytest.fixture(scope="session")
def _jvm():
    require_flink()
    from pyflink.java_gateway import get_gateway

    with pytest.MonkeyPatch.context() as patch:
        # Short jobs finish sooner without the optimising compiler.
        patch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
        get_gateway()


@pytest.fixture(autouse=True)
def _pristine():
    restore()
    yield
    restore()


@pytest.fixture
def new_env(_jvm):
    """Makes an execution environment with these settings."""
    from pyflink.common import Configuration
    from pyflink.datastream import StreamExecutionEnvironment

    from spanner_sink.flink import launch
    from tests.flink.jobs import wait_until, workers

    def make(parallelism=2, settings=()):
        configuration = Configuration()
        for key, value in {"restart-strategy.type": "none", **dict(settings)}.items():
            configuration.set_string(key, str(value))
        environment = StreamExecutionEnvironment.get_execution_environment(configuration)
        environment.set_python_executable(sys.executable)
        return environment.set_parallelism(parallelism)

    yield make
    # Discard what a test attached and never ran, or it is reported at exit.
    launch._attached.clear()
    wait_until(lambda: not workers(), timeout=20)


@pytest.fixture
def env(new_env):
    return new_env()


@pytest.fixture
def t_env(env):
    from pyflink.table import StreamTableEnvironment

    return StreamTableEnvironment.create(env)
