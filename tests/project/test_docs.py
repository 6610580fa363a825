import re
from pathlib import Path

import pytest

import surgery
from scripts import rule_reference
from tests.judge import same
from tests.text_models import model, ops

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_rule_reference_is_current():
    assert rule_reference.PAGE.read_text("utf-8") == rule_reference.page(), "run python -m scripts.rule_reference"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "code", page.read_text("utf-8"), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_example_rule_works():
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "own-rules.md").read_text("utf-8"), re.S)[1]
    names = {}
    exec(code, names)
    original = model("g (float[N,4] x) => (float[N,4] y) <float k = {0.1}> { m = Mul (x, k) y = Max (m, x) }")
    editor = surgery.open(original, rules=names["leaky_relu"])
    editor.approve_all()
    assert (ops(editor.to_proto()), same(original, editor.to_proto())) == (["LeakyRelu"], None)
