"""Quantising in the workbench: the form, the plot, the overlays, and a layer's card."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.edits.test_quantize import FEEDS
from tests.ui.test_opening import drop

pytestmark = pytest.mark.browser
CALL = re.compile(r"`|\w=|\w_\w|\(\)")


@pytest.fixture
def bench(show, notebook):
    notebook.ask("1", before="from tests.edits.test_quantize import fragile")
    return show("fragile()")


def step(bench):
    return bench.ask("editor.steps[-1].to_dict()")


def precisions(bench):
    return [layer["precision"] for layer in step(bench)["layers"]]


def test_quantise_on_uploaded_data_then_pick_a_point_and_overrule_a_layer(bench, tmp_path):
    bench.tab("Deploy")
    alert, figures = bench.dialog.get_by_role("alert"), bench.dialog.locator(".figures b")
    bench.fill("Quantise", {"Scheme": "int8", "Budget": "5%"}, submit="Start")
    expect(alert).to_contain_text("The budget is a loss above 0, such as 0.02, not '5%'")
    bench.dialog.get_by_label("Budget").fill("0.05")
    bench.click("Start")
    expect(alert).to_contain_text("calibrated on real data")
    assert not CALL.search(alert.inner_text())

    files = [tmp_path / f"{number}.npz" for number in range(len(FEEDS))]
    for file, feed in zip(files, FEEDS, strict=True):
        np.savez(file, **feed)
    drop(bench.dialog, files[0])
    bench.click("Change them…")
    bench.dialog.get_by_label("Input files").set_input_files(files)
    expect(bench.root.locator(".notice")).to_contain_text(f"{len(files)} feeds")
    expect(bench.dialog).to_contain_text("Half of your own inputs calibrate")
    bench.click("Start")
    expect(bench.dialog).to_contain_text("on 4 held-out feeds, within the budget of 0.05")
    searched, chosen = step(bench), precisions(bench)
    assert chosen[0] == chosen[2] == "int8" != chosen[1]
    expect(figures.first).to_have_text(f"{searched['loss']['mean']:.2g}")
    expect(bench.dialog.locator(".layer").nth(1)).to_contain_text(re.compile("second.*of the harm"))

    narrowest = next(point for point in searched["points"] if point["mix"] == "3 int8")
    bench.dialog.locator(f'circle[data-point="{narrowest["number"]}"]').first.click(force=True)
    expect(bench.dialog).to_contain_text("over the budget of 0.05")
    expect(bench.dialog).to_contain_text(f"was {searched['loss']['mean']:.2g}")
    assert precisions(bench) == ["int8"] * 3

    bench.click("Colour by harm")
    legend = bench.root.locator(".legend")
    expect(legend.locator(".top").first).to_have_attribute("title", "second")
    expect(legend).not_to_contain_text(re.compile("under under|to under"))
    bench.root.get_by_label("Colour by").select_option("precision")
    expect(legend).to_contain_text("int8 (3)")
    bench.go_to("second")
    bench.card.get_by_label("Precision").select_option("float32")
    bench.click("Overrule and measure")
    expect(bench.dialog).to_contain_text("within the budget of 0.05")
    expect(figures.first).to_have_text(f"{step(bench)['loss']['mean']:.2g}")
    assert precisions(bench) == ["int8", "float32", "int8"]
    bench.click("Done")
    expect(legend).to_contain_text("float32 (1)")
    expect(bench.card).to_contain_text(step(bench)["layers"][1]["reason"], ignore_case=True)

    bench.ask("len(editor.undo(editor.steps[-1]))")
    expect(bench.root.get_by_label("Colour by")).to_have_value("")
    expect(bench.button("Quantise")).to_be_visible()
    expect(bench.root.locator(".notice.error")).to_have_count(0)


def test_stop_changes_nothing_and_cautions_name_no_python(bench, notebook):
    hold = """
from surgery.edits.precision.quantize import making
measure = making.measure
def held(request, subjects, settings):
    making.measure = measure
    settings.progress(1, 3, "Ranking the layers")
    settings.cancel.wait(120)
    return measure(request, subjects, settings)
making.measure = held"""
    notebook.ask("1", before=hold)
    bench.tab("Deploy")
    bench.fill("Quantise", {"Scheme": "int8-weights", "Budget": ""}, submit="Start")
    expect(bench.dialog).to_contain_text("Ranking the layers")
    bench.click("Stop")
    expect(bench.dialog.get_by_role("alert")).to_contain_text("Cancelled")
    assert bench.ids("steps") == []
    bench.click("Start")
    expect(bench.dialog).to_contain_text("The loss is from generated inputs")
    assert not CALL.search(bench.dialog.inner_text())
