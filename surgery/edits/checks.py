"""Check the nodes that an edit reaches against their schemas, types and shapes. A fault that they had is let pass."""

import re
from collections.abc import Collection, Iterator

import onnx
import onnx_ir as ir

from surgery import graph
from surgery.edits.annotations import facts, proven_shape, shown
from surgery.errors import SurgeryError
from surgery.graph import runtime
from surgery.graph.facts import SMALL, annotation
from surgery.graph.schema import named_input, signature_of
from surgery.graph.shapes.inference import Inference
from surgery.run.failure import refusal_reason
from surgery.text import counted

_COUNTS = ("strides", "dilations", "kernel_shape", "group", "blocksize", "hidden_size", "num_groups", "num_outputs")
_PER_CHANNEL = ("BatchNormalization", "InstanceNormalization", "GroupNormalization")
_DEEPEST_CALL = 8


def check(before: ir.Model, after: ir.Model, touched: Collection[ir.Node]) -> None:
    old = {node.name: node for node in graph.all_nodes(before.graph)}
    for node in graph.all_nodes(after.graph):
        was = old.get(node.name)
        if node not in touched and was is not None and _given(node) == _given(was):
            continue
        if (fault := _fault(after, node)) and not (was and _fault(before, was) == fault):
            inputs = ", ".join(_described(value) for value in node.inputs if value is not None)
            reading = f", which would read {inputs}" if inputs else ""
            raise SurgeryError(f"The edit would break {node.op_type} {node.name!r}{reading}: {fault}.")


def _given(node: ir.Node) -> list[object]:
    values = [*node.inputs, *(value for body in graph.subgraphs(node) for value in body.outputs)]
    return [(facts(value), None if (small := graph.content(value)) is None else small.tolist()) for value in values]


def _described(value: ir.Value) -> str:
    return f"{value.dtype.name.lower() if value.dtype else 'a tensor'} {shown(proven_shape(value))}"


def _fault(model: ir.Model, node: ir.Node, depth: int = 0) -> str:
    if (function := model.functions.get(node.op_identifier())) is not None:
        if len(node.inputs) > len(function.inputs) or len(node.outputs) > len(function.outputs):
            return f"the function has {len(function.inputs)} inputs and {len(function.outputs)} outputs"
        body = Inference(model.opset_imports, model.functions).body_of_call(node, function)
        inside = graph.all_nodes(body) if depth < _DEEPEST_CALL else ()
        return next((f"in its {n.op_type}, {fault}" for n in inside if (fault := _fault(model, n, depth + 1))), "")
    if graph.subgraphs(node):
        return _body_fault(node)
    if (known := signature_of(node)) is None:
        return ""
    for name in _COUNTS:
        given = graph.param(node, name, 1) if name in node.attributes else 1
        if any(isinstance(item, int) and item < 1 for item in (given if isinstance(given, list) else [given])):
            return f"its {name} must be 1 or more"
    return _schema_fault(model, node, known.schema) or ("" if node.domain else next(_size_faults(node), ""))


def _schema_fault(model: ir.Model, node: ir.Node, schema: onnx.defs.OpSchema) -> str:
    inputs = [value for value in node.inputs if value is not None]
    if node.op_type == "Constant":
        return ""
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, dict(model.opset_imports)
    small = {value: data for value in inputs if (data := graph.constant(value)) is not None and data.size <= SMALL}
    try:
        onnx.checker.check_node(proto := ir.serde.serialize_node(node), context)
        if all(value.type is not None for value in inputs):
            onnx.shape_inference.infer_node_outputs(
                schema,
                proto,
                {value.name or "": annotation(value, every_symbol=True).type for value in inputs},
                {value.name or "": ir.serde.serialize_tensor(data) for value, data in small.items()},
                opset_imports=[onnx.helper.make_opsetid(*entry) for entry in model.opset_imports.items()],
            )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError) as error:
        return _plain(str(error).partition("==> Context")[0])
    return ""


def _plain(text: str) -> str:
    """A message of ONNX's checker or shape inference, without its tags."""
    text = re.sub(r"\[\w+Error\]", "", text)
    return " ".join(text.split()).rstrip(".")[:300]


def _body_fault(node: ir.Node) -> str:
    bodies = graph.subgraphs(node)
    pairs: list[tuple[ir.Value | None, ir.Value]] = []
    if node.op_type == "If" and len(bodies) == 2:
        pairs = list(zip(bodies[0].outputs, bodies[1].outputs, strict=False))
    elif node.op_type == "Loop":
        pairs = list(zip(node.inputs[2:], bodies[0].outputs[1:], strict=False))
    elif node.op_type == "Scan":
        pairs = list(zip(node.inputs[: -graph.param(node, "num_scan_inputs")], bodies[0].outputs, strict=False))
    if node.op_type == "If" and node.inputs[0] is not None and node.inputs[0].dtype not in (None, ir.DataType.BOOL):
        return "its condition must be a bool"
    for one, other in pairs:
        if one is not None and one.dtype and other.dtype and one.dtype != other.dtype:
            return f"{one.name!r} and {other.name!r} must have one type"
    return ""


def _differ(a: graph.Dim, b: graph.Dim) -> bool:
    return isinstance(a, int) and isinstance(b, int) and a != b


def _size_faults(node: ir.Node) -> Iterator[str]:
    """The mismatched sizes that ONNX's own shape inference does not report."""
    x, second, third = (graph.dims(value) for value in [*node.inputs, None, None, None][:3])
    y = graph.dims(node.outputs[0])
    if y is not None and any(isinstance(dim, int) and dim < 0 for dim in y):
        yield "its result would have a negative size"
    if x is None:
        return
    match node.op_type:
        case "Reshape" if y is not None and _differ(have := graph.sizes.product(x), want := graph.sizes.product(y)):
            yield f"{have} elements do not fill the shape {shown(y)} of {want}"
        case "Conv" | "ConvTranspose" if second is not None and len(second) == len(x) > 2:
            group, forward = graph.param(node, "group"), node.op_type == "Conv"
            takes, makes = (second[1] * group, second[0]) if forward else (second[0], second[1] * group)
            if _differ(x[1], takes) or (isinstance(second[0], int) and second[0] % group):
                yield f"its weight, in {counted(group, 'group')}, is not one for {x[1]} channels"
            if third is not None and (len(third) != 1 or _differ(third[0], makes)):
                yield f"its bias is not one value for each of {makes} channels"
            if any(map(_differ, graph.param(node, "kernel_shape") or (), second[2:])):
                yield "its kernel_shape is not its weight's"
        case "Gemm" if second is not None and len(x) == len(second) == 2 and y is not None:
            if _differ(x[not graph.param(node, "transA")], second[bool(graph.param(node, "transB"))]):
                yield "the matrices' inner sizes differ"
            if any(dim != 1 and _differ(dim, size) for dim, size in zip((third or ())[::-1], y[::-1], strict=False)):
                yield "its bias does not fit the product"
        case "LayerNormalization" | "RMSNormalization" | "PRelu":
            for shape in (second or (), third or ()):
                if any(dim != 1 and _differ(dim, size) for dim, size in zip(shape[::-1], x[::-1], strict=False)):
                    yield "its weights do not fit its input"
        case name if name in _PER_CHANNEL and len(x) > 1:
            shapes = [graph.dims(value) for value in node.inputs[1:]]
            if any(shape and len(shape) == 1 and _differ(shape[0], x[1]) for shape in shapes):
                yield f"its weights are not one value for each of {x[1]} channels"
        case "Transpose" if len(order := graph.param(node, "perm") or x) != len(x):
            yield f"its perm is for {counted(len(order), 'axis', 'axes')}"
        case "Gather" if (indices := graph.content(named_input(node, "indices"))) is not None:
            size = x[graph.param(node, "axis")]
            if isinstance(size, int) and any(isinstance(i, int) and not -size <= i < size for i in indices.flat):
                yield f"an index lies outside the axis of {size}"


def check_with_runtime(model: ir.Model, node: ir.Node) -> None:
    """Have ONNX Runtime make the node's kernel, which knows the values that each attribute may have."""
    inputs = list(dict.fromkeys(value for value in node.inputs if value is not None))
    if signature_of(node) is None or graph.subgraphs(node) or any(value.type is None for value in inputs):
        return
    if _fault(model, node) or node.op_type == "Constant":
        return
    known = {value: data for value in inputs if (data := graph.constant(value)) is not None and data.size <= SMALL}
    body = onnx.helper.make_graph(
        [ir.serde.serialize_node(node)],
        "node",
        [annotation(value) for value in inputs if value not in known],
        [onnx.ValueInfoProto(name=value.name) for value in node.outputs if value.name],
        [onnx.numpy_helper.from_array(data.numpy(), value.name) for value, data in known.items()],
    )
    opsets = [onnx.helper.make_opsetid(*entry) for entry in model.opset_imports.items()]
    try:
        runtime.session(onnx.helper.make_model(body, opset_imports=opsets, ir_version=10).SerializeToString())
    except Exception as error:  # the runtime's errors share no narrower base class
        if reason := refusal_reason(error):  # any other error means only that it has no such kernel
            raise SurgeryError(f"ONNX Runtime refuses {node.op_type} {node.name!r} like that: {reason}.") from None
