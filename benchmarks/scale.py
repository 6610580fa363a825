"""How cost grows: with the number of nodes, and with 5 GB of weights.

python -m benchmarks.scale nodes [deep] [wide]
python -m benchmarks.scale weights
"""

import gc
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.processes import measure

STAGES = ("open", "scan", "approve all", "undo", "export")


def layers(count, width, weight, *, wide=False):
    """Linear, GELU and a residual Add, 8 nodes each: one after another, or all reading the input."""
    numbers = {"root": 2**0.5, "one": 1, "half": 0.5}
    weights = [numpy_helper.from_array(np.float32(value), name) for name, value in numbers.items()]
    nodes, total = [], "x"
    for i in range(count):
        weights += [weight(f"w{i}", (width, width)), weight(f"b{i}", (width,))]
        for op_type, inputs, output in [
            ("MatMul", ["x" if wide else total, f"w{i}"], "p"),
            ("Add", [f"p{i}", f"b{i}"], "h"),
            ("Div", [f"h{i}", "root"], "d"),
            ("Erf", [f"d{i}"], "e"),
            ("Add", [f"e{i}", "one"], "a"),
            ("Mul", [f"h{i}", f"a{i}"], "m"),
            ("Mul", [f"m{i}", "half"], "g"),
            ("Add", [total, f"g{i}"], "y"),
        ]:
            nodes.append(helper.make_node(op_type, inputs, [f"{output}{i}"]))
        total = f"y{i}"
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["B", "T", width]) for name in ("x", total))
    graph = helper.make_graph(nodes, "layers", [x], [y], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def stages(path, result):
    import surgery

    surgery.open(surgery.sample()).approve_all()  # so that no stage pays for imports
    marks = [time.process_time()]
    editor = surgery.open(path)
    out = Path(path).with_name("out.onnx")
    for stage in (
        lambda: None,
        lambda: editor.proposals,
        editor.approve_all,
        lambda: editor.undo(editor.steps[0]),
        lambda: editor.export(out, parity=False),
    ):
        stage()
        gc.collect()  # or the next stage would pay for this one's garbage
        marks.append(time.process_time())
    Path(result).write_text(json.dumps(np.diff(marks).tolist()))


def nodes(*shapes):
    rng = np.random.default_rng(0)

    def weight(name, shape):
        return numpy_helper.from_array(rng.normal(0, 0.1, shape).astype(np.float32), name)

    print(f"| Graph | {' | '.join(STAGES)} | peak memory |\n|---{'|---' * (len(STAGES) + 1)}|")
    for shape in shapes or ("deep", "wide"):
        rows = []
        for count in (5_000, 50_000):
            with tempfile.TemporaryDirectory() as folder:
                path, result = Path(folder, "model.onnx"), Path(folder, "times.json")
                onnx.save(layers(count // 8, 4, weight, wide=shape == "wide"), path)
                cost = measure([sys.executable, "-m", "benchmarks.scale", "stages", path, result])
                rows.append([*json.loads(result.read_text()), cost.megabytes])
            cells = [*(f"{seconds:.1f} s" for seconds in rows[-1][:-1]), f"{rows[-1][-1]:.0f} MB"]
            print(f"| {shape}, {count:,} nodes | {' | '.join(cells)} |", flush=True)
        print(f"| ratio | {' | '.join(f'{large / small:.1f}' for small, large in zip(*rows, strict=True))} |")


def show_fuse_export(path):
    import surgery

    bench = surgery.show(path)
    bench._repr_mimebundle_()
    bench.editor.approve_all()
    bench.editor.export(Path(path).with_name("out.onnx"), parity=False)


def fuse_and_check(path):
    import surgery

    editor = surgery.open(path, shapes={"x": [1, 4, 4096]})
    editor.approve_all()
    Path(path).with_name("verdict").write_text(str(editor.parity()))


def weights():
    """Eighty 64 MB matrices, each stored transposed, so that fusing has to derive every one of them."""
    width, rng = 4096, np.random.default_rng(0)
    noise = rng.normal(0, 0.01, width * width).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder, Path(folder, "weights").open("wb") as file:

        def weight(name, shape):
            tensor = onnx.TensorProto(name=name, dims=shape, data_type=1, data_location=onnx.TensorProto.EXTERNAL)
            data = noise[: np.prod(shape)] * np.float32(rng.uniform(0.5, 1))
            for key, value in {"location": "weights", "offset": file.tell(), "length": data.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(data.data)
            return tensor

        model = layers(80, width, weight)
        file.flush()
        for node in [node for node in model.graph.node if node.op_type == "MatMul"]:
            model.graph.node.append(helper.make_node("Transpose", [node.input[1]], [f"{node.input[1]}t"]))
            node.input[1] += "t"
        (path := Path(folder, "model.onnx")).write_bytes(model.SerializeToString())
        cost = measure([sys.executable, "-m", "benchmarks.scale", "show_fuse_export", path])
        written = Path(folder, "out.onnx.data").stat().st_size
        print(f"{file.tell() / 2**30:.1f} GB in, {written / 2**30:.1f} GB out")
        print(f"peak memory {cost.megabytes:.0f} MB, CPU time {cost.seconds:.0f} s")
        Path(folder, "out.onnx.data").unlink()
        cost = measure([sys.executable, "-m", "benchmarks.scale", "fuse_and_check", path])
        print(f"parity: peak memory {cost.megabytes:.0f} MB, CPU time {cost.seconds:.0f} s")
        print(Path(folder, "verdict").read_text())


if __name__ == "__main__":
    commands = {command.__name__: command for command in (nodes, weights, stages, show_fuse_export, fuse_and_check)}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
