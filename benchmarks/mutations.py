"""How many wrong edits parity catches and locates with no inputs given, beside the peers' own checks.

    python -m benchmarks.mutations [--scale 0.2] [--no-peers] [--json FILE] [MODEL ...]

An edit counts if the reference feeds show any change of the outputs in plain ONNX Runtime. It is checked twice:
as a step of an Editor, and as a second file whose inner names are all scrambled. It is located if the first
failure is its step, or a region that names the edited node first or holds it among at most 10 ops a side.
"""

import argparse
import contextlib
import io
import itertools
import json
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import surgery
from benchmarks.mutants import Mutant, mutants
from surgery import graph
from surgery.graph.runtime import session
from surgery.parity.comparison import examine_pair
from surgery.run.baseline import Baseline
from surgery.run.capture import Capture
from surgery.run.program import Program
from surgery.run.reading import read
from surgery.run.runner import Runner
from tests import corpus
from tests.corpus.feeds import FEEDS

# Mostly the small models, which keeps a run short.
COUNTS = {
    "silero_vad": 72,
    "ppocr_cls": 80,
    "ppocr_v3_det": 64,
    "llama_small": 28,
    "ppocr_v3_rec": 20,
    "minilm_int8": 16,
    "minilm": 12,
    "regnet_y": 6,
    "piper": 4,
    "vit_dynamo": 1,
    "vit_opset13": 1,
}
LARGEST_REGION = 10
MODES = {"step": "Step", "compare": "`compare`"}


Check = Callable[[onnx.ModelProto], bool]  # whether an edited model agrees with the original


def onnxslim_check(original: onnx.ModelProto, shapes: dict) -> Check:
    from onnxslim.utils import check_onnx, check_result, onnxruntime_inference

    feed, wanted, _ = check_onnx(original)
    return lambda edited: check_result(wanted, onnxruntime_inference(edited, feed)[0])


def onnxsim_check(original: onnx.ModelProto, shapes: dict) -> Check:
    """It does not check a dynamic model without shapes, so it alone gets them."""
    from onnxsim.model_checking import compare

    return lambda edited: compare(edited, original, n_times=1, input_shapes=shapes, verbose=False)


def polygraphy_check(original: onnx.ModelProto, shapes: dict) -> Check:
    from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
    from polygraphy.comparator import Comparator, RunResults

    def results(model: onnx.ModelProto, name: str) -> list:
        return list(Comparator.run([OnnxrtRunner(SessionFromOnnx(model.SerializeToString()), name=name)]).items())

    wanted = results(original, "original")
    return lambda edited: bool(Comparator.compare_accuracy(RunResults([*wanted, *results(edited, "edited")])))


PEERS = {"onnxslim": onnxslim_check, "onnxsim": onnxsim_check, "Polygraphy": polygraphy_check}


def quietly(function: Callable, *arguments: object) -> Any:
    """The result, or None if it raises."""
    np.random.seed(0)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        try:
            return function(*arguments)
        except Exception:  # each tool and the runtime raise their own kinds
            return None


def working_peers(original: onnx.ModelProto, feed: dict) -> dict[str, Check]:
    """The checks that accept the model against itself."""
    shapes = {name: list(value.shape) for name, value in feed.items()}
    checks = {name: quietly(prepare, original, shapes) for name, prepare in PEERS.items()}
    return {name: check for name, check in checks.items() if check and quietly(check, original)}


def outputs(model: onnx.ModelProto, feeds: list[dict]) -> Iterator[bytes | None]:
    runtime = session(model.SerializeToString())
    for feed in feeds:
        try:
            yield b"".join(array.tobytes() for array in runtime.run(None, feed))
        except Exception:
            yield None


def scramble(model: onnx.ModelProto, rng: random.Random) -> dict[str, str]:
    """Deal the inner tensors' and nodes' names out anew, so that they lie. Returns each node's former name."""

    def bodies(body: onnx.GraphProto) -> list[onnx.GraphProto]:
        inner = (a.g for node in body.node for a in node.attribute if a.HasField("g"))
        return [body, *itertools.chain.from_iterable(map(bodies, inner))]

    graphs = bodies(model.graph)
    nodes = [node for body in graphs for node in body.node]
    kept = {"", *(value.name for value in model.graph.output)}
    names = sorted({name for node in nodes for name in node.output} - kept)
    dealt = dict(zip(names, rng.sample(names, len(names)), strict=True))
    former = {}
    for index, node in enumerate(nodes):
        former[f"n{index}"], node.name = node.output[0], f"n{index}"
        node.input[:], node.output[:] = ([dealt.get(name, name) for name in side] for side in (node.input, node.output))
    for body in graphs:
        del body.value_info[:]
        for value in body.output:
            value.name = dealt.get(value.name, value.name)
    return former


def candidates(runner: Runner, program: Program, feed: dict, rng: random.Random) -> list[Mutant]:
    """In a seeded order that takes the kinds in turn."""
    shapes: dict[str, tuple[int, ...]] = {}
    Capture(program, [feed]).sweep(runner, lambda name, _, value: shapes.update({name: value.shape}), keep=False)
    by_kind: dict[str, list[Mutant]] = {}
    for mutant in mutants(program, shapes):
        by_kind.setdefault(mutant.kind, []).append(mutant)
    groups = [rng.sample(group, len(group)) for group in rng.sample(list(by_kind.values()), len(by_kind))]
    return [mutant for turn in itertools.zip_longest(*groups) for mutant in turn if mutant]


def run(name: str, count: int, with_peers: bool, seed: int) -> Iterator[dict]:
    path, rng, feeds = corpus.path(name), random.Random(f"{name} {seed}"), FEEDS[name](np.random.default_rng(0))
    program = read(graph.load(path), inline=True)
    subject = Baseline(program, [], {}, 0)  # the original's half of `surgery.compare`, done once for all its edits
    with Runner() as runner:
        chosen = candidates(runner, program, feeds[0], rng)[: 3 * count + 10]
    editor = surgery.open(path, rules=[mutant.rule(f"mutant-{n}") for n, mutant in enumerate(chosen)])
    original = editor.to_proto()
    wanted, peers = list(outputs(original, feeds[::-1])), working_peers(original, feeds[-1]) if with_peers else {}
    for number, mutant in enumerate(chosen):
        if not count:
            return
        editor.undo()
        try:
            step = editor.approve(f"mutant-{number}@{mutant.node.outputs[0]}")
        except surgery.SurgeryError:  # the engine refuses a result of another shape
            continue
        edited = editor.to_proto()
        if all(want == got for want, got in zip(wanted, outputs(edited, feeds[::-1]), strict=True)):
            continue
        count -= 1
        as_step = editor.parity().to_dict()
        row = {"model": name, "kind": mutant.kind, "node": str(mutant.node), "step": as_step["verdict"]}
        row["step located"] = (as_step["first_failure"] or {}).get("id") == step.id
        row |= {peer: not quietly(check, edited) for peer, check in peers.items()}
        made = {port.name for each in step.changes[0].after.ops for port in each.outputs}
        former = scramble(edited, rng)
        with Runner() as runner:
            found = examine_pair(runner, subject, read(graph.load(edited), inline=True), None)
        row["compare"], row["reason"], _ = found.verdict()
        region = found.first_failure.evidence if found.first_failure else None
        row["compare located"] = False
        if region:
            named = None if max(len(region.nodes), len(region.edited_nodes)) <= LARGEST_REGION else 1
            new = any(former.get(node) in made for node in region.edited_nodes[:named])
            row["compare located"] = new or mutant.node.name in region.nodes[:named]
        yield row


def table(rows: list[dict], key: str, modes: list[str], peers: list[str]) -> str:
    columns = ["Edits", *(text for mode in modes for text in (f"{MODES[mode]}: fails", "located", "passes")), *peers]
    lines = [f"| {key.capitalize()} | {' | '.join(columns)} |", "|---" * (len(columns) + 1) + "|"]
    for label in [*Counter(row[key] for row in rows), None]:
        group = [row for row in rows if label in (None, row[key])]
        cells = [str(len(group))]
        for mode in modes:
            verdicts = Counter(row[mode] for row in group)
            cells += map(str, (verdicts["fail"], sum(row[f"{mode} located"] for row in group), verdicts["pass"]))
        for peer in peers:
            ran = [row[peer] for row in group if peer in row]
            cells.append(f"{sum(ran)} of {len(ran)}" if ran else "does not run")
        lines.append(f"| {label or '**All**'} | {' | '.join(cells)} |")
    return "\n".join(lines)


def main(description: str, counts: dict[str, int], run: Callable[..., Iterator[dict]], modes: list[str]) -> None:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(counts))
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the number of edits")
    parser.add_argument("--seed", type=int, default=0, help="chooses the edits")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument(
        "--json", type=Path, help="keep every edit's result here; models that it holds are not run again"
    )
    arguments = parser.parse_args()
    rows = json.loads(arguments.json.read_text()) if arguments.json and arguments.json.exists() else []
    for name in [name for name in arguments.models if all(row["model"] != name for row in rows)]:
        start = time.monotonic()
        for row in run(name, max(1, round(counts[name] * arguments.scale)), not arguments.no_peers, arguments.seed):
            rows.append(row)
            if not all(row[f"{mode} located"] for mode in modes):
                print(f"missed: {row}", flush=True)
        print(f"{name}: {len(rows)} edits so far, {time.monotonic() - start:.0f} s", flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps(rows, indent=1))
    peers = [] if arguments.no_peers else list(PEERS)
    print(table(rows, "kind", modes, peers), table(rows, "model", modes, peers), sep="\n\n")


if __name__ == "__main__":
    main(__doc__, COUNTS, run, list(MODES))
