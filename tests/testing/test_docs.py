"""The examples in docs/testing.md run as written."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "testing.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_example(example, local_spanner):
    assert "assert " in example
    names = {}
    exec(example, names)
    for name, function in names.items():
        if name.startswith("test_"):
            function(local_spanner)
