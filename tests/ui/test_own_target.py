"""A target of the user's own, from its file to the export, without a line of Python."""

import onnx
import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser
NPU = """
ops = ["Conv", "Relu", "Clip", "Add", "Mul", "GlobalAveragePool", "Reshape"]
static = true
plugins.SqueezeExcitation = "vendor::se_block"
"""


def test_a_target_from_a_file_has_its_obstacles_and_stays_in_the_menus(show, tmp_path):
    (tmp_path / "npu.toml").write_text(NPU)
    bench = show()
    menu = bench.root.locator(".toolbar").get_by_label("Target")
    menu.select_option(label="your own…")
    bench.dialog.get_by_label("File").fill("other.toml")
    bench.click("Use it")
    expect(bench.dialog.get_by_role("alert")).to_contain_text("Cannot read the target other.toml")
    bench.dialog.get_by_label("File").fill("npu.toml")
    bench.click("Use it")
    expect(menu).to_have_value("npu")
    deploy = bench.tab("Deploy")
    deploy.get_by_role("button", name="Show the other").click()
    expect(deploy).to_contain_text("npu has no Gemm. Approve its lowering to 2 Reshape, Conv.")

    menu.select_option("onnx")
    expect(deploy).to_contain_text("Target: ONNX")
    menu.select_option("npu")
    expect(deploy).to_contain_text("Target: npu")
    bench.ask("len(editor.approve_all())")
    bench.fill("Export", {"Path": "out.onnx"}, submit="Export")
    expect(bench.dialog).to_contain_text("out.recipe.json")
    assert "se_block" in {node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node}


def test_obstacles_stay_legible_and_a_pass_does_not_hide_them(show):
    ops = ["Sin", "Cos", "Tan", "Sinh", "Cosh", "Atan"]
    nodes = f"[onnx.helper.make_node(op, ['x'], [op], op) for op in {ops}]"
    bench = show(f"models.graph({nodes}, ['x'], {ops}), target=surgery.Target('npu', ops=['Relu'])")
    expect(bench.root).to_contain_text("the Deploy tab lists 6 obstacles on npu")
    expect(bench.graph.locator(".badge")).to_have_count(6)
    boxes = {op: bench.node(op).locator(".head").bounding_box() for op in ops}
    for op in ops:
        badge = bench.node(op).locator(".badge").bounding_box()
        assert [other for other in ops if other != op and overlap(badge, boxes[other])] == []
    expect(bench.tab("Deploy").locator(".marked")).to_have_count(4)
    bench.fill("Export", {"Path": "out.onnx"}, submit="Export")
    expect(bench.dialog.locator(".callout.warning")).to_contain_text("The target cannot run it yet")


def overlap(a, b):
    return all(a[at] < b[at] + b[size] and b[at] < a[at] + a[size] for at, size in (("x", "width"), ("y", "height")))
