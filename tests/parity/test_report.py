"""The report's JSON and HTML."""

import hashlib
import json
import re
import shlex
from html.parser import HTMLParser
from pathlib import Path

import onnx
import pytest

import surgery
from surgery.parity.report.contents import Section
from surgery.parity.report.report import with_section
from tests.parity.models import edited, norm
from tests.text_models import model

DOCS = Path(__file__).parents[2] / "docs" / "parity.md"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data if self.lasttag not in ("style", "title") else ""


@pytest.fixture(scope="module")
def failed():
    return edited(norm(), 1.1).parity()


def test_the_page_opens_with_the_verdict_and_has_both_plots(failed):
    for html in (failed.to_html(), failed._repr_html_()):
        page = Page(html)
        assert " ".join(page.text.split()).startswith(f"Fail {failed.reason}")
        assert page.tags.count("svg") == 2
        assert not page.attributes & {"src", "href"}
    assert "html" not in Page(failed._repr_html_()).tags


def test_the_error_along_the_graph_starts_at_the_fault(failed):
    assert [name for _, name, error in failed.drift if error > 1e-4] == ["a", "q", "y"]
    assert sum(failed.outputs[0].histogram) == 8 * (2 * 11 + 17 + 3 * 7)


def test_every_key_of_the_json_is_documented(failed):
    data = json.loads(with_section(failed, Section("More")).to_json())
    assert (data["format"], data["version"]) == ("surgery-parity", 1)
    inner = [data[key][0] for key in ("outputs", "steps", "drift", "inputs", "sections")]
    keys = {key for part in (data, *inner, data["before"]) for key in part}
    assert keys <= set(re.findall(r"`(\w+)`", DOCS.read_text(encoding="utf-8")))


def test_an_error_without_bound_is_valid_json():
    text = "g (float[N,3] x) => (float[N,3] y) { y = Tanh(x) }"
    report = surgery.compare(model(text), model(text.replace("Tanh", "Log")))
    (output,) = json.loads(report.to_json(), parse_constant=pytest.fail)["outputs"]
    assert (output["verdict"], output["error"], output["non_finite"][0]) == ("fail", None, 0)
    assert output["non_finite"][1] > 0


def test_names_stay_text_in_the_page_and_the_command(tmp_path):
    name = "<b>x</b> & {{ 7*7 }}"
    paths = tmp_path / "a b.onnx", tmp_path / "it's.onnx"
    for path, proto in zip(paths, (norm(), norm("alpha=0.2", "alpha=0.3")), strict=True):
        proto.graph.node[9].name = proto.graph.node[-1].output[0] = proto.graph.output[0].name = name
        onnx.save(proto, path)
    report = surgery.compare(*paths, seed=3)
    page = Page(report.to_html())
    assert "b" not in page.tags
    assert page.text.count(name) >= 3
    assert shlex.split(report.command) == ["surgery", "compare", *map(str, paths), "--seed", "3"]
    assert hashlib.sha256(paths[1].read_bytes()).hexdigest() in page.text


def test_a_classifier_gets_top_k_agreement():
    text = "g (float[N,10] x) => (float[N,10] y) { s = Identity(x)  y = Softmax(s) }"
    same, flipped = (surgery.compare(model(text), model(text.replace("Identity", kind))) for kind in ("Tanh", "Neg"))
    assert (same.outputs[0].top1, same.outputs[0].top5) == (1, 1)
    assert (flipped.outputs[0].top1, flipped.outputs[0].top5) == (0, 0)


def test_a_failing_section_fails_the_report():
    report = with_section(surgery.compare(norm(), norm()), Section("Elsewhere", "It differs.", "fail", ["a"], [[0.5]]))
    assert (report.verdict, report.reason) == ("fail", "Elsewhere: It differs.")
    assert "0.5" in Page(report.to_html()).text
