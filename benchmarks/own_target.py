"""Port reference models to a chip with 22 common ops: `python -m benchmarks.own_target [NAME ...]`.

Every proposal is approved, approximations too. The written file is then read without surgery.
"""

import argparse
import tempfile
from pathlib import Path

import onnx

import surgery
from tests.corpus import path

OPS = """
    Conv ConvTranspose MatMul Add Sub Mul Div Sqrt Relu Clip Sigmoid Tanh Softmax MaxPool AveragePool GlobalAveragePool
    ReduceMean Resize Reshape Transpose Concat Slice
"""
NPU = surgery.Target("npu", OPS, max_rank=4, opset=13, ir_version=7, static=True)
SHAPES = {
    "ppocr_v3_det": {"x": [1, 3, 320, 320]},
    "ppocr_v3_rec": {"x": [1, 3, 48, 320]},
    "regnet_y": {"pixel_values": [1, 3, 224, 224]},
    "vit_opset13": {"pixel_values": [1, 3, 224, 224]},
    "vit_dynamo": {},
}


def row(name: str, file: Path) -> list[object]:
    editor = surgery.open(path(name), target=NPU)
    if SHAPES[name]:
        editor.set_shape(SHAPES[name])
    obstacles = len(editor.obstacles)
    editor.approve_all()
    for proposal in [each for each in editor.proposals if each.rule.startswith("approximate-")]:
        editor.approve(proposal)
    editor.approve_all()
    report = editor.export(file)
    graph = onnx.shape_inference.infer_shapes(onnx.load(file), strict_mode=True).graph
    return [
        obstacles,
        sum(step.rule.startswith("lower-") for step in editor.steps),
        sum(step.rule.startswith("approximate-") for step in editor.steps),
        sum(node.op_type not in OPS.split() for node in graph.node),
        max(len(info.type.tensor_type.shape.dim) for info in graph.value_info),
        report.verdict,
        f"{max(output.error or 0 for output in report.outputs):.1e}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(SHAPES)}; by default all")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SHAPES):
        parser.error(f"unknown: {', '.join(unknown)}")
    print("| Model | Obstacles | Lowered | Approximated | Ops off the list | Highest rank | Parity | Error |")
    print("|---|--:|--:|--:|--:|--:|---|--:|")
    for name in options.names or SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            print(f"| `{name}` | {' | '.join(map(str, row(name, Path(folder, 'm.onnx'))))} |", flush=True)


if __name__ == "__main__":
    main()
