"""Imports go one way, and the stand-in shares nothing with the writer that it judges."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import spanner_sink

ROOT = Path(spanner_sink.__file__).parent
BASICS = ["mutation", "errors", "metrics", "units", "options", "failure_json", "dead_letters"]
WRITE_PATH = [*BASICS, "schema", "encoding", "ordering", "core", "rpc", "supersession", "writer"]
LIBRARY = [*WRITE_PATH, "aio", "ddl", "replication", "debezium"]
ALLOWED = {layer: LIBRARY[:at] for at, layer in enumerate(LIBRARY)} | {
    "dead_letters": [*BASICS, "rpc", "supersession"],
    "flink": LIBRARY,
    "files": LIBRARY,
    "testing": ["errors"],
    "cli": [*LIBRARY, "flink", "files", "testing"],
    "__init__": WRITE_PATH,
    "__main__": ["cli"],
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_each_layer_imports_only_those_before_it():
    wrong = []
    for path in ROOT.rglob("*.py"):
        layer = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for name in imports(path):
            package, _, inside = name.partition(".")
            if package == "spanner_sink" and inside.split(".")[0] not in [layer, *ALLOWED[layer]]:
                wrong.append(f"{path.relative_to(ROOT)} imports {name}")
    assert wrong == []


@pytest.mark.parametrize("layer", ["ordering", "core"])
def test_the_machine_has_no_network_threads_or_clock(layer):
    used = {name.split(".")[0] for path in ROOT.glob(f"{layer}/*.py") for name in imports(path)}
    assert "numpy" in used
    assert not used & {"grpc", "threading", "time", "socket", "asyncio", "concurrent", "os"}


def test_the_write_path_imports_no_client_library():
    script = "import sys, spanner_sink.aio; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    heavy = ("google.cloud", "google.api_core", "google.auth", "proto.", "opentelemetry", "pandas")
    assert "grpc" in loaded
    assert [name for name in loaded if name.startswith(heavy)] == []
