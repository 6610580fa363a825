"""Replace a call or a composite op by its parts, and write a node of one opset in the terms of another."""

from collections.abc import Sequence
from typing import cast

import onnx
import onnx_ir as ir

from surgery.graph import runtime
from surgery.graph.facts import DECLARED, annotation, constant
from surgery.graph.names import rename_value
from surgery.graph.operands import trimmed, with_operand
from surgery.graph.opsets import changes, newer, older, oldest, pools, quantising, resize  # noqa: F401  (registered)
from surgery.graph.opsets.changes import CannotWriteError as CannotWriteError
from surgery.graph.opsets.composites import DEFINITIONS
from surgery.graph.opsets.runtime_ops import RUNTIME_OPS
from surgery.graph.schema import Signature, first_opset, opset_of, schema_at, signature
from surgery.graph.walk import all_graphs, all_nodes, all_values
from surgery.graph.write import NodeWriter, drop_unread, remove, set_inputs, take_over

# From this opset on, a node goes to any other in one step, and parts are written for the opset that they will have.
# Below it too many ops are missing or mean something else, so a node goes there one opset at a time.
_DIRECT = 11


def expand(model: ir.Model, node: ir.Node, taken: set[str]) -> list[ir.Node]:
    """Put a node's parts in its place, and return them."""
    opset = opset_of(model)
    write = writer(model, node, taken, opset if node.domain else max(opset, _DIRECT))
    replace(write, node, _parts(write, node, opset))
    return _port_all(model, _left(write), taken, write.opset, opset)


def port(model: ir.Model, node: ir.Node, taken: set[str], source: int, target: int) -> list[ir.Node]:
    """Make a node that was written for the opset `source` right for `target`. Returns what it has become.

    Its element types are not looked at, and the nodes of its bodies are left as they are.
    """
    if node.domain or source == target:
        return [node]
    if is_runtime_op(node, source):
        write = writer(model, node, taken, max(target, _DIRECT))
        if (results := RUNTIME_OPS[node.op_type](write, node, _first_input(node))) is not None:
            replace(write, node, results)
        return _port_all(model, _left(write, node), taken, write.opset, target)
    if not is_affected(node, source, target):
        return [node]
    stop = min(source + 1, target) if source < min(target, _DIRECT) else target
    if target < min(source, _DIRECT):
        stop = min(source - 1, _DIRECT)
    write, was_read = writer(model, node, taken, stop), [value for value in node.inputs if value is not None]
    if is_affected(node, source, stop):
        _step(write, node, source)
        drop_unread(was_read)
    return _port_all(model, _left(write, node), taken, stop, target)


def is_runtime_op(node: ir.Node, opset: int) -> bool:
    return not node.domain and node.op_type in RUNTIME_OPS and schema_at(node.op_type, opset) is None


def is_affected(node: ir.Node, source: int, target: int) -> bool:
    """Whether a standard op has another version at the target, or is one that ONNX Runtime fails on there."""
    old, new = schema_at(node.op_type, source), schema_at(node.op_type, target)
    if node.domain or old is None:
        return False
    return new is None or new.since_version != old.since_version or _fails_to_load(node, source, target)


def writer(model: ir.Model, node: ir.Node, taken: set[str], opset: int) -> NodeWriter:
    return NodeWriter(
        model, node, next((value.name for value in node.outputs if value.name), node.op_type), taken, opset
    )


def replace(write: NodeWriter, node: ir.Node, results: Sequence[ir.Value]) -> None:
    """Remove a node, and have these values stand for its outputs."""
    own, used = set(write.written), set()
    for old, new in zip(node.outputs, results, strict=False):
        if old.name:
            fresh = new.producer() in own or (node.op_type == "Constant" and not old.is_graph_output())
            used.add(new := new if fresh and new not in used else write.op("Identity", new))
            take_over(old, new)
    remove([node])
    drop_unread(value for value in results if value not in used)


def _fails_to_load(node: ir.Node, source: int, target: int) -> bool:
    return source <= runtime.LAST_OPSET.get(node.op_type, target) < target


def _first_input(node: ir.Node) -> ir.Value:
    return cast(ir.Value, changes.operand(node, 0))  # None only for ops whose changes do not read it


def _left(write: NodeWriter, *others: ir.Node) -> list[ir.Node]:
    return [part for part in dict.fromkeys((*write.written, *others)) if part.graph is not None]


def _port_all(model: ir.Model, nodes: list[ir.Node], taken: set[str], source: int, target: int) -> list[ir.Node]:
    ported = [part for node in nodes if node.graph is not None for part in port(model, node, taken, source, target)]
    return [part for part in ported if part.graph is not None]


def _step(write: NodeWriter, node: ir.Node, source: int) -> None:
    """Keep the op if the new opset can say the same with it. Otherwise write its value, or its parts."""
    node.version = source
    inputs, attributes = list(node.inputs), dict(node.attributes)
    try:
        results = _changed(write, node, source)
    except CannotWriteError as refusal:
        set_inputs(node, inputs)
        node.attributes.clear()
        node.attributes.update(attributes)
        if len(node.outputs) == 1 and node.inputs and (tensor := constant(node.outputs[0])) is not None:
            results = [write.tensor(tensor)]
        elif node.op_type in DEFINITIONS or body_versions(node, source):
            try:
                results = _parts(write, node, source)
            except CannotWriteError:
                if signature(node.op_type, write.opset) is None:
                    raise
                raise refusal from None
        else:
            raise
    if results is not None:
        replace(write, node, results)


def _changed(write: NodeWriter, node: ir.Node, source: int) -> list[ir.Value] | None:
    op_type = node.op_type
    for change in changes.between(op_type, source, write.opset):
        if (results := change(write, node, _first_input(node))) is not None:
            return results
    old, new = signature(op_type, source), signature(node.op_type, write.opset)
    if new is None or _fails_to_load(node, source, write.opset):
        raise _has_no_parts(node)
    if old is not None:  # a deprecated op has been seen to by its change
        _move_parameters(write, node, old, new)
    return None


def _parts(write: NodeWriter, node: ir.Node, source: int) -> list[ir.Value]:
    x = changes.operand(node, 0)
    own = None if node.domain else DEFINITIONS.get(node.op_type)
    results = own(write, node, x) if own and x is not None and x.dtype is not None else None
    if results is None:
        function = write.model.functions.get(node.op_identifier()) or _standard_body(node, source)
        results = _splice(write, node, function)
    if source < 25 and newer.gives_masked_scores(node):
        # ONNX's definition gives a masked score as -inf, and ONNX Runtime's kernel as the lowest number.
        results[3:] = [
            write.op("Max", scores, float((scores.dtype or ir.DataType.FLOAT).min)) for scores in results[3:]
        ]
    return results


def body_versions(node: ir.Node, opset: int) -> list[int]:
    """The opsets for which ONNX defines this op by other ops."""
    if node.domain or (schema := schema_at(node.op_type, opset)) is None:
        return []
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]  # type: ignore[attr-defined]


def _has_no_parts(node: ir.Node) -> CannotWriteError:
    since = None if node.domain else first_opset(node.op_type)
    return CannotWriteError(node, "is not made of other ops" + (f", and came with opset {since}" if since else ""))


def _standard_body(node: ir.Node, opset: int) -> ir.Function:
    if not (versions := body_versions(node, opset)) or (schema := schema_at(node.op_type, opset)) is None:
        raise _has_no_parts(node)
    version = max((each for each in versions if each <= opset), default=min(versions))
    if version in schema.context_dependent_function_opset_versions:  # type: ignore[attr-defined]
        types = [onnx.TypeProto() if value is None else annotation(value).type for value in node.inputs]
        data = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            version, ir.serde.serialize_node(node).SerializeToString(), [kind.SerializeToString() for kind in types]
        )
    else:
        data = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    proto = onnx.FunctionProto.FromString(data)
    if not proto.node:
        raise CannotWriteError(node, "cannot be written out while its inputs' types and ranks are unknown")
    defaults = [each.default_value for each in schema.attributes.values() if each.default_value.name]
    made = {name for inner in proto.node for name in inner.output}
    proto.output[:] = [name if name in made else proto.input[0] for name in proto.output]  # unasked-for outputs
    del proto.attribute[:], proto.attribute_proto[:]
    proto.attribute_proto.extend(defaults)
    function = ir.serde.deserialize_function(proto)
    function.opset_imports[""] = version
    return function


def _splice(write: NodeWriter, call: ir.Node, function: ir.Function) -> list[ir.Value]:
    body = write.inference.body_of_call(call, function)
    for stated, inner in list(zip(all_graphs(function.graph), all_graphs(body), strict=True))[1:]:
        for formal, value in zip(stated.inputs, inner.inputs, strict=True):
            if formal.type is not None:  # a Loop does not run without the shapes of its body's inputs
                value.meta.setdefault(DECLARED, ir.serde.serialize_value(formal))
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
                write.written += port(write.model, node, write.taken, source, write.opset)
        results = [value for value in holder.inputs if value is not None]
        write.graph.remove(holder, safe=True)
    return results


def _move_parameters(write: NodeWriter, node: ir.Node, old: Signature, new: Signature) -> None:
    """Turn inputs into attributes or the reverse. Drop a default that the new version has no place for."""
    operands = list(node.inputs)
    if len(node.outputs) > new.schema.max_output:
        if any(value.name for value in node.outputs[new.schema.max_output :]):
            raise CannotWriteError(node, f"has an output that it lacks at opset {write.opset}")
        node.resize_outputs(new.schema.max_output)
    for index, name in reversed(list(enumerate(old.inputs[: len(operands)]))):
        value = operands[index]
        if index < len(new.inputs) and name not in new.attribute_types:
            continue
        operands[index], tensor = None, constant(value)
        if value is None or (tensor is not None and not tensor.size):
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
        if node.attributes.pop(name, None) is None:
            continue
        if name in new.inputs:
            operands = with_operand(operands, new.inputs.index(name), write.constant(given, None))
        elif (given.decode() if isinstance(given, bytes) else given) != old.defaults.get(name):
            raise CannotWriteError(node, f"sets {name}, which it lacks at opset {write.opset}")
    kept = max(len(trimmed(operands)), new.schema.min_input)  # a Loop needs the slot of a condition that it omits
    set_inputs(node, operands[:kept])
