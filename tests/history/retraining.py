"""Stand in for the next export of a model: other weights, other inner names and another node order."""

import random

import numpy as np
import onnx


def retrained(proto, seed=0):
    """Returns the new model, and the new name of each tensor and node."""
    model, rng, shuffler = onnx.ModelProto(), np.random.default_rng(seed), random.Random(seed)
    model.CopyFrom(proto)
    names = {"": "", **{info.name: info.name for info in (*model.graph.input, *model.graph.output)}}

    def new(name):
        return names.setdefault(name, f"n{shuffler.getrandbits(48):x}")

    def visit(graph):
        for tensor in graph.initializer:
            array = onnx.numpy_helper.to_array(tensor)
            if array.dtype == np.float32 and array.size > 1:
                array = array * rng.uniform(0.8, 1.2, array.shape) + rng.uniform(0, 1e-3, array.shape)
                array = array.astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, new(tensor.name)))
        for info in (*graph.input, *graph.output, *graph.value_info):
            info.name = new(info.name)
        for node in graph.node:
            node.name = new(node.name)
            node.input[:], node.output[:] = map(new, list(node.input)), map(new, list(node.output))
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    visit(attribute.g)

    visit(model.graph)
    if not any(attribute.HasField("g") for node in model.graph.node for attribute in node.attribute):
        _reorder(model.graph, shuffler)
    return model, names


def _reorder(graph, shuffler):
    waiting, made, order = list(graph.node), {name for node in graph.node for name in node.output}, []
    while waiting:
        order.append(node := shuffler.choice([node for node in waiting if made.isdisjoint(node.input)]))
        waiting = [other for other in waiting if other is not node]
        made -= set(node.output)
    copies = [onnx.NodeProto.FromString(node.SerializeToString()) for node in order]
    del graph.node[:]
    graph.node.extend(copies)
