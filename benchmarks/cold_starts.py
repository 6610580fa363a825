"""Start `surgery lab` again and again, and count the starts that draw the workbench with no reload.

`python -m benchmarks.cold_starts`. Each start has new Jupyter folders and a new browser.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import psutil
from playwright.sync_api import Error

from tests.ui import jupyter
from tests.ui.jupyter import Server, chromium, new_page


def start_once() -> tuple[str, float]:
    """How the start went, and its seconds from the command to the drawing."""
    begun = time.perf_counter()
    with tempfile.TemporaryDirectory() as home, Server(home, ("surgery", "lab")) as server, chromium() as browser:
        page, errors = new_page(browser)
        try:
            page.goto(f"{server.url}/?token={server.token}")
            page.locator(".surgery .main .node").first.wait_for(state="attached")
            seconds = time.perf_counter() - begun
            if page.locator(".Toastify__toast").count() or "Traceback" in server.log.read_text():
                return "drawn, with a pop-up or a traceback", seconds
            return "drawn at the second look" if any("model not found" in each for each in errors) else "drawn", seconds
        except Error:
            return f"not drawn: {page.locator('.jp-OutputArea').all_inner_texts()}", time.perf_counter() - begun


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=40)
    parser.add_argument("--busy", type=int, default=psutil.cpu_count(), help="processes that keep a core busy")
    parser.add_argument("--at-once", type=int, default=1, help="starts that run side by side")
    options = parser.parse_args()
    jupyter.PATIENCE = 900  # A slow start is no failed one.
    results = []
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(options.at_once) as pool:
        for _ in range(options.busy):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
        psutil.cpu_percent()
        for start in as_completed([pool.submit(start_once) for _ in range(options.starts)]):
            results.append(start.result())
            print(f"{len(results)}: {results[-1][0]}, {results[-1][1]:.0f} s", flush=True)
        load = psutil.cpu_percent()
    outcomes, seconds = zip(*results, strict=True)
    recovered = outcomes.count("drawn at the second look")
    drawn = outcomes.count("drawn") + recovered
    print(f"{drawn} of {options.starts} drew, {recovered} of them after ipywidgets had given up.")
    print(f"Median {statistics.median(seconds):.0f} s, with the cores {load:.0f}% busy.")
    return int(drawn < options.starts)


if __name__ == "__main__":
    sys.exit(main())
