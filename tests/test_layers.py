"""Imports go one way, and the stand-in shares nothing with the writer that it judges."""

import ast
from pathlib import Path

import spanner_sink

ROOT = Path(spanner_sink.__file__).parent
BASICS = ["mutation", "errors", "metrics", "units", "options", "failure_json", "dead_letters"]
WRITE_PATH = [*BASICS, "schema", "encoding", "scheduling", "rpc", "writer"]
ALLOWED = {layer: WRITE_PATH[:at] for at, layer in enumerate(WRITE_PATH)} | {
    "flink": WRITE_PATH,
    "files": WRITE_PATH,
    "testing": ["errors"],
    "cli": [*WRITE_PATH, "flink", "files", "testing"],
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


def test_scheduling_has_no_network_threads_or_clock():
    used = {name.split(".")[0] for path in ROOT.glob("scheduling/*.py") for name in imports(path)}
    assert "numpy" in used
    assert not used & {"grpc", "threading", "time", "socket", "asyncio", "concurrent"}
