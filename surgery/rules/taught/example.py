"""Read a block's structure off the nodes that the user has selected."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.graph import UNKNOWN, ops, runtime
from surgery.graph.schema import first_opset, signature, signature_of
from surgery.rewrite import Tensor, Workspace
from surgery.rules.taught.block import MOST_OPS, WEIGHT, Block, BlockOp, Gives, Parameter, Source

# These follow the layer's size, so they differ from one block of a kind to the next.
_SIZES = ops.names(
    """auto_pad dilations ends group hidden_size kernel_shape kv_num_heads num_groups num_heads output_padding
    output_shape pads q_num_heads split starts strides K N"""
)
_PARAMETER_INPUTS = ops.names("axes steps")


def block_of(workspace: Workspace, nodes: Sequence[ir.Node], name: str) -> Block:
    """The structure of these nodes, which are in graph order. Our functions count as the ops inside them."""
    return Block(name, _Reader(workspace, nodes).ops)


class _Reader:
    def __init__(self, workspace: Workspace, nodes: Sequence[ir.Node]) -> None:
        self.workspace, self.selected = workspace, set(nodes)
        self.ops: list[BlockOp] = []
        self.sources: dict[Tensor, Source] = {}
        self.inputs = 0
        ends = [node for node in reversed(nodes) if self.selected.isdisjoint(node.successors())]
        reached: set[ir.Value] = set()
        while ends:
            end = next((each for each in ends if not reached or reached & self._upstream(each)), None)
            if end is None:
                raise SurgeryError(
                    f"{ends[0].name!r} is not connected to the other selected nodes. "
                    "Select the nodes between them too, or leave it out."
                )
            ends.remove(end)
            reached |= self._upstream(end)
            self._source(Tensor(next(value for value in end.outputs if value.name), workspace), depth=0)

    def _upstream(self, end: ir.Node) -> set[ir.Value]:
        """The tensors, weights apart, that the selected nodes read on the way to one of them."""
        found, pending = set[ir.Value](), [end]
        while pending:
            for value in pending.pop().inputs:
                if value is not None and value not in found and not Tensor(value, self.workspace).is_weight:
                    found.add(value)
                    pending += self.selected & {value.producer()}
        return found

    def _source(self, tensor: Tensor | None, depth: int) -> Source:
        if tensor is None:
            return None
        if tensor in self.sources:
            return self.sources[tensor]
        node = tensor.node
        if node is not None and self.workspace.outermost(node) in self.selected and tensor.op != "Constant":
            if len(self.ops) + depth >= MOST_OPS:
                raise SurgeryError(f"A block can have {MOST_OPS} ops, with those in functions. Select fewer nodes.")
            inputs = [self._source(each, depth + 1) for each in _operands(tensor)]
            self.ops.append(BlockOp(tensor.op, inputs, _parameters(tensor), self._gives(node)))
            self.sources[tensor] = len(self.ops) - 1
        elif tensor.is_weight:
            return WEIGHT
        else:
            self.inputs += 1
            self.sources[tensor] = "x" if self.inputs == 1 else f"x_{self.inputs}"
        return self.sources[tensor]

    def _gives(self, node: ir.Node) -> Gives:
        if node not in self.selected:
            return ""
        read_outside = any(value.is_graph_output() for value in node.outputs) or set(node.successors()) - self.selected
        if node.successors() and not read_outside:
            return ""
        return "result" if len(node.outputs) == 1 else "results"


def _operands(tensor: Tensor) -> list[Tensor | None]:
    """An op's inputs, up to the first that is a parameter at some opset."""
    node = tensor.inner_node
    assert node is not None
    known, operands = signature_of(node), [tensor.input(index) for index in range(len(node.inputs))]
    names = known.inputs if known is not None else ()
    for index in range(len(operands)):
        is_parameter = index < len(names) and names[index] in _PARAMETER_INPUTS | _SIZES
        rest = [each for each in operands[index:] if each is not None]
        if is_parameter and all(each.is_constant and each.dtype == ir.DataType.INT64 for each in rest):
            return operands[:index]
    while operands and operands[-1] is None:
        operands.pop()
    return operands


def _parameters(tensor: Tensor) -> dict[str, Parameter]:
    """What another op must share with this one to be of its kind."""
    node = tensor.inner_node
    assert node is not None
    known = signature_of(node)
    names = {*node.attributes, *(_PARAMETER_INPUTS & set(known.inputs) if known is not None else ())}
    found = {}
    for name in sorted((names | _lasting_defaults(node)) - _SIZES):
        value = tensor.param(name)
        is_default = known is not None and value == known.defaults.get(name, UNKNOWN)
        if _is_plain(value) and (name in _lasting_defaults(node) or not is_default):
            found[name] = value
    return found


def _lasting_defaults(node: ir.Node) -> set[str]:
    """The attributes that have a default at the op's first opset and its last, so that the block fits at any."""
    if node.domain or (first := first_opset(node.op_type)) is None:
        return set()
    oldest, newest = signature(node.op_type, max(first, 7)), signature(node.op_type, runtime.NEWEST_OPSET)
    return set() if oldest is None or newest is None else oldest.defaults.keys() & newest.defaults.keys()


def _is_plain(value: object) -> bool:
    """Whether JSON can hold a parameter, unlike a graph, a tensor or infinity."""
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value))
