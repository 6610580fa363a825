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
    expect(deploy).to_contain_text("npu has no Gemm. Approve its lowering to 2 Reshape, Conv.")

    menu.select_option("onnx")
    expect(deploy).to_contain_text("Target: ONNX")
    menu.select_option("npu")
    expect(deploy).to_contain_text("Target: npu")
    bench.ask("len(editor.approve_all())")
    bench.fill("Export", {"Path": "out.onnx"}, submit="Export")
    expect(bench.dialog).to_contain_text("out.recipe.json")
    assert "se_block" in {node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node}
