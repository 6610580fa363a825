"""Print the ops that surgery and its peers leave in each model: `python -m benchmarks.op_counts [NAME ...]`.

Counts leave out Constant nodes and are taken with functions inlined. Surgery's result counts only if
`tests.corpus.score` finds it valid and equal to the original; a peer's need only load in ONNX Runtime. The peers'
counts are kept beside the models, by their versions.
"""

import argparse
import functools
import json
import sys
import tempfile
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path

import onnx
import onnx.inliner

from benchmarks import hub_models
from tests.corpus.build import FOLDER
from tests.corpus.feeds import FEEDS
from tests.corpus.score import census, score, session

PEERS = ("onnxslim", "onnxsim", "onnxscript")
ALL_FEEDS = FEEDS | hub_models.FEEDS
CACHE = FOLDER / "peer-counts.json"
NEWER_OPSET = {"piper": 21}  # ONNX Runtime has no kernels for the random ops of later opsets


def optimise(tool: str, source: Path, out: Path, opset: int | None) -> None:
    """Run one tool with its default settings. Of the peers, only onnxsim takes an opset."""
    if tool == "surgery":
        import surgery

        editor = surgery.open(source, opset=opset)
        editor.approve_all()
        editor.export(out, parity=False)
    elif tool == "onnxslim":
        import onnxslim

        onnx.save(onnxslim.slim(onnx.load(source)), out)
    elif tool == "onnxsim":
        import onnxsim

        onnx.save(onnxsim.simplify(onnx.load(source), target_opset_version=opset)[0], out)
    else:
        import onnxscript.optimizer

        onnx.save(onnxscript.optimizer.optimize(onnx.load(source)), out)


def _measure(tool: str, name: str, opset: int | None) -> int | None:
    if tool != "surgery":
        onnx.load(FOLDER / f"{name}.onnx")  # a file that onnx refuses, such as a hard link, is no peer's failure
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.onnx")
        try:
            optimise(tool, FOLDER / f"{name}.onnx", out, opset)
            if tool != "surgery":
                session(out, "off")
                return census(onnx.inliner.inline_local_functions(onnx.load(out))).total()
        except Exception as error:  # each tool raises errors of its own
            print(f"{tool} failed on {name}: {error!r:.200}", file=sys.stderr)
            return None
        result = score(name, out, ALL_FEEDS[name])
    return result["flat_ops"] if result["ok"] else None


@functools.cache
def _worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"))


def count(tool: str, name: str, opset: int | None) -> int | None:
    """The ops that a tool leaves, or None if it fails or its result is wrong. A crash ends only the worker."""
    try:
        return _worker().submit(_measure, tool, name, opset).result()
    except BrokenExecutor:
        _worker.cache_clear()
        return None


def _cached() -> dict:
    return json.loads(CACHE.read_text("utf-8"))["counts"] if CACHE.exists() else {}


def peer_count(tool: str, name: str, opset: int | None) -> int | None:
    file = (FOLDER / f"{name}.onnx").stat()
    key = f"{name} {file.st_size} {file.st_mtime_ns} {tool} {version(tool)} {opset}"
    if key not in _cached():
        found = count(tool, name, opset)
        CACHE.write_text(json.dumps({"version": 1, "counts": _cached() | {key: found}}, indent=1), "utf-8")
    return _cached()[key]


def row(name: str, *, peers_only: bool) -> list[object]:
    model = onnx.load(FOLDER / f"{name}.onnx", load_external_data=False)
    own = next(entry.version for entry in model.opset_import if not entry.domain)
    newer = NEWER_OPSET.get(name, 23)
    peers = [peer_count(tool, name, None) for tool in PEERS]
    best = min(filter(None, [*peers, peer_count("onnxsim", name, newer)]), default=None)
    ours = ["", ""] if peers_only else [count("surgery", name, opset) for opset in (None, newer)]
    return [name, own, census(model).total(), *peers, ours[0], best, ours[1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(ALL_FEEDS)}; by default all")
    parser.add_argument("--peers-only", action="store_true", help="leave surgery's columns empty")
    options = parser.parse_args()
    names = options.names or list(ALL_FEEDS)
    if unknown := [name for name in names if name not in ALL_FEEDS]:
        parser.error(f"unknown: {', '.join(unknown)}")
    if missing := [name for name in names if not (FOLDER / f"{name}.onnx").exists()]:
        parser.error(f"not built: {', '.join(missing)}. Run `python dev.py corpus`, or see benchmarks/hub_models.py.")
    print(", ".join(f"{tool} {version(tool)}" for tool in PEERS), end="\n\n")
    print(f"| Model | Opset | Original | {' | '.join(PEERS)} | surgery | Best peer, either opset | surgery, opset 23 |")
    print("|---" + "|--:" * 8 + "|")
    for name in names:
        cells = ("fails" if cell is None else str(cell) for cell in row(name, peers_only=options.peers_only))
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
