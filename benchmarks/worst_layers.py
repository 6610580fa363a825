"""Does `compare(lossy=True).worst` name the right layers? `python -m benchmarks.worst_layers [MODEL]`.

ONNX Runtime quantises the model again with some nodes left in float, and each file is scored on the test samples.
"""

import logging
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime import quantization

import surgery
from tests import corpus
from tests.corpus import tasks

COUNTS, CALIBRATION_FEEDS, RANDOM_CHOICES = (8, 16), 32, 3


def quantised(model, file, feeds, excluded=()):
    class Reader(quantization.CalibrationDataReader):
        remaining = iter(feeds)

        def get_next(self):
            return next(self.remaining, None)

    options = {"per_channel": True, "reduce_range": True, "activation_type": quantization.QuantType.QUInt8}
    ranges = file.with_name("ranges.json")  # calibrated once, for all choices
    quantization.quantize_static(
        model, file, Reader(), nodes_to_exclude=list(excluded), calibration_cache_path=ranges, **options
    )
    return file


def outputs(file, feeds):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(file, options)
    return (session.run(None, feed)[0] for feed in feeds)


def choices(model, found, count):
    """Each way to choose as many nodes."""
    graph = onnx.load(model).graph
    sizes = {weight.name: np.prod(weight.dims) for weight in graph.initializer}
    products = [node for node in graph.node if node.op_type in ("Conv", "MatMul", "Gemm")]
    heaviest = sorted(products, key=lambda node: -sizes.get(node.input[1], 0))
    noisiest = sorted(found.layers, key=lambda layer: -layer.own_noise)
    yield "`worst`", [layer.name for layer in found.worst(count)]
    yield "the most noise in their own result", [layer.name for layer in noisiest[:count]]
    yield "the first nodes", [node.name for node in graph.node if node.op_type != "Constant"][:count]
    yield "the first products", [node.name for node in products[:count]]
    yield "the last products", [node.name for node in products[-count:]]
    yield "the largest weights", [node.name for node in heaviest[:count]]
    for seed in range(RANDOM_CHOICES):
        yield "at random", np.random.default_rng(seed).choice([x.name for x in found.layers], count, replace=False)


def main(name="ppocr_v3_rec"):
    logging.disable(logging.WARNING)
    calibration, test = tasks.feeds(name, "calibration")[:CALIBRATION_FEEDS], tasks.feeds(name, "test")
    with tempfile.TemporaryDirectory() as folder:
        model, lossy = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        editor = surgery.open(corpus.path(name), opset=13)  # a scale for each channel needs it
        editor.approve_all()
        editor.export(model, inline=True, parity=False)
        wanted = list(outputs(model, test))

        def loss(excluded):
            got = outputs(quantised(model, lossy, calibration, excluded), test)
            return np.mean([tasks.TASKS[name].loss(*pair) for pair in zip(wanted, got, strict=True)])

        print(f"With none in float, the loss is {loss(()):.3f}.")
        start = time.perf_counter()
        found = surgery.compare(model, lossy, inputs=calibration, lossy=True)
        print(f"{found}\n\nThat took {time.perf_counter() - start:.0f} s.\n")
        for count in COUNTS:
            for way, nodes in choices(model, found, count):
                print(f"| {count} | {way} | {loss(nodes):.3f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
