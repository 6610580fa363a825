"""Seeded random graphs, which must keep their results when everything is approved.

    python -m tests.rules.random_graphs 20000 [--first SEED] [--keep FOLDER]

A graph chains blocks from `cases/*.onnxtxt` and random runs of ops, is mutated, and may move into the body of an If,
Loop or Scan. Before surgery sees it, it is drawn again unless ONNX Runtime runs it, its results are finite, and they
stay well within the tolerance when the inputs move by a rounding error. On every fourth graph of a long run, a
second run must also find nothing. A graph that misses the tolerance is counted apart, as off by rounding, where
the original's results move as far when its inputs move by four rounding errors of the number 1.
"""

import argparse
import bisect
import functools
import gc
import importlib.metadata
import random
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

import surgery
from tests import judge
from tests.rules import test_cases
from tests.rules.mutations import MUTATIONS, into_body
from tests.rules.walks import Walk

LARGEST_BLOCK = 20_000  # bytes
MOST_ELEMENTS = 100_000
ROUNDING = "off by rounding"


@functools.cache
def blocks():
    models = [test_cases.load(text) for text in test_cases.CASES.values() if "Random" not in text]
    return [
        model
        for model in models
        if model.ByteSize() < LARGEST_BLOCK and model.ir_version >= 4 and not model.functions and model.graph.input
    ]


@np.errstate(all="ignore")
def draw(seed):
    """The model for a seed, and the opset to open it at."""
    rng = random.Random(seed)
    while True:
        model = _chain(rng)
        for mutate in rng.choices(MUTATIONS, k=rng.choice([0, 1, 1, 2, 3])):
            mutate(model, rng)
        if not _declare_outputs(model):
            continue
        if rng.random() < 0.25:
            into_body(model, rng)
            if not _declare_outputs(model):
                continue
        # ONNX Runtime runs some float64 ops at one opset and not at another.
        double = any(value.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE for value in model.graph.input)
        return model, 23 if _opset(model) < 23 and not double and rng.random() < 0.2 else None


def _opset(model):
    return next(entry.version for entry in model.opset_import if not entry.domain)


def _shape(value):
    return [dim.dim_value or None for dim in value.type.tensor_type.shape.dim]


def _chain(rng):
    model = onnx.ModelProto()
    if from_block := rng.random() < 0.6:
        model.CopyFrom(rng.choice(blocks()))
    else:
        sizes = [rng.choice([1, 2, 3, 4, 4, 6, 8, f"d{axis}", f"d{axis}"]) for axis in range(rng.randint(2, 4))]
        x = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, sizes)
        opset = onnx.helper.make_opsetid("", rng.choice([11, 13, 15, 18, 21]))
        model = onnx.helper.make_model(onnx.helper.make_graph([], "g", [x], [x]), opset_imports=[opset], ir_version=10)
    graph, last = model.graph, model.graph.output[0]
    for part in range(rng.choice([0, 1, 1, 2]) if from_block else rng.randint(1, 2)):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(last.type.tensor_type.elem_type)
        if dtype.kind != "f" or not _shape(last) or _opset(model) < 11:
            break
        if (from_block or part) and rng.random() < 0.5:
            _append_block(model, rng, f"b{part}_")
        else:
            walk = Walk(graph, _opset(model), rng, dtype, f"w{part}_")
            name, shape = walk.run(last.name, _shape(last), rng.randint(2, 7))[-1]
            last.CopyFrom(onnx.helper.make_tensor_value_info(name, last.type.tensor_type.elem_type, shape))
    return model


def _socket(model, value):
    """What must agree between a tensor and a block's input. Attributes became inputs at opsets 11, 13 and 18."""
    return bisect.bisect([11, 13, 18], _opset(model)), value.type.tensor_type.elem_type, len(_shape(value))


@functools.cache
def _blocks_for(socket):
    return [(block, _shape(x)) for block in blocks() if _socket(block, x := block.graph.input[0]) == socket]


def _append_block(model, rng, prefix):
    """Feed the model's first output to a block that can take it."""
    graph, last = model.graph, model.graph.output[0]
    have, offered = _shape(last), _blocks_for(_socket(model, last))
    if choices := [block for block, shape in offered if all(a in (None, b) for a, b in zip(shape, have, strict=True))]:
        block = onnx.compose.add_prefix_graph(rng.choice(choices).graph, prefix)
        graph.node.append(onnx.helper.make_node("Identity", [last.name], [block.input[0].name]))
        graph.node.extend(block.node)
        graph.initializer.extend(block.initializer)
        graph.input.extend(block.input[1:])
        last.CopyFrom(block.output[0])
        graph.output.extend(block.output[1:])


def _declare_outputs(model):
    """Give the outputs the types and ranks that they turn out to have. False if the model is no fair test."""
    for output in model.graph.output:
        output.ClearField("type")
    try:
        session = judge.session(model)
        runs = [(feed, session.run(None, feed)) for feed in judge.feeds(model)]
        for output, *arrays in zip(model.graph.output, *(results for _, results in runs), strict=True):
            (rank,) = {array.ndim for array in arrays}
            dtype = onnx.helper.np_dtype_to_tensor_dtype(arrays[0].dtype)
            output.type.CopyFrom(onnx.helper.make_tensor_type_proto(dtype, [None] * rank))
        onnx.checker.check_model(model, full_check=True)
        return bool(model.graph.node) and all(_is_stable(session, feed, results) for feed, results in runs)
    except Exception:  # ONNX Runtime's errors share no narrower class
        return False


def _moved(feed, size):
    """The feed with each float moved up or down by the rounding error of a number of that size."""
    rng, moved = np.random.default_rng(0), dict(feed)
    for name, array in feed.items():
        if array.dtype.kind == "f":
            error = np.finfo(array.dtype).eps * rng.choice([-1, 1], array.shape)
            moved[name] = np.asarray(array + size(array) * error, array.dtype)
    return moved


def _is_stable(session, feed, results):
    for want, got in zip(results, session.run(None, _moved(feed, abs)), strict=True):
        rtol, atol = judge.TOLERANCES.get(want.dtype.name, (0, 0))
        want, got = want.astype(float), got.astype(float)
        if want.size > MOST_ELEMENTS or not np.isfinite(want).all() or not np.allclose(got, want, rtol / 4, atol / 4):
            return False
    return True


def check(model, opset, *, twice=True):
    """The rules that were applied, and what went wrong, if anything."""
    editor = surgery.open(model, opset=opset)
    applied = {step.rule for step in editor.approve_all()}
    edited = editor.to_proto()
    if editor.rule_errors:
        return applied, f"rule: {editor.rule_errors}"
    if fault := judge.same(model, edited):
        return applied, ROUNDING if fault.startswith("results") and _is_rounding(model, edited) else fault
    left = [proposal for proposal in surgery.open(edited).proposals if proposal.exact] if twice else []
    return applied, f"second run: {left}" if left else None


def _is_rounding(model, edited):
    """Whether the results differ no more than the original's do when its inputs move by four roundings of 1."""
    original, candidate = judge.session(model), judge.session(edited)
    for feed in judge.feeds(model):
        moved = original.run(None, _moved(feed, lambda array: 4 * np.maximum(abs(array), 1)))
        for want, near, got in zip(original.run(None, feed), moved, candidate.run(None, feed), strict=True):
            if want.shape != got.shape or (want.dtype.kind != "f" and not np.array_equal(want, got)):
                return False
            rtol, atol = judge.TOLERANCES.get(want.dtype.name, (0, 0))
            want, near, got = (array.astype(float) for array in (want, near, got))
            if not np.allclose(got, want, rtol, atol + abs(near - want).max(initial=0)):
                return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where to save the graphs that fail")
    options = parser.parse_args()
    importlib.metadata.entry_points = functools.cache(importlib.metadata.entry_points)  # a third of each `open`
    gc.set_threshold(50_000)
    rules, changed, rounded, failed = Counter(), 0, 0, 0
    for done, seed in enumerate(range(options.first, options.first + options.count), 1):
        model, opset = draw(seed)
        try:
            applied, fault = check(model, opset, twice=seed % 4 == 0)
        except Exception as error:  # one crash must not hide the rest
            applied, fault = set(), f"raised {error!r}"
        rules.update(applied)
        if fault == ROUNDING:
            rounded, fault = rounded + 1, None
        changed, failed = changed + bool(applied), failed + bool(fault)
        if fault:
            print(f"seed {seed}, opset {opset}, {sorted(applied)}: {fault[:300]}", flush=True)
        if fault and options.keep:
            options.keep.mkdir(parents=True, exist_ok=True)
            onnx.save(model, options.keep / f"{seed}.onnx")
        if done % 500 == 0 or done == options.count:
            print(f"{done:,} graphs, {changed:,} rewritten, {rounded} off by rounding, {failed} failed", flush=True)
    print("Graphs for each rule:", dict(rules.most_common()))
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
