"""Whole-model changes that ONNX's own tools make: another opset, and functions expanded in place."""

from collections.abc import Callable, Collection

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.graph import runtime
from surgery.graph.facts import DECLARED, STORED_NAME, declared, undeclare
from surgery.graph.io.decode import Stash, decode, origin, set_origin, stub
from surgery.graph.io.encode import encode
from surgery.graph.io.load import clone
from surgery.graph.opsets.expand import OLDEST_PORT, CannotWriteError, port
from surgery.graph.schema import DOMAIN, is_random, opset_of, param, signature
from surgery.graph.shapes.inference import infer
from surgery.graph.walk import all_graphs, all_nodes, all_values
from surgery.graph.write import NodeWriter, names_in, set_inputs

OLDEST_OPSET = 7
_CONVERTED = "surgery.converted"  # the domain of nodes that ONNX's converter is to pass over
_LAST_RANDOM_OPSET = 21  # ONNX Runtime has no kernels for later versions of the Random ops


def inline(model: ir.Model, only_ours: bool = True) -> ir.Model:
    """A copy in which our functions, or all functions, are replaced by their bodies."""
    return _inlined(model, [key for key in model.functions if not only_ours or key[0] == DOMAIN])


def highest_opset(model: ir.Model) -> int:
    """The highest opset at which ONNX Runtime can still run this model."""
    graphs = [model.graph, *(function.graph for function in model.functions.values())]
    random = any(is_random(node) and node.op_type != "Dropout" for graph in graphs for node in all_nodes(graph))
    return max(opset_of(model), _LAST_RANDOM_OPSET if random else runtime.NEWEST_OPSET)


def convert_opset(model: ir.Model, opset: int) -> ir.Model:
    """A copy at another opset. A function whose operators change on the way is expanded first."""
    current = opset_of(model)
    if opset == current:
        return clone(model)
    _check_opset(model, opset)
    changing = [key for key, function in model.functions.items() if not _portable(function, current, opset)]
    flat = _inlined(model, changing) if changing else model
    if opset < current and current > OLDEST_PORT:
        return convert_opset(_lowered(flat, max(opset, OLDEST_PORT)), opset)

    if current < 11 <= opset:
        flat = _with_typed_inputs(flat)

    def convert(proto: onnx.ModelProto) -> onnx.ModelProto:
        functions = list(proto.functions)
        if all(entry.domain for entry in proto.opset_import):
            proto.opset_import.add(domain="", version=opset)
        try:
            result = onnx.version_converter.convert_version(proto, opset)
        except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
            reason = str(error).rpartition("failed: ")[2].strip().rstrip(".")
            raise SurgeryError(
                f"Cannot convert the model from opset {current} to {opset}: {reason}. Choose an opset nearer its own."
            ) from error
        del result.functions[:]
        result.functions.extend(functions)
        for entry in (entry for function in result.functions for entry in function.opset_import):
            entry.version = entry.version if entry.domain else opset
        return result

    converted = _through_proto(flat, convert)
    if converted.opset_imports.pop(_CONVERTED, None):
        for node in (node for node in all_nodes(converted.graph) if node.domain == _CONVERTED):
            node.domain = ""
        infer(converted)
    converted.ir_version = max(
        model.ir_version, onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    )
    return converted


def _with_typed_inputs(model: ir.Model) -> ir.Model:
    """Give Pad and Clip the inputs that they have from opset 11, which ONNX's converter always makes float32."""
    result = clone(model)
    taken = names_in(result.graph)
    for node in list(all_nodes(result.graph)):
        names = None if node.domain else {"Pad": ("pads", "value"), "Clip": ("min", "max")}.get(node.op_type)
        dtype = node.inputs[0].dtype if names and node.inputs and node.inputs[0] is not None else None
        if names is None or node.graph is None or dtype not in (ir.DataType.FLOAT16, ir.DataType.DOUBLE):
            continue
        write = NodeWriter(result, node, node.outputs[0].name or node.op_type, taken)
        with np.errstate(over="ignore"):
            given = [write.constant(param(node, key), ir.DataType.INT64 if key == "pads" else dtype) for key in names]
        set_inputs(node, [node.inputs[0], *given])
        for name in names:
            node.attributes.pop(name, None)
        node.domain, result.opset_imports[_CONVERTED] = _CONVERTED, 1
    return result


def _lowered(model: ir.Model, opset: int) -> ir.Model:
    """ONNX's converter has few ways down, and none for an op that the older opset lacks."""
    result, current = clone(model), opset_of(model)
    for imports in (result.opset_imports, *(function.opset_imports for function in result.functions.values())):
        imports[""] = opset
    taken = names_in(result.graph)
    for node in list(all_nodes(result.graph)):
        try:
            if node.graph is not None:
                port(result, node, taken, current)
        except CannotWriteError as error:
            raise SurgeryError(
                f"Cannot convert the model from opset {current} to {opset}: {error}. Choose an opset nearer its own."
            ) from None
    infer(result)
    return result


def _check_opset(model: ir.Model, opset: object) -> None:
    if not isinstance(opset, int) or not OLDEST_OPSET <= opset <= runtime.NEWEST_OPSET:
        raise SurgeryError(f"The opset must be a number from {OLDEST_OPSET} to {runtime.NEWEST_OPSET}, not {opset!r}.")
    if opset > (highest := highest_opset(model)):
        raise SurgeryError(
            f"The model draws random numbers, which ONNX Runtime cannot do past opset {highest}. Choose {highest}."
        )


def _portable(function: ir.Function, old: int, new: int) -> bool:
    """Whether a function's body reads the same at both opsets."""
    for node in all_nodes(function.graph):
        if node.domain:
            continue
        before, after = signature(node.op_type, old), signature(node.op_type, new)
        if before is None or after is None:
            return False
        if before.schema.since_version != after.schema.since_version:
            same_form = (before.inputs, before.attribute_types, before.defaults)
            if new < old or same_form != (after.inputs, after.attribute_types, after.defaults):
                return False
    return True


def _inlined(model: ir.Model, keys: Collection[ir.OperatorIdentifier]) -> ir.Model:
    if not keys:
        return clone(model)
    chosen = [(domain, name) for domain, name, _ in keys]
    result = _through_proto(model, lambda proto: onnx.inliner.inline_selected_functions(proto, chosen))
    for key in keys:
        for domain, version in model.functions[key].opset_imports.items():
            result.opset_imports.setdefault(domain, version)
        result.functions.pop(key, None)
    used = {node.domain for node in all_nodes(result.graph)} | {key[0] for key in result.functions}
    for domain in {key[0] for key in keys} - used - {""}:
        result.opset_imports.pop(domain, None)
    return result


def _through_proto(model: ir.Model, change: Callable[[onnx.ModelProto], onnx.ModelProto]) -> ir.Model:
    """Run one of ONNX's tools without the weights, then put back the names and notes that it drops."""
    stash: Stash = []
    proto = encode(model, lambda into, tensor: stub(into, tensor, stash), working_copy=True)
    result = decode(change(proto), stash=stash)
    set_origin(result, origin(model))
    for field in ("producer_name", "producer_version", "domain", "model_version", "doc_string"):
        setattr(result, field, getattr(model, field))
    result.metadata_props.update(model.metadata_props)
    graphs = {graph.name: graph for graph in reversed(list(all_graphs(model.graph)))}
    for graph in all_graphs(result.graph):
        if (old_graph := graphs.get(graph.name)) is not None:
            graph.doc_string = old_graph.doc_string
            graph.metadata_props.update(old_graph.metadata_props)
    nodes = {node.name: node for node in all_nodes(model.graph)}
    for node in all_nodes(result.graph):
        if (old_node := nodes.get(node.name)) is not None:
            node.doc_string = old_node.doc_string
            node.metadata_props.update(old_node.metadata_props)
            node.meta.update(old_node.meta)
    values = {value.name: value for value in all_values(model.graph)}
    for value in all_values(result.graph):
        if not (value.is_graph_input() or value.is_graph_output()):
            undeclare(value)
        if (old := values.get(value.name)) is not None:
            if (info := declared(old)) is not None:
                value.meta[DECLARED] = info
            if STORED_NAME in old.meta:
                value.meta[STORED_NAME] = old.meta[STORED_NAME]
            if value.const_value is not None and old.const_value is not None:
                value.const_value = old.const_value
    infer(result)
    return result
