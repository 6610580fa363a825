"""Write a model's plugins as the vendor's ops, and put their bodies back in order to run it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir

from surgery import graph
from surgery.graph.facts import DECLARED, annotation
from surgery.graph.operands import trimmed
from surgery.graph.write import set_inputs
from surgery.parity.report.contents import Section
from surgery.rewrite.limits import Limits
from surgery.rewrite.plugins import BUILT_IN_BLOCKS, VendorOp, block_name, plain_name
from surgery.targets.target import inlined
from surgery.text import counted, did_you_mean, plural, sentences

_BODY = "surgery.body"  # in the `meta` of a vendor's op


class _Body(NamedTuple):
    """The node that a vendor's op stands for."""

    identifier: ir.OperatorIdentifier
    attributes: Sequence[ir.Attr]
    inputs: Sequence[int | None]  # for each of its inputs, that of the vendor's op
    functions: Sequence[ir.Function]


def with_vendor_ops(model: ir.Model, limits: Limits) -> ir.Model:
    """The model with no function: plugins are the vendor's ops, and the others are inlined."""
    functions = dict(model.functions)
    bodies = (model.graph, *(function.graph for function in functions.values()))
    for node in (node for body in bodies for node in graph.all_nodes(body)):
        if limits.vendor_op(node, functions) is not None:
            model.functions.pop(node.op_identifier(), None)
    kept = len(model.functions) < len(functions)
    model = inlined(model)
    if kept:
        model.functions.update(functions)
        graph.infer(model)
        model.functions.clear()
    for node in graph.all_nodes(model.graph):
        if (vendor := limits.vendor_op(node, functions)) is not None:
            _write(node, vendor, list(functions.values()))
    _import_used_domains(model)
    return model


def _write(node: ir.Node, vendor: VendorOp, functions: Sequence[ir.Function]) -> None:
    order = list(vendor.inputs)
    back = [order.index(index) if index in order else None for index in range(len(node.inputs))]
    node.meta[_BODY] = _Body(node.op_identifier(), list(node.attributes.values()), back, functions)
    domain, _, op_type = vendor.op.partition("::")
    _change(node, (domain, op_type, ""), ir.convenience.convert_attributes(vendor.attributes), order)
    for value in node.outputs:  # no tool can infer a shape past an op that it does not know
        if value.name and value.type is not None and not value.is_graph_output():
            value.meta[DECLARED] = annotation(value)


def _change(
    node: ir.Node, identifier: ir.OperatorIdentifier, attributes: Sequence[ir.Attr], inputs: Sequence[int | None]
) -> None:
    node.domain, node.op_type, node.overload = identifier
    node.attributes.clear()
    node.attributes.update({each.name: each for each in attributes})
    old = dict(enumerate(node.inputs))
    set_inputs(node, trimmed([None if index is None else old.get(index) for index in inputs]))


def with_bodies(model: ir.Model) -> ir.Model:
    """A copy in which each vendor's op is its block again, or the model itself if it has none."""
    if not any(_BODY in node.meta for node in graph.all_nodes(model.graph)):
        return model
    model = graph.clone(model)
    for node in graph.all_nodes(model.graph):
        if (body := node.meta.pop(_BODY, None)) is not None:
            _change(node, body.identifier, body.attributes, body.inputs)
            _add_called(model, node, {function.identifier(): function for function in body.functions})
    _import_used_domains(model)
    graph.infer(model)
    return model


def _add_called(model: ir.Model, node: ir.Node, functions: dict[ir.OperatorIdentifier, ir.Function]) -> None:
    if (key := node.op_identifier()) in functions and key not in model.functions:
        model.functions[key] = functions[key]
        for inner in graph.all_nodes(functions[key].graph):
            _add_called(model, inner, functions)


def _import_used_domains(model: ir.Model) -> None:
    bodies = (model.graph, *(function.graph for function in model.functions.values()))
    used = {node.domain for body in bodies for node in graph.all_nodes(body)}
    for domain in model.opset_imports.keys() - used - {""}:
        del model.opset_imports[domain]
    for domain in sorted(used):
        model.opset_imports.setdefault(domain, 1)


def plugin_sections(model: ir.Model, limits: Limits, blocks: Sequence[str]) -> Iterator[Section]:
    """What a report says about the plugins for these `blocks`, in a model that has their bodies."""
    places: dict[tuple[str, str, str], list[ir.Node]] = defaultdict(list)
    for node in graph.all_nodes(model.graph):
        if (vendor := limits.vendor_op(node, model.functions)) is not None:
            attributes = ", ".join(f"{key}={_shown(value)}" for key, value in vendor.attributes.items())
            places[vendor.op, vendor.block, attributes].append(node)
    said, count = [], sum(map(len, places.values()))
    if places:
        written = " and ".join(dict.fromkeys(op for op, _, _ in places))
        said.append(
            f"{counted(count, 'node')} {plural(count, 'is', 'are')} written as {written}. "
            "The plugin itself was not run: parity ran the block's body in its place, so check the vendor's op on "
            f"{limits.name}."
        )
    for (op, _, _), nodes in places.items():
        if (variants := len({_computation(node, model) for node in nodes})) > 1:
            said.append(f"{op} stands for {variants} different bodies with the same attributes.")
    found = {plain_name(block) for _, block, _ in places}
    known = [*BUILT_IN_BLOCKS, *(block_name(function.name) for function in model.functions.values())]
    for block in (block for block in blocks if plain_name(block) not in found):
        hint = "" if plain_name(block) in map(plain_name, known) else did_you_mean(block, known)
        said.append(sentences(f"No block {block!r} has been approved, so its plugin is not used.", hint))
    if said:
        rows = [(op, block, len(nodes), attributes) for (op, block, attributes), nodes in places.items()]
        data = {"run": False, "plugins": [{"op": key[0], "nodes": [n.name for n in places[key]]} for key in places]}
        data |= {"caveat": "Plugins were not run, but their blocks' bodies were."} if places else {}
        yield Section("Plugins", sentences(*said), None, ("Op", "Block", "Nodes", "Attributes"), rows, data=data)


def _shown(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else repr(value)


def _computation(node: ir.Node, model: ir.Model) -> str:
    """The same for two nodes with the same attributes, and the same ops and numbers in their bodies."""
    function = model.functions.get(node.op_identifier())
    body = [] if function is None else list(graph.all_nodes(function.graph))
    settings = [sorted((name, _value(each)) for name, each in inner.attributes.items()) for inner in (node, *body)]
    return repr(([inner.op_type for inner in body], settings))


def _value(attribute: ir.Attr) -> str:
    is_tensor = attribute.type is ir.AttributeType.TENSOR and not attribute.is_ref()
    return repr(attribute.value.tobytes() if is_tensor else attribute.value)
