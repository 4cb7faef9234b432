from dataclasses import fields
from pathlib import Path

from spanner_sink import WriterMetrics
from spanner_sink.replication import HOLD_OPTIONS, ReplicaMetrics
from tests.helpers import blocks

PAGE = "docs/replication.md"


def test_examples():
    examples = blocks(PAGE, "python")
    assert examples
    for example in examples:
        exec(example, {})


def test_every_option_and_metric_is_documented():
    text = (Path(__file__).parents[2] / PAGE).read_text(encoding="utf-8")
    for name, option in HOLD_OPTIONS.items():
        assert f"| `{name}` | `{option.key}` |" in text
    for field in fields(ReplicaMetrics)[len(fields(WriterMetrics)) :]:
        assert f"| `{field.name}` |" in text
