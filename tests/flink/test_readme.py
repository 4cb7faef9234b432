"""The README's three examples run as they are written."""

import shlex
from decimal import Decimal
from pathlib import Path

import pytest
from typer.testing import CliRunner

from spanner_sink.cli import app
from tests.helpers import blocks


@pytest.mark.flink
def test_examples(env, local_spanner, monkeypatch, tmp_path):
    local = local_spanner(
        blocks("README.md", "sql")[0], database="projects/demo/instances/main/databases/shop"
    )
    monkeypatch.setenv("SPANNER_EMULATOR_HOST", local.endpoint)
    monkeypatch.chdir(tmp_path)
    for example in blocks("README.md", "python"):
        exec(example, {})
    Path("orders.csv").write_text("id,total\n4,1.5\n")
    [load] = [block for block in blocks("README.md", "sh") if block.startswith("spanner-sink load")]
    assert CliRunner().invoke(app, shlex.split(load.replace("\\\n", ""))[1:]).exit_code == 0
    assert local.rows("Orders") == [(1, Decimal("9.99")), (3, 8), (4, Decimal("1.5"))]
