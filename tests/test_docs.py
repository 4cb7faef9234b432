"""The manual's examples run, and its tables say what the code does."""

import re
from dataclasses import fields
from pathlib import Path

import pytest

from spanner_sink import WriterMetrics
from spanner_sink.core.request import TRANSITIONS
from spanner_sink.options import OPTIONS
from tests.helpers import blocks

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", ["library", "services", "exactly-once", "metrics", "options", "types"]
)
def test_examples(page):
    examples = blocks(f"docs/{page}.md", "python")
    assert examples
    for example in examples:
        exec(example, {})


def test_every_option_and_metric_is_documented():
    for name, option in OPTIONS.items():
        assert f"| `{name}` | `{option.key}` |" in text("docs/options.md")
    for field in fields(WriterMetrics):
        assert f"`{field.name}`" in text("docs/metrics.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(target), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_table_of_a_requests_states_is_the_codes():
    for state, following in TRANSITIONS.items():
        listed = ", ".join(f"`{each.name}`" for each in following)
        assert re.search(
            rf"^\| `{state.name}` \|.*\| {listed} ?\|$", text("docs/architecture.md"), re.M
        )
