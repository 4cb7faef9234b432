"""The examples in the manual run, in order, and print what it says."""

import doctest
import re
import shlex
from pathlib import Path

import pytest

from spanner_sink.testing import LocalSpanner
from tests.files.support import run

DOCS = Path(__file__).parents[2] / "docs"
BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", ["loader.md", "formats.md", "failures.md", "debezium.md"])
def test_examples(page, monkeypatch):
    blocks = BLOCK.findall((DOCS / page).read_text(encoding="utf-8"))
    with LocalSpanner(blocks[0][2]) as local:
        monkeypatch.setenv("SPANNER_EMULATOR_HOST", local.endpoint)
        names = {"database": local.database, "endpoint": local.endpoint}
        for language, title, body in blocks:
            if title:
                Path(title).write_text(body, encoding="utf-8")
            elif language == "python":
                exec(body, names)
            else:
                for session in body.split("$ spanner-sink ")[1:]:
                    command, _, shown = session.partition("\n")
                    result = run(*shlex.split(command.replace("$DB", local.database)))
                    expected, printed = shown.replace("0.4", "..."), result.out + result.err
                    matches = doctest.OutputChecker().check_output
                    assert matches(expected, printed, doctest.ELLIPSIS), printed
