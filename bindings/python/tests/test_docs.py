"""The examples in the docs run, one after another, and record."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_run(record, page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    recorded = record("\n".join(examples), quiet=False)
    assert recorded.spans()["load"]["category"] == "input"
