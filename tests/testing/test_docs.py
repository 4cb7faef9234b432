"""The examples in docs/testing.md run as written."""

import pytest

from tests.helpers import blocks

EXAMPLES = blocks("docs/testing.md", "python")


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_example(example, local_spanner):
    assert "assert " in example
    names = {}
    exec(example, names)
    for name, function in names.items():
        if name.startswith("test_"):
            function(local_spanner)
