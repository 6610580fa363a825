"""Small changes to a model, after which a block may or may not be what it was. Each edits the model in place."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def _nodes(model):
    return [node for graph in graphs(model.graph) for node in graph.node]


def _tensors(model):
    literals = [attribute.t for node in _nodes(model) for attribute in node.attribute if attribute.HasField("t")]
    return [*(tensor for graph in graphs(model.graph) for tensor in graph.initializer), *literals]


def _store(tensor, array):
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _fresh(rng):
    return f"m{rng.getrandbits(40)}"


def _pick(rng, items):
    return rng.sample(items, min(1, len(items)))


def other_constant(model, rng):
    for tensor in _pick(rng, [tensor for tensor in _tensors(model) if 0 < np.prod(tensor.dims) <= 64]):
        array = numpy_helper.to_array(tensor).copy()
        place = rng.randrange(array.size) if rng.random() < 0.7 else slice(None)
        old = array.reshape(-1)[place].astype(float if array.dtype.kind == "f" else object)
        if array.dtype.kind == "f":
            array.reshape(-1)[place] = rng.choice([old * 1.01, old * 2, old + 0.5, -old, 0, 1])
        elif array.dtype.kind == "i" and np.all(abs(old) < 100):
            array.reshape(-1)[place] = rng.choice([old + 1, old - 1, -old, 0, 1, -1])
        _store(tensor, array)


def other_constant_shape(model, rng):
    for tensor in _pick(rng, _tensors(model)):
        tensor.dims.insert(rng.choice([0, len(tensor.dims)]), 1)


def other_attribute(model, rng):
    for attribute in _pick(rng, [a for node in _nodes(model) for a in node.attribute if a.ints or a.i or a.f]):
        if attribute.name == "perm" or (len(attribute.ints) > 1 and rng.random() < 0.5):
            attribute.ints[:] = rng.sample(list(attribute.ints), len(attribute.ints))
        elif attribute.ints:
            attribute.ints[rng.randrange(len(attribute.ints))] += 1 if attribute.name == "pads" else rng.choice([1, -1])
        elif attribute.i and attribute.name not in ("to", "num_scan_inputs", "num_outputs", "stash_type"):
            attribute.i += rng.choice([1, -1])
        elif attribute.f:
            attribute.f *= rng.choice([1.01, 2, 0.5])


def other_operand_order(model, rng):
    for node in _pick(rng, [node for node in _nodes(model) if node.op_type in ("Add", "Mul", "Sub", "Div", "MatMul")]):
        node.input[:] = node.input[::-1]


def other_operand(model, rng):
    """One node reads an earlier tensor in place of its own."""
    nodes = model.graph.node
    for index in _pick(rng, [index for index, node in enumerate(nodes) if node.input and index]):
        earlier = [model.graph.input[0].name, *(node.output[0] for node in nodes[max(index - 4, 0) : index])]
        nodes[index].input[rng.randrange(min(2, len(nodes[index].input)))] = rng.choice(earlier)


def extra_reader(model, rng):
    """An inner tensor is also an output, or is read by a node, live or dead, or from inside an If."""
    graph, kind = model.graph, rng.choice(["output", "Neg", "Shape", "If", "dead"])
    for node in _pick(rng, [node for node in graph.node if node.op_type != "Constant"]):
        name, result = node.output[0], _fresh(rng)
        if kind == "If":
            branches = {}
            for key in ("then_branch", "else_branch"):
                copy = helper.make_node("Identity", [name], [_fresh(rng)])
                branches[key] = helper.make_graph([copy], key, [], [onnx.ValueInfoProto(name=copy.output[0])])
            graph.input.append(helper.make_tensor_value_info(_fresh(rng), TensorProto.BOOL, []))
            graph.node.append(helper.make_node("If", [graph.input[-1].name], [result], **branches))
        elif kind != "output":
            graph.node.append(helper.make_node("Neg" if kind == "dead" else kind, [name], [result]))
        if kind != "dead" and name not in [output.name for output in graph.output]:
            graph.output.add(name=name if kind == "output" else result)


def extra_identity(model, rng):
    nodes = model.graph.node
    for index in _pick(rng, [index for index, node in enumerate(nodes) if node.input and node.input[0]]):
        copy = helper.make_node("Identity", [nodes[index].input[0]], [_fresh(rng)])
        nodes[index].input[0] = copy.output[0]
        nodes.insert(index, copy)


def replaceable_weight(model, rng):
    inputs = {value.name for value in model.graph.input}
    floats = [t for t in model.graph.initializer if t.data_type == TensorProto.FLOAT and t.name not in inputs]
    for tensor in _pick(rng, floats):
        model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))


def other_type(model, rng):
    new = rng.choice([TensorProto.FLOAT16, TensorProto.DOUBLE])
    for tensor in _tensors(model):
        if tensor.data_type == TensorProto.FLOAT:
            dtype = helper.tensor_dtype_to_np_dtype(new)
            array, limit = numpy_helper.to_array(tensor), np.finfo(dtype).max
            _store(tensor, np.asarray(np.where(np.isinf(array), array, array.astype(float).clip(-limit, limit)), dtype))
    for graph in graphs(model.graph):
        for value in (*graph.input, *graph.output):
            if value.type.tensor_type.elem_type == TensorProto.FLOAT:
                value.type.tensor_type.elem_type = new
    for attribute in (attribute for node in _nodes(model) for attribute in node.attribute):
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = new


MUTATIONS = [
    *[other_constant, extra_reader] * 3,
    *[other_attribute, other_operand_order, other_type] * 2,
    other_constant_shape,
    other_operand,
    extra_identity,
    replaceable_weight,
]


def into_body(model, rng):
    """Move all the nodes into an If, Loop or Scan, from where they read the inputs and weights of the outer graph."""
    graph, kind = model.graph, rng.choice(["If", "Loop", "Scan"])
    body = helper.make_graph(graph.node, "body", [], [])
    results = [_fresh(rng) for _ in graph.output]
    for output in graph.output:
        body.node.append(helper.make_node("Identity", [output.name], [_fresh(rng)]))
        body.output.add(name=body.node[-1].output[0]).type.CopyFrom(output.type)
    if kind == "If":
        other = onnx.compose.add_prefix_graph(body, "else_", rename_inputs=False)
        _read_outer_names_again(other, {value.name for value in (*graph.input, *graph.initializer)})
        graph.input.append(helper.make_tensor_value_info(_fresh(rng), TensorProto.BOOL, []))
        holder = helper.make_node("If", [graph.input[-1].name], results, then_branch=body, else_branch=other)
    elif kind == "Loop":
        body.input.append(helper.make_tensor_value_info(_fresh(rng), TensorProto.INT64, []))
        body.input.append(helper.make_tensor_value_info(_fresh(rng), TensorProto.BOOL, []))
        body.node.append(helper.make_node("Identity", [body.input[1].name], [_fresh(rng)]))
        body.output.insert(0, helper.make_tensor_value_info(body.node[-1].output[0], TensorProto.BOOL, []))
        graph.initializer.append(numpy_helper.from_array(np.array(2, np.int64), _fresh(rng)))
        holder = helper.make_node("Loop", [graph.initializer[-1].name, ""], results, body=body)
    else:
        body.input.append(helper.make_tensor_value_info(_fresh(rng), TensorProto.FLOAT, []))
        graph.initializer.append(numpy_helper.from_array(np.zeros(2, np.float32), _fresh(rng)))
        holder = helper.make_node("Scan", [graph.initializer[-1].name], results, body=body, num_scan_inputs=1)
    del graph.node[:]
    graph.node.append(holder)
    for output, name in zip(graph.output, results, strict=True):
        output.name = name
        if kind != "If":
            output.type.tensor_type.shape.dim.add()


def _read_outer_names_again(body, outer):
    for node in (node for graph in graphs(body) for node in graph.node):
        node.input[:] = [plain if (plain := name.removeprefix("else_")) in outer else name for name in node.input]
