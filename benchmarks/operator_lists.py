"""Hold a target's obstacles against the real tool: `python -m benchmarks.operator_lists tensorrt|ncnn [OP ...]`.

Each node test of the onnx package is a one-op model. All its inputs but the first become weights, as they mostly are in
real models, and every proposal is approved. TensorRT then has to parse it; for ncnn, pnnx has to convert it and ncnn
has to give the test's outputs. A disagreement is a test that fails with no obstacle, or works with a blocking one.
"""

import argparse
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx

import surgery
from surgery import graph, targets
from surgery.editor import store_of
from surgery.run.failure import Failure
from surgery.run.runner import Runner
from surgery.run.scratch import temporary_folder
from surgery.targets.compiler import CompiledTarget
from surgery.targets.rig import NOT_RUN, rig
from surgery.targets.target import Target


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    feed: dict[str, np.ndarray]
    outputs: list[np.ndarray]


def cases() -> Iterator[Case]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        tests = collect_testcases(None)
    for test in tests:
        inputs, outputs = ([_array(each) for each in part] for part in test.data_sets[0])
        if len(test.model.graph.node) > 1 or "_expanded" in test.name or test.model.graph.node[0].domain:
            continue
        if not inputs or not all(isinstance(each, np.ndarray) for each in (*inputs, *outputs)):
            continue
        model = onnx.ModelProto.FromString(test.model.SerializeToString())
        for info, array in zip(model.graph.input[1:], inputs[1:], strict=False):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, info.name))
        del model.graph.input[1:]
        yield Case(test.name.removeprefix("test_"), model, {model.graph.input[0].name: inputs[0]}, outputs)


def _array(value: object) -> object:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def opened(case: Case, target: Target) -> surgery.Editor | None:
    """The case at an opset that the target takes, or None if it has no form there or leaves nothing to compute."""
    opset = min(max(case.model.opset_import[0].version, target.opsets[0]), target.opsets[-1])
    try:
        editor = surgery.open(case.model, target=target.name, opset=opset)
    except surgery.SurgeryError:
        return None
    editor.approve_all()
    return editor if {node.op for node in editor.nodes()} - {"Constant", "Identity", "Shape", "Size"} else None


def fault(case: Case, editor: surgery.Editor, target: Target, runner: Runner) -> str:
    """What goes wrong in the real tool; empty if nothing does."""
    model = target.finish(graph.clone(store_of(editor).model))
    if isinstance(target, CompiledTarget):
        from surgery.targets.tensorrt.builder import parse

        with temporary_folder() as folder:
            refusals = runner.call(parse, graph.save(model, folder / "m.onnx")[0])
        return refusals.message if isinstance(refusals, Failure) else next((each.reason for each in refusals), "")
    with rig(target, runner) as on:
        try:
            results = on.stage.run(on.stage.load(on.deploy(model, on.save(model)[0], [case.feed])), case.feed)
        except NOT_RUN as error:
            return str(error)
    for want, got in zip(case.outputs, results.values(), strict=True):
        if want.squeeze().shape != got.squeeze().shape:
            return f"gives the shape {got.shape} for {want.shape}"
        if not np.allclose(got.squeeze(), want.squeeze().astype(np.float32), rtol=1e-3, atol=1e-4, equal_nan=True):
            return "gives other numbers"
    return ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=["tensorrt", "ncnn"])
    parser.add_argument("ops", nargs="*", metavar="OP", help="by default all")
    options = parser.parse_args()
    target, counts = targets.load(options.target), Counter()
    with Runner() as runner:
        for case in cases():
            if options.ops and case.model.graph.node[0].op_type not in options.ops:
                continue
            if (editor := opened(case, target)) is None:
                counts["are left out"] += 1
                continue
            found, blocking = fault(case, editor, target, runner), [each for each in editor.obstacles if each.blocking]
            if found and not editor.obstacles:
                counts["fail with no obstacle"] += 1
                print(f"{case.name}: no obstacle, but: {found}", flush=True)
            elif blocking and not found:
                counts["work with an obstacle"] += 1
                print(f"{case.name}: works, but: {blocking[0].reason}", flush=True)
            else:
                counts["agree"] += 1
    print(f"Of {counts.total()} tests, {', '.join(f'{count} {what}' for what, count in counts.most_common())}.")


if __name__ == "__main__":
    main()
