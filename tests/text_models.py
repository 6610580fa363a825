"""Small models written in ONNX text."""

import numpy as np
import onnx


def model(text, *, opset=17, weights=""):
    """Parse a model, whose header may be left out. The inputs named in `weights` become seeded random initializers.

    A `+` after a name keeps that weight positive, as a variance must be.
    """
    if "ir_version" not in text:
        ir_version = max(8, onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)]))
        text = f'<ir_version: {ir_version}, opset_import: ["" : {opset}]>\n{text}'
    proto = onnx.parser.parse_model(text)
    rng = np.random.default_rng(0)
    for entry in weights.split():
        (info,) = [info for info in proto.graph.input if info.name == entry.rstrip("+")]
        tensor_type = info.type.tensor_type
        shape = [dim.dim_value for dim in tensor_type.shape.dim]
        values = rng.uniform(0.5, 1.5, shape) if entry.endswith("+") else rng.normal(0, 0.5, shape)
        array = np.asarray(values, onnx.helper.tensor_dtype_to_np_dtype(tensor_type.elem_type))
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, info.name))
        proto.graph.input.remove(info)
    return proto


def ops(proto):
    """The op types of a model or graph, bodies included and Constant nodes left out."""
    graph = getattr(proto, "graph", proto)
    found = []
    for node in graph.node:
        found += [node.op_type] * (node.op_type != "Constant")
        found += [op for attribute in node.attribute if attribute.HasField("g") for op in ops(attribute.g)]
    return found
