"""Make the pictures in docs/images from the real workbench: `python -m scripts.pictures [NAME ...]`."""

import io
import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw
from playwright.sync_api import expect

from tests import corpus
from tests.ui.jupyter import Server, chromium
from tests.ui.page import Bench

FOLDER = Path(__file__).parents[1] / "docs" / "images"
WIDTH, HEIGHT = 1280, 760
RECORDING_WIDTH = 1100


def show(notebook, name):
    shutil.copy(corpus.path(name), notebook.server.folder)
    shutil.rmtree(notebook.server.folder.parent / "surgery_state_dir", ignore_errors=True)  # no offer to restore
    bench = Bench(notebook, notebook.run(f"import surgery\nbench = surgery.show('{name}.onnx')\nbench"))
    bench.press("F", "s")
    expect(bench.root).not_to_contain_text("Looking for more")
    return bench


def frame(bench):
    bench.painted()
    expect(bench.root.locator("[aria-busy=true]")).to_have_count(0, timeout=300_000)
    bench.painted()
    return Image.open(io.BytesIO(bench.page.screenshot())).convert("RGB")


def save(bench, name):
    bench.page.mouse.move(WIDTH / 2, 20)
    frame(bench).save(FOLDER / f"{name}.png", optimize=True)


def workbench(notebook):
    save(show(notebook, "ppocr_v3_det"), "workbench")


def inspector(notebook):
    bench = show(notebook, "ppocr_v3_det")
    bench.root.get_by_label("Colour by").select_option("flops")
    expect(bench.root.locator(".legend")).to_be_visible()
    bench.go_to("conv2d_5.w_0")
    save(bench, "inspector")


def layers(notebook):
    notebook.theme("Dark")
    bench = show(notebook, "minilm")
    bench.press("c")
    bench.graph.locator(".kind-group").first.wait_for()
    bench.graph.locator(".kind-group", has_text="layer.1").locator(".opener").click()
    bench.graph.locator(".kind-group", has_text="attention").first.click(position={"x": 12, "y": 12})
    save(bench, "layers")
    bench.press("F")
    notebook.theme("Light")


def diff(notebook):
    bench = show(notebook, "ppocr_v3_det")
    bench.click("Approve")
    bench.wait_for(steps=1)
    bench.press("d")
    expect(bench.root.locator(".legend")).to_be_visible()
    bench.tab("History").locator(".row").click()
    expect(bench.root.locator(".notice")).to_have_count(0)
    frame(bench)
    bench.press("ArrowUp", "ArrowUp")
    save(bench, "diff")


def history(notebook):
    bench = show(notebook, "ppocr_v3_det")
    bench.press("a", "a", "r")
    bench.wait_for(steps=2, rejected=1)
    bench.root.get_by_label("Opset", exact=True).select_option("17")
    expect(bench.root.locator(".notice")).to_contain_text("opset 17")
    bench.ask("editor.replace(next(n.name for n in editor.to_proto().graph.node if n.op_type == 'Relu'), 'Elu').id")
    bench.wait_for(steps=3, rejected=1)
    bench.tab("History").locator(".row").first.click()
    expect(bench.root.locator(".notice")).to_have_count(0)
    save(bench, "history")


def quantize(notebook):
    """Also makes values.png, from the same quantised model."""
    (folder := notebook.server.folder / "words").mkdir()
    for number, word in enumerate(["Surgery", "Quantise", "Softmax", "Conv 3x3", "Parity", "Opset 23"] * 4):
        picture = Image.new("RGB", (192, 48), (240 - 4 * number, 235, 150 + 4 * number))
        ImageDraw.Draw(picture).text((4 + number, 4), word, fill=(5 * number, 30, 60), font_size=34)
        picture.rotate(180 * (number // 6 % 2)).save(folder / f"{number:02}.png")
    bench = show(notebook, "ppocr_cls")
    bench.click("Approve all exact")
    expect(bench.button("Approve all exact")).to_have_count(0)
    bench.tab("Deploy")
    bench.fill("Quantise", {"Scheme": "int8-weights", "Budget": "0.002"}, submit="Use your own…")
    bench.dialog.get_by_label("Or a path on the server").fill("words")
    bench.click("Use them")
    bench.dialog.get_by_label("Convention").select_option("-1 to 1")
    bench.click("Use them", "Start")
    bench.button("Done").wait_for(timeout=600_000)
    save(bench, "quantize")
    bench.click("Colour by precision")
    bench.go_to("relu_4.tmp_0")
    bench.click("Run it and look")
    bench.card.locator("canvas").first.wait_for()
    save(bench, "values")


def recording(notebook):
    """A review as a GIF: a frame before each click, with a ring where it lands, and one after."""
    bench, frames = show(notebook, "ppocr_v3_det"), []

    def hold(seconds, target=None):
        image = frame(bench)
        if target is not None:
            box, ratio = target.bounding_box(), image.width / WIDTH
            x, y = (box["x"] + box["width"] / 2) * ratio, (box["y"] + box["height"] / 2) * ratio
            ImageDraw.Draw(image).circle((x, y), 22 * ratio, outline="#f59e0b", width=round(4 * ratio))
        frames.append((image.resize((RECORDING_WIDTH, RECORDING_WIDTH * HEIGHT // WIDTH), Image.LANCZOS), seconds))

    def click(name, wait, seconds=1.6):
        hold(0.7, bench.button(name))
        bench.click(name)
        wait()
        hold(seconds)

    hold(2)
    click("Approve", lambda: bench.wait_for(steps=1))
    click("Approve all Squeeze-excitation", lambda: bench.wait_for(steps=8))
    bench.press("s")
    hold(1.6)
    click("Approve all exact", lambda: expect(bench.button("Approve all exact")).to_have_count(0))
    click("Export", bench.dialog.wait_for, 0.8)
    click("Export", lambda: bench.button("Done").wait_for(timeout=300_000), 4)
    first, *rest = (image.quantize(256, Image.Quantize.MEDIANCUT, dither=Image.Dither.NONE) for image, _ in frames)
    durations = [round(seconds * 1000) for _, seconds in frames]
    first.save(FOLDER / "review.gif", save_all=True, append_images=rest, duration=durations, loop=0, optimize=True)


def main():
    makers = {maker.__name__: maker for maker in (workbench, inspector, layers, diff, history, quantize, recording)}
    with tempfile.TemporaryDirectory() as home, Server(home) as server, chromium() as browser:
        options = {"width": WIDTH, "height": HEIGHT, "device_scale_factor": 1.5, "reduced_motion": "reduce"}
        notebook = server.new_notebook(browser, **options)
        for name in sys.argv[1:] or makers:
            makers[name](notebook)
        if notebook.errors:
            sys.exit("\n".join(notebook.errors))


if __name__ == "__main__":
    main()
