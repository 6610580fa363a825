"""Computations and weights that the model holds more than once."""

import hashlib
from collections.abc import Callable, Hashable, Mapping

import onnx_ir as ir

from surgery.graph import FLOATS, all_nodes, constant, is_random, ops, stored
from surgery.graph.facts import SMALL
from surgery.graph.weights import FileWeight
from surgery.rewrite import Builder, Match, Replacement, Tensor, initializer, op, rule, var
from surgery.rewrite.tensor import anchor
from surgery.rewrite.twins import Key, earlier_twin

# Runtimes expect a Q/DQ pair for each reader, and the other two are not computations.
_NEVER_MERGED = ops.QDQ | {"Constant", "Identity"}
_MOST_INPUTS = 256  # a node is keyed again whenever one of its inputs changes
_SAMPLE = 256  # bytes, from the middle of a weight


@rule(var("y"), title="Repeated computations", grouped=True)
def common_subexpression(match: Match, build: Builder, y: Tensor) -> Replacement | None:
    """Compute only once what several nodes of one graph compute alike.

    The nodes have the same operator, attributes and inputs; small constants count by value. Random ops, control flow,
    Q/DQ and operators of other domains, which may have a state, stay apart.
    """
    first = earlier_twin(match, _computation)
    if first is None or y.node is None or not _repeatable(y.node, match.workspace.model.functions):
        return None
    match.account_for(*y.outputs)
    return dict(zip(y.outputs, first.outputs, strict=True))


def _computation(value: ir.Value) -> Hashable | None:
    node = value.producer()
    if node is None or node.op_type in _NEVER_MERGED or anchor(node) is not value:
        return None
    if len(node.inputs) > _MOST_INPUTS:
        return None
    attributes = [(name, _attribute(attribute)) for name, attribute in sorted(node.attributes.data.items())]
    if any(key is None for _, key in attributes):
        return None
    operands = tuple(_by_value(constant(operand)) or operand for operand in node.inputs)
    commutes = node.op_type in ops.COMMUTATIVE and not node.domain and len(operands) == 2
    inputs = frozenset(operands) if commutes else operands
    return node.op_identifier(), inputs, tuple(attributes), tuple(bool(output.name) for output in node.outputs)


def _attribute(attribute: ir.Attr) -> Hashable | None:
    if attribute.type is ir.AttributeType.TENSOR:
        return _by_value(attribute.value)
    plain = attribute.type.name.removesuffix("S") in ("INT", "FLOAT", "STRING")
    return repr(attribute.value) if plain else None


def _by_value(tensor: ir.TensorProtocol | None) -> Hashable | None:
    if tensor is None or tensor.size > SMALL or tensor.dtype == ir.DataType.STRING:
        return None
    return tensor.dtype, tensor.shape.dims, tensor.tobytes()


def _repeatable(node: ir.Node, functions: Mapping[ir.OperatorIdentifier, ir.Function]) -> bool:
    pending, visited = [node], set()
    while pending:
        node = pending.pop()
        if (function := functions.get(node.op_identifier())) is None:
            if node.domain not in ("", "ai.onnx.ml") or is_random(node):
                return False
        elif function not in visited:
            visited.add(function)
            pending += all_nodes(function.graph)
    return True


@rule(initializer("weight") | op.Constant(...).named("weight"), grouped=True)
def duplicate_weights(match: Match, build: Builder, weight: Tensor) -> Replacement | None:
    """Store only once the weights of one graph that hold the same numbers.

    They have the same type, shape and bytes. A weight is sampled only if another has its type and shape, and is read in
    full only if their samples agree. Scalars, short lists of integers and initializers that a caller may replace stay.
    """
    return earlier_twin(match, *_KEYS_BY_COST)


def _type_and_shape(value: ir.Value) -> Hashable | None:
    tensor = constant(value)
    if tensor is None or not stored(value) or value.is_graph_output() or tensor.dtype == ir.DataType.STRING:
        return None
    return (tensor.dtype, tensor.shape.dims) if tensor.size > (1 if tensor.dtype in FLOATS else SMALL) else None


def _sample(tensor: ir.TensorProtocol) -> bytes:
    start = tensor.nbytes // 2
    return tensor.part(start, _SAMPLE) if isinstance(tensor, FileWeight) else tensor.tobytes()[start : start + _SAMPLE]


def _digest(tensor: ir.TensorProtocol) -> bytes:
    return hashlib.sha256(tensor.tobytes()).digest()


def _cached(measure: Callable[[ir.TensorProtocol], bytes]) -> Key:
    """A key whose result is cached on the tensor, and so shared by all the copies of a model."""

    def key(value: ir.Value) -> Hashable:
        tensor, name = constant(value), f"surgery.{measure.__name__}"
        assert tensor is not None
        if name not in tensor.meta:
            tensor.meta[name] = measure(tensor)
        return bytes(tensor.meta[name])

    return key


_KEYS_BY_COST = (_type_and_shape, _cached(_sample), _cached(_digest))  # each is taken only where those before it agree
