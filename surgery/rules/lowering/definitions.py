"""Write a composite op, or a call, as the parts that a change of opset would expand it to."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from surgery.graph import constant, subgraphs
from surgery.graph.facts import copy_facts
from surgery.graph.opsets.composites import DEFINITIONS
from surgery.graph.opsets.expand import CannotWriteError, expand
from surgery.graph.schema import schema_at, signature_of, standard_ops
from surgery.rewrite import Tensor
from surgery.rewrite.refusal import NoMatchError, RefusalError
from surgery.rules.lowering.search import Lowering, form

Write = Callable[..., Sequence[Tensor]]  # as `Builder.node`
# ONNX defines these too, but by forms that overflow, cancel, draw other random numbers, or are the start of a circle.
_UNSUITABLE = {"Bernoulli", "Clip", "Elu", "LogSoftmax", "ReduceLogSumExp", "Relu", "Selu", "Softmax", "Softplus"}


def alone(node: ir.Node, model: ir.Model) -> ir.Model:
    """A model of one node like this, on inputs of which the same is known."""
    inputs = [value and copy_facts(value, ir.Value(name=f"input_{index}")) for index, value in enumerate(node.inputs)]
    names = [value.name and f"output_{index}" for index, value in enumerate(node.outputs)]
    outputs = [ir.Value(name=name, type=v.type, shape=v.shape) for name, v in zip(names, node.outputs, strict=True)]
    attributes = list(node.attributes.values())
    twin = ir.Node(node.domain, node.op_type, inputs, attributes, overload=node.overload, outputs=outputs, name="node")
    twin.version = node.version
    ports = [value for value in inputs if value is not None], [value for value in outputs if value.name]
    body = ir.Graph(*ports, nodes=[twin], opset_imports=dict(model.opset_imports))
    return ir.Model(body, ir_version=model.ir_version, functions=list(model.functions.values()))


def parts(low: Lowering, node: ir.Node, write: Write) -> list[Tensor]:
    """The node's results, from its parts as `write` builds them."""
    model = alone(node, low.match.workspace.model)
    given = dict(zip(model.graph.inputs, low.match.tensors(node.inputs), strict=True))
    try:
        expand(model, model.graph[0], set())
    except CannotWriteError:
        raise NoMatchError from None

    def tensor(value: ir.Value) -> Tensor:
        """The built tensor for a value. Only what a result needs is built."""
        if value not in given and (data := constant(value)) is not None:
            given[value] = low.build.weight(data, name="const")
        if value not in given:
            part = low.match.given(value.producer())
            if subgraphs(part):
                raise RefusalError(f"its parts include {part.op_type}, which holds a graph of its own")
            operands = [None if each is None else tensor(each) for each in part.inputs]
            if _changes_nothing(part):
                given[value] = low.match.given(operands[0])
            else:
                settings = {"domain": part.domain} if part.domain else {}
                attributes = {name: each.value for name, each in part.attributes.items()}
                results = write(part.op_type, *operands, outputs=len(part.outputs), **settings, **attributes)
                given.update(zip(part.outputs, results, strict=False))
        return given[value]

    return [tensor(value) for value in model.graph.outputs]


def _changes_nothing(part: ir.Node) -> bool:
    if part.domain or part.op_type not in ("Identity", "Cast", "CastLike"):
        return False
    source = part.inputs[0]
    return source is not None and source.type is not None and source.type == part.outputs[0].type


def _has_definition(op_type: str) -> bool:
    schema = schema_at(op_type, None)
    return any(getattr(schema, name, False) for name in ("has_function", "has_context_dependent_function"))


@form(" ".join(sorted({*DEFINITIONS, *filter(_has_definition, standard_ops())} - _UNSUITABLE)))
def _by_definition(low: Lowering, y: Tensor) -> list[Tensor]:
    node = low.match.given(y.node)
    known = low.match.given(signature_of(node))
    y.allow(" ".join([*known.attribute_types, *known.inputs]))
    return parts(low, node, low.node)
