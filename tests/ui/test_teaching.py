"""Find all like this: from selected nodes to proposals, and to a rule in Python."""

import pytest
from playwright.sync_api import expect

import surgery
from tests.ui import models

pytestmark = pytest.mark.browser


def test_selected_nodes_become_proposals_and_a_rule_that_finds_the_same(show):
    bench = show("models.layers(3)")
    bench.go_to("1_Softmax")
    bench.node("1_Tanh").click(modifiers=["Shift"])
    bench.fill("Find all like this", {"Function name": "my block"}, submit="Find")
    expect(bench.dialog.get_by_role("alert")).to_contain_text("cannot name a function")
    bench.dialog.get_by_label("Function name").fill("Squash ")
    bench.click("Find")
    expect(bench.root).to_contain_text("Squash: found 3 places in all")
    expect(bench.card.locator(".heading")).to_contain_text("Proposal 2 of 3")
    expect(bench.card.locator(".evidence")).to_contain_text("Pass")
    ids = bench.ids("proposals")
    bench.click("Approve")
    bench.wait_for(steps=1)
    assert bench.ids("steps") == [ids[1]]

    bench.click("Copy as rule")
    names = {}
    exec(bench.dialog.get_by_label("Python rule").input_value(), names)
    rules = [each for each in names.values() if isinstance(each, surgery.Rule)]
    assert [each.id for each in surgery.open(models.layers(3), rules=rules).proposals] == ids


def test_a_collapsed_layer_can_be_the_example(show):
    bench = show("models.layers(3, scoped=True)")
    bench.click("Collapse layers")
    bench.graph.locator(".node.kind-group").first.click(position={"x": 12, "y": 8})
    bench.fill("Find all like this", {"Function name": "Layer"}, submit="Find")
    expect(bench.root).to_contain_text("Layer: found 3 places in all")
