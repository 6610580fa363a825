"""Small questions that many rules ask of a tensor."""

from typing import Any

import onnx_ir as ir

from surgery.graph import DOMAIN, ops
from surgery.rewrite import Tensor


def plain_op(tensor: Tensor) -> str:
    """The standard op that makes a tensor. Empty for an input, an initializer or a function's result."""
    node = tensor.node
    return "" if node is None or node.domain else node.op_type


def data_readers(tensor: Tensor) -> list[Tensor]:
    """The results of the nodes that read a tensor's elements, which leaves out Shape and Size."""
    return [reader for reader in tensor.readers if reader.op not in ops.SHAPE_READERS]


def is_call(tensor: Tensor) -> bool:
    """Whether a tensor is the result of a fused block, which another block must not reach into."""
    return tensor.node is not None and tensor.node.domain == DOMAIN


def only_reader(tensor: Tensor, *, ignoring_shape_readers: bool = False) -> Tensor | None:
    """The result of the one node that reads a tensor. None if there are more, or if the tensor is a graph output.

    The node may read it twice, as `x * x` does.
    """
    if ignoring_shape_readers:
        readers = data_readers(tensor)
        return readers[0] if len(readers) == 1 and not tensor.is_output else None
    if tensor.use_count > 2 or tensor.is_output or len(tensor.value.consumers()) != 1:
        return None
    return next(tensor.each_reader(), None)


def static_shape(tensor: Tensor) -> tuple[int, ...] | None:
    """The shape, or None unless every size is fixed."""
    shape = tensor.shape
    static = tuple(dim for dim in shape or () if isinstance(dim, int))
    return static if static == shape else None


def attributes_of(node: ir.Node | None) -> dict[str, Any]:
    """A node's attributes, as keywords for `build.op`."""
    return {} if node is None else {name: attribute.value for name, attribute in node.attributes.items()}
