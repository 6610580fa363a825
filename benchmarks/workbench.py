"""Time the workbench in JupyterLab and Chromium, beside Netron: `python -m benchmarks.workbench [PART]`."""

import argparse
import logging
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import netron
import onnx
from onnx import helper

from tests import corpus
from tests.ui.jupyter import Server, chromium, free_port

GOALS = {"ppocr_v3_det": 0.5, "minilm": 0.5, "piper": 0.25}
LARGE = 50_000

# Each script resolves with milliseconds, measured in the page up to the frame after the change was painted.
_PAINTED = """
const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
const until = async (test) => { while (!test()) await painted(); await painted(); };
"""
_FIRST_DRAWING = """
const start = performance.now();
jupyterapp.commands.execute("notebook:run-cell");
await until(() => document.querySelector(".surgery .main:has(.node) .region.current"));
return performance.now() - start;
"""
_APPROVE = """
const root = document.querySelector(".surgery");
const before = root.dataset.decisions;
const start = performance.now();
root.querySelector('[aria-label="Approve"]').click();
await until(() => root.dataset.decisions !== before);
return performance.now() - start;
"""
_FRAMES = """
const surface = document.querySelector(".surgery .surface");
const { left, top, width, height } = surface.getBoundingClientRect();
const gaps = [];
let last = performance.now();
for (const [deltaY, ctrlKey] of argument) {
  const at = { clientX: left + width / 2, clientY: top + height / 2 };
  surface.dispatchEvent(new WheelEvent("wheel", { deltaY, ctrlKey, ...at, bubbles: true, cancelable: true }));
  await new Promise(requestAnimationFrame);
  gaps.push(performance.now() - last);
  last = performance.now();
}
return gaps;
"""


def evaluate(page: Any, script: str, argument: object = None) -> Any:
    return page.evaluate(f"async (argument) => {{ {_PAINTED} {script} }}", argument)


def netron_seconds(browser: Any, model: Path) -> float:
    """From opening the page to the drawn graph. Starting Netron's server is not counted."""
    logging.getLogger("netron").disabled = True
    address = netron.start(str(model), address=("127.0.0.1", free_port()), browse=False)
    page, url = browser.new_page(viewport={"width": 1500, "height": 950}), f"http://127.0.0.1:{address[1]}"
    page.context.add_cookies([{"name": "consent", "value": "1", "url": url}])  # or a dialog waits for a click
    try:
        start = time.perf_counter()
        page.goto(url, wait_until="commit")
        page.wait_for_selector("body.default #canvas .node", state="attached", timeout=600_000)
        return time.perf_counter() - start
    finally:
        page.context.close()
        netron.stop(address)


def workbench_seconds(server: Server, browser: Any, model: Path, imported: bool) -> float:
    """From running the cell, in a new kernel and a new page, to the graph with its first proposal selected."""
    notebook = server.new_notebook(browser, f"draw{time.monotonic_ns()}")
    try:
        notebook.ask("1", before="from surgery import Editor" if imported else "")
        notebook.set_cell(f"import surgery\nsurgery.show({str(model)!r})")
        return float(evaluate(notebook.page, _FIRST_DRAWING)) / 1000
    finally:
        notebook.close()


def draw(server: Server, browser: Any, repeats: int) -> None:
    print("| Model | Netron | New kernel | Ratio | After the imports | Ratio | Goal |\n|---|---|---|---|---|---|---|")
    for name, goal in GOALS.items():
        model = corpus.path(name)
        rounds = [
            (
                netron_seconds(browser, model),
                *(workbench_seconds(server, browser, model, warm) for warm in (False, True)),
            )
            for _ in range(repeats)
        ]
        peer, cold, warm = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"| {name} | {peer:.1f} s | {cold:.1f} s | {cold / peer:.2f} | {warm:.1f} s | {warm / peer:.2f} | {goal} |"
        )


def approve(server: Server, browser: Any, repeats: int) -> None:
    notebook = server.new_notebook(browser, "approve")
    bench = notebook.run(f"import surgery\nsurgery.show({str(corpus.path('piper'))!r})")
    times = []
    for _ in range(5 * repeats):
        bench.get_by_text("Looking for more").wait_for(state="detached")
        bench.locator(".evidence .later[aria-busy=false]").wait_for()  # A reviewer reads the card first.
        times.append(evaluate(notebook.page, _APPROVE))
        bench.press("s")
    notebook.close()
    print(
        f"Approve to redrawn on piper: median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms (goal 250)"
    )


def large_model() -> onnx.ModelProto:
    """Residual blocks with a gate, all reading one mask."""
    nodes, x = [], "x"
    for block in range(LARGE // 5):
        a, b, c, d, e = (f"{name}{block}" for name in "abcde")
        steps = [("Softmax", [x], a), ("Tanh", [a], b), ("Mul", [a, b], c), ("Max", [c, "mask"], d), ("Add", [x, d], e)]
        nodes += [helper.make_node(op, inputs, [output], name=f"{op}_{block}") for op, inputs, output in steps]
        x = e
    *inputs, output = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 64]) for name in ("x", "mask", x)
    )
    return helper.make_model(
        helper.make_graph(nodes, "large", inputs, [output]), opset_imports=[helper.make_opsetid("", 17)]
    )


def frames(server: Server, browser: Any, repeats: int) -> None:
    onnx.save(large_model(), server.folder / "large.onnx")
    notebook = server.new_notebook(browser, "frames")
    bench = notebook.run("import surgery\nsurgery.show('large.onnx')")
    bench.locator(".main .node").first.wait_for()
    bench.get_by_role("button", name="Full screen").click()
    bench.locator(".minimap").click()
    notebook.page.wait_for_function("!document.querySelector('.surgery [aria-busy=true]')", timeout=600_000)
    if notebook.ask("[len(it.viewer.items), it.first_proposal is None]", "it = _._session.context") != [
        LARGE + 3,
        True,
    ]:
        raise RuntimeError("The page does not hold the whole graph.")
    pan, out, back = [(60, False)] * 100 * repeats, [(8, True)], [(-8, True)]
    gestures = {
        "pan, close up": pan,
        "zoom to a third, back and again": (out * 16 + back * 16) * repeats + out * 16,
        "pan at a third": pan,
        "zoom to the whole and back": out * 110 + back * 120,
    }
    for name, wheel in gestures.items():
        gaps = evaluate(notebook.page, _FRAMES, wheel)
        rate = 1000 / statistics.mean(gaps)
        print(f"{LARGE:,} nodes, {name}: {rate:.0f} frames a second (goal 30), worst {max(gaps):.0f} ms")
    notebook.close()


def main() -> None:
    parts = {"draw": draw, "approve": approve, "frames": frames}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, Server(home) as server, chromium() as browser:
        for name in [options.part] if options.part else parts:
            parts[name](server, browser, options.repeats)


if __name__ == "__main__":
    main()
