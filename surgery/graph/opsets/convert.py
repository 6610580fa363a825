"""Whole-model changes: another opset, and functions expanded in place."""

from collections.abc import Callable, Collection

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
from surgery.graph.operands import type_fault
from surgery.graph.opsets import changes
from surgery.graph.opsets.changes import CannotWriteError
from surgery.graph.opsets.element_types import has_kernel, keeps_kernels, widened
from surgery.graph.opsets.expand import body_versions, is_affected, is_runtime_op, port, replace, writer
from surgery.graph.opsets.ir_version import oldest_ir_version
from surgery.graph.schema import DOMAIN, is_random, opset_of, signature
from surgery.graph.shapes.inference import Inference, infer
from surgery.graph.walk import all_graphs, all_nodes, all_values
from surgery.graph.write import names_in

OLDEST_OPSET = 7
_LAST_RANDOM_OPSET = 21  # ONNX Runtime has no kernels for later versions of the Random ops


def inline(model: ir.Model, only_ours: bool = True) -> ir.Model:
    """A copy in which our functions, or all functions, are replaced by their bodies."""
    return _inlined(model, [key for key in model.functions if not only_ours or key[0] == DOMAIN])


def highest_opset(model: ir.Model) -> int:
    """The highest opset at which ONNX Runtime can still run this model."""
    return max(opset_of(model), runtime.NEWEST_OPSET if _random_node(model) is None else _LAST_RANDOM_OPSET)


def convert_opset(model: ir.Model, opset: int) -> ir.Model:
    """A copy at another opset. If a node has no form there, the error names it and the nearest opset that works."""
    current = opset_of(model)
    if opset == current:
        return clone(model)
    if not isinstance(opset, int) or not OLDEST_OPSET <= opset <= runtime.NEWEST_OPSET:
        limits = f"from {OLDEST_OPSET} to {runtime.NEWEST_OPSET}, not {opset!r}"
        raise SurgeryError(f"The opset must be a number {limits}. The installed ONNX Runtime and onnx set that limit.")
    start = _at_oldest_opset(model) if current < OLDEST_OPSET else model
    try:
        result = _converted(start, opset)
    except CannotWriteError as error:
        nearer = range(opset + 1, current) if opset < current else range(opset - 1, opset_of(start), -1)
        nearest = next((each for each in nearer if _converts(start, each)), opset_of(start))
        raise SurgeryError(
            f"Cannot convert the model from opset {current} to {opset}: {error}. Choose {nearest}."
        ) from None
    needed = oldest_ir_version(result)
    result.ir_version = min(needed, model.ir_version) if opset < current else max(needed, model.ir_version)
    return result


def _random_node(model: ir.Model) -> ir.Node | None:
    graphs = [model.graph, *(function.graph for function in model.functions.values())]
    nodes = (node for graph in graphs for node in all_nodes(graph))
    return next((node for node in nodes if is_random(node) and node.op_type != "Dropout"), None)


def _converts(model: ir.Model, opset: int) -> bool:
    try:
        _converted(model, opset)
    except CannotWriteError:
        return False
    return True


def _converted(model: ir.Model, opset: int) -> ir.Model:
    current = opset_of(model)
    if opset > highest_opset(model) and (random := _random_node(model)) is not None:
        raise CannotWriteError(
            random, f"draws random numbers, which ONNX Runtime cannot do past opset {_LAST_RANDOM_OPSET}"
        )
    result = _inlined(model, _changing_functions(model, opset))
    for imports in (result.opset_imports, *(function.opset_imports for function in result.functions.values())):
        imports[""] = opset
    taken, untyped = names_in(result.graph), False
    as_written = Inference({**result.opset_imports, "": current}, result.functions)
    for node in list(all_nodes(result.graph)):
        if node.graph is None:
            continue
        if untyped:  # what follows an op of the runtime has its types only now
            as_written.node(node)
        untyped |= is_runtime_op(node, current)
        _convert_node(result, node, taken, current)
    infer(result)
    return result


def _convert_node(model: ir.Model, node: ir.Node, taken: set[str], source: int) -> None:
    """Port a node, and see that the opset and ONNX Runtime take the element types of what it has become."""
    opset, op_type = opset_of(model), node.op_type
    if not (is_affected(node, source, opset) or is_runtime_op(node, source)):
        return
    old = signature(op_type, source)
    ran = old is not None and (has_kernel(node, old) or bool(body_versions(node, source)))
    try:
        for part in port(model, node, taken, source, opset):
            if part.graph is not None and not part.domain:
                _fit_types(model, part, taken, needs_kernel=ran or part is not node)
    except CannotWriteError as error:
        if error.node is node:
            raise
        raise CannotWriteError(node, f"needs {error.node.op_type}, which {error.reason}") from None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise CannotWriteError(node, f"is not a valid {op_type} of opset {source}") from error


def _fit_types(model: ir.Model, node: ir.Node, taken: set[str], *, needs_kernel: bool) -> None:
    opset = opset_of(model)
    if (known := signature(node.op_type, opset)) is None:
        return
    fault = type_fault(node, known)
    needs_kernel &= ("", node.op_type) in runtime.kernels()
    needs_kernel &= not body_versions(node, opset)  # without one, the runtime runs its parts
    if fault is None and needs_kernel and not has_kernel(node, known):
        fault = f"has no kernel in ONNX Runtime for its types at opset {opset}"
    if fault is not None:
        write = writer(model, node, taken, opset)
        if (results := widened(write, node, known)) is None:
            raise CannotWriteError(node, fault)
        replace(write, node, results)
        for part in write.written:
            if (form := signature(part.op_type, opset)) and part.graph is not None and type_fault(part, form):
                raise CannotWriteError(node, fault)


def _at_oldest_opset(model: ir.Model) -> ir.Model:
    """Opsets before ours are left to ONNX's converter."""

    def convert(proto: onnx.ModelProto) -> onnx.ModelProto:
        if all(entry.domain for entry in proto.opset_import):
            proto.opset_import.add(domain="", version=OLDEST_OPSET)
        try:
            return onnx.version_converter.convert_version(proto, OLDEST_OPSET)
        except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
            reason = str(error).rpartition("failed: ")[2].strip().rstrip(".")
            raise SurgeryError(
                f"Cannot convert the model from opset {opset_of(model)}: {reason}. Leave it at its own opset."
            ) from error

    return _through_proto(inline(model, only_ours=False), convert)


def _changing_functions(model: ir.Model, opset: int) -> list[ir.OperatorIdentifier]:
    """The functions to expand before converting: those whose ops change on the way, and their callers."""
    changing: list[ir.OperatorIdentifier] = []
    while more := [
        key
        for key, function in model.functions.items()
        if key not in changing
        and any(
            node.op_identifier() in changing or not _reads_the_same(node, opset_of(model), opset)
            for node in all_nodes(function.graph)
        )
    ]:
        changing += more
    return changing


def _reads_the_same(node: ir.Node, old: int, new: int) -> bool:
    """Whether a node means the same at both opsets, whatever its types."""
    if not is_affected(node, old, new):
        return not is_runtime_op(node, old)
    before, after = signature(node.op_type, old), signature(node.op_type, new)
    if new < old or before is None or after is None or changes.between(node.op_type, old, new):
        return False
    forms = [(each.inputs, each.attribute_types, each.defaults) for each in (before, after)]
    return forms[0] == forms[1] and keeps_kernels(before, after) and new <= runtime.LAST_OPSET.get(node.op_type, new)


def _inlined(model: ir.Model, keys: Collection[ir.OperatorIdentifier]) -> ir.Model:
    if not keys:
        return clone(model)
    chosen = [(domain, name) for domain, name, _ in keys]
    result = _through_proto(
        _with_stated_defaults(model), lambda proto: onnx.inliner.inline_selected_functions(proto, chosen)
    )
    for key in keys:
        for domain, version in model.functions[key].opset_imports.items():
            result.opset_imports.setdefault(domain, version)
        result.functions.pop(key, None)
    used = {node.domain for node in all_nodes(result.graph)} | {key[0] for key in result.functions}
    for domain in {key[0] for key in keys} - used - {""}:
        result.opset_imports.pop(domain, None)
    return result


def _with_stated_defaults(model: ir.Model) -> ir.Model:
    """The model with calls that state what they leave to their function's defaults, which the inliner drops."""
    if all(each.value is None for function in model.functions.values() for each in function.attributes.values()):
        return model
    result = clone(model)
    for graph in (result.graph, *(function.graph for function in result.functions.values())):
        for node in all_nodes(graph):
            if (function := result.functions.get(node.op_identifier())) is not None:
                for name, default in function.attributes.items():
                    if default.value is not None and name not in node.attributes:
                        node.attributes[name] = default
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
