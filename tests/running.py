"""Run and check edited models without the product's code."""

import numpy as np
import onnx
import onnxruntime as ort


def session(proto):
    onnx.checker.check_model(proto, full_check=True)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])


def run(model, **feed):
    """The outputs of a ModelProto or an Editor by name, once it has passed ONNX's full check."""
    proto = model if isinstance(model, onnx.ModelProto) else model.to_proto()
    return dict(zip(names(proto.graph.output), session(proto).run(None, feed), strict=True))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def names(entries):
    return [entry.name for entry in entries]


def shape_of(info):
    return [d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in info.type.tensor_type.shape.dim]


def as_bytes(editor):
    return editor.to_proto().SerializeToString()
