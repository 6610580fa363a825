"""Make the pictures in docs/images from the real workbench: `python -m scripts.pictures [NAME ...]`."""

import io
import random
import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw
from playwright.sync_api import expect

from tests import corpus
from tests.ui.jupyter import Server, chromium
from tests.ui.page import Bench
from tests.ui.test_opening import drop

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
    # A palette takes a third of the space, and a screen of flat colours looks the same in it.
    image = frame(bench).quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2, dither=Image.Dither.NONE)
    image.save(FOLDER / f"{name}.png", optimize=True)


def approve_all(bench):
    bench.click("Approve all exact")
    expect(bench.button("Approve all exact")).to_have_count(0)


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
    expect(bench.root.locator(".notice")).to_contain_text("opset is now 17")
    bench.ask("editor.replace(next(n.name for n in editor.to_proto().graph.node if n.op_type == 'Relu'), 'Elu').id")
    bench.wait_for(steps=3, rejected=1)
    bench.tab("History").locator(".row").first.click()
    expect(bench.root.locator(".notice")).to_have_count(0)
    save(bench, "history")


def values(notebook):
    page = Image.new("RGB", (480, 320), "#ebe4d2")
    for row, words in enumerate(["Run it", "and look", "inside"]):
        ImageDraw.Draw(page).text((30 + 40 * row, 10 + 100 * row), words, fill="#141e46", font_size=84)
    page.save(file := notebook.server.folder / "page.png")
    bench = show(notebook, "ppocr_v3_det")
    approve_all(bench)
    drop(bench.root, file)
    bench.dialog.get_by_label("Convention").select_option("ImageNet")
    bench.click("Use them")
    expect(bench.card).to_contain_text("On page.png")
    bench.root.get_by_label("Colour by").select_option("values")
    expect(bench.root.locator(".legend")).to_be_visible()
    bench.go_to("Conv_3")
    bench.tab("History")
    expect(bench.root.locator(".notice")).to_have_count(0)
    save(bench, "values")


def quantize(notebook):
    (folder := notebook.server.folder / "lines").mkdir()
    rng, words = random.Random(0), ["graph", "node", "tensor", "weight", "parity", "fusion", "layer", "budget", "shape"]
    for number in range(32):
        line = Image.new("RGB", (320, 48), tuple(rng.randint(180, 255) for _ in range(3)))
        ImageDraw.Draw(line).text((6, 4), " ".join(rng.sample(words, 3)), fill="#141430", font_size=32)
        line.save(folder / f"{number:02}.png")
    bench = show(notebook, "ppocr_v3_rec")
    approve_all(bench)
    bench.tab("Deploy")
    bench.fill("Quantise", {"Metric": "top1"}, submit="Use your own…")
    bench.dialog.get_by_label("Or a path on the server").fill("lines")
    bench.click("Use them")
    bench.dialog.get_by_label("Convention").select_option("-1 to 1")
    bench.click("Use them", "Start")
    bench.button("Done").wait_for(timeout=600_000)
    save(bench, "quantize")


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
    every = workbench, inspector, layers, diff, history, values, quantize, recording
    makers = {maker.__name__: maker for maker in every}
    with tempfile.TemporaryDirectory() as home, Server(home) as server, chromium() as browser:
        options = {"width": WIDTH, "height": HEIGHT, "device_scale_factor": 1.5, "reduced_motion": "reduce"}
        notebook = server.new_notebook(browser, **options)
        for name in sys.argv[1:] or makers:
            makers[name](notebook)
        if notebook.errors:
            sys.exit("\n".join(notebook.errors))


if __name__ == "__main__":
    main()
