"""Upload a large model to JupyterLab behind a base URL, export it and download it: `python -m benchmarks.transfers`."""

import argparse
import filecmp
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.ui.jupyter import Server, chromium

WIDTH = 2500  # One layer's weight is then 25 MB.
COUNT_PROGRESS = """(root) => new MutationObserver(() => window.reports++)
  .observe(root.parentElement, {subtree: true, attributeFilter: ["value"]})"""


def large_model(megabytes: int) -> onnx.ModelProto:
    layers, rng = range(megabytes // 25), np.random.default_rng(0)
    weights = [(rng.random((WIDTH, WIDTH), np.float32) - 0.5) / 16 for _ in layers]
    x, y = (helper.make_tensor_value_info(f"x{at}", onnx.TensorProto.FLOAT, [1, WIDTH]) for at in (0, len(layers)))
    nodes = [helper.make_node("MatMul", [f"x{at}", f"w{at}"], [f"x{at + 1}"]) for at in layers]
    graph = helper.make_graph(
        nodes, "large", [x], [y], [numpy_helper.from_array(weights[at], f"w{at}") for at in layers]
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--one-file", action="store_true", help="keep the weights in the .onnx file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, Server(home, base_url="/user/ada/") as server, chromium() as browser:
        (mine := Path(home, "mine")).mkdir()
        onnx.save(large_model(options.megabytes), mine / "large.onnx", save_as_external_data=not options.one_file)
        notebook = server.new_notebook(browser)
        page, root = notebook.page, notebook.run("import surgery\nsurgery.show()")
        page.set_default_timeout(900_000)
        root.evaluate(COUNT_PROGRESS)

        def begin() -> float:
            page.evaluate("window.reports = 0")
            return time.perf_counter()

        def say(what: str, begun: float, pairs: list[tuple[Path, Path]]) -> None:
            seconds, reports = time.perf_counter() - begun, page.evaluate("window.reports")
            is_same = all(filecmp.cmp(*pair, shallow=False) for pair in pairs)
            print(f"{what}: {seconds:.0f} s, {reports} steps of progress, {'the same' if is_same else 'OTHER'} bytes")

        begun, files = begin(), list(mine.iterdir())
        root.get_by_label("Files to upload").set_input_files(files)
        root.locator(".main .node").first.wait_for(state="attached")
        uploaded = server.folder / "surgery-uploads/large"
        say("Upload and open", begun, [(file, uploaded / file.name) for file in files])

        root.get_by_role("button", name="Export", exact=True).click()
        (dialog := root.get_by_role("dialog")).get_by_role("button", name="Export", exact=True).click()
        dialog.get_by_text("Parity: pass").wait_for()
        largest, begun = max(server.folder.glob("large.fused.*"), key=lambda file: file.stat().st_size), begin()
        with page.expect_download() as download:
            dialog.get_by_role("button", name=f"Download {largest.name}", exact=True).click()
        say(f"Download {largest.name}", begun, [(download.value.path(), largest)])
        notebook.close()


if __name__ == "__main__":
    main()
