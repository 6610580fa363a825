"""Replace a call or a composite op by its parts, and write a node of one opset in the terms of another."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.graph.facts import FLOATS, annotation, constant, content, dims
from surgery.graph.names import rename_value
from surgery.graph.operands import trimmed, type_fault, with_operand
from surgery.graph.opsets.composites import DEFINITIONS
from surgery.graph.schema import Signature, first_opset, signature
from surgery.graph.shapes.content_rules import literal
from surgery.graph.sizes import least
from surgery.graph.walk import all_nodes, all_values
from surgery.graph.write import NodeWriter, drop_unread, remove, set_inputs, take_over

OLDEST_PORT = 11  # below it, too many ops mean something else under the same name


class CannotWriteError(SurgeryError):
    """A node has no form at the model's opset, or no parts."""

    def __init__(self, node: ir.Node, reason: str) -> None:
        super().__init__(f"{node.op_type} {node.name!r} {reason}")


def expand(model: ir.Model, node: ir.Node, taken: set[str], source: int | None = None) -> list[ir.Node]:
    """Put a node's parts in its place, and return them. `source` is the opset that the node was written for."""
    write = _writer(model, node, taken)
    x = node.inputs[0] if node.inputs else None
    own = None if node.domain or write.opset < OLDEST_PORT else DEFINITIONS.get(node.op_type)
    results = own(write, node, x) if own and x is not None and x.dtype is not None else None
    if results is None:
        function = model.functions.get(node.op_identifier()) or _standard_body(node, source or write.opset)
        results = _splice(write, node, function)
    _finish(write, node, results)
    return [part for part in write.written if part.graph is not None]


def port(model: ir.Model, node: ir.Node, taken: set[str], source: int) -> list[ir.Node]:
    """Make a node that was written for the opset `source` right for the model's. Returns what it has become."""
    write = _writer(model, node, taken)
    old, new = signature(node.op_type, source), signature(node.op_type, write.opset)
    if node.domain or old is None or (new and new.schema.since_version == old.schema.since_version):
        return [node]
    if new is None or node.op_type == "GroupNormalization":  # whose first version had a scale for each group
        return expand(model, node, taken, source)
    was_read = [value for value in node.inputs if value is not None]
    if (special := _SPECIAL.get(node.op_type)) is not None:
        special(write, node, source)
    if node.graph is not None:
        _move_parameters(write, node, old, new)
        if fault := type_fault(node, new):
            raise CannotWriteError(node, fault)
        drop_unread(was_read)
    return [part for part in (*write.written, node) if part.graph is not None]


def _writer(model: ir.Model, node: ir.Node, taken: set[str]) -> NodeWriter:
    return NodeWriter(model, node, next((value.name for value in node.outputs if value.name), node.op_type), taken)


def _finish(write: NodeWriter, node: ir.Node, results: Sequence[ir.Value]) -> None:
    own, used = set(write.written), set()
    for old, new in zip(node.outputs, results, strict=False):
        if old.name:
            used.add(new := new if new.producer() in own and new not in used else write.op("Identity", new))
            take_over(old, new)
    remove([node])
    drop_unread(value for value in results if value not in used)


def _standard_body(node: ir.Node, opset: int) -> ir.Function:
    known = None if node.domain else signature(node.op_type, opset)
    fixed = [] if known is None else known.schema.function_opset_versions  # type: ignore[attr-defined]
    built = [] if known is None else known.schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    if known is None or not (versions := [*fixed, *built]):
        since = None if node.domain else first_opset(node.op_type)
        raise CannotWriteError(node, "is not made of other ops" + (f", and came with opset {since}" if since else ""))
    version = max((each for each in versions if each <= opset), default=min(versions))
    if version in built:
        types = [onnx.TypeProto() if value is None else annotation(value).type for value in node.inputs]
        data = known.schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            version, ir.serde.serialize_node(node).SerializeToString(), [kind.SerializeToString() for kind in types]
        )
    else:
        data = known.schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    proto = onnx.FunctionProto.FromString(data)
    if not proto.node:
        raise CannotWriteError(node, "cannot be written out while its inputs' types and ranks are unknown")
    defaults = [each.default_value for each in known.schema.attributes.values() if each.default_value.name]
    made = {name for inner in proto.node for name in inner.output}
    proto.output[:] = [name if name in made else proto.input[0] for name in proto.output]  # unasked-for outputs
    del proto.attribute[:], proto.attribute_proto[:]
    proto.attribute_proto.extend(defaults)
    function = ir.serde.deserialize_function(proto)
    function.opset_imports[""] = version
    return function


def _splice(write: NodeWriter, call: ir.Node, function: ir.Function) -> list[ir.Value]:
    body = write.inference.body_of_call(call, function)
    actuals = dict(zip(body.inputs, call.inputs, strict=False))
    nodes, results = list(body), [actuals.get(value) or value for value in body.outputs]
    for value in list(all_values(body)):
        if value not in actuals:
            rename_value(value, write.fresh(value.name or ""))
    for node in all_nodes(body):
        node.name = write.fresh(node.op_type)
        write.model.opset_imports.setdefault(node.domain, function.opset_imports.get(node.domain, 1))
        for index, read in enumerate(node.inputs):
            if read in actuals:
                node.replace_input_with(index, actuals[read])
    inside = list(all_nodes(body))
    body.outputs.clear()
    body.remove(nodes)
    for node in nodes:
        write.add(node)
    if (source := function.opset_imports.get("", write.opset)) != write.opset:
        holder = write.add(ir.Node("", "Identity", results, num_outputs=0, name="results"))  # tracks replacements
        for node in inside:
            if node.graph is not None:
                write.written += [part for part in port(write.model, node, write.taken, source) if part is not node]
        results = [value for value in holder.inputs if value is not None]
        write.graph.remove(holder, safe=True)
    return results


def _move_parameters(write: NodeWriter, node: ir.Node, old: Signature, new: Signature) -> None:
    """Turn inputs into attributes or the reverse. Drop a default that the new version has no place for."""
    operands = list(node.inputs)
    for index, name in reversed(list(enumerate(old.inputs[: len(operands)]))):
        value = operands[index]
        if index < len(new.inputs) and name not in new.attribute_types:
            continue
        operands[index], tensor = None, constant(value)
        if value is None or (tensor is not None and (not tensor.size or _has_no_effect(name, tensor))):
            continue
        if name not in new.attribute_types:
            raise CannotWriteError(node, f"has the input {name}, which it lacks at opset {write.opset}")
        if tensor is None:
            raise CannotWriteError(node, f"computes its {name}, which must be fixed at opset {write.opset}")
        kind, numbers = new.attribute_types[name], tensor.numpy().reshape(-1).tolist()
        node.attributes[name] = ir.Attr(name, kind, numbers if kind.name.endswith("S") else numbers[0])
    for name in dict.fromkeys([*node.attributes, *old.defaults]):
        given = node.attributes[name].value if name in node.attributes else old.defaults[name]
        if name in new.attribute_types:
            if name not in node.attributes and new.defaults.get(name, given) != given:
                node.attributes[name] = ir.Attr(name, new.attribute_types[name], given)
            continue
        node.attributes.pop(name, None)
        if name in new.inputs:
            operands = with_operand(operands, new.inputs.index(name), write.constant(given, None))
        elif given != old.defaults.get(name):
            raise CannotWriteError(node, f"sets {name}, which it lacks at opset {write.opset}")
    set_inputs(node, trimmed(operands))


def _has_no_effect(name: str, tensor: ir.TensorProtocol) -> bool:
    return name == "training_mode" and not tensor.numpy().any()


def _softmax(write: NodeWriter, node: ir.Node, source: int) -> None:
    """Before opset 13 these work on all the axes from `axis` on, so only the last axis means the same."""
    x, axis = node.inputs[0], node.attributes.get_int("axis", -1)
    if not write.opset < 13 <= source or x is None or axis == -1:
        return
    if x.shape is None:
        raise CannotWriteError(node, f"needs its input's rank at opset {write.opset}, and that is unknown")
    order = list(range(len(x.shape)))
    order[axis], order[-1] = order[-1], order[axis]
    if order != sorted(order):
        result = write.op(node.op_type, write.op("Transpose", x, perm=order), axis=-1)
        _finish(write, node, [write.op("Transpose", result, perm=order)])


def _reshape(write: NodeWriter, node: ir.Node, source: int) -> None:
    target = content(node.inputs[1])
    if write.opset < 14 and target is not None and all(dim == -1 or least(dim) > 0 for dim in target.tolist()):
        node.attributes.pop("allowzero", None)


def _shape(write: NodeWriter, node: ir.Node, source: int) -> None:
    start, end = node.attributes.get_int("start", 0), node.attributes.get_int("end", 2**31 - 1)
    if write.opset < 15 and (start or "end" in node.attributes):
        _finish(write, node, [write.op("Slice", write.op("Shape", node.inputs[0]), starts=[start], ends=[end])])


def _split(write: NodeWriter, node: ir.Node, source: int) -> None:
    count = len(node.outputs)
    if source < 18 <= write.opset and not any(node.inputs[1:]) and "split" not in node.attributes:
        node.attributes["num_outputs"] = ir.AttrInt64("num_outputs", count)
    if write.opset < 18 and node.attributes.pop("num_outputs", None) is not None:
        shape = dims(node.inputs[0])
        size = None if shape is None else shape[node.attributes.get_int("axis", 0)]
        if isinstance(size, int) and size % count:
            part = size // count + 1
            set_inputs(node, [node.inputs[0], write.constant([*[part] * (count - 1), size - part * (count - 1)])])


def _resize(write: NodeWriter, node: ir.Node, source: int) -> None:
    if write.opset < 19 and node.attributes.get_string("coordinate_transformation_mode") == "half_pixel_symmetric":
        raise CannotWriteError(node, "uses half_pixel_symmetric, which came with opset 19")
    if write.opset < 13:  # its optional inputs are required there, and may be empty
        operands = [*node.inputs, *[None] * (3 - len(node.inputs))]
        operands[1:3] = [value or write.constant([], ir.DataType.FLOAT) for value in operands[1:3]]
        set_inputs(node, operands)


def _pad(write: NodeWriter, node: ir.Node, source: int) -> None:
    if write.opset < 19 and node.attributes.get_string("mode") == "wrap":
        raise CannotWriteError(node, "wraps around, which came with opset 19")
    axes, pads, shape = content([*node.inputs, None, None][3]), content(node.inputs[1]), dims(node.inputs[0])
    if write.opset < 18 and axes is not None and pads is not None and pads.dtype != object and shape is not None:
        full = np.zeros((2, len(shape)), np.int64)
        full[:, axes] = pads.reshape(2, -1)
        set_inputs(node, [node.inputs[0], write.constant(full.reshape(-1)), node.inputs[2]])


def _constant(write: NodeWriter, node: ir.Node, source: int) -> None:
    if write.opset < 12 and (tensor := literal(node)) is not None:
        node.attributes.clear()
        node.attributes["value"] = ir.AttrTensor("value", tensor)


def _grid_sample(write: NodeWriter, node: ir.Node, source: int) -> None:
    if write.opset < 20 <= source:
        if len(dims(node.inputs[0]) or range(4)) != 4:
            raise CannotWriteError(node, "samples only pictures before opset 20")
        mode = node.attributes.get_string("mode", "linear")
        node.attributes["mode"] = ir.AttrString("mode", mode if mode == "nearest" else f"bi{mode}")


def _roi_align(write: NodeWriter, node: ir.Node, source: int) -> None:
    if write.opset < 16 <= source:
        mode = node.attributes.pop("coordinate_transformation_mode", None)
        if mode is None or mode.value != "output_half_pixel":
            raise CannotWriteError(node, "shifts its boxes by half a pixel, which came with opset 16")


def _dft(write: NodeWriter, node: ir.Node, source: int) -> None:
    if write.opset < 20 <= source and not any(node.inputs[2:]):
        node.attributes["axis"] = ir.AttrInt64("axis", -2)


def _mod(write: NodeWriter, node: ir.Node, source: int) -> None:
    if node.outputs[0].dtype in FLOATS and not node.attributes.get_int("fmod", 0):
        raise CannotWriteError(node, f"gives floats the divisor's sign, which it cannot at opset {write.opset}")


def _scatter(write: NodeWriter, node: ir.Node, source: int) -> None:
    if write.opset < 18 and (reduction := node.attributes.get_string("reduction")) in ("max", "min"):
        raise CannotWriteError(node, f"reduces by {reduction}, which came with opset 18")


_SPECIAL: dict[str, Callable[[NodeWriter, ir.Node, int], None]] = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _softmax),
    **dict.fromkeys(("ScatterElements", "ScatterND"), _scatter),
    "Reshape": _reshape,
    "Shape": _shape,
    "Split": _split,
    "Resize": _resize,
    "Pad": _pad,
    "Constant": _constant,
    "GridSample": _grid_sample,
    "RoiAlign": _roi_align,
    "DFT": _dft,
    "Mod": _mod,
}
