"""Print each model's latency after tuning, and after the peers: `python -m benchmarks.latency [NAME ...]`.

Each figure is `tests.corpus.score`'s: CPU time over the original's, with one thread and ONNX Runtime's own optimisation
on. A result counts only if the scorer finds it equal to the original.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnx

from benchmarks.op_counts import optimise
from tests.corpus import NAMES, path
from tests.corpus.feeds import FEEDS
from tests.corpus.score import AMPLIFYING, TOLERANCE, census, error, latency

PEERS = ("onnxslim", "onnxsim", "transformers")
MODEL_TYPES = {
    "minilm": "bert",
    "minilm_int8": "bert",
    "vit_opset13": "vit",
    "vit_dynamo": "vit",
    "llama_small": "gpt2",
}


def run_peer(tool: str, name: str, out: Path) -> None:
    if tool != "transformers":
        optimise(tool, path(name), out, None)
        return
    from onnxruntime.transformers import optimizer

    logging.disable()
    onnx.save(optimizer.optimize_model(onnx.load(path(name)), MODEL_TYPES[name], opt_level=0).model, out)


def ratio(name: str, edited: Path, seconds: float) -> str:
    feeds = FEEDS[name](np.random.default_rng(0))
    try:
        if error(path(name), edited, feeds[-1:]) > AMPLIFYING.get(name, TOLERANCE):
            return "wrong"
        return f"{latency(path(name), edited, feeds[0], 'on', seconds):.2f}"
    except Exception:  # the runtime's errors share no narrower base class
        return "fails"


def peer(tool: str, name: str, out: Path, seconds: float) -> str:
    if tool == "transformers" and name not in MODEL_TYPES:
        return ""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        try:
            pool.submit(run_peer, tool, name, out).result()
        except Exception:  # each tool raises errors of its own, or crashes
            return "fails"
    return ratio(name, out, seconds)


def tuned(name: str, out: Path, budget: float) -> str:
    """Run the command as a user would, on the feed that the scorer times. Returns its verdict and what it left out."""
    np.savez(inputs := out.with_suffix(".npz"), **FEEDS[name](np.random.default_rng(0))[0])
    flags = ["--target", "onnxruntime", "--tune", "--tune-budget", str(budget), "--inputs", inputs, "--no-parity"]
    command = [sys.executable, "-m", "surgery", "fuse", path(name), "-o", out, *flags]
    lines = subprocess.run(command, capture_output=True, text=True, check=False).stdout.splitlines()
    verdict = next((line.rpartition(" ")[2].rstrip(".") for line in lines if line.startswith("Kept:")), "")
    return f"{verdict} | " + ", ".join(line.split()[2].rstrip(":") for line in lines if line.startswith("Left out"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; by default all")
    parser.add_argument("--budget", type=float, default=60, help="seconds for tuning each model")
    parser.add_argument("--seconds", type=float, default=5, help="for each ratio")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"unknown: {', '.join(unknown)}")
    print(", ".join(f"{tool} {version(tool)}" for tool in ("onnxruntime", "onnxslim", "onnxsim")), end="\n\n")
    print("| Model | surgery | onnxslim | onnxsim | Transformer optimiser | Our ops | Parity | Tuning left out |")
    print("|---" + "|--:" * 5 + "|---|---|")
    for name in options.names or NAMES:
        with tempfile.TemporaryDirectory() as folder:
            left_out = tuned(name, ours := Path(folder, "tuned.onnx"), options.budget)
            cells = [ratio(name, ours, options.seconds)]
            cells += [peer(tool, name, Path(folder, f"{tool}.onnx"), options.seconds) for tool in PEERS]
            ops = census(onnx.load(ours, load_external_data=False)).total() if ours.exists() else ""
        print(f"| `{name}` | {' | '.join(cells)} | {ops} | {left_out} |", flush=True)


if __name__ == "__main__":
    main()
